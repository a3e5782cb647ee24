"""The dispatcher's record of each actor, and of the jobs that it holds."""

import time
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from metafarm.fleet.backlog import Task


@dataclass(frozen=True)
class Call:
    """One request to an actor: its start, which has no tasks, or a batch of jobs.

    Attributes:
        seconds: How long after the batch begins its last job may begin.
    """

    answer: Future[Any]
    tasks: list[Task]
    seconds: float


@dataclass(eq=False)
class Member:
    """One actor of the fleet.

    Attributes:
        actor: Ray's handle of the `Worker`.
        gpu: Whether it solves on a GPU. It then runs all its calls at once, and not one by one.
        options: The resources that it was started with.
        node: Its node's id. This is known once the actor has started; until then it gets no job.
        calls: Those whose answers have not been collected, oldest first.
        busy_since: When it began its oldest call, or a little later.
        job_seconds: The time of one job in its latest batch, or None before it has finished one.
        licence_wait: The seconds that it last waited for a licence, or 0 if it was not refused.
        resting_until: When it may ask for a licence again.
    """

    actor: Any
    gpu: bool
    options: dict[str, Any] = field(default_factory=dict)
    node: str | None = None
    calls: list[Call] = field(default_factory=list)
    busy_since: float = field(default_factory=time.monotonic)
    job_seconds: float | None = None
    licence_wait: float = 0.0
    resting_until: float = 0.0

    def running(self) -> list[Call]:
        """List the calls that the actor has begun."""
        return self.calls if self.gpu else self.calls[:1]

    def running_tasks(self) -> list[Task]:
        """List the jobs of those calls."""
        return [task for call in self.running() for task in call.tasks]

    def answered(self) -> Call | None:
        """Return a call whose answer has come, if there is one that may be collected now.

        A CPU actor's are collected in order. Otherwise the news of a crash could overtake a large
        answer, and the batch that had finished would be blamed.
        """
        return next((call for call in self.running() if call.answer.done()), None)

    def is_overdue(self, timeout: float) -> bool:
        """Say whether a job that the actor is running has surely had more than `timeout`."""
        allowed = sum(timeout + call.seconds for call in self.running())
        late = bool(self.node and self.calls) and time.monotonic() > self.busy_since + allowed
        return late and not self.answered()  # the answer may have come while the driver was busy
