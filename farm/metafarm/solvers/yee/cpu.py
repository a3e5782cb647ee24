"""Steps one run on the CPU."""

import numba
import numpy as np

from metafarm.arrays import Complex
from metafarm.solvers.grid.cuts import Slice
from metafarm.solvers.grid.run import Run
from metafarm.solvers.settings import Settings
from metafarm.solvers.yee import kernel
from metafarm.solvers.yee.domain import Domain

DEPTH = 8  # time steps that sweep up the z axis together
PARALLEL_FROM = 2000  # cells in a plane; on smaller ones, threads spend their time meeting


class YeeStepper(Domain):
    def __init__(self, run: Run, settings: Settings, threads: int) -> None:
        self._threads, self._done = threads, 0
        super().__init__(run, settings)

    def _planes_at_once(self, cells: int, planes: int) -> int:
        if cells < PARALLEL_FROM:
            self._threads = 1
        return 2 * max(DEPTH, self._threads) if self._threads > 1 else 1

    def advance(self, count: int) -> tuple[Complex, list[Complex]]:
        if not self._slices:
            return self._step(count), []
        planes, cuts = [], []
        for _ in range(count):
            planes.append(self._step(1))
            cuts.append([self._sample(where) for where in self._slices])
        return np.concatenate(planes), [np.array(cut) for cut in zip(*cuts, strict=True)]

    def _step(self, count: int) -> Complex:
        m, steps = self.memory, count * self.pulse.every
        currents = np.zeros(steps, complex)
        remaining = self.pulse.current[self._done : self._done + steps]
        currents[: len(remaining)] = remaining
        self._done += steps
        out = np.empty((count, 2, 4, m.layout.parts, m.size), np.float32)
        advance = kernel.advance
        if self._threads > 1:
            numba.set_num_threads(min(self._threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
            advance = kernel.advance_in_parallel
        rows, depth = currents.reshape(count, -1), max(DEPTH, self._threads)
        advance(m.f, m.table, self._z, m.poles, m.layout, rows, depth, self._monitors, out)
        planes = out[..., : m.ny * m.row].reshape(*out.shape[:4], m.ny, m.row)[..., : m.nx]
        return (
            planes[:, :, :, 0] + 1j * planes[:, :, :, 1]
            if m.layout.parts > 1
            else planes[:, :, :, 0]
        )

    def _sample(self, where: Slice) -> Complex:
        m, at = self.memory, self._positions(where)
        block = m.f[at] + 1j * m.f[at + m.layout.part_stride] if m.layout.parts > 1 else m.f[at]
        return self._centred(where, block)
