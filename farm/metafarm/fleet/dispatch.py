"""Feeds jobs to the fleet's actors and collects their results, with time-outs and retries.

A call to an actor costs the driver about a millisecond, and a job within a call far less. So jobs
travel in batches, whose length in time grows with the fleet. The driver then makes about
`CALLS_PER_SECOND` calls at most, however many workers there are and however short the jobs.
"""

import math
import pickle
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from queue import Empty
from typing import Any

import ray
from ray import cloudpickle

from metafarm.errors import LicenceBusy, SetupError
from metafarm.fleet.backlog import Backlog
from metafarm.fleet.cluster import connect, root_cause
from metafarm.fleet.licences import Refusals
from metafarm.fleet.members import Call, Member
from metafarm.fleet.pool import Pool, PoolOptions
from metafarm.fleet.worker import Answer, NoGpu
from metafarm.jobs import Results, Work
from metafarm.solvers import SolverSpec

TICK_SECONDS = 0.5  # between checks of the time-outs and of the cluster's size
CALLS_PER_SECOND = 200
# A batch is planned to last between these many seconds. A worker's crash costs one batch's work.
SHORTEST_BATCH, LONGEST_BATCH = 0.2, 10.0
MOST_IN_BATCH = 2000  # jobs
MOST_LOSSES = 10  # a job whose node is lost more often than this is taken to be the cause
ESTIMATE_WEIGHT = 8  # in the mean time of a job, the solver's estimate counts as so many jobs


@dataclass(frozen=True)
class Fleet(PoolOptions):
    """An `Executor` on Ray. Unless `idle` is given, its actors end with each call."""

    def __call__[Job, Result](
        self, work: Work[Job, Result], solver: SolverSpec, jobs: Iterator[Job], count: int
    ) -> Results[Result]:
        backlog = Backlog(work, jobs, count)
        with (
            connect(self.address, cpus=(self.workers or 1) * (self.threads or 1)),
            closing(Pool(self, work, solver, backlog)) as pool,
        ):
            yield from _Dispatcher(work, backlog, pool, self.timeout).run()


class _Dispatcher:
    def __init__(
        self, work: Work[Any, Any], backlog: Backlog, pool: Pool, timeout: float | None
    ) -> None:
        self.work, self.backlog, self.pool, self.refusals = work, backlog, pool, Refusals()
        self.timeout = timeout or 600 + 5 * pool.estimate.longest_seconds
        self.batch_seconds = SHORTEST_BATCH
        self.timed_jobs = ESTIMATE_WEIGHT
        self.timed_seconds = ESTIMATE_WEIGHT * pool.estimate.seconds

    def run(self) -> Results[Any]:
        next_tick = 0.0
        while self.backlog.unfinished:
            if time.monotonic() >= next_tick:
                yield from self._tick()
                next_tick = time.monotonic() + TICK_SECONDS
                yield None
                continue
            member = None
            with suppress(Empty):
                member = self.pool.answers.get(timeout=max(0, next_tick - time.monotonic()))
            while member and (call := member.answered()):
                results = self._collect(member, call)
                self._feed(member)  # first, since the caller may take a while over the results
                yield from results

    def _tick(self) -> Iterator[Any]:
        """Do all that takes a time in proportion to the number of actors."""
        members = self.pool.members
        for member in [member for member in members if member.is_overdue(self.timeout)]:
            message = f"No answer within {self.timeout:.0f} s. Raise --timeout if it needs longer."
            yield from self._blame(member, "timeout", message)
        self.pool.resize(self.timed_seconds / self.timed_jobs)
        started = sum(member.node is not None for member in members)
        self.batch_seconds = min(LONGEST_BATCH, max(SHORTEST_BATCH, started / CALLS_PER_SECOND))
        for member in sorted(members, key=lambda member: not member.gpu):
            self._feed(member)

    def _feed(self, member: Member) -> None:
        """Give an actor as many calls as it should hold."""
        if member not in self.pool.members or not member.node:
            return
        while self.backlog and time.monotonic() > member.resting_until:
            if not (size := self._for_gpu(member) if member.gpu else self._for_cpu(member)):
                return
            tasks = self.backlog.take(size)
            # Jobs vary, so a batch may overrun its plan. A single job gets the time-out alone.
            seconds = 2 * self.batch_seconds if len(tasks) > 1 else 0.0
            jobs = cloudpickle.dumps([task.job for task in tasks])
            self.pool.track(member, member.actor.run.remote(jobs, seconds), tasks, seconds)

    def _for_gpu(self, member: Member) -> int:
        """Say whether a GPU takes one more job now. A suspect runs alone."""
        if not member.calls:
            return 1
        suspect = self.backlog.next_is_suspect or member.calls[0].tasks[0].suspect
        return int(len(member.calls) < self.pool.estimate.at_once and not suspect)

    def _for_cpu(self, member: Member) -> int:
        """Say how many jobs a CPU actor takes now, as one batch."""
        kept = self.pool.kept_for_gpus
        # Batches shrink towards the end, so that the workers finish together.
        share = len(self.backlog) / (2 * (len(self.pool.members) + kept))
        # A second call waits at the actor to hide the round trip, except near the end.
        if len(member.calls) >= (2 if share > 1 else 1) or self.backlog.unfinished <= kept:
            return 0
        fitting = self.batch_seconds / (member.job_seconds or math.inf)
        return max(1, int(min(fitting, share, MOST_IN_BATCH)))

    def _collect(self, member: Member, call: Call) -> list[Any]:
        """Deal with a call that has ended, and return the results that it brought."""
        if error := call.answer.exception():
            return self._lose(member, error)
        member.calls[:] = [other for other in member.calls if other is not call]
        member.busy_since = time.monotonic()
        match call.answer.result():
            case NoGpu() as reason:
                self.pool.stop_using_gpus(reason)
                self.pool.dismiss(member)
            case SetupError() as error:
                raise error
            case str(node):
                self.pool.started(member, node)
            case pickled:
                return self._accept(member, call, pickle.loads(pickled))
        return []

    def _accept(self, member: Member, call: Call, answer: Answer) -> list[Any]:
        results, left = self.work.unpack(answer.results), call.tasks[answer.finished :]
        if answer.finished:
            self.backlog.unfinished -= answer.finished
            self.refusals.clear()
            if member.job_seconds and not member.gpu:  # an actor's first job also loads kernels
                self.timed_jobs += answer.finished
                self.timed_seconds += answer.seconds
            member.job_seconds = max(answer.seconds / answer.finished, 1e-6)
            member.licence_wait = 0.0
        if isinstance(answer.error, SetupError):
            raise answer.error
        if isinstance(answer.error, LicenceBusy):
            self._rest(member, answer.error)
        elif answer.error:
            results += self.backlog.blame(left.pop(0), "crash", str(answer.error))
        self.backlog.put_back(left)
        return results

    def _rest(self, member: Member, reason: LicenceBusy) -> None:
        """Give an actor that was refused a licence no job for a while."""
        others = (other for other in self.pool.members if other is not member)
        working = any(other.calls and not other.licence_wait for other in others)
        member.licence_wait = self.refusals.next_wait(reason, member.licence_wait, working)
        member.resting_until = time.monotonic() + member.licence_wait

    def _lose(self, member: Member, error: BaseException) -> list[Any]:
        """Deal with an actor that has died, or cannot be reached."""
        # Ray reports a broken network as this error, well before it declares the node dead.
        unreachable = isinstance(error, ray.exceptions.ActorUnavailableError)
        if member.node is None and not unreachable:
            self.pool.failed_to_start(error)
        elif member.node:
            alive = any(node["NodeID"] == member.node and node["Alive"] for node in ray.nodes())
            # A lost node, such as a spot instance that was taken back, is not the job's fault.
            for task in (running := member.running_tasks()):
                task.losses += unreachable or not alive
            if (alive and not unreachable) or any(task.losses > MOST_LOSSES for task in running):
                return self._blame(member, "crash", f"The worker died: {root_cause(error)}")
        self.pool.dismiss(member)
        return []

    def _blame(self, member: Member, cause: str, message: str) -> list[Any]:
        """End an actor that crashed or hung. A job loses an attempt only if it ran by itself."""
        running = member.running_tasks()
        for task in running:
            task.suspect = True
        if len(running) == 1:
            member.calls.pop(0)
        self.pool.dismiss(member)
        return self.backlog.blame(running[0], cause, message) if len(running) == 1 else []
