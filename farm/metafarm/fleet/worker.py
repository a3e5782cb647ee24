"""The Ray actor that keeps one solver ready, and runs batches of jobs on it."""

import pickle
import time
from dataclasses import dataclass
from typing import Any

import ray
from ray import cloudpickle

from metafarm.errors import MetafarmError, SetupError
from metafarm.jobs.work import EXECUTOR_ERRORS, Work, run_job
from metafarm.solvers import Solver, SolverSpec


class NoGpu(SetupError):
    """Ray counts a GPU on this node, but the solver cannot use it."""


@dataclass(frozen=True)
class Answer:
    """What became of a batch of jobs.

    Attributes:
        finished: How many jobs were finished, counting from the first.
        results: Their results, as `Work.pack` gave them.
        seconds: The wall time that they took.
        error: What stopped the next job. The jobs after that one were not begun.
    """

    finished: int
    results: Any
    seconds: float
    error: MetafarmError | None


def run_batch(work: Work[Any, Any], solver: Solver, jobs: list[Any], seconds: float) -> Answer:
    """Run jobs in order, but begin none except the first after `seconds`.

    So jobs that are slower than expected neither hold back the rest of their batch, nor use up
    another job's time-out.
    """
    began, finished, results, error = time.monotonic(), 0, [], None
    for job in jobs:
        if finished and time.monotonic() > began + seconds:
            break
        try:
            results += run_job(work, solver, job)
        except EXECUTOR_ERRORS as stopped:
            error = stopped
            break
        finished += 1
    return Answer(finished, work.pack(results), time.monotonic() - began, error)


@ray.remote
class Worker:
    """Runs the jobs of one `Work` at a time.

    Jobs and answers travel as pickles. Ray's own format keeps each array in a buffer of its own,
    which is slower for many small arrays, and would pin the rows in its store until they are saved.
    """

    _built: tuple[SolverSpec, int] | None = None

    def start(self, work: Work[Any, Any], solver: SolverSpec, threads: int) -> str | SetupError:
        """Build the solver on the CPU. Return this node's id, or why the solver cannot run here."""
        try:
            if self._built != (solver, threads):  # an actor may be kept from an earlier call
                if self._built:
                    self.stop()
                self._solver, self._built = solver.build_on_cpu(threads), (solver, threads)
            self._work = work
        except SetupError as error:
            return error
        return ray.get_runtime_context().get_node_id()

    def start_on_gpu(self, work: Work[Any, Any], solver: SolverSpec) -> str | SetupError:
        """Do as `start` does, on this actor's GPU. Calls to `run` may then overlap."""
        try:
            built = solver.build_on_gpu()
        except SetupError as error:
            return NoGpu(str(error))
        try:
            built.prepare(work.typical_scene())
        except SetupError as error:
            return error
        self._work, self._solver = work, built
        return ray.get_runtime_context().get_node_id()

    def run(self, jobs: bytes, seconds: float) -> bytes:
        """Run a pickled list of jobs with `run_batch`, and return the pickled `Answer`."""
        return cloudpickle.dumps(run_batch(self._work, self._solver, pickle.loads(jobs), seconds))

    def stop(self) -> None:
        """Close the solver, which ends its child processes and returns its licence."""
        self._solver.close()
