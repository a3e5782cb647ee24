"""Decides where simulations run, and refuses those that cannot finish in reason.

Ray takes several seconds to start. So a few quick structures on a built-in solver are simulated
without it, by the same functions and with the same results. Everything else goes to Ray.
"""

import math
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import psutil

from metafarm.common.progress import duration
from metafarm.errors import InputError
from metafarm.jobs import Executor, Results, Work
from metafarm.jobs.local import Local
from metafarm.jobs.rows import typical_scene
from metafarm.jobs.work import LARGE_SECONDS
from metafarm.scene import Scene
from metafarm.solvers import SolverSpec
from metafarm.solvers.estimate import Estimate
from metafarm.study import Study

SMALL_SECONDS = 20.0  # work with a longer estimated wall time is worth the start of Ray, or a GPU
LONGEST_SECONDS = 2 * 3600.0  # a structure that needs more CPU time is refused without a time-out
PROCESS_BYTES = 300 << 20  # a helper's own memory, before it holds a structure


def uses_cluster(address: str | None) -> bool:
    """Say whether the user has named a Ray cluster, or has connected to Ray already."""
    ray = sys.modules.get("ray")
    return bool(address or os.environ.get("RAY_ADDRESS") or (ray and ray.is_initialized()))


def usable_cores() -> int:
    """Count the cores that this process is allowed to run on."""
    return os.process_cpu_count() or 1


def estimate_for(study: Study, solver: SolverSpec, scene: Scene | None = None) -> Estimate:
    """Estimate the cost of `scene`, or else of a typical structure of the study."""
    return solver.estimate(scene or typical_scene(study))


@dataclass(frozen=True)
class Automatic:
    """An `Executor` that runs small jobs here, and imports and starts Ray only for the others.

    Attributes:
        address: A Ray cluster, as HOST:PORT.
        workers: The most structures to simulate at once. By default, one for each core.
        threads: Cores for each structure. By default 1, unless a few large jobs leave cores idle.
        timeout: Seconds after which a structure is given up.
    """

    address: str | None = None
    workers: int | None = None
    threads: int | None = None
    timeout: float | None = None

    def __call__[Job, Result](
        self, work: Work[Job, Result], solver: SolverSpec, jobs: Iterator[Job], count: int
    ) -> Results[Result]:
        executor: Executor | None = self.without_ray(work, solver, count)
        if executor is None:
            from metafarm.fleet import Fleet

            executor = Fleet(**vars(self))
        return executor(work, solver, jobs, count)

    def without_ray(self, work: Work[Any, Any], solver: SolverSpec, count: int) -> Local | None:
        """Return the executor for `count` jobs on this machine, or None if they belong on Ray."""
        if (
            uses_cluster(self.address)
            or (self.workers or 1) > 1
            or self.timeout
            or not solver.in_process
        ):
            return None
        estimate, cores = work.estimate(solver), usable_cores()
        large = estimate.seconds > LARGE_SECONDS and not self.workers
        threads = self.threads or (max(1, cores // count) if large else 1)
        room = psutil.virtual_memory().available // 2 // (estimate.bytes + PROCESS_BYTES)
        processes = min(self.workers or max(1, cores // threads), count, room)
        if not processes or estimate.seconds * math.ceil(count / processes) > SMALL_SECONDS:
            return None
        return Local(processes, threads, estimate.seconds)

    def require_feasible(
        self, study: Study, solver: SolverSpec, scene: Scene | None = None
    ) -> Estimate:
        """Refuse `scene`, or else a typical structure, if it needs too much memory or time."""
        estimate = estimate_for(study, solver, scene)
        needs = (
            f"One structure of {study.name} would need about {estimate.bytes / 1e9:,.1f} GB and "
            f"{duration(estimate.seconds)} on one core ({estimate.describe(study.spec.unit)})"
        )
        remedy = (
            f"Check that its sizes and wavelengths are all in {study.spec.unit}, or use a coarser "
            "accuracy or a smaller cell."
        )
        memory = psutil.virtual_memory().total
        # On a cluster, the fleet compares the estimate with each node's memory.
        if estimate.bytes > memory and not uses_cluster(self.address):
            raise InputError(
                f"{needs}. This machine has {memory / 1e9:.1f} GB. {remedy} To run it as it is, "
                "give the --address of a cluster with a larger node."
            )
        if estimate.seconds > LONGEST_SECONDS and not self.timeout:
            raise InputError(
                f"{needs}. {remedy} To simulate it as it is, give --timeout "
                "with the number of seconds that one structure may take."
            )
        return estimate
