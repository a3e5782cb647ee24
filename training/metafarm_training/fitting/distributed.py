"""Ray Train round the plain loop. Workers take seconds to start, so one group does many fits."""

import os
import pickle
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
import ray.train
import ray.train.collective
import ray.train.torch
import torch
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from metafarm.common.arrays import Integers, Real
from metafarm.common.errors import MetafarmError, SetupError
from metafarm.common.progress import progress_bar
from metafarm.common.scratch import scratch_folder
from metafarm.common.storage import Folder
from metafarm.common.threads import in_background
from metafarm.dataset.remote import Served
from metafarm.fleet.cluster import connect, environment, possible_nodes, root_cause
from metafarm_training.data.examples import Shard
from metafarm_training.fitting.backend import OwnGroup
from metafarm_training.fitting.job_queue import JobQueue
from metafarm_training.fitting.loop import Fitted, Task, fit
from metafarm_training.fitting.process import TrainingProcess

MAX_FAILURES, LEAVING_SECONDS = 3, 20
NOTE_SECONDS = 1.0  # between two reports of progress
SETTINGS = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",  # by default, the end of a fit is noticed 2 s late
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "900",  # time for an autoscaler to boot a node
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # the loop keeps its own checkpoints
}
# Train wants a worker to hold something, and a share of a core would keep a solver off all of it.
NO_CORE = {"CPU": 0, "memory": 64 << 20}


class _Trainer(DataParallelTrainer):
    """Leaves out the services that go unused. Each is a process, which takes seconds to start."""

    unused: tuple[str, ...] = ("DatasetsCallback",)  # the workers read their own rows

    def _create_default_callbacks(self) -> list[Any]:
        callbacks = super()._create_default_callbacks()
        return [callback for callback in callbacks if type(callback).__name__ not in self.unused]


def has_gpus(workers: int) -> bool:
    return sum(node.get("GPU", 0) for node in possible_nodes()) >= workers


@contextmanager
def training_group(
    workers: int, address: str | None, *, own_cores: bool = True
) -> Iterator[Callable[[Task, Folder, str], Fitted]]:
    """Start the workers in the background, and yield a function that has them fit a task.

    Each takes a GPU if the cluster has, or can get, enough. Otherwise it takes a core, unless
    `own_cores` is false: it then shares those of a fleet that is idle while it trains.
    """
    with (
        connect(address, cpus=workers),
        scratch_folder() as scratch,
        environment(SETTINGS),
    ):
        local = all(node["NodeManagerAddress"].startswith("127.") for node in ray.nodes())
        nodes, gpu = possible_nodes(), has_gpus(workers)
        if nodes and not gpu and (cores := sum(node["CPU"] for node in nodes)) < workers:
            raise SetupError(f"The cluster has {cores:g} core(s), not {workers}. Lower --workers.")
        node = ray.get_runtime_context().get_node_id()
        here = NodeAffinitySchedulingStrategy(node, soft=False)
        queue: Any = ray.remote(JobQueue).options(num_cpus=0, scheduling_strategy=here).remote()
        rendezvous = str(scratch) if local or workers == 1 else None
        trainer = _Trainer(
            _serve,
            train_loop_config={"queue": queue, "node": node, "rendezvous": rendezvous},
            backend_config=OwnGroup()
            if rendezvous
            else ray.train.torch.TorchConfig("nccl" if gpu else "gloo"),
            scaling_config=ray.train.ScalingConfig(
                num_workers=workers,
                use_gpu=gpu,
                resources_per_worker=None if gpu or own_cores else NO_CORE,
            ),
            run_config=ray.train.RunConfig(
                storage_path=str(scratch),
                failure_config=ray.train.FailureConfig(MAX_FAILURES, controller_failure_limit=0),
            ),
        )
        # A group that holds no core and no GPU need not be cleared away if its owner is killed.
        trainer.unused += () if gpu or own_cores else ("PlacementGroupCleanerCallback",)
        group = in_background(trainer.fit)

        def fitter(task: Task, folder: Folder, checkpoint: str) -> Fitted:
            # Inside a list, the task is passed on without the queue loading torch to open it.
            answer = queue.ask.remote([ray.put((task, folder, checkpoint))]).future()
            with progress_bar() as bar:
                while not wait([answer, group], NOTE_SECONDS, FIRST_COMPLETED).done:
                    with suppress(ray.exceptions.RayError):  # the answer then carries the error
                        if noted := ray.get(queue.progress.remote()):
                            bar.show(*noted)
            if error := (answer if answer.done() else group).exception():
                cause = root_cause(error)
                raise SetupError(f"Training on {workers} worker(s) failed: {cause}") from error
            result = pickle.loads(answer.result())
            if isinstance(result, MetafarmError):
                raise result
            return result

        try:
            yield fitter
            queue.ask.remote(None)
            wait([group], LEAVING_SECONDS)
        finally:
            ray.kill(queue)  # a worker that is still training stops at its next checkpoint


def _serve(config: dict[str, Any]) -> None:
    context, device, queue = ray.train.get_context(), ray.train.torch.get_device(), config["queue"]
    rank, count = context.get_world_rank(), context.get_world_size()
    if device.type == "cuda":
        torch.cuda.set_device(device)  # where NCCL puts the objects that it gathers
    if count > 1 and config["rendezvous"]:
        _join_on_loopback(config["rendezvous"], rank, count, device)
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


def _join_on_loopback(folder: str, rank: int, count: int, device: torch.device) -> None:
    """Meet through a file. torch's usual store listens on every network interface."""
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    # The file is named by the first worker, so a restarted group does not find the old one's.
    name = ray.train.collective.broadcast_from_rank_zero(f"group-{os.getpid()}")
    backend = "nccl" if device.type == "cuda" else "gloo"
    uri = Path(folder, name).as_uri()
    torch.distributed.init_process_group(backend, init_method=uri, rank=rank, world_size=count)
