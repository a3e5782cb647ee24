"""Joins a Ray cluster, or starts a private one that keeps to this machine."""

import logging
import os
import re
import secrets
import socket
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import ray
from ray._private import ray_constants

from metafarm.common.errors import SetupError
from metafarm.common.reaper import Reaper
from metafarm.common.scratch import watched_folder

log = logging.getLogger(__name__)

# By default Ray finds its address through a socket aimed at a public DNS server, and reports usage.
PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
}
PRIVATE_LABEL = "metafarm-private"
# A socket's path may have 103 bytes, and Ray's sockets lie up to 86 below the temporary folder.
LONGEST_PARENT = 17


@contextmanager
def connect(
    address: str | None = None, *, cpus: int | None = None, gpus: int | None = None
) -> Iterator[None]:
    """Use Ray for the length of the block. A connection that is already open is left as it is.

    Args:
        address: An existing cluster. `ray job submit` supplies one through `RAY_ADDRESS`.
        cpus: The fewest CPUs that a private cluster should offer.
        gpus: How many GPUs it should offer. By default, those that Ray finds.
    """
    if ray.is_initialized():
        yield
        return
    address = address or os.environ.get("RAY_ADDRESS")
    with _joined(address) if address and address != "local" else _private(cpus, gpus):
        yield


def is_private() -> bool:
    """Say whether this is a cluster that `connect` started, which no other command uses."""
    return all(PRIVATE_LABEL in node["Labels"] for node in ray.nodes())


def root_cause(error: BaseException) -> str:
    """An error from another process, without the lines of its traceback, which Ray includes."""
    lines = re.sub(r"\x1b\[\d+m", "", str(error)).splitlines()
    kept = (line for line in lines if line and not line.startswith((" ", "Traceback", "ray::")))
    return " ".join(dict.fromkeys(kept)) or repr(error)


def live_nodes() -> list[dict[str, float]]:
    """The resources of each node that can run a job."""
    return [n["Resources"] for n in ray.nodes() if n["Alive"] and n["Resources"].get("CPU")]


def possible_nodes() -> list[dict[str, float]]:
    """The live nodes, and as many of each kind as an autoscaler may still add."""
    config = ray._private.state.state.get_cluster_config()
    kinds = (
        [kind for kind in config.node_group_configs if "CPU" in kind.resources] if config else []
    )
    live = Counter(n["Labels"].get("ray.io/node-group") for n in ray.nodes() if n["Alive"])
    # A kind's limit includes its live nodes, and −1 stands for none.
    most = [min(kind.max_count % 2**31 - live[kind.name], 1024) for kind in kinds]
    added = [dict(kind.resources) for kind, n in zip(kinds, most, strict=True) for _ in range(n)]
    return live_nodes() + [node for node in added if node["CPU"]]


def spare_gpus(held: int) -> int:
    """How many GPUs a fleet that has `held` may have now.

    Ray Train asks for its GPUs as a placement group. Those that any group has or awaits are left.
    """
    if not (total := sum(node.get("GPU", 0) for node in live_nodes())):
        return 0
    groups = [g for g in ray.util.placement_group_table().values() if g["state"] != "REMOVED"]
    claimed = sum(bundle.get("GPU", 0) for g in groups for bundle in g["bundles"].values())
    return max(0, int(min(total - claimed, held + ray.available_resources().get("GPU", 0))))


@contextmanager
def _joined(address: str) -> Iterator[None]:
    remedy = "Give the head's address as HOST:PORT, or leave --address out to run on this machine."
    try:
        if address != "auto":  # Ray would retry a wrong address for many minutes
            target = urlsplit(address if "://" in address else f"//{address}")
            socket.create_connection((target.hostname, target.port or 6379), 10).close()
        context = ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, ray.exceptions.RayError) as error:
        raise SetupError(f"Cannot join a Ray cluster at {address}: {error}. {remedy}") from None
    try:
        if context.dashboard_url:
            log.info("Ray's dashboard: http://%s", context.dashboard_url)
        yield
    finally:
        ray.shutdown()


@contextmanager
def _private(cpus: int | None, gpus: int | None) -> Iterator[None]:
    with _private_folder() as (folder, reaper):
        others, home = psutil.Process().children(recursive=True), str(Path.home())
        try:
            # The head queries cloud metadata services, unless its home has a launcher's file.
            with environment({"HOME": str(folder), "TMPDIR": str(folder)}):
                context = ray.init(
                    "local",
                    num_cpus=max(cpus or 1, int(ray._private.utils.get_num_cpus())),
                    num_gpus=gpus,
                    labels={PRIVATE_LABEL: "1"},
                    dashboard_host="127.0.0.1",
                    object_store_memory=256 << 20,
                    runtime_env={"env_vars": {"HOME": home}},
                    log_to_driver=False,
                    logging_level=logging.ERROR,
                )
            # If this process is killed, Ray's agents spend a minute trying to tell the dead head.
            reaper.watch(set(psutil.Process().children(recursive=True)) - set(others))
            if url := context.dashboard_url:
                log.info("Ray's dashboard: http://%s (its token is in %s)", url, folder / "token")
            yield
        finally:
            ray.shutdown()


@contextmanager
def private_environment() -> Iterator[tuple[Path, str]]:
    """Keep Ray on loopback, behind a token. Yields the token's file, and the real home folder.

    Start Ray's processes with `HOME` set to that file's folder. It also holds Ray's logs and
    sockets, and is removed at the end.
    """
    with _private_folder() as (folder, _):
        yield folder / "token", str(Path.home())


@contextmanager
def _private_folder() -> Iterator[tuple[Path, Reaper]]:
    parent = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    parent = parent if len(os.fsencode(parent)) <= LONGEST_PARENT else "/tmp"
    with watched_folder(parent, is_home=True) as watched:
        folder = watched[0]
        (folder / "token").write_text(_TOKEN)
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        own = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": _TOKEN, "RAY_TMPDIR": str(folder)}
        # Ray read this setting when it was imported.
        before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
        try:
            with environment(PRIVATE | own):
                yield watched
        finally:
            ray_constants.ENABLE_RAY_CLUSTER = before


_TOKEN = secrets.token_hex(32)  # Ray keeps the first token that a process gives it


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
