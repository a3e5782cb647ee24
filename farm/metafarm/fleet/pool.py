"""Starts and ends the fleet's actors, as the work that is left and the cluster's room change."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

import ray

from metafarm.common.progress import duration
from metafarm.errors import SetupError
from metafarm.fleet.backlog import Backlog, Task
from metafarm.fleet.cluster import addable_nodes, live_nodes, root_cause, spare_gpus
from metafarm.fleet.demand import Needs, threads_for, workers_wanted
from metafarm.fleet.licences import licence_seats
from metafarm.fleet.members import Call, Member
from metafarm.fleet.worker import Worker
from metafarm.jobs.work import BATCH_SECONDS, Work
from metafarm.solvers import SolverSpec, gpus_allowed

# A job below this asks for no memory: an autoscaler would skip node types that do not state theirs.
SMALL_BYTES = 256 << 20
QUIET_SECONDS = 30.0  # after this long with no worker, the user is told what the fleet waits for
NODE_PATIENCE = 1800.0  # seconds with no node that could hold a job, after which the fleet gives up
GPU_WORTH_SECONDS = 20.0  # work that the cores would finish sooner is not worth a GPU's start
GPU_START_SECONDS = 120.0  # jobs are kept this long for a GPU worker that has not yet started
GPU_CORES = 16  # a guess at how many cores a GPU stands for; it only decides who gets the last jobs

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PoolOptions:
    """Where the fleet runs, and how large it may be.

    Attributes:
        address: A Ray cluster, as HOST:PORT. By default a private one is started on this machine.
        workers: The most actors to use. By default the fleet grows with the work and the cluster.
        threads: Cores for each structure. By default 1, unless a few large jobs leave cores idle.
        timeout: Seconds for one job. By default, well beyond a run that reaches its limits.
        idle: A list in which to keep the CPU actors, each after its resources, from one call to
            the next. They keep their cores meanwhile, and end with the process that holds the list.
    """

    address: str | None = None
    workers: int | None = None
    threads: int | None = None
    timeout: float | None = None
    idle: list[tuple[dict[str, Any], Any]] | None = None


def start_actor(options: dict[str, Any]) -> Any:
    """Ask Ray for a `Worker`. It starts when a node has room for it."""
    # Without DEFAULT, an actor made in a Tune trial is confined to the trial's resources.
    return Worker.options(scheduling_strategy="DEFAULT", **options).remote()  # type: ignore[attr-defined]


class Pool:
    """The actors of one call to the fleet.

    Attributes:
        members: The actors, started or not, as the keys of a dictionary so that they keep order.
        answers: Each member is put here when one of its calls has ended.
        kept_for_gpus: How many of the last jobs the GPUs will finish before a core finishes one.
    """

    def __init__(
        self, options: PoolOptions, work: Work[Any, Any], solver: SolverSpec, backlog: Backlog
    ) -> None:
        self.members: dict[Member, None] = {}
        self.answers = SimpleQueue[Member]()
        self.kept_for_gpus = 0
        self.estimate = estimate = work.estimate(solver)
        self._options, self._solver, self._backlog = options, solver, backlog
        self._seats = licence_seats() if solver.licensed else None
        self._failed_starts, self._warned = 0, False
        self._had_worker = self._had_room = time.monotonic()
        live, addable, count = live_nodes(), addable_nodes(), backlog.unfinished
        threads = 1 if options.workers else threads_for(estimate, count, live, addable)
        self._needs = Needs(options.threads or threads, estimate.bytes)
        self._needs.require_room(live + addable)
        cores = max(1, min(sum(node["CPU"] for node in live), options.workers or math.inf))
        seconds = estimate.seconds * max(1, count / cores)
        worth = estimate.seconds > BATCH_SECONDS and seconds > GPU_WORTH_SECONDS
        self._use_gpus = worth and estimate.at_once > 0 and solver.can_use_gpu and gpus_allowed()
        self._work = ray.put(work)

    def track(
        self, member: Member, reference: Any, tasks: Sequence[Task] = (), seconds: float = 0.0
    ) -> None:
        """Record a call that has been sent, and have its end announced in `answers`.

        A callback costs the same however many actors there are, which `ray.wait` does not.
        """
        if not member.calls:
            member.busy_since = time.monotonic()
        member.calls.append(call := Call(reference.future(), list(tasks), seconds))
        call.answer.add_done_callback(lambda _: self.answers.put(member))

    def resize(self, job_seconds: float) -> None:
        """Start or end actors, to suit the jobs that are left if each takes `job_seconds`."""
        on_gpus = self._resize_gpus()
        if not self._backlog:  # an idle or pending actor would keep its node from being let go
            for member in [m for m in self.members if not m.calls or m.node is None]:
                self._release(member)
            return
        live, pending = live_nodes(), [m for m in self.members if not m.gpu and m.node is None]
        ready = len(self.members) - on_gpus - len(pending)
        jobs = max(0, self._backlog.unfinished - self.kept_for_gpus)
        wanted = on_gpus + workers_wanted(
            self._needs, live, addable_nodes(), jobs=jobs, job_seconds=job_seconds, ready=ready
        )
        wanted = min(wanted, self._options.workers or wanted)
        while pending and len(self.members) > wanted:
            self.dismiss(pending.pop())
        for seat in range(self._seats or wanted):
            if len(self.members) >= wanted:
                break
            self._recruit(seat)
        self._watch_waiting(bool(ready or on_gpus), bool(self._needs.room(live)))

    def started(self, member: Member, node: str) -> None:
        """Record that an actor has built its solver, and may have jobs."""
        member.node, self._failed_starts = node, 0

    def failed_to_start(self, error: BaseException) -> None:
        """Count an actor that died while starting, and give up if they all do."""
        self._failed_starts += 1
        if self._failed_starts > 2 * min(len(self.members), self._needs.room(live_nodes())) + 3:
            raise SetupError(
                f"The workers cannot start. Is metafarm on every node? {root_cause(error)}"
            )

    def stop_using_gpus(self, reason: Exception) -> None:
        """Leave the GPUs alone from now on. The next `resize` ends their actors."""
        if self._use_gpus:
            log.warning("The GPUs will not be used. %s", reason)
        self._use_gpus = False

    def dismiss(self, member: Member) -> None:
        """End an actor, and put the jobs that it holds back in the backlog."""
        ray.kill(member.actor)
        del self.members[member]
        self._backlog.put_back(task for call in member.calls for task in call.tasks)
        member.calls.clear()

    def close(self) -> None:
        """Keep the actors that may be kept, let idle ones close their solvers, and end the rest."""
        for member in [member for member in self.members if self._may_stay(member)]:
            self._release(member)
        if idle := [member.actor.stop.remote() for member in self.members if not member.calls]:
            ray.wait(idle, num_returns=len(idle), timeout=5)
        for member in list(self.members):
            self.dismiss(member)

    def _watch_waiting(self, has_worker: bool, has_room: bool) -> None:
        """Say what the fleet waits for. It waits for busy cores for ever, but not for a node."""
        now = time.monotonic()
        if has_worker:
            self._had_worker, self._warned = now, False
        if has_worker or has_room:
            self._had_room = now
        if now > self._had_room + NODE_PATIENCE:
            raise SetupError(
                f"For {duration(now - self._had_room)}, the cluster has had no node with "
                f"{self._needs}. `ray status` says why none was added; an autoscaler needs each "
                "node type's `memory` in its resources. Run the command again to continue."
            )
        if now > self._had_worker + QUIET_SECONDS and not self._warned:
            self._warned, seat = True, ", and a licence seat" if self._seats else ""
            log.warning("Waiting for a node with %s free%s.", self._needs, seat)

    def _resize_gpus(self) -> int:
        """Take the GPUs that are spare, give up those that training wants, and count the rest."""
        held, most = [member for member in self.members if member.gpu], self._options.workers
        wanted = spare_gpus(len(held)) if self._use_gpus else 0
        for member in sorted(held, key=lambda member: member.node is None)[wanted:]:
            self.dismiss(member)
        wanted = min(wanted, most or wanted, self._backlog.unfinished)
        for _ in range(len(held), wanted if self._backlog else 0):
            if len(self.members) == most:
                self.dismiss([member for member in self.members if not member.gpu][-1])
            # It reserves no core. One that it gave up with its GPU would go to a CPU worker, and
            # the GPU could then not be taken again.
            options = {"num_cpus": 0, "num_gpus": 1, "max_concurrency": self.estimate.at_once}
            self.members[member := Member(start_actor(options), gpu=True)] = None
            self.track(member, member.actor.start_on_gpu.remote(self._work, self._solver))
        held, late = [m for m in self.members if m.gpu], time.monotonic() - GPU_START_SECONDS
        self.kept_for_gpus = GPU_CORES * sum(bool(m.node) or m.busy_since > late for m in held)
        return len(held)

    def _recruit(self, seat: int) -> None:
        """Add a CPU actor, unless it needs this licence seat and the seat is taken."""
        threads, memory = self._needs.threads, self._needs.memory
        options: dict[str, Any] = {
            "num_cpus": threads,
            "memory": memory if memory > SMALL_BYTES else None,
        }
        if self._seats:
            # A name has one holder in the whole cluster, and is freed when that actor dies.
            options |= {"name": f"{self._solver.name}-seat-{seat}", "namespace": "metafarm"}
        try:
            member = Member(self._kept_actor(options) or start_actor(options), False, options)
        except ray.exceptions.ActorAlreadyExistsError:
            return
        self.members[member] = None
        self.track(member, member.actor.start.remote(self._work, self._solver, threads))

    def _may_stay(self, member: Member) -> bool:
        """Say whether an actor is kept for the next call. GPUs and licence seats never are."""
        keeping = self._options.idle is not None and not self._seats
        return keeping and not member.gpu and member.node is not None and not member.calls

    def _release(self, member: Member) -> None:
        if self._options.idle is not None and self._may_stay(member):
            del self.members[member]
            self._options.idle.append((member.options, member.actor))
        else:
            self.dismiss(member)

    def _kept_actor(self, options: dict[str, Any]) -> Any:
        """Return a kept actor with these resources, if there is one. Others would be in the way."""
        while self._options.idle:
            held, actor = self._options.idle.pop()
            if held == options:
                return actor
            ray.kill(actor)
        return None
