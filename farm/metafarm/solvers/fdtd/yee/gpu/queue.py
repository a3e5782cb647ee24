"""Lets the runs of many threads share the GPU's kernel launches.

One thread drives the device. It steps every run that needs more samples, and a little further, so
that the device keeps working while a run's own thread checks its spectrum.
"""

import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

from metafarm.common.arrays import Complex
from metafarm.errors import SetupError
from metafarm.solvers.fdtd.yee.gpu import REMEDY
from metafarm.solvers.fdtd.yee.gpu.device import Device, Launch, Resident
from metafarm.solvers.fdtd.yee.gpu.image import Image

LAUNCH_CELL_STEPS = 1e9  # per launch: it hides the overhead, yet trips no display's watchdog
LAUNCH_STEPS = 2000  # time steps per launch, for runs so small that the barriers take the time
AHEAD = 4  # samples by which the device may run ahead of what a run has asked for
QUEUED = 2  # launches; with a second one waiting, the device does not wait for Python


class Queue:
    """The runs that are on the GPU or waiting for room there, and the thread that steps them."""

    def __init__(self) -> None:
        self._device, self._driver = Device(), ThreadPoolExecutor(1, "metafarm-gpu")
        self._changed = threading.Condition()
        self._runs: list[Resident] = []
        self._errors: dict[Resident, Exception] = {}
        self._driving = self._news = False

    @contextmanager
    def hold(self, image: Image) -> Iterator[Resident]:
        """Keep a run on the device for as long as the context lasts."""
        run = Resident(image)
        with self._changed:
            self._runs.append(run)
        try:
            yield run
        finally:
            with self._changed:
                self._runs.remove(run)
                self._errors.pop(run, None)
                self._wake()  # another may be waiting for its room

    def take(self, run: Resident, taken: int, count: int) -> list[Complex]:
        """Wait for the `count` samples that follow the first `taken`."""
        with self._changed:
            run.slack = min(count, AHEAD) * run.image.every
            run.limit = (taken + count) * run.image.every + run.slack
            self._wake()
            self._changed.wait_for(lambda: len(run.samples) >= count or run in self._errors)
            if error := self._errors.get(run):
                if isinstance(error, SetupError):
                    raise error
                # After most of CUDA's errors, the process cannot use the device again.
                raise SetupError(f"The GPU failed: {error!r}. {REMEDY}") from error
            samples, run.samples = run.samples[:count], run.samples[count:]
        return samples

    def release(self) -> None:
        """Give the device's memory back, unless a run is using it."""
        with self._changed:
            self._changed.wait_for(lambda: self._runs or not self._driving)
            if not self._runs:
                self._device.release()

    def _wake(self) -> None:
        self._news = True
        if not self._driving:
            self._driving = True
            self._driver.submit(self._drive)

    def _drive(self) -> None:
        try:
            queued: deque[Launch] = deque()
            while True:
                began = time.thread_time()
                oldest = queued.popleft() if queued else None
                output = self._device.fetch(oldest) if oldest else np.empty(0)
                self._admit()
                while len(queued) < QUEUED and (chosen := self._choose()):
                    queued.append(self._device.launch(*chosen))
                if oldest:
                    self._deliver(oldest, output, began)
                with self._changed:
                    if not (queued or self._news):
                        self._driving = False
                        self._changed.notify_all()
                        return
        except Exception as error:
            with self._changed:
                self._driving = False
                self._fail(self._runs, error)

    def _admit(self) -> None:
        """Copy waiting runs to the device, while there is room."""
        with self._changed:
            self._news, runs = False, list(self._runs)
        for run in [run for run in runs if run.start is None and run.limit]:
            try:
                if not self._device.admit(run, runs):
                    return  # in order, so that small runs do not keep a large one out
            except SetupError as error:
                with self._changed:
                    self._fail([run], error)

    def _choose(self) -> tuple[list[Resident], int] | None:
        """Pick the runs of the next launch, and its number of time steps."""
        with self._changed:
            short = [run for run in self._runs if run.start is not None and run.done < run.limit]
            if not short:
                return None
            short = [run for run in short if run.image.kind == short[0].image.kind]
            steps = min(
                int(LAUNCH_CELL_STEPS / sum(run.image.cells for run in short)),
                LAUNCH_STEPS,
                max(run.limit - run.done for run in short),
                min(run.limit + run.slack - run.done for run in short),
            )
        # Runs that take their samples at the same steps share the cost of gathering them.
        every = short[0].image.every
        return short, max(1, steps if steps < every else steps - steps % every)

    def _deliver(self, launch: Launch, output: Complex, began: float) -> None:
        """Hand out a launch's samples, and share out this thread's CPU time since `began`."""
        found = {
            run: output[start:stop].reshape(-1, run.image.run["values"][0]).copy()
            for run, start, stop in launch.places
        }
        self._device.recycle(launch)
        rate = (time.thread_time() - began) / sum(run.image.cells for run in found)
        with self._changed:
            for run, samples in found.items():
                run.samples.extend(samples)
                run.cpu_seconds += rate * run.image.cells
            self._changed.notify_all()

    def _fail(self, runs: list[Resident], error: Exception) -> None:
        for run in runs:
            self._errors[run], run.limit = error, 0
        self._changed.notify_all()


QUEUE = Queue()  # a process has one device
