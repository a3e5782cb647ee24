"""The jobs that no worker holds at present, and the count of those that are not finished."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from metafarm.jobs import Work

ATTEMPTS = 3  # crashes and time-outs after which a job has failed


@dataclass(slots=True)
class Task:
    """A job, with its history.

    Attributes:
        attempts: How often it has crashed a worker or timed out.
        losses: How often its node was lost, or could not be reached, while it ran.
        suspect: It was running, perhaps among others, when a worker crashed or hung. From then on
            it runs alone, so that the blame for another crash is certain.
    """

    job: Any
    attempts: int = 0
    losses: int = 0
    suspect: bool = False


class Backlog:
    """Hands out jobs, first those that came back from a worker and then new ones.

    Attributes:
        unfinished: Jobs with no result yet, including those that workers hold.
    """

    def __init__(self, work: Work[Any, Any], jobs: Iterator[Any], count: int) -> None:
        self.unfinished = self._unsent = count
        self._work, self._jobs = work, jobs
        self._suspects: deque[Task] = deque()
        self._returned: deque[Task] = deque()

    def __len__(self) -> int:
        """Count the jobs that wait for a worker."""
        return self._unsent + len(self._suspects) + len(self._returned)

    @property
    def next_is_suspect(self) -> bool:
        return bool(self._suspects)

    def take(self, most: int) -> list[Task]:
        """Hand out one suspect, or else up to `most` other jobs."""
        if self._suspects:
            return [self._suspects.popleft()]
        tasks = [self._returned.popleft() for _ in range(min(most, len(self._returned)))]
        fresh = min(most - len(tasks), self._unsent)
        self._unsent -= fresh
        return tasks + [Task(next(self._jobs)) for _ in range(fresh)]

    def put_back(self, tasks: Iterable[Task]) -> None:
        """Take back jobs that were not finished, at no cost to their attempts."""
        for task in tasks:
            (self._suspects if task.suspect else self._returned).append(task)

    def blame(self, task: Task, cause: str, message: str) -> list[Any]:
        """Count an attempt against a job. Return its failure if that was the last attempt."""
        task.attempts, task.suspect = task.attempts + 1, True
        if task.attempts < ATTEMPTS:
            self._suspects.append(task)
            return []
        self.unfinished -= 1
        return self._work.failed(task.job, cause, message, task.attempts)
