"""Steps one run on the CPU."""

import math

import numba
import numpy as np

from metafarm.common.arrays import Complex, Real
from metafarm.solvers.fdtd.grid.cuts import Slice
from metafarm.solvers.fdtd.grid.run import Run
from metafarm.solvers.fdtd.yee import kernel
from metafarm.solvers.fdtd.yee.domain import Domain
from metafarm.solvers.fdtd.yee.memory import Traversal
from metafarm.solvers.settings import Settings

DEPTH = 12  # time steps that sweep up the z axis together, at most
STRIP_CELLS = 6000  # cells in a strip of rows, which must stay in the L2 cache
BAND_ROWS = 8  # the fewest rows in a band; a thinner one would gain nothing from the cache
PARALLEL_FROM = 2000  # cells in a plane; on smaller ones, threads mostly wait for each other
# A thin gap traps waves a few cells long, to whose evanescent tails no absorbing boundary can be
# passive. They grow out of rounding, by up to 0.1% a step, so a long run filters them out in time.
FILTER_EVERY, FILTER_REACH = 4096, 48  # steps between filterings, and to each side of one


class YeeStepper(Domain):
    """The `Stepper` that runs the CPU kernel."""

    def __init__(self, run: Run, settings: Settings, threads: int) -> None:
        self._threads, self._done = threads, 0
        super().__init__(run, settings)
        self._filter_every = math.ceil(FILTER_EVERY / self.pulse.every) * self.pulse.every
        self._filter_at = 2 * self._filter_every
        self._filtered: Real | None = None

    def _traversal(self, nx: int, ny: int, planes: int) -> Traversal:
        if nx * ny < PARALLEL_FROM:
            self._threads = 1
        strip = math.ceil(STRIP_CELLS / nx)
        band = strip * math.ceil(BAND_ROWS / strip)
        if ny > max(2 * band, 4 * self._depth):
            return Traversal(planes, band, strip)
        return Traversal(2 * self._depth if self._threads > 1 else 1)

    @property
    def _depth(self) -> int:
        return max(DEPTH, self._threads)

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
        while count:
            plain = min(count, (self._filter_at - FILTER_REACH - 1 - self._done) // every)
            parts.append(self._run(plain, every) if plain > 0 else self._filter())
            count -= len(parts[-1])
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _filter(self) -> Complex:
        """Take one sample, while applying a low-pass filter in time to the whole state.

        The states of the steps round `_filter_at` are summed with the filter's weights, and the sum
        replaces the state at that step.
        """
        state, end = self.memory.f[self.memory.changing :], self._done + self.pulse.every
        if self._filtered is None:
            self._filtered = np.zeros_like(state)
        if (before := self._filter_at - FILTER_REACH - 1 - self._done) > 0:
            self._run(1, before)
        cutoff = min(1.0, (self.pulse.band[1] * self.mesh.dt + 0.3) / np.pi)
        offsets = np.arange(-FILTER_REACH, FILTER_REACH + 1)
        weights = np.sinc(cutoff * offsets) * np.kaiser(len(offsets), 14)
        weights = (weights / weights.sum()).astype(np.float32)
        for step in range(self._done + 1, end + FILTER_REACH * (end == self._filter_at) + 1):
            planes = self._run(1, 1)
            kernel.add(self._filtered, weights[step - self._filter_at + FILTER_REACH], state)
            if step == end:
                sample = planes
        if end == self._filter_at:
            state[:], self._filtered, self._done = self._filtered, None, end
            self._filter_at += self._filter_every
        return sample

    def _run(self, count: int, every: int) -> Complex:
        """Take `count` samples of the monitors, `every` time steps apart."""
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
        rows, depth = currents.reshape(count, -1), math.ceil(every / math.ceil(every / self._depth))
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
