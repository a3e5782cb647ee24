"""The actor that keeps one solver warm."""

import ray

from metafarm.common.errors import MetafarmError, SetupError
from metafarm.jobs import Job, Record, run_job, typical_scene
from metafarm.solvers import SolverSpec
from metafarm.study import Study


class NoGpu(SetupError):
    """Ray counts a GPU on this node, but the solver cannot use it."""


@ray.remote
class Worker:
    """The study arrives with its materials and masks, so nodes need no shared disk."""

    _built: tuple[SolverSpec, int] | None = None

    def start(self, study: Study, solver: SolverSpec, threads: int) -> str | SetupError:
        """Return this node's id, or why the solver cannot run on it."""
        try:
            if self._built != (solver, threads):  # an actor may be kept for another call
                if self._built:
                    self.stop()
                self._solver, self._built = solver.build_on_cpu(threads), (solver, threads)
            self._study = study
        except SetupError as error:
            return error
        return ray.get_runtime_context().get_node_id()

    def start_on_gpu(self, study: Study, solver: SolverSpec) -> str | SetupError:
        """As `start`. Calls to `run` may then overlap."""
        try:
            built = solver.build_on_gpu()
        except SetupError as error:
            return NoGpu(str(error))
        try:
            built.prepare(typical_scene(study))
        except SetupError as error:
            return error
        self._study, self._solver = study, built
        return ray.get_runtime_context().get_node_id()

    def run(self, jobs: list[Job]) -> list[list[Record] | MetafarmError]:
        results: list[list[Record] | MetafarmError] = []
        for job in jobs:
            try:
                results.append(run_job(self._study, self._solver, job))
            except MetafarmError as error:  # the dispatcher decides what becomes of the job
                results.append(error)
        return results

    def stop(self) -> None:
        self._solver.close()
