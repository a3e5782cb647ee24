"""Lets threads share a solver as coroutines would: one runs, until it waits for the GPU.

So geometry and caches need no locks, and the thread that drives the GPU has one rival for Python's
own lock, not dozens.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class _Mine(threading.local):
    has_turn = False
    charged = 0.0


class Turns:
    def __init__(self) -> None:
        self._lock, self._mine = threading.Lock(), _Mine()

    @contextmanager
    def take(self) -> Iterator[None]:
        with self._lock:
            self._mine.has_turn = True
            try:
                yield
            finally:
                self._mine.has_turn = False

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Let another thread have the turn, if this one has it."""
        if not self._mine.has_turn:
            yield
            return
        self._lock.release()
        try:
            yield
        finally:
            self._lock.acquire()

    def charge(self, cpu_seconds: float) -> None:
        """Count work that another thread did for this one."""
        self._mine.charged += cpu_seconds

    def cpu_seconds(self) -> float:
        return time.thread_time() + self._mine.charged
