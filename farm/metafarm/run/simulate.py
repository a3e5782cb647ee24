"""`simulate`: from a study to a dataset."""

import math
import os
from collections.abc import Callable, Iterable, Sequence

from metafarm.common.storage import Folder, Location
from metafarm.dataset.points import Points, read_points
from metafarm.dataset.reader import open_dataset
from metafarm.dataset.remote import is_url
from metafarm.dataset.schema import METADATA
from metafarm.errors import InputError
from metafarm.run.dataset_error import ERROR_BUDGET, measure_error, warn_if_large
from metafarm.run.generate import Progress, generate
from metafarm.run.placement import Automatic
from metafarm.solvers import AUTO, DEFAULT_SOLVER, SolverSpec, solver_names
from metafarm.solvers.choice import Choice, choose
from metafarm.solvers.settings import ACCURACIES, Accuracy
from metafarm.study import Study, load_study, sampling
from metafarm.study.loading import StudySource

CHOICE_SAMPLES = 8  # structures that `auto` looks at, as some shapes may exist only at some points


def simulate(
    study: StudySource,
    out: Location,
    *,
    samples: int | None = None,
    sampler: sampling.Sampler = "sobol",
    seed: int = 0,
    grid: bool = False,
    points: Points | None = None,
    outputs: Sequence[str] | None = None,
    solver: str = DEFAULT_SOLVER,
    accuracy: Accuracy = "standard",
    workers: int | None = None,
    address: str | None = None,
    threads: int | None = None,
    timeout: float | None = None,
    error_budget: float = ERROR_BUDGET,
    watch: Callable[[Progress], None] | None = None,
) -> Progress:
    """Simulate the points of a study that the dataset in `out` does not have yet.

    Choose the points with one of `samples`, `grid` and `points`. A point that fails is logged and
    counted in the result, and is tried again by the next call. A small job runs without Ray. At the
    end a few rows are solved again in another way, to measure the dataset's error.

    Args:
        study: A study file, or a built-in study's name. From Python, a dictionary or a `Study` too.
        out: The dataset's folder, or s3://bucket/prefix.
        samples: How many points to sample from the study's ranges.
        sampler: How they are spread: `sobol` (evenly, and the dataset can grow later), `lhs` (a
            Latin hypercube) or `random`.
        seed: The seed of the sampler.
        grid: Take every point of the grid that the parameters' steps define.
        points: A table with a column for each parameter: a CSV or Parquet file, or a dataset. From
            Python, also a DataFrame, a dictionary of columns or a [point, parameter] array.
        outputs: The columns to keep. By default, all of the study's.
        solver: `rcwa`, `yee`, `meep`, or another that is installed. `auto` chooses one to suit the
            study, and keeps the solver of a dataset that exists.
        accuracy: `draft`, `standard` or `fine`.
        workers: The most structures to simulate at once. By default, one for each core.
        address: A Ray cluster, as HOST:PORT. By default everything runs on this machine.
        threads: Cores for each structure. By default 1, unless a few large ones leave cores idle.
        timeout: Seconds that one structure may take. Without it, a study whose structures would
            each take hours is refused.
        error_budget: The share of the rows' CPU time that may go on measuring their error. 0 turns
            the measurement off.
        watch: A function that is called with the progress, many times during the run.

    Returns:
        The counts of the rows that exist, were written and failed, and the new rows' CPU time.
        `summarise(out).error` has the measured error.
    """
    if not 0 <= error_budget < math.inf:
        raise InputError(
            f"error_budget must be a share from 0 up, such as 0.1, not {error_budget}."
        )
    study = load_study(study).keeping(outputs)
    chosen = (samples is not None) + grid + (points is not None)
    if chosen > 1 or (not chosen and study.space.size):
        raise InputError("Choose the points with exactly one of --samples, --grid and --points.")
    spec = choose_solver(study, solver, accuracy, address, existing=[out])
    executor = Automatic(address, workers, threads, timeout)
    executor.require_feasible(study, spec)
    if points is not None:
        values, _ = read_points(study, points)
        study.space.check(values, "Correct the point, or change the study.")
    elif samples is not None:
        values = sampling.sample(study.space, samples, sampler, seed)
    else:
        values = sampling.grid(study.space)
    progress = generate(study, spec, values, folder := Folder.at(out), executor, watch)
    measure_error(folder, progress, executor, error_budget)
    warn_if_large(folder)
    return progress


def choose_solver(
    study: Study,
    name: str,
    accuracy: Accuracy,
    address: str | None,
    *,
    existing: Iterable[Location | None] = (),
) -> SolverSpec:
    """Resolve `auto`, and check the solver before anything is started.

    On a cluster, the workers check their own.

    Args:
        study: The study to be solved.
        name: A solver's name, or `auto`.
        accuracy: `draft`, `standard` or `fine`.
        address: The Ray cluster, if there is one.
        existing: Places that may hold a dataset to continue. `auto` keeps the first one's solver.
    """
    spec = SolverSpec(
        explain_solver(study, name, accuracy, existing).name, study.settings(accuracy)
    )
    kind = spec.kind
    if not (address or os.environ.get("RAY_ADDRESS")):
        kind.check()
    return spec


def explain_solver(
    study: Study, name: str, accuracy: Accuracy, existing: Iterable[Location | None] = ()
) -> Choice:
    """Return the solver that `name` stands for, and why. See `choose_solver` for the arguments."""
    if accuracy not in ACCURACIES:
        raise InputError(f"There is no accuracy {accuracy!r}. Use one of: {', '.join(ACCURACIES)}.")
    if name != AUTO:
        return Choice(name, "it was asked for")
    for place in filter(None, existing):
        if is_url(place) or Folder.at(place).has(METADATA):
            kept = open_dataset(place).header.solver.name
            if kept in solver_names():
                return Choice(kept, f"{place} was made with it")
    points = [study.typical_point()]
    if study.space.size and not study.spec.cell.array:
        points += [*sampling.sample(study.space, CHOICE_SAMPLES)]
    return choose([*map(study.scene, points)], study.settings(accuracy))
