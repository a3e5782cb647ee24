"""The CPU kernel: the order in which cells are updated, and their boundaries.

All state lives in one float32 array, `f`. A z plane is six flat runs (Ex, Ey, Ez, Hx, Hy, Hz), with
a ghost row before and after each, and a ghost column where x is periodic. An x mirror is an
electric wall, which a zero coefficient provides; a y mirror is a magnetic wall. Complex fields
are two real copies that meet only in the ghosts.

Several time steps sweep up the z axis together, so that a plane is used again while it is in the
cache. Planes too large for that are swept in bands of rows, where each step also trails the one
before it along y.
"""

import inspect
import zlib
from typing import Any

import numpy as np
from numba import njit, prange

from metafarm.common.arrays import Integers, Real
from metafarm.solvers.fdtd.yee import equations, simd
from metafarm.solvers.fdtd.yee.equations import COUPLING, FIELDS, SCRATCH, Function
from metafarm.solvers.fdtd.yee.memory import Layout
from metafarm.solvers.fdtd.yee.simd import (
    FLUSH_DENORMALS,
    WIDTH,
    load,
    one_ahead,
    one_behind,
    splat,
    store,
    swap_float_mode,
)

Rows = tuple[int, int]  # the first, and the one after the last

# Without reference counting, passing an array to a function costs nothing.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "forceinline": True}
inlined = njit(**_OPTIONS)


def _cached(**options: Any) -> Function:
    """Compile a function, and keep the result on disk.

    Numba notices changes to this file only, so a digest of the other source files goes into the
    name.
    """
    digest = zlib.crc32("".join(map(inspect.getsource, (equations, simd))).encode())

    def compile_once(function: Function) -> Function:
        function.__qualname__ += f"_{digest:x}"
        return njit(cache=True, nogil=True, error_model="numpy", **options)(function)

    return compile_once


@inlined
def _spread(p: int, count: int) -> int:
    return count * p


_terms, _step_h, _step_e, _coupled = equations.compile_equations(
    inlined, load, store, splat, _spread
)


@inlined
def _vectors(g: Layout, rows: Rows) -> range:
    return range(rows[0] * g.row, rows[1] * g.row, WIDTH)


@inlined
def _steps(z: Real, g: Layout, k: int, field: int) -> Any:
    at = z[k, field]
    return splat(g.cx), splat(g.cy), (splat(at[0]), splat(at[1]), splat(at[2]))


@inlined
def _update_h(f: Real, table: Integers, z: Real, g: Layout, k: int, shift: int, rows: Rows) -> None:
    s, row, up = g.stride, g.row, 6 * g.stride
    t, c, vectors = _terms(table[k], 0, s), _steps(z, g, k, 0), _vectors(g, rows)
    ex = t.fields + shift
    ey, ez, hx, hy, hz = ex + s, ex + 2 * s, ex + 3 * s, ex + 4 * s, ex + 5 * s
    next_y, next_z = load(f, ey + vectors.start), load(f, ez + vectors.start)
    for p in vectors:
        x, y, along_z = load(f, ex + p), next_y, next_z
        next_y, next_z = load(f, ey + WIDTH + p), load(f, ez + WIDTH + p)
        differences = (
            (one_ahead(y, next_y) - y, one_ahead(along_z, next_z) - along_z),
            (load(f, ex + row + p) - x, load(f, ez + row + p) - along_z),
            (load(f, ex + up + p) - x, load(f, ey + up + p) - y),
        )
        h = load(f, hx + p), load(f, hy + p), load(f, hz + p)
        h = _step_h(f, f, t, p, h, differences, c, (shift, shift, True))
        store(f, hx + p, h[0])
        store(f, hy + p, h[1])
        store(f, hz + p, h[2])


@inlined
def _update_e(
    f: Real, table: Integers, z: Real, poles: Real, g: Layout, k: int, shift: int, rows: Rows
) -> None:
    s, row, down = g.stride, g.row, 6 * g.stride
    t, c, vectors = _terms(table[k], 0, s), _steps(z, g, k, 1), _vectors(g, rows)
    ex, scratch = t.fields + shift, t.scratch + shift
    ey, ez, hx, hy, hz = ex + s, ex + 2 * s, ex + 3 * s, ex + 4 * s, ex + 5 * s
    last_y, last_z = load(f, hy - WIDTH + vectors.start), load(f, hz - WIDTH + vectors.start)
    for p in vectors:
        x, y, along_z = load(f, hx + p), load(f, hy + p), load(f, hz + p)
        differences = (
            (y - one_behind(last_y, y), along_z - one_behind(last_z, along_z)),
            (x - load(f, hx - row + p), along_z - load(f, hz - row + p)),
            (x - load(f, hx - down + p), y - load(f, hy - down + p)),
        )
        last_y, last_z = y, along_z
        e = load(f, ex + p), load(f, ey + p), load(f, ez + p)
        e, change = _step_e(f, f, poles, t, p, e, differences, c, shift)
        if t.coupling:
            store(f, scratch + p, change[0])
            store(f, scratch + s + p, change[1])
        store(f, ex + p, e[0])
        store(f, ey + p, e[1])
        store(f, ez + p, e[2])


@inlined
def _couple(f: Real, table: Integers, g: Layout, k: int, shift: int, rows: Rows) -> None:
    t, row = _terms(table[k], 0, g.stride), g.row
    ex, x = t.fields + shift, t.scratch + shift
    ey, y = ex + g.stride, x + g.stride
    for p in _vectors(g, rows):
        if not f[np.uint64(t.coupling + g.stride + p)]:  # the flag of a vector that is near no wall
            continue
        dx = load(f, x + p) + load(f, x - 1 + p), load(f, x + row + p) + load(f, x + row - 1 + p)
        dy = load(f, y + p) + load(f, y - row + p), load(f, y + 1 + p) + load(f, y + 1 - row + p)
        added = _coupled(f, t, p, row, dx, dy)
        store(f, ex + p, load(f, ex + p) + added[0])
        store(f, ey + p, load(f, ey + p) + added[1])


@inlined
def _copy(f: Real, g: Layout, to: int, source: int, count: int, step: int, phase: complex) -> None:
    if g.parts == 1:
        for i in range(count):
            f[np.uint64(to + i * step)] = f[np.uint64(source + i * step)]
        return
    for i in range(count):
        at = source + i * step
        value = complex(f[at], f[at + g.part_stride]) * phase
        f[to + i * step], f[to + i * step + g.part_stride] = value.real, value.imag


@inlined
def _wrap_y(f: Real, g: Layout, at: int, rows: Rows, forward: bool) -> None:
    """Fill the ghost row after the last one, or else the one before the first, if it is read."""
    if g.periodic_y and forward and rows[1] == g.ny:
        _copy(f, g, at + g.ny * g.row, at, g.nx, 1, g.phase_y)
    elif g.periodic_y and not forward and rows[0] == 0:
        _copy(f, g, at - g.row, at + (g.ny - 1) * g.row, g.nx, 1, g.phase_y.conjugate())


@inlined
def _wrap_x(f: Real, g: Layout, at: int, rows: Rows, forward: bool) -> None:
    at, count = at + rows[0] * g.row, rows[1] - rows[0]
    if g.periodic_x and forward:
        _copy(f, g, at + g.nx, at, count, g.row, g.phase_x)
    elif g.periodic_x:
        _copy(f, g, at - 1, at + g.nx - 1, count, g.row, g.phase_x.conjugate())


@inlined
def _rows_h(f: Real, table: Integers, z: Real, g: Layout, k: int, rows: Rows) -> None:
    s, ex = g.stride, table[k, FIELDS]
    _wrap_y(f, g, ex, rows, True)
    _wrap_y(f, g, ex + 2 * s, rows, True)
    _wrap_x(f, g, ex + s, rows, True)
    _wrap_x(f, g, ex + 2 * s, rows, True)
    for part in range(g.parts):
        shift = part * g.part_stride
        _update_h(f, table, z, g, k, shift, rows)
        if not g.periodic_y and rows[1] == g.ny:
            for p in _vectors(g, (g.ny - 1, g.ny)):
                store(f, ex + shift + 3 * s + p, splat(0.0))
                store(f, ex + shift + 5 * s + p, splat(0.0))


@inlined
def _rows_e(
    f: Real, table: Integers, z: Real, poles: Real, g: Layout, k: int, rows: Rows, current: complex
) -> None:
    s, ex = g.stride, table[k, FIELDS]
    _wrap_y(f, g, ex + 3 * s, rows, False)
    _wrap_y(f, g, ex + 5 * s, rows, False)
    _wrap_x(f, g, ex + 4 * s, rows, False)
    _wrap_x(f, g, ex + 5 * s, rows, False)
    for part in range(g.parts):
        at = ex + part * g.part_stride
        _update_e(f, table, z, poles, g, k, part * g.part_stride, rows)
        if k == 0:  # Ex and Ey lie on the metal wall behind the absorber; Ez is half a step above
            for p in _vectors(g, rows):
                store(f, at + p, splat(0.0))
                store(f, at + s + p, splat(0.0))
        if k == g.source_plane and current != 0:
            amount, driven = current * (-1j if part else 1), at + g.source_component * s
            for p in _vectors(g, rows):
                cosine, sine = load(f, g.source + p), load(f, g.source + s + p)
                added = splat(amount.real) * cosine - splat(amount.imag) * sine
                store(f, driven + p, load(f, driven + p) + added)


@inlined
def _rows_coupled(f: Real, table: Integers, g: Layout, k: int, rows: Rows) -> None:
    x, y = table[k, SCRATCH], table[k, SCRATCH] + g.stride
    _wrap_y(f, g, x, rows, True)
    _wrap_x(f, g, x, (rows[0], rows[1] + 1), False)
    _wrap_y(f, g, y, rows, False)
    _wrap_x(f, g, y, (rows[0] - 1, rows[1]), True)
    for part in range(g.parts):
        _couple(f, table, g, k, part * g.part_stride, rows)


@inlined
def _strip(g: Layout, first: int, start: int, lap: int) -> Rows:
    """Return the rows of one strip, which begins at row `first`.

    A sweep begins at row `start` and wraps round. Its `lap` 1 covers the rows before `start`.
    """
    low, high = max(first, start), min(first + g.strip, start + g.ny)
    return max(low - lap * g.ny, 0), min(high - lap * g.ny, g.ny)


@inlined
def step_band(
    f: Real,
    table: Integers,
    z: Real,
    poles: Real,
    g: Layout,
    k: int,
    band: int,
    lag: int,
    current: complex,
) -> None:
    """Update H and then E, on one band of rows of plane k.

    The plane below must be a time step ahead, and the one above must not. `lag` counts how many
    steps this one trails the first of those that sweep up the z axis together.

    Where y is periodic, the first rows depend on the last. So each update starts further on than
    the one that it reads, and leaves the rows before that to the last band.
    """
    turns = int(g.periodic_y and g.band < g.ny)
    start, first = turns * g.skew * lag, band * g.band - g.skew * lag
    for row in range(first, first + g.band, g.strip):
        for lap in range(1 + turns):
            rows = _strip(g, row, start, lap)
            if rows[0] < rows[1]:
                _rows_h(f, table, z, g, k, rows)
        for lap in range(1 + turns):
            rows = _strip(g, row, start + turns, lap)
            if rows[0] < rows[1]:
                _rows_e(f, table, z, poles, g, k, rows, current)
        for lap in range(1 + turns if table[k, COUPLING] else 0):
            rows = _strip(g, row - 1, start + 2 * turns, lap)
            if rows[0] < rows[1]:
                _rows_coupled(f, table, g, k, rows)


@inlined
def _bands(g: Layout, steps: int) -> range:
    return range((g.ny + 2 * g.skew * steps) // g.band + 1)


@inlined
def _record(f: Real, table: Integers, g: Layout, monitors: Integers, out: Real) -> None:
    """Copy (Ex, Ey, Hy, Hx), half a step above each monitor's plane, to [side, component, part]."""
    s = g.stride
    for side in range(2):
        for part in range(g.parts):
            ex = table[monitors[side], FIELDS] + part * g.part_stride
            for p in range(0, g.size, WIDTH):
                for c in range(2):
                    both = load(f, ex + c * s + p) + load(f, ex + (6 + c) * s + p)
                    store(out[side, c, part], p, splat(0.5) * both)
                    store(out[side, 2 + c, part], p, load(f, ex + (4 - c) * s + p))


@_cached()
def advance(
    f: Real,
    table: Integers,
    z: Real,
    poles: Real,
    g: Layout,
    currents: Real,
    depth: int,
    monitors: Integers,
    out: Real,
) -> None:
    """Take a sample after each row of `currents`, which has one value for each time step.

    `depth` steps sweep up the z axis together, each one plane behind the last.
    """
    mode = swap_float_mode(FLUSH_DENORMALS)
    planes, steps = len(table), currents.shape[1]
    for sample in range(len(currents)):
        for start in range(0, steps, depth):
            count = min(depth, steps - start)
            for band in _bands(g, count):
                for front in range(planes + count - 1):
                    for lag in range(max(0, front - planes + 1), min(count, front + 1)):
                        current = currents[sample, start + lag]
                        step_band(f, table, z, poles, g, front - lag, band, lag, current)
        _record(f, table, g, monitors, out[sample])
    swap_float_mode(mode)


@_cached(parallel=True)
def advance_in_parallel(
    f: Real,
    table: Integers,
    z: Real,
    poles: Real,
    g: Layout,
    currents: Real,
    depth: int,
    monitors: Integers,
    out: Real,
) -> None:
    """The same as `advance`, on several threads.

    Time steps that are two planes apart do not touch each other, so they are taken at once.
    """
    planes, steps = len(table), currents.shape[1]
    for sample in range(len(currents)):
        for start in range(0, steps, depth):
            count = min(depth, steps - start)
            for band in _bands(g, count):
                for front in range(planes + 2 * count - 2):
                    first, last = max(0, (front - planes + 2) // 2), min(count, front // 2 + 1)
                    for thread in prange(first, last):
                        mode, lag = swap_float_mode(FLUSH_DENORMALS), np.int64(thread)
                        current = currents[sample, start + lag]
                        step_band(f, table, z, poles, g, front - 2 * lag, band, lag, current)
                        swap_float_mode(mode)
        _record(f, table, g, monitors, out[sample])


@_cached()
def add(total: Real, weight: float, values: Real) -> None:
    """Add `weight` times `values` to `total`, without the temporary array that NumPy would make."""
    for at in range(len(total)):
        total[at] += weight * values[at]
