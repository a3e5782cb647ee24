"""`solve`, `field_maps` and `show`: results that are returned, and not stored in a dataset."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any

import numpy as np

from metafarm.common.arrays import Real
from metafarm.common.progress import progress_bar
from metafarm.dataset.points import Points
from metafarm.errors import InputError
from metafarm.response import grazing
from metafarm.run.placement import Automatic
from metafarm.run.simulate import choose_solver, explain_solver
from metafarm.run.sweep import axes_of, point_at, solve_grid, solve_table
from metafarm.scene import Scene
from metafarm.scene.cell import Polarization
from metafarm.solvers import DEFAULT_SOLVER, SolverSpec, solve_scene
from metafarm.solvers.choice import Choice
from metafarm.solvers.estimate import Estimate
from metafarm.solvers.maps import Cut, FieldMap
from metafarm.solvers.settings import Accuracy
from metafarm.study import Study, load_study
from metafarm.study.loading import StudySource
from metafarm.study.symmetric_copies import find_twins

Values = Mapping[str, Any] | None


def solve(
    study: StudySource,
    at: Values | Points = None,
    *,
    solver: str = DEFAULT_SOLVER,
    accuracy: Accuracy = "standard",
    threads: int | None = None,
    workers: int | None = None,
    address: str | None = None,
    timeout: float | None = None,
) -> Any:
    """Simulate one structure or many, and return the results without storing anything.

    Args:
        study: A study file, a built-in study's name, a dictionary or a `Study`.
        at: The parameters' values, in the study's units, in one of three forms.
            One point is a dictionary with a number for each parameter. A grid is such a
            dictionary with lists in it, as in `{"length": [200, 220], "width": 90}`; every
            combination is solved. A table has a row for each point: a DataFrame, an Arrow table,
            a list of dictionaries, a [point, parameter] array, a CSV or Parquet file, or a dataset.
        solver: The solver's name, or `auto` to choose between `rcwa` and `yee`.
        accuracy: `draft`, `standard` or `fine`.
        threads: Cores for each structure. By default 1, unless a few large ones leave cores idle.
        workers: The most structures to simulate at once. By default, one for each core.
        address: A Ray cluster, as HOST:PORT, for a grid or a table.
        timeout: Seconds that one structure of a grid or a table may take. Without it, work that
            would take hours is refused.

    Returns:
        For one point, a `Response`. Otherwise an `xarray.Dataset` with a variable for each of the
        study's outputs, such as `transmittance_x` and the complex `t_xx`. Their dimensions are the
        grid's parameters, or `point` for a table, and then `wavelength`. Its variable `status` is
        `ok`, `unconverged`, `failed`, or `infeasible` where a grid's point breaks a constraint.
        The outputs of the last two are NaN.
    """
    study = load_study(study)
    spec = choose_solver(study, solver, accuracy, address)
    executor = Automatic(address, workers, threads, timeout)
    if isinstance(at, list) and all(isinstance(row, Mapping) for row in at):
        at = np.reshape([point_at(study, row, False) for row in at], (len(at), study.space.size))
    if at is not None and not isinstance(at, Mapping):
        return solve_table(study, at, spec, executor)
    if at and axes_of(study, at):
        return solve_grid(study, at, spec, executor)
    if address:
        raise InputError("One structure is solved in this process. Leave `address` out.")
    scene = study.scene(point_at(study, at))
    executor.require_feasible(study, spec, scene)
    with progress_bar("simulating"), closing(spec.build(threads or 1)) as built:
        return solve_scene(built, scene)


def field_maps(
    study: StudySource,
    at: Values,
    cuts: Sequence[Cut],
    wavelengths: Sequence[float],
    *,
    polarization: Polarization = "x",
    solver: str = DEFAULT_SOLVER,
    accuracy: Accuracy = "standard",
    threads: int = 1,
) -> list[FieldMap]:
    """Simulate one structure, and return E and H on planes through it.

    Args:
        study: A study file, a built-in study's name, a dictionary or a `Study`.
        at: A value for each parameter, in the study's units. None if the study has no parameters.
        cuts: The planes, such as `Cut("y", 0)` for a vertical one through the cell's centre.
        wavelengths: Vacuum wavelengths in the study's unit. They must lie within its band.
        polarization: The incident polarisation, `x` or `y`.
        solver: The solver's name, or `auto` to choose between `rcwa` and `yee`.
        accuracy: `draft`, `standard` or `fine`.
        threads: Cores for the simulation.

    Returns:
        A `FieldMap` for each cut. Its `e` and `h` are complex, as [wavelength, component, row,
        column], for an incident |E| of 1.
    """
    study = load_study(study)
    band = study.light.wavelengths
    if not len(wavelengths) or min(wavelengths) < min(band) or max(wavelengths) > max(band):
        raise InputError(
            f"The study's band runs from {min(band):g} to {max(band):g} {study.spec.unit}. "
            f"Choose wavelengths in that range, not {list(wavelengths)}."
        )
    scene = study.scene(point_at(study, at))
    scene = replace(scene, light=replace(scene.light, wavelengths=tuple(wavelengths)))
    spec = choose_solver(study, solver, accuracy, None)
    with progress_bar("simulating"), closing(spec.build(threads)) as built:
        return built.fields(scene, cuts, polarization)


@dataclass(frozen=True)
class Preview:
    """One structure of a study, and what it would cost to simulate. A notebook draws it.

    Attributes:
        study: The study.
        point: The structure's parameters, in the study's order.
        scene: Its geometry, materials and light.
        estimate: The expected CPU time and memory for it.
        grazing: The wavelengths at which a diffracted order runs almost along the surface. Results
            are less accurate there.
        copies: How many symmetric copies can come with each simulated structure, at no cost.
        solver: Which solver would be used, and why.
    """

    study: Study
    point: Real
    scene: Scene = field(repr=False)
    estimate: Estimate
    grazing: list[float]
    copies: int
    solver: Choice

    def _repr_png_(self) -> bytes:
        """Draw the cell for a notebook."""
        from metafarm.plots import cell_figure, png

        return png(cell_figure(self.scene, self.study.spec.unit))


def show(
    study: StudySource,
    at: Values = None,
    *,
    out: str | PathLike[str] | None = None,
    solver: str = DEFAULT_SOLVER,
    accuracy: Accuracy = "standard",
) -> Preview:
    """Draw one structure of a study, and estimate its cost. Nothing is simulated.

    A structure that would take hours, or more memory than this machine has, is refused with its
    estimate.

    Args:
        study: A study file, or a built-in study's name. From Python, a dictionary or a `Study` too.
        at: Values for some of the parameters, in the study's units. The others get typical values.
        out: A PNG file in which to draw the cell from above and from the side.
        solver: The solver's name, or `auto` to choose between `rcwa` and `yee`.
        accuracy: `draft`, `standard` or `fine`.

    Returns:
        The structure, the solver that would be used, and the estimate of its time and memory.
    """
    study = load_study(study)
    typical = study.typical_point()
    point = point_at(
        study, {name: typical[where] for name, where in study.space.slices.items()} | dict(at or {})
    )
    scene = study.scene(point)
    choice = explain_solver(study, solver, accuracy)
    spec = SolverSpec(choice.name, study.settings(accuracy))
    estimate = Automatic().require_feasible(study, spec, scene)
    if out is not None:
        from metafarm.plots import cell_figure, save_png

        save_png(cell_figure(scene, study.spec.unit), out)
    named = np.array(study.light.wavelengths)[grazing(scene)].tolist()
    return Preview(study, point, scene, estimate, named, len(find_twins(study)), choice)
