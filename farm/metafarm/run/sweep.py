"""Solves many structures in one call, and returns their results in memory."""

import logging
import math
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import psutil

from metafarm.common.arrays import Real
from metafarm.common.progress import duration, progress_bar
from metafarm.dataset import Failure, Row
from metafarm.dataset.points import Points, read_points
from metafarm.errors import InputError, SolverError
from metafarm.jobs.rows import Rows
from metafarm.run.generate import JobPlan, Progress, counted
from metafarm.run.placement import LONGEST_SECONDS, Automatic, usable_cores, uses_cluster
from metafarm.solvers import SolverSpec
from metafarm.study import Study
from metafarm.study.messages import suggestion
from metafarm.study.sampling import distinct, find_rows

if TYPE_CHECKING:
    import xarray as xr

BYTES_PER_VALUE = 16  # each float32 is held in a row, in a column, and in a complex number

log = logging.getLogger(__name__)


def point_at(study: Study, values: Mapping[str, Any] | None, check: bool = True) -> Real:
    """Make a point from its parameters' values. `check` refuses one that the study forbids."""
    values, parameters = values or {}, study.spec.parameters
    for name in values.keys() - parameters.keys():
        raise InputError(f"{name!r} is not a parameter. {suggestion(name, parameters)}")
    for name in parameters.keys() - values.keys():
        raise InputError(
            f"The parameter {name} has no value. Give one for each of {', '.join(parameters)}."
        )
    parts = []
    for name, parameter in parameters.items():
        wanted = (
            f"one number, or {parameter.size}: one for every site"
            if parameter.shape
            else "one number"
        )
        try:
            parts.append(np.broadcast_to(np.ravel(values[name]).astype(float), parameter.size))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{name} needs {wanted}. It is {values[name]!r:.60}: {error}."
            ) from None
        if not np.isfinite(parts[-1]).all():
            raise InputError(f"{name} must be finite, not {values[name]!r:.60}.")
    point = np.hstack([[], *parts])
    if check:
        study.space.check(point[None], "Correct the value, or change the study.")
    return point


def axes_of(study: Study, values: Mapping[str, Any]) -> dict[str, Real]:
    """Find a grid's axes: each parameter that is given a list of values, with that list."""
    axes = {}
    for name, given in values.items():
        parameter = study.spec.parameters.get(name)
        if parameter and not parameter.shape and np.iterable(given) and not isinstance(given, str):
            try:
                axes[name] = np.array(list(given), float)
            except (TypeError, ValueError) as error:
                raise InputError(f"The values of {name} must be numbers: {error}.") from None
    if all(axis.size == 1 for axis in axes.values()):
        return {}
    for name, axis in axes.items():
        if axis.ndim != 1 or not axis.size or not np.isfinite(axis).all():
            raise InputError(f"Give {name} one number, or a flat list of finite numbers.")
    return axes


def solve_grid(
    study: Study, values: Mapping[str, Any], solver: SolverSpec, executor: Automatic
) -> xr.Dataset:
    """Solve every combination of the listed values. Those that break a constraint are NaN."""
    axes = axes_of(study, values)
    _require_quick(study, solver, executor, math.prod(map(len, axes.values())))
    corner = point_at(study, {**values, **{name: axis[0] for name, axis in axes.items()}}, False)
    columns = np.meshgrid(*axes.values(), indexing="ij")
    points = np.tile(corner, (columns[0].size, 1))
    for name, column in zip(axes, columns, strict=True):
        points[:, study.space.slices[name].start] = column.ravel()
    feasible = study.space.feasible(points)
    # A constraint is only an error if every point breaks it. A value out of range always is.
    space = replace(study.space, constraints=()) if feasible.any() else study.space
    space.check(points, "Correct the value, or change the study.")
    return _solve(study, solver, executor, points, points[feasible], axes)


def solve_table(study: Study, table: Points, solver: SolverSpec, executor: Automatic) -> xr.Dataset:
    """Solve each row of a table of points, and keep their order."""
    points, _ = read_points(study, table)
    if not len(points):
        raise InputError("The table of points has no rows.")
    _require_quick(study, solver, executor, len(points))
    study.space.check(points, "Correct the point, or change the study.")
    return _solve(study, solver, executor, points, points, None)


def _require_quick(study: Study, solver: SolverSpec, executor: Automatic, count: int) -> None:
    """Refuse a sweep that would fill the memory or take hours, since it stores nothing."""
    each = executor.require_feasible(study, solver).seconds
    size, memory = count * study.output_count * BYTES_PER_VALUE, psutil.virtual_memory().total
    seconds = each * count / (executor.workers or usable_cores())
    unbounded = executor.timeout or uses_cluster(executor.address)
    if size > memory or (seconds > LONGEST_SECONDS and not unbounded):
        raise InputError(
            f"These {count:,} points would take about {duration(seconds)}, and their results "
            f"{size / 1e9:,.1f} GB of this machine's {memory / 1e9:.1f} GB. Ask for fewer, or use "
            "`metafarm.simulate`, which stores its rows as it goes and can be resumed."
        )


def _solve(
    study: Study,
    solver: SolverSpec,
    executor: Automatic,
    points: Real,
    feasible: Real,
    axes: dict[str, Real] | None,
) -> xr.Dataset:
    """Simulate the `feasible` points, and lay the results out along all the `points`."""
    from metafarm.dataset.labelled import labelled

    wanted = distinct(study.space.rounded(feasible))
    plan, progress = JobPlan(study, wanted, wanted[:0]), Progress(len(wanted))
    with (
        progress_bar() as bar,
        closing(executor(Rows(study), solver, plan.jobs(), plan.count)) as coming,
    ):
        records = [record for record in counted(coming, progress, bar, "simulating") if record]
    if not progress.done:
        raise SolverError(f"Every point failed. The last said: {progress.last_failure}")
    if progress.failed:
        message = "%d point(s) failed, and their results are NaN. The last said: %s"
        log.warning(message, progress.failed, progress.last_failure)
    if progress.unconverged:
        log.warning(
            '%d run(s) did not settle: their status is "unconverged".', progress.unconverged
        )
    found = find_rows(study.space.rounded(points), np.array([record.point for record in records]))
    outputs = {
        name: np.full((len(points), study.output_size(name)), np.nan, np.float32)
        for name in study.outputs
    }
    outputs |= {name: np.full((len(points), 1), np.nan) for name in study.resonance_columns}
    facts = {name: np.full(len(points), np.nan) for name in ("energy_error", "cpu_seconds")}
    status = np.full(len(points), "infeasible", "U11")
    for at in np.flatnonzero(found >= 0):
        match records[found[at]]:
            case Failure():
                status[at] = "failed"
            case Row() as row:
                status[at] = "ok" if row.converged else "unconverged"
                for name, column in outputs.items():
                    column[at] = row.outputs[name]
                for name, fact in facts.items():
                    fact[at] = getattr(row, name)
    return labelled(study, solver, points, outputs, {"status": status} | facts, axes)
