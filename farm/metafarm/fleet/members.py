"""The dispatcher's record of each actor and of the jobs that it holds."""

import os
import time
from dataclasses import dataclass, field
from typing import Any

from metafarm.common.errors import InputError
from metafarm.fleet.worker import Worker


@dataclass
class Task:
    job: Any
    attempts: int = 0
    suspect: bool = False  # it was among the jobs of a worker that was lost


@dataclass(eq=False)
class Member:
    actor: Any
    gpu: bool
    resources: dict[str, Any] = field(default_factory=dict)
    node: str | None = None  # known once the actor has answered; before that it gets no job
    calls: dict[Any, list[Task]] = field(default_factory=dict)  # oldest first
    busy_since: float = field(default_factory=time.monotonic)
    licence_wait: float = 0.0
    resting_until: float = 0.0

    def tasks(self) -> list[Task]:
        return [task for tasks in self.calls.values() for task in tasks]

    def first(self) -> list[Task]:
        return next(iter(self.calls.values()), [])

    def running(self) -> list[Task]:
        """A CPU's actor takes its calls one by one, and a GPU's all at once."""
        return self.tasks() if self.gpu else self.first()


def start_actor(options: dict[str, Any]) -> Any:
    # Without DEFAULT, an actor made in a Tune trial is confined to the trial's resources.
    return Worker.options(scheduling_strategy="DEFAULT", **options).remote()  # type: ignore[attr-defined]


def licence_seats() -> int:
    text = os.environ.get("METAFARM_SEATS", "1")
    if not text.isdecimal() or int(text) < 1:
        raise InputError(f"METAFARM_SEATS is {text!r}. Set it to the number of licence seats.")
    return int(text)
