"""The actor through which a command hands fits to its training workers, on the command's node."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from typing import Any


class JobQueue:
    """A queue of fits. Each stays until it is answered, so restarted workers find it again."""

    def __init__(self) -> None:
        self._jobs: dict[int, asyncio.Future[Any]] = defaultdict(asyncio.Future)
        self._answers: dict[int, asyncio.Future[Any]] = defaultdict(asyncio.Future)
        self._asked = self._answered = 0
        self._progress: tuple[str, int, int] | None = None

    async def ask(self, job: Any) -> Any:
        """Add a job, and return its answer. The job None tells the workers to end."""
        number, self._asked = self._asked, self._asked + 1
        self._jobs[number].set_result(job)
        try:
            return await self._answers[number]
        finally:
            del self._answers[number]

    async def job(self, at_least: int) -> tuple[int, Any]:
        """Wait for the first unanswered job from number `at_least` on; return its number too."""
        number = max(at_least, self._answered)
        return number, await self._jobs[number]

    async def answer(self, number: int, answer: Any) -> None:
        self._answered, self._progress = number + 1, None
        self._jobs.pop(number)
        self._answers[number].set_result(answer)

    async def note(self, title: str, done: int, steps: int) -> None:
        self._progress = title, done, steps

    async def progress(self) -> tuple[str, int, int] | None:
        """Return the title, steps done and total steps that were last noted for the current job."""
        return self._progress

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run a function on this node. Workers reach its files this way, with no shared disk."""
        return await asyncio.to_thread(function, *arguments)
