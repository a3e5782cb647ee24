"""Lists the running nodes of a cluster, and calls a function on a chosen one to examine it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray

from metafarm.errors import SetupError
from metafarm.fleet.cluster import root_cause

ANSWER_SECONDS = 600.0  # a new node first compiles the solver's kernels


@dataclass(frozen=True)
class Node:
    """A running node.

    Attributes:
        name: Its host name and address.
        is_own: Whether this command runs on it.
    """

    id: str
    name: str
    cores: float
    gpus: float
    is_own: bool


def running_nodes() -> list[Node]:
    """List the cluster's running nodes, starting with the one that this command runs on."""
    own = ray.get_runtime_context().get_node_id()
    nodes = [
        Node(
            node["NodeID"],
            f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})",
            node["Resources"].get("CPU", 0),
            node["Resources"].get("GPU", 0),
            node["NodeID"] == own,
        )
        for node in ray.nodes()
        if node["Alive"]
    ]
    return sorted(nodes, key=lambda node: (not node.is_own, node.name))


def start_on[T](node: Node, function: Callable[..., T], *arguments: Any) -> Callable[[], T]:
    """Start a call on a node, even a busy one, and return a function that waits for its result."""
    here = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node.id, soft=False)
    task = ray.remote(function).options(num_cpus=0, max_retries=0, scheduling_strategy=here)
    call, deadline = task.remote(*arguments), time.monotonic() + ANSWER_SECONDS

    def result() -> T:
        try:
            return ray.get(call, timeout=max(1.0, deadline - time.monotonic()))
        except ray.exceptions.GetTimeoutError:
            raise SetupError(f"It gave no answer in {ANSWER_SECONDS:.0f} s.") from None
        except ray.exceptions.RayError as error:
            raise SetupError(root_cause(error)) from None

    return result
