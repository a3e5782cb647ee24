"""One unit of work, and the plain function that does it."""

from collections.abc import Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from itertools import islice
from typing import Protocol

from threadpoolctl import threadpool_limits

from metafarm.common.arrays import Real
from metafarm.common.errors import LicenceBusy, SetupError, SolverCrash, SolverError, StudyError
from metafarm.dataset import Failure, Row
from metafarm.scene import Scene
from metafarm.solvers import GpuSolver, Solver, SolverSpec, solve_scene
from metafarm.solvers.settings import Settings
from metafarm.study import Study
from metafarm.study.sampling import sample
from metafarm.study.symmetric_copies import Twin

BATCH_SECONDS = 0.05  # jobs shorter than this travel to another process together
LARGE_SECONDS = 5.0  # a job this long is worth several cores, if they would otherwise be idle

Record = Row | Failure
Records = Generator[Record | None]


@dataclass(frozen=True)
class Job:
    """A point, and the symmetric copies of it that are wanted too.

    Attributes:
        known: The point's row, if the dataset has it already and only the copies are missing.
    """

    point: Real
    copies: tuple[tuple[Twin, Real], ...] = ()
    known: Row | None = None

    def failed(self, cause: str, message: str, attempts: int = 1) -> list[Record]:
        points = [self.point] * (self.known is None) + [point for _, point in self.copies]
        return [Failure(point, cause, message, attempts) for point in points]


class Executor(Protocol):
    def __call__(
        self, study: Study, solver: SolverSpec, jobs: Iterator[Job], count: int
    ) -> Records:
        """Yield each record once, in any order, and None now and then while waiting."""
        ...


def typical_scene(study: Study) -> Scene:
    return study.scene(sample(study.space, 1)[0])


def run_job(study: Study, solver: Solver, job: Job) -> list[Record]:
    """Raises `SolverCrash` or `LicenceBusy` when the job deserves another attempt."""
    with getattr(solver, "turn", nullcontext)():
        return _records(study, solver, job)


def attempt(study: Study, solver: Solver, job: Job) -> list[Record]:
    """Run a job once. A crash of the solver is recorded as the job's failure."""
    try:
        return run_job(study, solver, job)
    except SolverCrash as error:
        return job.failed("crash", str(error))


def _records(study: Study, solver: Solver, job: Job) -> list[Record]:
    source = job.known or _simulate(study, solver, job.point)
    if isinstance(source, Failure):
        return job.failed(source.cause, source.message)
    records: list[Record] = [] if job.known else [source]
    for twin, point in job.copies:
        began = solver.cpu_seconds()
        if twin.holds(study, job.point):
            outputs, spent = twin.outputs(source.outputs), solver.cpu_seconds() - began
            records.append(
                replace(
                    source, point=point, outputs=outputs, cpu_seconds=spent, derived_from=job.point
                )
            )
        else:
            records.append(_simulate(study, solver, point))
    return records


def _simulate(study: Study, solver: Solver, point: Real) -> Record:
    began = solver.cpu_seconds()
    try:
        response = solve_scene(solver, study.scene(point))
    except SolverCrash, SetupError, LicenceBusy:
        raise
    except (StudyError, SolverError) as error:
        return Failure(point, "geometry" if isinstance(error, StudyError) else "solver", str(error))
    except Exception as error:  # a bug, but one structure must not end a run of days
        return Failure(point, "error", f"{type(error).__name__}: {error}")
    outputs = {name: output.read(response, study.light) for name, output in study.outputs.items()}
    spent = solver.cpu_seconds() - began
    return Row(point, outputs, response.converged, spent, response.energy_error)


def in_process(study: Study, solver: SolverSpec, jobs: Iterator[Job], count: int) -> Records:
    """An `Executor` that needs no Ray, and has no time-out or retry."""
    with closing(solver.build()) as built:
        yield from run_jobs(study, built, jobs, solver.settings)


def run_jobs(study: Study, solver: Solver, jobs: Iterator[Job], settings: Settings) -> Records:
    """One job after another on the CPU, and many at once on a GPU."""
    if not isinstance(solver, GpuSolver):
        for job in jobs:
            yield from attempt(study, solver, job)
        return
    width = max(1, solver.estimate(typical_scene(study), settings).at_once)
    running: set[Future[list[Record]]] = set()
    # Each run limits BLAS too, but runs that end out of order would restore the wrong number.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(width) as pool:
        while True:
            for job in islice(jobs, width - len(running)):
                running.add(pool.submit(attempt, study, solver, job))
            if not running:
                return
            done, running = wait(running, return_when=FIRST_COMPLETED)
            for future in done:
                yield from future.result()
