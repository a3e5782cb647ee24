"""Reads the autoscaler's configuration, which lists the types of node that a cluster may add.

Ray's autoscaler does not publish this list. It is only in the file that the head was started with
(`ray start --autoscaling-config`), so that file is read on the head.
"""

from functools import cache
from pathlib import Path
from typing import Any

import psutil
import ray
import yaml

HEAD = "node:__internal_head__"  # a resource that only the head has
OPTION = "--autoscaling-config="


def launcher_config() -> dict[str, Any]:
    """Return the autoscaler's node types and limits, or {} if the cluster has no autoscaler."""
    context = ray.get_runtime_context()
    return _fetch(context.get_session_name(), context.get_job_id())


@cache
def _fetch(_session: str, _job: str) -> dict[str, Any]:
    """The arguments are the cache's key, so the file is read once for each connection."""
    context = ray.get_runtime_context()
    head = next(node for node in ray.nodes() if node["Alive"] and HEAD in node["Resources"])
    if head["NodeID"] == context.get_node_id():
        return _read_on_head(context.get_session_name())
    task = ray.remote(_read_on_head).options(
        num_cpus=0, label_selector={"ray.io/node-id": head["NodeID"]}, scheduling_strategy="DEFAULT"
    )
    return ray.get(task.remote(context.get_session_name()))


def _read_on_head(session: str) -> dict[str, Any]:
    for process in psutil.process_iter(["cmdline", "cwd"]):
        words = process.info["cmdline"] or []
        # The autoscaler's command line names the session's log folder, and the file.
        if any(word.startswith("--logs-dir=") and session in word for word in words):
            for name in (word.removeprefix(OPTION) for word in words if word.startswith(OPTION)):
                config = yaml.safe_load(
                    Path(process.info["cwd"], Path(name).expanduser()).read_text()
                )
                kept = ("available_node_types", "head_node_type", "max_workers")  # no credentials
                return {key: config[key] for key in kept if key in config}
    return {}
