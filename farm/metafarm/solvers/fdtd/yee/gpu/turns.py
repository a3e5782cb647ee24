"""Lets several threads share a solver by taking turns: one runs until it waits for the GPU.

So the geometry and the caches need no locks. And the thread that drives the GPU competes for
Python's global lock with one other thread, not with dozens.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class _ThreadState(threading.local):
    has_turn = False
    charged = 0.0


class Turns:
    """A lock that a thread holds while it uses the CPU, with a CPU clock for each thread."""

    def __init__(self) -> None:
        self._lock, self._thread = threading.Lock(), _ThreadState()

    @contextmanager
    def take(self) -> Iterator[None]:
        """Wait for the turn, and hold it."""
        with self._lock:
            self._thread.has_turn = True
            try:
                yield
            finally:
                self._thread.has_turn = False

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Let another thread have the turn, if this one has it."""
        if not self._thread.has_turn:
            yield
            return
        self._lock.release()
        try:
            yield
        finally:
            self._lock.acquire()

    def charge(self, cpu_seconds: float) -> None:
        """Count work that another thread did for this one."""
        self._thread.charged += cpu_seconds

    def cpu_seconds(self) -> float:
        return time.thread_time() + self._thread.charged
