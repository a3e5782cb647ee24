"""Runs a small set of jobs without Ray: in this process, with helpers on the other cores."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice
from queue import Empty, SimpleQueue

from threadpoolctl import threadpool_limits

from metafarm.jobs.helper_process import Helper, HelperLost
from metafarm.jobs.work import BATCH_SECONDS, Results, Work, attempt
from metafarm.solvers import SolverSpec

HELPER_SECONDS = 1.0  # a helper takes this long to start, so it needs at least as much work
WAIT_SECONDS = 0.2  # between reports to the caller, while only the helpers are working


@dataclass(frozen=True)
class Local:
    """An `Executor` for solvers that neither hang nor crash. It has no time-out.

    Attributes:
        processes: The most processes that simulate at once, counting this one.
        threads: Cores for each structure.
        seconds: The estimated time of one job. The measured time replaces it as jobs finish.
    """

    processes: int
    threads: int
    seconds: float

    def __call__[Job, Result](
        self, work: Work[Job, Result], solver: SolverSpec, jobs: Iterator[Job], count: int
    ) -> Results[Result]:
        team, seconds = _Team((work, solver, self.threads), jobs, count), self.seconds
        spent, done = 0.0, -1  # the first job also loads the kernels, and so is not timed
        built = solver.build_on_cpu(self.threads)
        # Ray's workers have one BLAS thread too, so rows are the same to the last bit either way.
        with closing(team), closing(built), threadpool_limits(1, "blas"):
            while team.unfinished:
                worth = int(seconds * team.unsent / HELPER_SECONDS)
                team.grow(min(self.processes - 1, team.unsent - 1), worth)
                team.batch = max(1, int(BATCH_SECONDS / max(seconds, 1e-4)))
                own = team.take(1)
                for job in own:
                    began = time.monotonic()
                    results = attempt(work, built, job)
                    spent, done = spent + (time.monotonic() - began) * (done >= 0), done + 1
                    seconds = spent / done if done else seconds
                    team.finished.put((1, results))
                yield from team.collect(0 if own else WAIT_SECONDS)


class _Team[Job, Result]:
    """The jobs that are left, and a thread for each helper that feeds them to it."""

    def __init__(
        self, setup: tuple[Work[Job, Result], SolverSpec, int], jobs: Iterator[Job], count: int
    ) -> None:
        self.unsent = self.unfinished = count
        self.batch = 1
        self.finished = SimpleQueue[tuple[int, list[Result]]]()
        self._setup, self._jobs, self._lock = setup, jobs, threading.Lock()
        self._returned: deque[Job] = deque()
        self._threads: dict[Helper, threading.Thread] = {}
        self._busy: set[Helper] = set()
        self._error: Exception | None = None

    def grow(self, most: int, worth_starting: int) -> None:
        """Take on up to `most` helpers, but start no new process beyond `worth_starting`."""
        while len(self._threads) < (most if Helper.any_idle() else min(most, worth_starting)):
            helper = Helper.hire()
            self._busy.add(helper)
            self._threads[helper] = threading.Thread(target=self._feed, args=[helper], daemon=True)
            self._threads[helper].start()

    def take(self, most: int) -> list[Job]:
        """Hand out up to `most` jobs, or one job that a lost helper left undone."""
        with self._lock:
            taken = [self._returned.popleft()] if self._returned else [*islice(self._jobs, most)]
            self.unsent -= len(taken)
        return taken

    def collect(self, patience: float) -> Results[Result]:
        """Yield the results that have come in, waiting `patience` seconds for the first."""
        if self._error:
            raise self._error
        with suppress(Empty):
            while self.unfinished:
                jobs, results = self.finished.get(timeout=patience)
                self.unfinished, patience = self.unfinished - jobs, 0
                yield from results
        yield None

    def close(self) -> None:
        """Stop the helpers that are still starting or working. The others are kept."""
        with self._lock:
            self._jobs = iter(())
            self._returned.clear()
            for helper in self._busy:
                helper.kill()
        for thread in self._threads.values():
            thread.join()

    def _feed(self, helper: Helper) -> None:
        jobs: list[Job] = []
        try:
            helper.ask(self._setup)
            jobs = self.take(self.batch)
            while jobs:
                answer = len(jobs), self._setup[0].unpack(helper.ask(jobs))
                # The last answer is posted after the helper is idle, or `close` would stop it.
                if not (jobs := self.take(self.batch)):
                    self._rest(helper)
                self.finished.put(answer)
            self._rest(helper)
        except HelperLost:
            helper.end()
            with self._lock:
                self._returned.extend(jobs)
                self.unsent += len(jobs)
        except Exception as error:  # such as a shard that could not be read for the next job
            self._error = error
            helper.end()

    def _rest(self, helper: Helper) -> None:
        with self._lock:
            if helper in self._busy:
                self._busy.remove(helper)
                helper.release()
