"""Runs the training loop on Ray Train.

Workers take seconds to start, so one group of them stays up and does many fits.
"""

import logging
import os
import pickle
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil
import ray
import ray.train
import ray.train.collective
import ray.train.torch
import torch
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from metafarm.common.arrays import Integers, Real
from metafarm.common.progress import progress_bar
from metafarm.common.scratch import scratch_folder
from metafarm.common.storage import Folder
from metafarm.common.threads import in_background
from metafarm.dataset.remote import Served
from metafarm.errors import MetafarmError, SetupError
from metafarm.fleet.cluster import (
    Resources,
    connect,
    environment,
    live_nodes,
    possible_nodes,
    root_cause,
)
from metafarm.fleet.survey import running_nodes, start_on
from metafarm.solvers import GPU_SWITCH, gpus_allowed
from metafarm_training.data.examples import Shard
from metafarm_training.fitting.backend import OwnGroup
from metafarm_training.fitting.job_queue import JobQueue
from metafarm_training.fitting.loop import Fitted, Task, fit
from metafarm_training.fitting.process import TrainingProcess

MAX_FAILURES = 3  # restarts of a group whose workers crash
LEAVING_SECONDS = 20  # for the workers to end after their last fit
NOTE_SECONDS = 1.0  # between two reports of progress
SETTINGS = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",  # by default, the end of a fit is noticed 2 s late
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "900",  # time for an autoscaler to boot a node
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # the loop keeps its own checkpoints
}
# Ray Train requires a worker to reserve something. This is a little memory, because reserving part
# of a core would keep a solver from using that core.
NO_CORE = {"CPU": 0, "memory": 64 << 20}

log = logging.getLogger(__name__)


class _Trainer(DataParallelTrainer):
    """A trainer without the helper processes that go unused, which take seconds to start."""

    unused: tuple[str, ...] = ("DatasetsCallback",)  # the workers read their own rows

    def _create_default_callbacks(self) -> list[Any]:
        callbacks = super()._create_default_callbacks()
        return [callback for callback in callbacks if type(callback).__name__ not in self.unused]


def has_gpus(workers: int) -> bool:
    """Say whether the cluster has, or can add, a GPU for each of so many workers."""
    return gpus_allowed() and _count("GPU", possible_nodes()) >= workers


def _count(resource: str, nodes: list[Resources]) -> int:
    return int(sum(node.get(resource, 0) for node in nodes))


def _dead_nodes() -> int:
    return sum(not node["Alive"] for node in ray.nodes())


@contextmanager
def training_group(
    workers: int, address: str | None, *, own_cores: bool = True
) -> Iterator[Callable[[Task, Folder, str], Fitted]]:
    """Start the workers in the background, and yield a function that has them fit a task.

    Args:
        workers: How many processes share each batch. Each takes a GPU if the cluster has, or can
            add, enough for all. Otherwise each takes a core.
        address: A Ray cluster, as HOST:PORT.
        own_cores: If false, workers without a GPU reserve no cores, and stay on this node. A
            group that lasts for a whole campaign then neither holds nor depends on a spot node.
    """
    with connect(address, cpus=workers), scratch_folder() as scratch, environment(SETTINGS):
        group = _Group(workers, scratch, own_cores)
        try:
            yield group.fit
            group.queue.ask.remote(None)
            wait([group.running], LEAVING_SECONDS)
        finally:
            ray.kill(group.queue)  # a worker that is still training stops at its next checkpoint


class _Group:
    """Ray Train's workers, and the queue on this node through which they get each fit."""

    def __init__(self, workers: int, scratch: Path, own_cores: bool) -> None:
        self.workers, self.scratch, self.gpu = workers, scratch, has_gpus(workers)
        self.reserves = self.gpu or own_cores
        self._announce()
        self.node = ray.get_runtime_context().get_node_id()
        here = NodeAffinitySchedulingStrategy(self.node, soft=False)
        queue: Any = ray.remote(JobQueue).options(num_cpus=0, scheduling_strategy=here)
        self.queue = queue.remote()
        self._start()

    def _announce(self) -> None:
        """Refuse more workers than the cluster can hold, and say what training will wait for."""
        resource, nodes = "GPU" if self.gpu else "CPU", possible_nodes()
        cores, gpus = _count("CPU", nodes), _count("GPU", nodes)
        if not self.gpu and nodes and self.reserves and cores < self.workers:
            raise SetupError(
                f"The cluster has {cores} core(s), not {self.workers}. Lower --workers."
            )
        if gpus and gpus_allowed() and not self.gpu:
            log.warning(
                "Training uses CPUs, because the cluster has %d GPU(s) for %d workers.",
                gpus,
                self.workers,
            )
        if self.reserves and _count(resource, live_nodes()) < self.workers:
            log.warning("Waiting for nodes with %d %s(s) to start.", self.workers, resource)

    def _start(self) -> None:
        on_loopback = all(node["NodeManagerAddress"].startswith("127.") for node in ray.nodes())
        meeting = str(self.scratch) if on_loopback else None
        trainer = _Trainer(
            _serve,
            train_loop_config={"queue": self.queue, "node": self.node, "meeting": meeting},
            backend_config=OwnGroup(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=self.workers,
                use_gpu=self.gpu,
                resources_per_worker=None if self.reserves else NO_CORE,
                label_selector=None if self.reserves else {"ray.io/node-id": self.node},
            ),
            run_config=ray.train.RunConfig(
                name=f"group-{uuid.uuid4().hex}",
                storage_path=str(self.scratch),
                failure_config=ray.train.FailureConfig(MAX_FAILURES, controller_failure_limit=0),
            ),
        )
        # A group that holds no core and no GPU need not be cleared away if its owner is killed.
        trainer.unused += () if self.reserves else ("PlacementGroupCleanerCallback",)
        self.dead_at_start, self.running = _dead_nodes(), in_background(trainer.fit)

    def fit(self, task: Task, folder: Folder, checkpoint: str) -> Fitted:
        # Inside a list, the task is passed on without the queue loading torch to open it.
        answer = self.queue.ask.remote([ray.put((task, folder, checkpoint))]).future()
        self._wait_for(answer)
        # Ray Train counts a lost node as a failure, but spot nodes may be taken back many times.
        while not answer.done() and not self._never_placed() and self._lost_a_node():
            self._start()
            self._wait_for(answer)
        if error := (answer if answer.done() else self.running).exception():
            cause = root_cause(error)
            if self.gpu and self._never_placed():
                cause += f" Check the cloud's GPU quota, or set {GPU_SWITCH}=0 to train on CPUs."
            raise SetupError(f"Training on {self.workers} worker(s) failed: {cause}") from error
        result = pickle.loads(answer.result())
        if isinstance(result, MetafarmError):
            raise result
        return result

    def _lost_a_node(self) -> bool:
        """Say whether a node has died since the group started.

        Ray may take a minute to notice. A call to each node ends when it answers or is given up.
        """
        for answer in [start_on(node, lambda: None) for node in running_nodes()]:
            with suppress(SetupError):
                answer()
        return _dead_nodes() > self.dead_at_start

    def _never_placed(self) -> bool:
        """Say whether the group ended because no node was found for its workers in time."""
        return self.running.done() and isinstance(
            self.running.exception(), ray.train.ControllerError
        )

    def _wait_for(self, answer: Future[Any]) -> None:
        """Show the fit's progress until it is answered or the group has ended."""
        with progress_bar() as bar:
            while not wait([answer, self.running], NOTE_SECONDS, FIRST_COMPLETED).done:
                with suppress(ray.exceptions.RayError):  # the answer then carries the error
                    if noted := ray.get(self.queue.progress.remote()):
                        bar.show(*noted)


def _serve(config: dict[str, Any]) -> None:
    """Run on each worker: join the process group, then do each fit that the queue hands out."""
    context, device, queue = ray.train.get_context(), ray.train.torch.get_device(), config["queue"]
    rank, count = context.get_world_rank(), context.get_world_size()
    if device.type == "cuda":
        torch.cuda.set_device(device)  # where NCCL puts the objects that it gathers
    if count > 1:
        folder = config["meeting"]
        store = _join_on_loopback(folder, rank, count) if folder else _join_on_network(rank, count)
        backend = "nccl" if device.type == "cuda" else "gloo"
        torch.distributed.init_process_group(backend, store=store, rank=rank, world_size=count)
    beside_queue = ray.get_runtime_context().get_node_id() == config["node"]

    def at_queue(function: Callable[..., Any], *arguments: Any) -> Any:
        if beside_queue:
            return function(*arguments)
        try:
            return ray.get(queue.call.remote(function, *arguments))
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None

    def read(shard: Shard, columns: list[str], places: Integers) -> Real:
        if isinstance(shard.dataset.folder, Served):
            return shard.read(columns, places)
        return at_queue(Shard.read, shard, columns, places)

    def gather(value: Any) -> list[Any]:
        values = [value] * count
        if count > 1:
            torch.distributed.all_gather_object(values, value)
        return values

    worker = TrainingProcess(rank, count, device, gather, torch.distributed.all_reduce, read)
    number, job = ray.get(queue.job.remote(0))
    while job:
        answer = _answer(worker, queue, *ray.get(job[0]))
        if not rank:
            ray.get(queue.answer.remote(number, pickle.dumps(answer)))
        number, job = ray.get(queue.job.remote(number + 1))


def _answer(
    worker: TrainingProcess, queue: Any, task: Task, folder: Folder, checkpoint: str
) -> Fitted | MetafarmError:
    """Do one fit, with its checkpoints and progress passing through the queue's node."""
    noted = 0.0

    def advance(title: str, done: int, steps: int) -> None:
        nonlocal noted
        if not worker.rank and time.monotonic() > noted + NOTE_SECONDS:
            noted = time.monotonic()
            queue.note.remote(title, done, steps)

    worker = replace(worker, advance=advance).resuming(
        folder, checkpoint, lambda *call: ray.get(queue.call.remote(*call))
    )
    try:
        fitted = fit(task, worker)
    except MetafarmError as refusal:  # trying again would not help
        return refusal
    ray.train.report(fitted.history[-1] if fitted.history else {})
    return fitted


def _join_on_loopback(folder: str, rank: int, count: int) -> torch.distributed.Store:
    """Meet the other workers through a file, since torch's TCP store listens on all interfaces."""
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    # The file is named by the first worker, so a restarted group does not find the old one's.
    name = ray.train.collective.broadcast_from_rank_zero(f"group-{os.getpid()}")
    return torch.distributed.FileStore(str(Path(folder, name)), count)


def _join_on_network(rank: int, count: int) -> torch.distributed.Store:
    """Meet the other workers at the first one's address, over the interface that Ray uses.

    Gloo would otherwise use the address of the host's name, which is loopback on Debian and Ubuntu.
    """
    own = ray.util.get_node_ip_address()
    for interface, addresses in psutil.net_if_addrs().items():
        if any(address.address == own for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    if rank:
        host, port = ray.train.collective.broadcast_from_rank_zero(None)
        return torch.distributed.TCPStore(host, port, count)
    store = torch.distributed.TCPStore(own, 0, count, is_master=True, wait_for_workers=False)
    ray.train.collective.broadcast_from_rank_zero((own, store.port))
    return store
