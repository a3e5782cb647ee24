"""How many workers to ask for, and with which resources. These are plain functions, free of Ray.

A node is a dictionary of its resources, as Ray names them: `CPU`, `GPU` and `memory`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from metafarm.errors import SetupError
from metafarm.jobs.work import LARGE_SECONDS
from metafarm.solvers.estimate import Estimate

BOOT_SECONDS = 300.0  # the time that a new cloud node takes to boot and to install metafarm
WORTH_SECONDS = 120.0  # the least work that justifies one more worker on such a node
JOBS_PER_SECOND = 10_000  # that one driver can collect and write; more workers would only wait
MOST_PENDING = 1000  # Ray's autoscaler sees no more requests than this at a time

Nodes = Sequence[Mapping[str, float]]


@dataclass(frozen=True)
class Needs:
    """The cores and the bytes of memory that one worker needs."""

    threads: int
    memory: int

    def __str__(self) -> str:
        return f"about {self.memory / 1e9:.1f} GB and {self.threads} core(s)"

    def room(self, nodes: Nodes) -> int:
        """Count the workers that fit on these nodes. A node's unknown memory is taken to fit."""
        return sum(
            int(min(node["CPU"] // self.threads, node.get("memory", 1e18) // max(1, self.memory)))
            for node in nodes
        )

    def require_room(self, nodes: Nodes) -> None:
        """Refuse a job that fits on none of these nodes. If none has cores, more may yet join."""
        nodes = [node for node in nodes if node["CPU"]]
        if nodes and not self.room(nodes):
            memory = max(node.get("memory", 0) for node in nodes)
            largest = f"{memory / 1e9:.1f} GB and " * bool(memory)
            raise SetupError(
                f"One structure needs {self}, and no node has both: the largest has {largest}"
                f"{max(node['CPU'] for node in nodes):g} core(s). "
                "Use a coarser accuracy, a smaller cell, fewer --threads or a larger node."
            )


def threads_for(estimate: Estimate, count: int, live: Nodes, addable: Nodes) -> int:
    """Choose the cores for each of `count` jobs: one, unless a few large jobs leave cores idle.

    A cluster that has no cores yet is counted as the largest node that it can start.
    """
    if estimate.seconds <= LARGE_SECONDS:
        return 1
    cores = [node["CPU"] for node in live if node["CPU"]]
    cores = cores or [max((node["CPU"] for node in addable), default=1)]
    return max(1, int(min(max(cores), sum(cores) // count)))


def workers_wanted(
    needs: Needs, live: Nodes, addable: Nodes, *, jobs: int, job_seconds: float, ready: int
) -> int:
    """Say how many CPU workers to ask for. Those that do not fit yet make an autoscaler add nodes.

    The fleet fills the live nodes. It asks for more only for the work that will still be left
    when a new node has booted, and it asks for all of those at once.

    Args:
        needs: The resources of one worker.
        live: The nodes that are running.
        addable: The nodes that an autoscaler may still add.
        jobs: How many jobs are not finished.
        job_seconds: The expected time of one job.
        ready: How many workers are running.
    """
    room = needs.room(live)
    beyond_boot = jobs * job_seconds - room * BOOT_SECONDS
    fed = int(JOBS_PER_SECOND * job_seconds)
    more = min(math.ceil(beyond_boot / WORTH_SECONDS), fed - room, MOST_PENDING)
    if addable:
        # The autoscaler starts a GPU node for any CPU request that no other node can take.
        without_gpu = [node for node in addable if not node.get("GPU")]
        has_others = needs.room([*without_gpu, *(node for node in live if not node.get("GPU"))])
        more = min(more, needs.room(without_gpu if has_others else addable))
    else:  # there may be an autoscaler whose limits cannot be read, as on Kubernetes
        more = min(more, math.ceil(ready / 2))
    return min(jobs, max(1, room + max(0, more)))
