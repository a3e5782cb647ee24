"""Steps one run on the CPU."""

import math

import numba
import numpy as np

from metafarm.arrays import Complex, Real
from metafarm.solvers.grid.cuts import Slice
from metafarm.solvers.grid.run import Run
from metafarm.solvers.settings import Settings
from metafarm.solvers.yee import kernel
from metafarm.solvers.yee.domain import Domain

DEPTH = 8  # time steps that sweep up the z axis together
PARALLEL_FROM = 2000  # cells in a plane; on smaller ones, threads spend their time meeting
# A thin gap traps waves a few cells long, to whose evanescent tails no absorbing boundary can be
# passive. They grow out of rounding, by up to 0.1% a step, so a long run filters them out in time.
SIFT_EVERY, SIFT_REACH = 4096, 48  # steps between two filterings, and to each side of one


class YeeStepper(Domain):
    def __init__(self, run: Run, settings: Settings, threads: int) -> None:
        self._threads, self._done = threads, 0
        super().__init__(run, settings)
        self._sift_at = 2 * self._samples(SIFT_EVERY) * self.pulse.every
        self._sifted: Real | None = None

    def _samples(self, steps: int) -> int:
        return math.ceil(steps / self.pulse.every)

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
        parts, every = [], self.pulse.every
        reach = self._samples(SIFT_REACH) * every
        while count:
            if self._done == self._sift_at - reach:
                self._sifted = self._filtered(reach)
            until = self._sift_at - reach * (self._sifted is None)
            parts.append(self._run(min(count, (until - self._done) // every), every))
            count -= len(parts[-1])
            if self._done == self._sift_at:
                self.memory.f[self.memory.changing :], self._sifted = self._sifted, None
                self._sift_at += self._samples(SIFT_EVERY) * every + reach
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _filtered(self, reach: int) -> Real:
        """The state `reach` steps on, without what is far above the band. Nothing is advanced."""
        state = self.memory.f[self.memory.changing :]
        cutoff = min(1.0, (self.pulse.band[1] * self.mesh.dt + 0.3) / np.pi)
        weights = np.sinc(cutoff * np.arange(-reach, reach + 1)) * np.kaiser(2 * reach + 1, 14)
        before, total = state.copy(), np.zeros_like(state)
        for weight in (weights / weights.sum()).astype(np.float32):
            total += weight * state
            self._run(1, 1)
        state[:], self._done = before, self._done - len(weights)
        return total

    def _run(self, count: int, every: int) -> Complex:
        m, steps = self.memory, count * every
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
