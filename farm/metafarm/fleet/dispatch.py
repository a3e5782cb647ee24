"""Feeds jobs to as many actors as the cluster has room for, with time-outs and retries."""

import logging
import math
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import ray

from metafarm.common.errors import LicenceBusy, SetupError, SolverCrash
from metafarm.common.progress import duration
from metafarm.fleet.cluster import connect, live_nodes, possible_nodes, root_cause, spare_gpus
from metafarm.fleet.members import Member, Task, licence_seats, start_actor
from metafarm.fleet.worker import NoGpu
from metafarm.jobs.work import BATCH_SECONDS, LARGE_SECONDS, Results, Work
from metafarm.solvers import SolverSpec, gpus_allowed

ATTEMPTS = 3
TICK_SECONDS = 0.5
# A job below this asks for no memory: an autoscaler would skip node types that do not state theirs.
SMALL_BYTES = 256 << 20
LICENCE_WAITS = (2.0, 120.0)  # the first and the longest, in seconds
# An expired licence can look like a busy one, so the fleet does not wait for ever.
LICENCE_PATIENCE = (1800.0, 86_400.0)  # seconds: before any job has had a licence, and after
QUIET_SECONDS = 30.0  # with no worker, before the user is told what the fleet waits for
GPU_WORTH_SECONDS = 20.0  # work that the cores would finish sooner is not worth a GPU's start
GPU_START_SECONDS = 120.0  # for which jobs are kept for a GPU worker that has not answered
GPU_CORES = 16  # a guess at how many cores a GPU stands for; it only decides who gets the last jobs

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fleet:
    """An `Executor` on Ray. By default its actors live for one call, and then free their cores.

    Attributes:
        workers: The most actors to use. By default the fleet grows with the cluster.
        threads: Cores for each structure. By default 1, unless a few large jobs leave cores idle.
        timeout: Seconds for one structure. By default, well beyond a run that reaches its cap.
        idle: A list in which to keep the CPU actors from one call to the next. They keep their
            cores meanwhile, and end with the process that holds the list.
    """

    address: str | None = None
    workers: int | None = None
    threads: int | None = None
    timeout: float | None = None
    idle: list[tuple[dict[str, Any], Any]] | None = None  # each actor, after its resources

    def __call__(
        self, work: Work[Any, Any], solver: SolverSpec, jobs: Iterator[Any], count: int
    ) -> Results[Any]:
        with connect(self.address, cpus=(self.workers or 1) * (self.threads or 1)):
            dispatcher = _Dispatcher(self, work, solver, jobs, count)
            try:
                yield from dispatcher.run()
            finally:
                dispatcher.disband()


class _Dispatcher:
    def __init__(
        self,
        fleet: Fleet,
        work: Work[Any, Any],
        solver: SolverSpec,
        jobs: Iterator[Any],
        count: int,
    ) -> None:
        self.fleet, self.solver, self.jobs = fleet, solver, jobs
        self.work, self.shared = work, ray.put(work)
        self.unsent = self.unfinished = count
        self.retries: deque[Task] = deque()
        self.members: list[Member] = []
        self.batch = 1
        self.failed_starts = 0
        self.refused_since: float | None = None
        self.has_run = False
        estimate = work.estimate(solver)
        self.memory = estimate.bytes
        self.timeout = fleet.timeout or 600 + 5 * estimate.longest_seconds
        self.seats = licence_seats() if solver.licensed else None
        self.complain_at = time.monotonic() + QUIET_SECONDS
        nodes = live_nodes()
        spare = min(
            max((n["CPU"] for n in nodes), default=1), sum(n["CPU"] for n in nodes) // count
        )
        cores = max(1, min(sum(n["CPU"] for n in nodes), fleet.workers or math.inf))
        seconds = estimate.seconds * max(1, count / cores)
        worth = estimate.seconds > BATCH_SECONDS and seconds > GPU_WORTH_SECONDS
        self.at_once = estimate.at_once
        self.use_gpus = worth and self.at_once > 0 and solver.can_use_gpu and gpus_allowed()
        large = estimate.seconds > LARGE_SECONDS and not fleet.workers
        self.threads = fleet.threads or (max(1, int(spare)) if large else 1)
        if (possible := possible_nodes()) and not self._room(possible):
            most = max(node.get("memory", 0) for node in possible)
            raise SetupError(
                f"One structure needs about {self.memory / 1e9:.1f} GB and {self.threads} core(s), "
                f"and no node has both: the largest has {most / 1e9:.1f} GB. "
                "Use a coarser accuracy, a smaller cell or a larger node."
            )

    def run(self) -> Results[Any]:
        ticked = 0.0
        while self.unfinished:
            if time.monotonic() > ticked + TICK_SECONDS:
                ticked = time.monotonic()
                yield from self._end_overdue()
                self._resize()
                yield None
            self._feed()
            # A CPU's actor answers in order, so only its first call can be the next to finish.
            heads = {
                call: member
                for member in self.members
                for call in islice(member.calls, None if member.gpu else 1)
            }
            if not heads:
                time.sleep(TICK_SECONDS / 10)
            elif ray.wait(list(heads), timeout=TICK_SECONDS)[0]:
                for call in ray.wait(list(heads), num_returns=len(heads), timeout=0)[0]:
                    if heads[call] in self.members:
                        yield from self._collect(heads[call], call)

    def disband(self) -> None:
        for member in [member for member in self.members if self._may_stay(member)]:
            self._release(member)
        idle = [member.actor.stop.remote() for member in self.members if not member.calls]
        if idle:
            ray.wait(idle, num_returns=len(idle), timeout=5)
        for member in list(self.members):
            self._dismiss(member)

    def _room(self, nodes: list[dict[str, float]]) -> int:
        return sum(
            int(min(node["CPU"] // self.threads, node.get("memory", 1e18) // self.memory))
            for node in nodes
        )

    def _resize(self) -> None:
        on_gpus = self._resize_gpus()
        waiting = self.unsent + len(self.retries)
        if not waiting:  # an idle or pending actor would keep its node from being let go
            for member in [m for m in self.members if not m.calls or m.node is None]:
                self._release(member)
            return
        ready = sum(m.node is not None and not m.gpu for m in self.members)
        # Actors that cannot be placed yet are what asks an autoscaler for more nodes.
        wanted = max(self._room(live_nodes()), math.ceil(1.5 * ready), 1)
        left = self.unfinished - self._kept_for_gpus()
        wanted = on_gpus + min(wanted, left)
        wanted = min(wanted, self.fleet.workers or wanted)
        for seat in range(self.seats or wanted):
            if len(self.members) < wanted:
                self._recruit(seat)
        if ready or on_gpus:
            self.complain_at = time.monotonic() + QUIET_SECONDS
        elif time.monotonic() > self.complain_at:
            self.complain_at = math.inf
            needs = f"{self.threads} core(s) and {self.memory / 1e9:.2g} GB"
            log.warning("Waiting for %s%s.", needs, ", and a licence seat" if self.seats else "")

    def _resize_gpus(self) -> int:
        """Take the GPUs that are spare, and give up those that training wants."""
        held = [member for member in self.members if member.gpu]
        wanted = spare_gpus(len(held)) if self.use_gpus else 0
        for member in sorted(held, key=lambda member: member.node is None)[wanted:]:
            self._dismiss(member)
        wanted = min(wanted, self.fleet.workers or wanted, self.unfinished)
        for _ in range(len(held), wanted if self.unsent or self.retries else 0):
            if len(self.members) == self.fleet.workers:
                self._dismiss([member for member in self.members if not member.gpu][-1])
            # It reserves no core: one that it gave up with its GPU would not come back.
            actor = start_actor({"num_cpus": 0, "num_gpus": 1, "max_concurrency": self.at_once})
            call = actor.start_on_gpu.remote(self.shared, self.solver)
            self.members.append(Member(actor, True, calls={call: []}))
        return sum(member.gpu for member in self.members)

    def _kept_for_gpus(self) -> int:
        """The last jobs, which the GPUs will finish before a core could finish one."""
        late = time.monotonic() - GPU_START_SECONDS
        gpus = sum(m.gpu and bool(m.node or m.busy_since > late) for m in self.members)
        return gpus * GPU_CORES

    def _recruit(self, seat: int) -> None:
        options: dict[str, Any] = {
            "num_cpus": self.threads,
            "memory": self.memory if self.memory > SMALL_BYTES else None,
        }
        if self.seats:
            # A name has one holder in the whole cluster, and is freed when that actor dies.
            options |= {"name": f"{self.solver.name}-seat-{seat}", "namespace": "metafarm"}
        try:
            member = Member(self._kept_actor(options) or start_actor(options), False, options)
        except ray.exceptions.ActorAlreadyExistsError:
            return
        member.calls[member.actor.start.remote(self.shared, self.solver, self.threads)] = []
        self.members.append(member)

    def _may_stay(self, member: Member) -> bool:
        """Whether an actor is kept for the next call. A GPU or a licence seat is always freed."""
        keeping = self.fleet.idle is not None and not self.seats
        return keeping and not member.gpu and member.node is not None and not member.calls

    def _release(self, member: Member) -> None:
        if self.fleet.idle is not None and self._may_stay(member):
            self.members.remove(member)
            self.fleet.idle.append((member.resources, member.actor))
        else:
            self._dismiss(member)

    def _kept_actor(self, resources: dict[str, Any]) -> Any:
        """An idle actor with these resources, if there is one. Others would be in the way."""
        while self.fleet.idle:
            held, actor = self.fleet.idle.pop()
            if held == resources:
                return actor
            ray.kill(actor)
        return None

    def _feed(self) -> None:
        ready = [m for m in self.members if m.node and m.resting_until < time.monotonic()]
        gpus, cpus = ([m for m in ready if m.gpu == kind] for kind in (True, False))
        while hungry := [member for member in gpus if self._may_join(member)]:
            self._send(min(hungry, key=lambda member: len(member.calls)), self._take(1))
        kept = self._kept_for_gpus()
        # A second call waits at the actor to hide the round trip, except near the end.
        for depth in (1, 2) if self.unsent > 2 * (len(self.members) + kept) * self.batch else (1,):
            for member in cpus:
                if len(member.calls) < depth and self.unfinished > kept:
                    self._send(member, self._take(self.batch))

    def _may_join(self, member: Member) -> bool:
        """Whether a GPU takes the next job. A suspect runs alone, so that it can be blamed."""
        if not (self.retries or self.unsent) or len(member.calls) >= self.at_once:
            return False
        together = [*member.first(), *islice(self.retries, 1)]
        return not (member.calls and any(task.suspect for task in together))

    def _send(self, member: Member, tasks: list[Task]) -> None:
        if tasks:
            if not member.calls:
                member.busy_since = time.monotonic()
            member.calls[member.actor.run.remote([task.job for task in tasks])] = tasks

    def _take(self, most: int) -> list[Task]:
        if self.retries:
            return [self.retries.popleft()]
        count = min(most, self.unsent)
        self.unsent -= count
        return [Task(next(self.jobs)) for _ in range(count)]

    def _collect(self, member: Member, call: Any) -> Iterator[Any]:
        try:
            answer = ray.get(call)
        except ray.exceptions.RayError as error:
            yield from self._lose(member, error)
            return
        tasks = member.calls.pop(call)
        if isinstance(answer, NoGpu):
            if self.use_gpus:
                log.warning("The GPUs will not be used. %s", answer)
            self.use_gpus = False
            self._dismiss(member)
            return
        if isinstance(answer, SetupError):
            raise answer
        if member.node is None:
            member.node, self.failed_starts = answer, 0
            return
        spent, member.busy_since = time.monotonic() - member.busy_since, time.monotonic()
        if not member.gpu:
            self.batch = max(1, min(2 * self.batch, int(BATCH_SECONDS * len(tasks) / spent)))
        for task, result in zip(tasks, answer, strict=True):
            if isinstance(result, SetupError):
                raise result
            if isinstance(result, LicenceBusy):
                self._rest(member, result)
                self.retries.append(task)
            elif isinstance(result, SolverCrash):
                yield from self._retry(task, "crash", str(result))
            else:
                self.unfinished, member.licence_wait = self.unfinished - 1, 0.0
                self.refused_since, self.has_run = None, True
                yield from result

    def _rest(self, member: Member, reason: LicenceBusy) -> None:
        self.refused_since = self.refused_since or time.monotonic()
        waited = time.monotonic() - self.refused_since
        others = any(
            other.calls and not other.licence_wait for other in self.members if other != member
        )
        if waited > LICENCE_PATIENCE[self.has_run] and not others:
            raise SetupError(
                f"No licence could be had in {duration(waited)}. {reason} Check that the licence "
                "has not expired, and run the command again to continue."
            )
        if not member.licence_wait:
            log.warning("Waiting for a licence: %s", reason)
        first, longest = LICENCE_WAITS
        member.licence_wait = min(longest, 2 * member.licence_wait or first)
        member.resting_until = time.monotonic() + member.licence_wait

    def _lose(self, member: Member, error: Exception) -> Iterator[Any]:
        if member.node is None:
            self.failed_starts += 1
            if self.failed_starts > 2 * len(self.members) + 3:
                raise SetupError(
                    f"The workers cannot start. Is metafarm on every node? {root_cause(error)}"
                )
        # A lost node, such as a spot instance that was taken back, is not the job's fault.
        alive = any(n["NodeID"] == member.node and n["Alive"] for n in ray.nodes())
        blame = ("crash", f"The worker died: {root_cause(error)}") if alive else None
        yield from self._dismiss(member, blame)

    def _end_overdue(self) -> Iterator[Any]:
        for member in [m for m in self.members if m.node and m.calls]:
            allowed = self.timeout * (len(member.calls) if member.gpu else 1)
            overdue = time.monotonic() - member.busy_since > allowed
            # The answer may have come while the driver was busy.
            if overdue and not ray.wait(list(member.calls), timeout=0)[0]:
                message = (
                    f"No answer within {self.timeout:.0f} s. Raise --timeout if it needs longer."
                )
                yield from self._dismiss(member, ("timeout", message))

    def _dismiss(self, member: Member, blame: tuple[str, str] | None = None) -> list[Any]:
        """End an actor and take its jobs back. Only one that ran by itself can be blamed."""
        ray.kill(member.actor)
        self.members.remove(member)
        tasks, running = member.tasks(), member.running()
        for task in running if blame else ():
            task.suspect = True
        suspect = tasks.pop(0) if blame and len(running) == 1 else None
        self.retries.extend(tasks)
        return self._retry(suspect, *blame) if suspect and blame else []

    def _retry(self, task: Task, cause: str, message: str) -> list[Any]:
        task.attempts += 1
        if task.attempts < ATTEMPTS:
            self.retries.append(task)
            return []
        self.unfinished -= 1
        return self.work.failed(task.job, cause, message, task.attempts)
