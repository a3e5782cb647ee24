"""Measures a dataset's error after a run, by solving a few of its rows again.

All the checks of a dataset together get a share of the CPU time that its rows took. What one run
cannot spend is left for the next, so a small dataset is measured once it has grown.
"""

import logging
import time
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metafarm.common.arrays import Real
from metafarm.common.locks import exclusive
from metafarm.common.progress import progress_bar
from metafarm.common.storage import Folder
from metafarm.dataset import Dataset, open_dataset
from metafarm.dataset.schema import matrix, points_of
from metafarm.errors import MetafarmError
from metafarm.formats.measured_error import CheckedRow, MeasuredError
from metafarm.jobs import Executor
from metafarm.jobs.local import Local
from metafarm.jobs.scenes import Solved
from metafarm.jobs.work import LARGE_SECONDS
from metafarm.run.checker_choice import MARGIN, Checker, choose_checker, spread
from metafarm.run.checks import solve_scenes
from metafarm.run.generate import Progress
from metafarm.run.placement import SMALL_SECONDS, Automatic, uses_cluster
from metafarm.run.second_solution import FINER, StoredRows, row_key, sample_rows, spectrum_scene
from metafarm.solvers import SolverSpec

ERROR_BUDGET = 0.1  # of the CPU time that the rows took
LEAST_SECONDS = 0.15  # a smaller budget would go on choosing the check
# One row in so many is checked, but no fewer and no more than these, if the budget allows.
ONE_IN, FEW_ROWS, MANY_ROWS = 50, 8, 32
# The median and the largest difference beyond which an error is large, for the coarser of the two
# accuracies. They leave room for the error of the check itself.
LARGE = {"draft": (0.08, 0.3), "standard": (0.025, 0.1), "fine": (0.015, 0.06)}
TOO_CHEAP = (
    "a check would cost more than {budget:.0%} of what the rows did. It is measured once the "
    "dataset has grown, or with a larger --error-budget"
)

log = logging.getLogger(__name__)


def measure_error(
    folder: Folder, run: Progress, executor: Executor, budget: float = ERROR_BUDGET
) -> None:
    """Solve as many more rows again as the budget allows, and store the result with the dataset.

    A check that fails is recorded, and is never an error: the rows themselves are complete.

    Args:
        folder: The dataset.
        run: The run that has just ended. If it added no row, a check is made only if the last one
            was interrupted or had a smaller budget.
        executor: Where the rows were simulated.
        budget: The share of the rows' CPU time that all of the dataset's checks may take.
    """
    last = MeasuredError.load(folder)
    is_due = run.written or budget > (last.budget if last else ERROR_BUDGET)
    if not (budget and run.done and is_due):
        return
    with exclusive(folder), progress_bar("measuring the error"):
        dataset, began = open_dataset(folder), time.thread_time()
        error = MeasuredError.load(folder) or MeasuredError()
        costs = dataset.table(["cpu_seconds"])["cpu_seconds"]
        allowed = budget * pc.sum(costs, min_count=0).as_py()
        wanted = min(len(costs), int(np.clip(len(costs) // ONE_IN, FEW_ROWS, MANY_ROWS)))
        error = replace(error, note=TOO_CHEAP.format(budget=budget))
        best = ("another method", FINER[dataset.header.solver.settings.accuracy])
        enough = (error.reference, error.accuracy) == best and _count(error) >= wanted
        if allowed - error.cpu_seconds >= LEAST_SECONDS and not enough:
            replace(error, budget=0.0, note="").save(folder)  # so that an interrupted check resumes
            try:
                error = _extended(error, dataset, executor, allowed, wanted, began)
            except MetafarmError as cause:
                error = MeasuredError.load(folder) or error
                error = replace(error, note=f"the check could not run: {str(cause).rstrip('.')}")
        replace(error, budget=budget, note="" if error.rows else error.note).save(folder)


def warn_if_large(folder: Folder) -> None:
    """Say plainly, with the remedy, if a dataset's measured error is large for its accuracy."""
    error = MeasuredError.load(folder)
    if error and error.rows and (warning := large_error(error, open_dataset(folder))):
        log.warning("%s", warning)


def large_error(error: MeasuredError, dataset: Dataset) -> str:
    """Return a warning with its remedy if the error is large, and otherwise an empty string."""
    if not (found := error.summary()):
        return ""
    accuracy, folder = dataset.header.solver.settings.accuracy, dataset.folder
    median, largest = max(LARGE[accuracy], LARGE[error.accuracy])
    if found["median"] <= median and found["largest"] <= largest:
        return ""
    where = (
        "It is large at most wavelengths."
        if found["median"] > median
        else "It is large only in places, as where a sharp resonance lies a little off."
    )
    fixed = " and without the study's solver.step or solver.terms" * bool(
        dataset.study.spec.solver.step or dataset.study.spec.solver.terms
    )
    remedies = [f"--accuracy {FINER[accuracy]}"] * (accuracy != "fine")
    if error.reference == "another method" and error.accuracy != accuracy:
        remedies.append(f"--solver {error.solver}")
    elif error.reference != "a finer run":
        where += " The check was no finer than the rows, so much of this may be its own error."
    remedy = (
        f"Simulate into a new folder with {' or '.join(remedies)}{fixed}."
        if remedies
        else "Simulate into a new folder with a smaller solver.step, or more solver.terms."
    )
    return (
        f"{folder} has a large error: {error.describe()}. {where} {remedy} `metafarm audit "
        f"{folder} --solver {error.solver} --accuracy {FINER[accuracy]}` draws the differences."
    )


def _count(error: MeasuredError) -> int:
    return len(error.rows) + len(error.unsettled)


def _extended(
    error: MeasuredError,
    dataset: Dataset,
    executor: Executor,
    allowed: float,
    wanted: int,
    began: float,
) -> MeasuredError:
    """Check rows until `wanted` have been, or until the checks have cost `allowed` CPU seconds."""
    study, own = dataset.study, dataset.header.solver
    scene = spectrum_scene(study, study.typical_point())
    checker = choose_checker(own, scene, allowed - error.cpu_seconds, wanted, error)
    if not checker:
        return replace(error, cpu_seconds=error.cpu_seconds + time.thread_time() - began)
    # An earlier check of another kind stands until this one has a row to replace it with.
    earlier, solver = error, checker.solver
    kind = (solver.name, solver.settings.accuracy, checker.reference)
    if (error.solver, error.accuracy, error.reference) != kind:
        error = MeasuredError(*kind)
    done = [*(row.id for row in error.rows), *error.unsettled]
    table = sample_rows(dataset, wanted - len(done), len(done), done) if len(done) < wanted else []
    spent = earlier.cpu_seconds + time.thread_time() - began
    each, loading = checker.seconds, checker.loading
    note = earlier.note if len(table) else "no row has the status ok"
    # An estimate can be far off, so each step risks half of what is left, and corrects it.
    while len(table) and allowed - spent > MARGIN * each:
        step = table[: max(1, int((allowed - spent) / (2 * MARGIN * each)))]
        place = _placed(executor, solver, each * len(step))
        rows, unsettled, seconds = _compared(dataset, step, checker, place)
        each, loading = max(seconds - loading, seconds / 2) / len(step), 0.0
        table, spent = table[len(step) :], spent + seconds
        error = replace(error, rows=error.rows + rows, unsettled=error.unsettled + unsettled)
        note = f"{solver.name} did not converge on the {len(error.unsettled)} row(s) that it tried"
        kept = error if error.rows or not earlier.rows else earlier
        replace(kept, cpu_seconds=spent, budget=0.0).save(dataset.folder)
    kept = error if error.rows or not earlier.rows else earlier
    return replace(kept, cpu_seconds=spent, note=note)


def _placed(executor: Executor, solver: SolverSpec, seconds: float) -> Executor:
    """Choose where a step of `seconds` runs. Starting Ray or its actors would dwarf a short one."""
    if not isinstance(executor, Automatic):
        return executor
    if uses_cluster(executor.address):
        here = seconds <= LARGE_SECONDS
    else:  # with a number of workers, `Automatic` would start Ray
        here = bool(executor.workers) and seconds <= SMALL_SECONDS
    if here and solver.in_process:
        return Local(1, 1, seconds)
    return Automatic(executor.address, executor.workers)  # the rows' time-out would be too short


def _compared(
    dataset: Dataset, table: pa.Table, checker: Checker, executor: Executor
) -> tuple[list[CheckedRow], list[str], float]:
    """Solve these rows again. Return the comparisons, the other rows' ids, and the CPU time."""
    study, ids, began = dataset.study, table["id"].to_pylist(), time.thread_time()
    band = np.array(study.light.wavelengths)
    keys = {}
    for at, point in enumerate(points_of(study.space, table)):
        offsets = np.random.default_rng(int(ids[at], 16)).random(checker.wavelengths)
        keys[row_key(point, spread(band, offsets).tolist())] = at
    scenes = StoredRows(study, next(iter(keys)))
    stored = {n: matrix(table[n]).reshape(len(table), len(band), -1) for n in study.outputs}
    rows, unsettled, seconds = [], [], 0.0
    for result in solve_scenes(scenes, list(keys), checker.solver, executor):
        at, samples = keys[result.key], list(result.key[1])
        seconds += result.cpu_seconds if isinstance(result, Solved) else checker.seconds
        if isinstance(result, Solved) and result.converged:
            again = scenes.split(result.key, result.values)
            changes = {name: again[name] - stored[name][at, samples] for name in again}
            mse = float(np.mean(np.hstack([*changes.values()]) ** 2))
            rows.append(CheckedRow(ids[at], band[samples].tolist(), _largest(changes), mse))
        else:
            unsettled.append(ids[at])
    return rows, unsettled, max(seconds, time.thread_time() - began)


def _largest(changes: dict[str, Real]) -> list[float]:
    """Find the largest of the [wavelength, site] changes at each wavelength.

    The real and the imaginary part of an amplitude count together, as one complex number.
    """
    squares: dict[str, Real] = {}
    for name, change in changes.items():
        stem = name.removesuffix("_re").removesuffix("_im")
        squares[stem] = squares.get(stem, 0) + change**2
    return np.sqrt(np.hstack([*squares.values()]).max(axis=1)).tolist()
