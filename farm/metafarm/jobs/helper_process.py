"""Child processes that simulate on the other cores, while a small job runs without Ray.

A helper is a fresh Python that runs this module, and exchanges pickles with its parent through two
pipes. Unlike a `multiprocessing` worker it never imports the caller's script, so a notebook, or a
script without a `__main__` guard, can use it. It ends when its parent does, even by `kill -9`.
"""

import atexit
import gc
import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from importlib import import_module
from queue import Empty, SimpleQueue
from typing import Any

IDLE_SECONDS = 30.0  # a helper waits this long for another call, which then need not start one
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class HelperLost(Exception):
    """The helper's process has ended."""


class Helper:
    """The parent's end of one helper. Only one thread at a time may `ask` it."""

    def __init__(self, solver: str = "") -> None:
        """Start the process. It loads `solver`, if one is named, before it is given any work."""
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, solver],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # so that Ctrl-C reaches the parent alone
        )

    @staticmethod
    def any_idle() -> bool:
        """Say whether a helper is left from an earlier call."""
        return bool(_idle)

    @staticmethod
    def hire() -> Helper:
        """Take a helper that is left from an earlier call, or start one."""
        with suppress(IndexError):
            while (helper := _idle.pop())._process.poll() is not None:
                helper.end()
            return helper
        return Helper()

    def ask(self, message: Any) -> Any:
        """Send a `(work, solver, threads)` or a list of jobs, and wait for the answer."""
        assert self._process.stdin
        assert self._process.stdout
        try:
            self._process.stdin.write(pickle.dumps(message))
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            raise HelperLost from error

    def release(self) -> None:
        """Keep this helper for a later call."""
        _idle.append(self)

    def kill(self) -> None:
        """End the process. Any thread may call this."""
        self._process.kill()

    def end(self) -> None:
        """End the process, wait for it, and close its pipes."""
        with suppress(OSError), self._process:
            self.kill()


_idle: list[Helper] = []


def start_early(solver: str) -> None:
    """Start one helper before it is known to be needed, so that its imports run beside ours."""
    if not _idle and (os.process_cpu_count() or 1) > 1:
        Helper(solver).release()


@atexit.register
def _end_idle() -> None:
    while _idle:
        _idle.pop().end()


def _serve() -> None:
    answers, messages = os.fdopen(os.dup(1), "wb"), SimpleQueue[Any]()
    os.dup2(2, 1)  # whatever a library prints must not get among the answers

    def listen() -> None:
        try:
            while True:
                messages.put(pickle.load(sys.stdin.buffer))
        except EOFError, pickle.UnpicklingError:  # the parent has ended
            os._exit(0)

    gc.disable()  # the garbage collector would add a tenth to the imports' time, and free nothing
    from metafarm.errors import MetafarmError
    from metafarm.jobs.work import run_job
    from metafarm.solvers import AUTO, SolverSpec

    # The solver is imported, and Numba started, while the parent is still loading its study. Most
    # small jobs that are left to `auto` go to rcwa, which does not need Numba.
    import_module("metafarm.jobs.rows")
    if name := sys.argv[1]:
        with suppress(MetafarmError):  # the parent reports a solver that does not exist
            _ = SolverSpec("rcwa" if name == AUTO else name).kind
    if numba := sys.modules.get("numba"):
        numba.njit(lambda: None)()
    gc.freeze()
    gc.enable()
    threading.Thread(target=listen, daemon=True).start()
    # After any of these errors the parent does the jobs itself, and so reports the cause.
    with suppress(Empty, MetafarmError, BrokenPipeError):
        while message := messages.get(timeout=IDLE_SECONDS):
            answer = []
            if isinstance(message, tuple):
                work, solver = message[0], message[1].build_on_cpu(message[2])
            else:
                answer = work.pack([out for job in message for out in run_job(work, solver, job)])
            answers.write(pickle.dumps(answer))
            answers.flush()


if __name__ == "__main__":
    try:
        _serve()
    except Exception:
        sys.excepthook(*sys.exc_info())
    os._exit(0)  # Python would not shut down cleanly while a thread waits on stdin
