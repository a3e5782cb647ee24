"""The actor that keeps one solver warm."""

from typing import Any

import ray

from metafarm.common.errors import MetafarmError, SetupError
from metafarm.jobs.work import Work, run_job
from metafarm.solvers import SolverSpec


class NoGpu(SetupError):
    """Ray counts a GPU on this node, but the solver cannot use it."""


@ray.remote
class Worker:
    """The study arrives with its materials and masks, so nodes need no shared disk."""

    _built: tuple[SolverSpec, int] | None = None

    def start(self, work: Work[Any, Any], solver: SolverSpec, threads: int) -> str | SetupError:
        """Return this node's id, or why the solver cannot run on it."""
        try:
            if self._built != (solver, threads):  # an actor may be kept for another call
                if self._built:
                    self.stop()
                self._solver, self._built = solver.build_on_cpu(threads), (solver, threads)
            self._work = work
        except SetupError as error:
            return error
        return ray.get_runtime_context().get_node_id()

    def start_on_gpu(self, work: Work[Any, Any], solver: SolverSpec) -> str | SetupError:
        """As `start`. Calls to `run` may then overlap."""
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

    def run(self, jobs: list[Any]) -> list[list[Any] | MetafarmError]:
        results: list[list[Any] | MetafarmError] = []
        for job in jobs:
            try:
                results.append(run_job(self._work, self._solver, job))
            except MetafarmError as error:  # the dispatcher decides what becomes of the job
                results.append(error)
        return results

    def stop(self) -> None:
        self._solver.close()
