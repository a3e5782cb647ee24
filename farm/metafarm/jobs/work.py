"""What an executor is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from contextlib import nullcontext
from typing import Any, Protocol

from metafarm.errors import LicenceBusy, SetupError, SolverCrash, SolverError, StudyError
from metafarm.scene import Scene
from metafarm.solvers import Solver, SolverSpec
from metafarm.solvers.estimate import Estimate

BATCH_SECONDS = 0.05  # jobs shorter than this travel to another process together
LARGE_SECONDS = 5.0  # a job this long is worth several cores, if they would otherwise be idle
# These errors are not a job's result. The executor tries the job again, waits, or stops the run.
EXECUTOR_ERRORS = (SolverCrash, LicenceBusy, SetupError)

type Results[Result] = Generator[Result | None]


class Work[Job, Result](ABC):
    """What all the jobs of one call have in common, and how each is run.

    The work is pickled and sent to each worker once, so it holds whatever is large, such as a
    study or a layout. A job holds only what sets it apart, such as a point or a tile's number,
    and the worker builds the scene from the two.
    """

    @abstractmethod
    def typical_scene(self) -> Scene:
        """Return the scene from which a job's time and memory are estimated."""

    @abstractmethod
    def run(self, solver: Solver, job: Job) -> list[Result]:
        """Do one job, and return its results. It may be run again, so it must write nothing."""

    @abstractmethod
    def failed(self, job: Job, cause: str, message: str, attempts: int = 1) -> list[Result]:
        """Return the results that say that a job was given up."""

    def estimate(self, solver: SolverSpec) -> Estimate:
        """Estimate the cost of one job. Override this if a job solves many scenes."""
        return solver.estimate(self.typical_scene())

    def pack(self, results: list[Result]) -> Any:
        """Put the results of a batch of jobs in a form that is quick to unpickle."""
        return results

    def unpack(self, packed: Any) -> list[Result]:
        """Undo `pack`."""
        return packed


class Executor(Protocol):
    """Runs jobs, in this process or in others."""

    def __call__[Job, Result](
        self, work: Work[Job, Result], solver: SolverSpec, jobs: Iterator[Job], count: int
    ) -> Results[Result]:
        """Yield each result of the `count` jobs once, in any order.

        None is yielded now and then while waiting, so that the caller can save and show progress.
        """
        ...


def run_job[Job, Result](work: Work[Job, Result], solver: Solver, job: Job) -> list[Result]:
    """Run a job. Any error but the `EXECUTOR_ERRORS` is recorded as the job's failure."""
    try:
        # The threads that share a GPU take turns on the CPU.
        with getattr(solver, "turn", nullcontext)():
            return work.run(solver, job)
    except EXECUTOR_ERRORS:
        raise
    except Exception as error:
        return work.failed(job, *cause_of(error))


def attempt[Job, Result](work: Work[Job, Result], solver: Solver, job: Job) -> list[Result]:
    """Run a job once, and record a crash of the solver as the job's failure."""
    try:
        return run_job(work, solver, job)
    except SolverCrash as error:
        return work.failed(job, "crash", str(error))


def cause_of(error: Exception) -> tuple[str, str]:
    """Return the cause and the message under which a job's error is recorded."""
    if isinstance(error, StudyError | SolverError):
        return "geometry" if isinstance(error, StudyError) else "solver", str(error)
    # Anything else is a bug, but one structure must not end a run of days.
    return "error", f"{type(error).__name__}: {error}"
