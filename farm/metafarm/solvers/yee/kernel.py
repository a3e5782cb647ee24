"""The CPU kernel: the order in which cells are updated, and their boundaries.

All state lives in one float32 array, `f`. A z plane is six flat runs (Ex, Ey, Ez, Hx, Hy, Hz), with
a ghost row before and after each, and a ghost column where x is periodic. An x mirror is an
electric wall, which a zero coefficient provides; a y mirror is a magnetic wall. Complex fields
are two real copies that meet only in the ghosts.
"""

import inspect
import zlib
from typing import Any

import numpy as np
from numba import njit, prange

from metafarm.arrays import Integers, Real
from metafarm.solvers.yee import equations, simd
from metafarm.solvers.yee.equations import COUPLING, FIELDS, SCRATCH, Function
from metafarm.solvers.yee.memory import Layout
from metafarm.solvers.yee.simd import (
    FLUSH_DENORMALS,
    WIDTH,
    load,
    one_ahead,
    one_behind,
    splat,
    store,
    swap_float_mode,
)

STRIP = 2 * WIDTH  # rows that are updated together; a multiple of WIDTH, so vectors do not straddle

# Without reference counting, passing an array to a function costs nothing.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "forceinline": True}
inlined = njit(**_OPTIONS)


def _cached(**options: Any) -> Function:
    """Numba notices changes to this file only, so the others that it compiles go into the name."""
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
def _vectors(g: Layout, strip: int) -> range:
    return range(strip * STRIP * g.row, min((strip + 1) * STRIP * g.row, g.size), WIDTH)


@inlined
def _steps(z: Real, g: Layout, k: int, field: int) -> Any:
    at = z[k, field]
    return splat(g.cx), splat(g.cy), (splat(at[0]), splat(at[1]), splat(at[2]))


@inlined
def _update_h(f: Real, table: Integers, z: Real, g: Layout, k: int, shift: int, strip: int) -> None:
    s, row, up = g.stride, g.row, 6 * g.stride
    t, c, vectors = _terms(table[k], 0, s), _steps(z, g, k, 0), _vectors(g, strip)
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
    f: Real, table: Integers, z: Real, poles: Real, g: Layout, k: int, shift: int, strip: int
) -> None:
    s, row, down = g.stride, g.row, 6 * g.stride
    t, c, vectors = _terms(table[k], 0, s), _steps(z, g, k, 1), _vectors(g, strip)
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
def _couple(f: Real, table: Integers, g: Layout, k: int, shift: int, strip: int) -> None:
    t, row = _terms(table[k], 0, g.stride), g.row
    ex, x = t.fields + shift, t.scratch + shift
    ey, y = ex + g.stride, x + g.stride
    for p in _vectors(g, strip):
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
def _wrap_y(f: Real, g: Layout, at: int, forward: bool) -> None:
    """Fill the ghost row after the last one, or else the one before the first."""
    if g.periodic_y and forward:
        _copy(f, g, at + g.ny * g.row, at, g.nx, 1, g.phase_y)
    elif g.periodic_y:
        _copy(f, g, at - g.row, at + (g.ny - 1) * g.row, g.nx, 1, g.phase_y.conjugate())


@inlined
def _wrap_x(f: Real, g: Layout, at: int, rows: int, forward: bool) -> None:
    if g.periodic_x and forward:
        _copy(f, g, at + g.nx, at, rows, g.row, g.phase_x)
    elif g.periodic_x:
        _copy(f, g, at - 1, at + g.nx - 1, rows, g.row, g.phase_x.conjugate())


@inlined
def _strip_h(f: Real, table: Integers, z: Real, g: Layout, k: int, strip: int) -> None:
    s, first = g.stride, table[k, FIELDS] + strip * STRIP * g.row
    rows = min(STRIP, g.ny - strip * STRIP)
    for part in range(g.parts):
        shift = part * g.part_stride
        _update_h(f, table, z, g, k, shift, strip)
        if not g.periodic_y and strip * STRIP + rows == g.ny:
            wall = first + shift + (rows - 1) * g.row
            for p in range(0, g.row, WIDTH):
                store(f, wall + 3 * s + p, splat(0.0))
                store(f, wall + 5 * s + p, splat(0.0))
    _wrap_x(f, g, first + 4 * s, rows, False)
    _wrap_x(f, g, first + 5 * s, rows, False)


@inlined
def step_plane(
    f: Real, table: Integers, z: Real, poles: Real, g: Layout, k: int, current: complex
) -> None:
    """H, then E, on plane k. The plane below must be one step ahead, and the one above not.

    A large plane does not fit in the cache, so both are done one strip of rows at a time.
    """
    s, ex, scratch = g.stride, table[k, FIELDS], table[k, SCRATCH]
    strips = (g.ny + STRIP - 1) // STRIP
    for at in range(strips + 1):
        # The last strip's H comes first, since the first strip's E wraps round to it.
        if at < strips:
            _strip_h(f, table, z, g, k, at - 1 if at else strips - 1)
        if at == 0:
            _wrap_y(f, g, ex + 3 * s, False)
            _wrap_y(f, g, ex + 5 * s, False)
        else:
            for part in range(g.parts):
                _update_e(f, table, z, poles, g, k, part * g.part_stride, at - 1)
    if k == 0:  # Ex and Ey lie on the metal wall behind the absorber; Ez is half a step above it
        for part in range(g.parts):
            for p in range(0, g.size, WIDTH):
                store(f, ex + part * g.part_stride + p, splat(0.0))
                store(f, ex + part * g.part_stride + s + p, splat(0.0))
    if table[k, COUPLING]:
        _wrap_y(f, g, scratch, True)
        _wrap_x(f, g, scratch, g.ny + 1, False)
        _wrap_y(f, g, scratch + s, False)
        _wrap_x(f, g, scratch + s - g.row, g.ny + 1, True)
        for part in range(g.parts):
            for strip in range(strips - 1, -1, -1):  # the last strips are still in the cache
                _couple(f, table, g, k, part * g.part_stride, strip)
    if k == g.source_plane and current != 0:
        for part in range(g.parts):
            at, amount = ex + part * g.part_stride, current * (-1j if part else 1)
            for p in range(0, g.size, WIDTH):
                cosine, sine = load(f, g.source + p), load(f, g.source + s + p)
                added = splat(amount.real) * cosine - splat(amount.imag) * sine
                store(f, at + p, load(f, at + p) + added)
    _wrap_y(f, g, ex, True)
    _wrap_y(f, g, ex + 2 * s, True)
    _wrap_x(f, g, ex + s, g.ny, True)
    _wrap_x(f, g, ex + 2 * s, g.ny, True)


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

    `depth` steps sweep up the z axis together, each one plane behind the last, so that a plane is
    used several times while it is in the cache.
    """
    mode = swap_float_mode(FLUSH_DENORMALS)
    planes, steps = len(table), currents.shape[1]
    for sample in range(len(currents)):
        for start in range(0, steps, depth):
            count = min(depth, steps - start)
            for front in range(planes + count - 1):
                for lag in range(max(0, front - planes + 1), min(count, front + 1)):
                    step_plane(f, table, z, poles, g, front - lag, currents[sample, start + lag])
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
    """As `advance`. Steps that are two planes apart do not touch, so threads take them at once."""
    planes, steps = len(table), currents.shape[1]
    for sample in range(len(currents)):
        for start in range(0, steps, depth):
            count = min(depth, steps - start)
            for front in range(planes + 2 * count - 2):
                for lag in prange(max(0, (front - planes + 2) // 2), min(count, front // 2 + 1)):
                    mode = swap_float_mode(FLUSH_DENORMALS)
                    k = front - 2 * np.int64(lag)
                    step_plane(f, table, z, poles, g, k, currents[sample, start + lag])
                    swap_float_mode(mode)
        _record(f, table, g, monitors, out[sample])
