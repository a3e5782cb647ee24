"""One structure at a time, in this process and without Ray."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any

import numpy as np

from metafarm.arrays import Real
from metafarm.errors import InputError
from metafarm.response import Response, grazing
from metafarm.scene import Scene
from metafarm.scene.cell import Polarization
from metafarm.simulation import StudySource, choose_solver
from metafarm.solvers import SolverSpec
from metafarm.solvers.estimate import Estimate
from metafarm.solvers.maps import Cut, FieldMap
from metafarm.solvers.settings import Accuracy
from metafarm.study import Study, load_study
from metafarm.study.messages import suggestion
from metafarm.study.sampling import sample
from metafarm.study.twins import find_twins

Values = Mapping[str, Any] | None


def solve(
    study: StudySource,
    at: Values = None,
    *,
    solver: str = "yee",
    accuracy: Accuracy = "standard",
    threads: int = 1,
) -> Response:
    """The response of the structure whose parameters are `at`."""
    study = load_study(study)
    with closing(choose_solver(study, solver, accuracy, None).build(threads)) as built:
        return built.solve(study.scene(point_at(study, at)))


def field_maps(
    study: StudySource,
    at: Values,
    cuts: Sequence[Cut],
    wavelengths: Sequence[float],
    *,
    polarization: Polarization = "x",
    solver: str = "yee",
    accuracy: Accuracy = "standard",
    threads: int = 1,
) -> list[FieldMap]:
    """E and H on each cut, at wavelengths within the study's band."""
    study = load_study(study)
    band = study.light.wavelengths
    if not len(wavelengths) or min(wavelengths) < min(band) or max(wavelengths) > max(band):
        raise InputError(
            f"The materials are fitted from {min(band):g} to {max(band):g} {study.spec.unit}. "
            f"Choose wavelengths in that range, not {list(wavelengths)}."
        )
    scene = study.scene(point_at(study, at))
    scene = replace(scene, light=replace(scene.light, wavelengths=tuple(wavelengths)))
    with closing(choose_solver(study, solver, accuracy, None).build(threads)) as built:
        return built.fields(scene, cuts, polarization)


@dataclass(frozen=True)
class Preview:
    study: Study
    point: Real
    scene: Scene = field(repr=False)
    estimate: Estimate
    grazing: list[float]
    copies: int  # symmetric copies that come with each simulated structure

    def _repr_png_(self) -> bytes:
        """What a notebook shows."""
        from metafarm.plots import cell_figure, png

        return png(cell_figure(self.scene, self.study.spec.unit))


def show(
    study: StudySource,
    at: Values = None,
    *,
    out: str | PathLike[str] | None = None,
    solver: str = "yee",
    accuracy: Accuracy = "standard",
) -> Preview:
    """Estimate one structure's cost, and draw it as a PNG at `out`. Nothing is simulated."""
    study = load_study(study)
    typical = sample(study.space, 1)[0]
    point = point_at(
        study, {name: typical[where] for name, where in study.space.slices.items()} | dict(at or {})
    )
    scene = study.scene(point)
    estimate = SolverSpec(solver).kind.estimate(scene, study.settings(accuracy))
    if out is not None:
        from metafarm.plots import cell_figure, save_png

        save_png(cell_figure(scene, study.spec.unit), out)
    named = np.array(study.light.wavelengths)[grazing(scene)].tolist()
    return Preview(study, point, scene, estimate, named, len(find_twins(study)))


def point_at(study: Study, values: Values) -> Real:
    values, parameters = values or {}, study.spec.parameters
    for name in values.keys() - parameters.keys():
        raise InputError(f"{name!r} is not a parameter. {suggestion(name, parameters)}")
    for name in parameters.keys() - values.keys():
        raise InputError(
            f"The parameter {name} has no value. Give one for each of {', '.join(parameters)}."
        )
    try:
        parts = [np.broadcast_to(np.ravel(values[n]), p.size) for n, p in parameters.items()]
        point = np.hstack([[], *parts]).astype(float)
    except ValueError:
        raise InputError("Give each parameter one number, or one for every site.") from None
    study.space.check(point[None], "Correct the value, or change the study.")
    return point
