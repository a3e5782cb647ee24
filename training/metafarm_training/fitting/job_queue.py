"""Where a group of training workers finds its next job. It lives on the node that asks for them."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from typing import Any


class JobQueue:
    """A job stays here until it is answered, so a group that is restarted finds it again."""

    def __init__(self) -> None:
        self._jobs: dict[int, asyncio.Future[Any]] = defaultdict(asyncio.Future)
        self._answers: dict[int, asyncio.Future[Any]] = defaultdict(asyncio.Future)
        self._asked = self._answered = 0
        self._progress: tuple[str, int, int] | None = None

    async def ask(self, job: Any) -> Any:
        number, self._asked = self._asked, self._asked + 1
        self._jobs[number].set_result(job)
        try:
            return await self._answers[number]
        finally:
            del self._answers[number]

    async def job(self, at_least: int) -> tuple[int, Any]:
        number = max(at_least, self._answered)
        return number, await self._jobs[number]

    async def answer(self, number: int, answer: Any) -> None:
        self._answered, self._progress = number + 1, None
        self._jobs.pop(number)
        self._answers[number].set_result(answer)

    async def note(self, title: str, done: int, steps: int) -> None:
        self._progress = title, done, steps

    async def progress(self) -> tuple[str, int, int] | None:
        """What the first worker last noted of the job in hand."""
        return self._progress

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Reach this node's files, so that no disk need be shared."""
        return await asyncio.to_thread(function, *arguments)
