"""`simulate`: from a study to a dataset, on the fleet."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from os import PathLike
from typing import Any

from metafarm.errors import InputError
from metafarm.generate import Progress, generate
from metafarm.jobs import Executor, Job, Records
from metafarm.points import Points, read_points
from metafarm.solvers import SolverSpec
from metafarm.solvers.settings import LEVELS, Accuracy
from metafarm.storage import Folder, Location
from metafarm.study import Study, load_study, sampling

StudySource = Study | str | PathLike[str] | Mapping[str, Any]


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
    solver: str = "yee",
    accuracy: Accuracy = "standard",
    workers: int | None = None,
    address: str | None = None,
    threads: int | None = None,
    timeout: float | None = None,
    watch: Callable[[Progress], None] | None = None,
) -> Progress:
    """Simulate the points that `out` does not have yet, and return what was done.

    Choose them with one of `samples`, `grid` and `points`. A point that fails is logged and
    counted in the result, and is tried again by the next call. `outputs` keeps fewer columns.
    """
    study = load_study(study).keeping(outputs)
    chosen = (samples is not None) + grid + (points is not None)
    if chosen > 1 or (not chosen and study.space.size):
        raise InputError("Choose the points with exactly one of --samples, --grid and --points.")
    if points is not None:
        values, _ = read_points(study, points)
        study.space.check(values, "Correct the point, or change the study.")
    elif samples is not None:
        values = sampling.sample(study.space, samples, sampler, seed)
    else:
        values = sampling.grid(study.space)
    spec = choose_solver(study, solver, accuracy, address)
    executor = on_fleet(address=address, workers=workers, threads=threads, timeout=timeout)
    return generate(study, spec, values, Folder.at(out), executor, watch)


def choose_solver(study: Study, name: str, accuracy: Accuracy, address: str | None) -> SolverSpec:
    """Check the choice before anything is started. On a cluster, the workers check their own."""
    if accuracy not in LEVELS:
        raise InputError(f"There is no accuracy {accuracy!r}. Use one of: {', '.join(LEVELS)}.")
    spec = SolverSpec(name, study.settings(accuracy))
    kind = spec.kind
    if not (address or os.environ.get("RAY_ADDRESS")):
        kind.check()
    return spec


def on_fleet(**options: Any) -> Executor:
    """An executor that imports and starts Ray only when there is work for it."""

    def execute(study: Study, solver: SolverSpec, jobs: Iterator[Job], count: int) -> Records:
        from metafarm.fleet import Fleet

        return Fleet(**options)(study, solver, jobs, count)

    return execute
