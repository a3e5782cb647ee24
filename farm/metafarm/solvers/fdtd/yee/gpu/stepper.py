"""Steps one run on the GPU."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from metafarm.common.arrays import Complex, Integers
from metafarm.solvers.fdtd.grid.run import Run
from metafarm.solvers.fdtd.yee.domain import Domain
from metafarm.solvers.fdtd.yee.gpu.image import Image
from metafarm.solvers.fdtd.yee.gpu.queue import QUEUE
from metafarm.solvers.fdtd.yee.gpu.turns import Turns
from metafarm.solvers.fdtd.yee.memory import Traversal
from metafarm.solvers.settings import Settings


class GpuStepper(Domain):
    """The `Stepper` that runs the CUDA kernel. `advance` works only within `resident`."""

    def __init__(self, run: Run, settings: Settings, turns: Turns) -> None:
        super().__init__(run, settings)
        self._turns, self._taken = turns, 0
        cuts = [self._positions(where) for where in self._slices]
        pairs = [self._monitor_pairs(), *(np.stack([at, at], axis=-1) for at in cuts)]
        self._shapes = [pair.shape[:-1] for pair in pairs]
        probes = np.concatenate([pair.reshape(-1, 2) for pair in pairs])
        self.image = Image(self.memory, self._z, self.pulse, probes)

    def _traversal(self, nx: int, ny: int, planes: int) -> Traversal:
        return Traversal(planes)

    @contextmanager
    def resident(self) -> Iterator[GpuStepper]:
        with QUEUE.hold(self.image) as self._resident:
            try:
                yield self
            finally:
                self._turns.charge(self._resident.cpu_seconds)

    def advance(self, count: int) -> tuple[Complex, list[Complex]]:
        with self._turns.waiting():
            samples = np.array(QUEUE.take(self._resident, self._taken, count))
        self._taken += count
        parts = np.hsplit(samples, np.cumsum([math.prod(shape) for shape in self._shapes])[:-1])
        planes, *blocks = (
            part.reshape(count, *shape) for part, shape in zip(parts, self._shapes, strict=True)
        )
        return planes, [
            np.array([self._centred(where, sample) for sample in block])
            for where, block in zip(self._slices, blocks, strict=True)
        ]

    def _monitor_pairs(self) -> Integers:
        """(Ex, Ey, Hy, Hx) half a step above each monitor's plane, where H already is."""
        m = self.memory
        at = m.positions(self._monitors, np.array([0, 1, 4, 3]), np.arange(m.ny), np.arange(m.nx))
        return np.stack([at, at + 6 * m.stride * np.array([1, 1, 0, 0])[:, None, None]], axis=-1)
