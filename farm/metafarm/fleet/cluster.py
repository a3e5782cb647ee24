"""Joins a Ray cluster or starts a private one on this machine, and lists the cluster's nodes."""

import logging
import os
import re
import secrets
import socket
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import ray
from ray._private import ray_constants

from metafarm.common.reaper import Reaper
from metafarm.common.scratch import watched_folder
from metafarm.errors import SetupError
from metafarm.fleet.launcher import HEAD, launcher_config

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
MOST_NODES = 1024  # of one type that are counted, however high the autoscaler's limit is
FORWARDED = ("AWS_", "METAFARM_")  # prefixes of the environment variables that actors receive

type Resources = dict[str, float]


@contextmanager
def connect(
    address: str | None = None, *, cpus: int | None = None, gpus: int | None = None
) -> Iterator[None]:
    """Use Ray for the length of the block. A connection that is already open is left as it is.

    The cluster's workers receive this process's `AWS_*` and `METAFARM_*` environment variables.

    Args:
        address: An existing cluster, as HOST:PORT or `auto`. By default it is `RAY_ADDRESS`, which
            `ray job submit` sets. Without either, a private cluster starts on this machine.
        cpus: The fewest CPUs that a private cluster should offer.
        gpus: How many GPUs a private cluster should offer. By default, those that Ray finds.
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
    """Return the message of an error from another process, without the traceback that Ray adds."""
    lines = re.sub(r"\x1b\[\d+m", "", str(error)).splitlines()
    kept = (line for line in lines if line and not line.startswith((" ", "Traceback", "ray::")))
    return " ".join(dict.fromkeys(kept)) or repr(error)


def live_nodes() -> list[Resources]:
    """The resources of each running node that offers a core or a GPU. Each has the key `CPU`."""
    return _usable(node["Resources"] for node in ray.nodes() if node["Alive"])


def addable_nodes() -> list[Resources]:
    """The resources of each node that an autoscaler may still add, or is now starting."""
    if not (config := launcher_config()):
        return []
    live: dict[str, list[Resources]] = defaultdict(list)
    for node in ray.nodes():
        if node["Alive"] and HEAD not in node["Resources"]:
            live[node["Labels"].get("ray.io/node-group", "")].append(node["Resources"])
    most = config.get("max_workers", MOST_NODES)
    room = min(most - sum(map(len, live.values())), MOST_NODES)
    nodes: list[Resources] = []
    for name, kind in config["available_node_types"].items():
        # Ray's local provider states no resources, so its nodes are taken to be all alike.
        seen: list[Resources] = live[name] or live_nodes() or [{"CPU": 1.0}]
        resources: Resources = kind.get("resources") or seen[0]
        limit = kind.get("max_workers", 0 if name == config["head_node_type"] else most)
        nodes += [resources] * min(limit - len(live[name]), room)
    return _usable(nodes)


def possible_nodes() -> list[Resources]:
    """The resources of each node that is running or that an autoscaler may add."""
    return live_nodes() + addable_nodes()


def _usable(nodes: Iterable[Resources]) -> list[Resources]:
    return [{"CPU": 0.0} | node for node in nodes if node.get("CPU") or node.get("GPU")]


def spare_gpus(held: int) -> int:
    """Return how many GPUs a fleet may use now, counting the `held` ones that it already has.

    Training comes first. Ray Train asks for its GPUs as a placement group, so the fleet may not
    use those that a placement group holds or waits for.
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
        context = ray.init(
            address,
            runtime_env={"worker_process_setup_hook": _settings_hook()},
            log_to_driver=False,
            logging_level=logging.ERROR,
        )
    except (OSError, ValueError, ray.exceptions.RayError) as error:
        raise SetupError(f"Cannot join a Ray cluster at {address}: {error}. {remedy}") from None
    try:
        if context.dashboard_url:
            log.info("Ray's dashboard: http://%s", context.dashboard_url)
        yield
    finally:
        ray.shutdown()


def _settings_hook() -> Callable[[], None]:
    """Return a function that gives a new worker process this command's environment variables.

    A runtime environment's `env_vars` would put the secrets on the workers' command lines. Of a
    setup hook, only a hash appears there. The function refers to nothing in metafarm, so that
    workers still start on a node that lacks it, and can report what is missing.
    """
    settings = {name: value for name, value in os.environ.items() if name.startswith(FORWARDED)}

    def apply_settings() -> None:
        if "AWS_ACCESS_KEY_ID" in settings:  # the node's own token belongs to another key
            os.environ.pop("AWS_SESSION_TOKEN", None)
        for name, value in settings.items():
            # A path that this node lacks must not replace the node's own setting.
            is_path = name.endswith(("_HOME", "_PYTHON", "_CACHE", "_FILE", "_BUNDLE"))
            if not is_path or Path(value).expanduser().exists():
                os.environ[name] = value

    return apply_settings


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


_TOKEN = secrets.token_hex(32)  # one for each process, because Ray never reads a second


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for the length of the block."""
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
