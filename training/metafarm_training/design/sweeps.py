"""What one structure does when it is made wrongly, lit at an angle, or left incomplete."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, TypedDict, Unpack

import numpy as np

from metafarm.arrays import Real
from metafarm.errors import InputError
from metafarm.plots import field_figure, png
from metafarm.simulation import StudySource
from metafarm.single import Values, field_maps, point_at
from metafarm.solvers.maps import Cut
from metafarm.solvers.settings import Accuracy
from metafarm.storage import Folder, Location, as_json
from metafarm.study import Study, load_study
from metafarm.study.messages import suggestion
from metafarm.tables import NANOMETRES
from metafarm_training.design.checks import DESIGN, DESIGN_VERSION, simulate_again
from metafarm_training.design.objectives import Broadband, spectrum_named
from metafarm_training.report import figures

MOST_CUTS, DEFAULT_ERROR_NM = 4, 10
ANGLES = (0, 10, 20, 30, 40, 50)


class Options(TypedDict, total=False):
    """
    Attributes:
        at: The parameters. A design's folder supplies those that are left out.
        out: By default the design's folder.
    """

    at: Values
    out: Location | None
    output: str | None
    solver: str
    accuracy: Accuracy
    address: str | None


@dataclass(frozen=True)
class _Subject:
    study: Study
    point: Real
    folder: Folder
    output: str
    solver: str
    accuracy: Accuracy
    address: str | None

    @staticmethod
    def of(
        source: StudySource,
        at: Values = None,
        out: Location | None = None,
        output: str | None = None,
        solver: str = "yee",
        accuracy: Accuracy = "standard",
        address: str | None = None,
    ) -> _Subject:
        if isinstance(source, str | PathLike) and _is_design(source):
            design = Folder.at(source).read_json(DESIGN, DESIGN_VERSION)
            study, out = Study.from_json(design["study"]), out or source
            at, output = design["parameters"] | dict(at or {}), output or design["output"]
        else:
            study = load_study(source)
        if not out:
            raise InputError("Say where the results go with --out.")
        point, output = point_at(study, at), spectrum_named(study, output)
        return _Subject(study, point, Folder.at(out), output, solver, accuracy, address)

    def simulate(self, study: Study, points: Real, label: str | None) -> dict[str, Real]:
        where = (self.folder, self.solver, self.accuracy, self.address, label)
        return simulate_again(study, points, *where)

    def write(self, name: str, study: Study, curves: Mapping[str, Real]) -> dict[str, Any]:
        objective = Broadband(study, self.output)
        result = {
            "format_version": DESIGN_VERSION,
            "output": self.output,
            "solver": self.solver,
            "accuracy": self.accuracy,
            "parameters": study.space.named(self.point),
            "wavelengths": study.light.wavelengths,
            "figures": {case: objective.figures(curve) for case, curve in curves.items()},
            "curves": {case: curve.tolist() for case, curve in curves.items()},
        }
        picture = png(figures.sweep(study, self.output, curves))
        self.folder.commit({f"{name}.png": picture, f"{name}.json": as_json(result)})
        return result


def _is_design(source: str | PathLike[str]) -> bool:
    return not str(source).endswith((".yaml", ".yml")) and Folder.at(source).has(DESIGN)


def sweep_tolerance(
    source: StudySource,
    error: float | None = None,
    parameters: Sequence[str] | None = None,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Move some parameters together by ±`error` and by half of it, and then each one alone.

    By default they are the lateral sizes: those that change an outline's area. They may leave
    their ranges.
    """
    subject = _Subject.of(source, **options)
    study, space = subject.study, subject.study.space
    if error is None and study.spec.unit == "mm":
        raise InputError("Say how far the sizes may be off, in mm, with --error.")
    error = error or DEFAULT_ERROR_NM / NANOMETRES[study.spec.unit]

    def moved(names: Sequence[str], change: float) -> Real:
        point = subject.point.copy()
        for name in names:
            point[space.slices[name]] += change
        return point

    def areas(point: Real) -> list[float]:
        return [region.outline.area for region in study.scene(point).regions]

    def is_size(name: str) -> bool:
        return not np.allclose(areas(moved([name], error / 100)), areas(subject.point), 1e-8, 0)

    for name in set(parameters or ()) - set(space.parameters):
        raise InputError(f"{name!r} is not a parameter. {suggestion(name, space.parameters)}")
    names = parameters or [n for n, p in space.parameters.items() if not p.values and is_size(n)]
    if not names:
        raise study.refusal("no parameter is a lateral size. Name some with --parameter")
    cases = {"as designed": subject.point}
    cases |= {f"all {c:+g}": moved(names, c) for c in error * np.array([-1, -0.5, 0.5, 1])}
    for name in names if len(names) > 1 else ():
        cases |= {f"{name} {change:+g}": moved([name], change) for change in (-error, error)}
    spectra = subject.simulate(subject.study, np.array([*cases.values()]), None)[subject.output]
    return subject.write("tolerance", subject.study, dict(zip(cases, spectra, strict=True)))


def sweep_angles(
    source: StudySource,
    angles: Sequence[float] | None = None,
    wavelengths: int = 30,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """TM and TE at each angle. Oblique light is dear, so only some wavelengths are kept."""
    from metafarm.fleet import connect

    subject = _Subject.of(source, **options)
    study, output = subject.study, subject.study.outputs[subject.output]
    if output.component or output.order:
        raise InputError("Sweep angles on a total power, such as absorptance_x.")
    light = study.spec.light.model_dump()
    key = "wavelengths" if light["wavelengths"] else "frequencies_ghz"
    kept = np.unique(np.linspace(0, len(light[key]) - 1, wavelengths).round().astype(int))
    light |= {key: [light[key][at] for at in kept], "polarizations": ["x", "y"]}
    studies = {a: study.varied(light=light | {"angle": a}, outputs=None) for a in angles or ANGLES}
    curves = {}
    with connect(subject.address):
        for angle, lit in studies.items():
            found = subject.simulate(lit, subject.point[None], f"angle-{angle:g}-at-{len(kept)}")
            for name, axis in (("TM", "x"), ("TE", "y")):
                curves[f"{name} {angle:g}°"] = found[replace(output, source=axis).name][0]  # type: ignore[arg-type]
    by_polarization = sorted(curves.items(), key=lambda item: item[0][:2], reverse=True)
    return subject.write("angles", lit, dict(by_polarization))


def sweep_parts(source: StudySource, **options: Unpack[Options]) -> dict[str, Any]:
    """The whole structure, and each type of shape without the others."""
    subject = _Subject.of(source, **options)
    study, cell = subject.study, subject.study.spec.cell.model_dump()
    kinds = dict.fromkeys(shape["type"] for layer in cell["layers"] for shape in layer["shapes"])
    if len(kinds) < 2:
        raise study.refusal("it has only one type of shape, so there are no parts to compare")
    curves = {"whole": subject.simulate(study, subject.point[None], None)[subject.output][0]}
    for kind in kinds:
        layers = [
            layer | {"shapes": [shape for shape in layer["shapes"] if shape["type"] == kind]}
            for layer in cell["layers"]
        ]
        part = study.varied(cell=cell | {"layers": layers})
        found = subject.simulate(part, subject.point[None], f"only-{kind}")
        curves[f"{kind} only"] = found[subject.output][0]
    return subject.write("parts", study, curves)


def draw_fields(
    source: StudySource, wavelengths: Sequence[float] | None = None, **options: Unpack[Options]
) -> list[str]:
    """Draw |E|² and |H|² in the xz planes through the shapes. Returns the pictures' names."""
    subject = _Subject.of(source, **options)
    study, scene = subject.study, subject.study.scene(subject.point)
    band = study.light.wavelengths
    wavelengths = wavelengths or np.unique(np.quantile(band, [0.25, 0.6, 0.9])).tolist()
    planes = list(dict.fromkeys(y for _, y in scene.anchors))[:MOST_CUTS] or [0.0]
    maps = field_maps(
        study,
        study.space.named(subject.point),
        [Cut("y", y, margin=min(band) / 5) for y in planes],
        wavelengths,
        polarization=study.outputs[subject.output].source,
        solver=subject.solver,
        accuracy=subject.accuracy,
    )
    names = {"fields-e.png": False, "fields-h.png": True}
    for name, magnetic in names.items():
        figure = field_figure(scene, study.spec.unit, maps, wavelengths, magnetic=magnetic)
        subject.folder.write(name, png(figure))
    return list(names)
