"""The CUDA kernel. One launch takes many time steps of many runs.

Memory bandwidth sets its speed, so a step reads each field once and writes it once. A thread takes
a short column of cells, and finds H, then E, for each. E needs the new H of two neighbours, which
the thread works out for itself; so the fields are kept twice, and a step reads one copy and writes
the other. Neighbouring threads take neighbouring cells.

There are no ghost cells. Indices wrap round, which also suits the mirrors, since the fields that a
mirror forbids are zero at the far end. `f`, `u` and `n` are the same memory, seen as coefficients,
as fields (real or complex), and as integers.
"""

from typing import Any

import numba
import numpy as np

from metafarm.arrays import Complex, Integers, Real
from metafarm.solvers.yee.equations import COLUMNS, Terms, Triple, compile_equations
from metafarm.solvers.yee.gpu.image import HEIGHT, RUN, WARP, place
from metafarm.solvers.yee.gpu.target import cuda, device, entry, plain
from metafarm.solvers.yee.simd import WIDTH

UPDATE, COUPLE, RECORD = range(3)  # the phases of a time step
ZERO, HALF, ONE = map(np.float32, (0, 0.5, 1))  # a Python float would make the sums float64


@device
def _load(array: Any, at: int) -> Any:
    return array[np.uint64(at)]


@device
def _store(array: Any, at: int, value: Any) -> None:
    array[np.uint64(at)] = value


@device
def _same(value: Any) -> Any:
    return value


@device
def _spread(p: int, count: int) -> int:
    lane = p & (WIDTH - 1)
    return count * (p - lane) + lane


_place = device(place)
_terms, _step_h, _step_e, _coupled = compile_equations(device, _load, _store, _same, _spread)


@device
def _plane(n: Integers, run: Any, k: int) -> Terms:
    return _terms(n, run.table + k * COLUMNS, run.stride)


@device
def _steps(f: Real, run: Any, k: int, field: int) -> Any:
    at = run.z + 6 * k + 3 * field
    return run.cx, run.cy, (_load(f, at), _load(f, at + 1), _load(f, at + 2))


@device
def _divide(whole: int, part: int) -> tuple[Any, Any]:
    """A GPU divides signed and 64-bit integers slowly."""
    quotient = np.int64(np.uint32(whole) // np.uint32(part))
    return quotient, whole - quotient * part


@device
def _neighbours(u: Complex, run: Any, j: int, i: int) -> Any:
    """The cells to the east, west, north and south, each as (offset, Bloch phase)."""
    one, x, y = _load(u, run.phases), _load(u, run.phases + 1), _load(u, run.phases + 2)
    last_row = (run.ny - 1) * run.row
    return (
        (1 - run.nx, x) if i == run.nx - 1 else (1, one),
        (run.nx - 1, x.conjugate()) if i == 0 else (-1, one),
        (-last_row, y) if j == run.ny - 1 else (run.row, one),
        (last_row, y.conjugate()) if j == 0 else (-run.row, one),
    )


@device
def _back(neighbour: Any) -> Any:
    """The way from a neighbour to the cell itself."""
    return -neighbour[0], neighbour[1].conjugate()


@device
def _at(u: Complex, at: int, neighbour: Any) -> Any:
    return _load(u, at + neighbour[0]) * neighbour[1]


@device
def _ex(plane: int, p: int) -> Any:
    return plane + np.uint32(_place(p))  # 32 bits take half the registers


@device
def _three(u: Complex, at: int) -> Triple:
    return _load(u, at), _load(u, at + WARP), _load(u, at + 2 * WARP)


@device
def _around(u: Complex, plane: int, above: int, p: int, east: Any, north: Any) -> Any:
    """One cell's E, its H, and the differences of E ahead. Loads that go unused are dropped."""
    x, y, z = _three(u, _ex(plane, p))
    e, n = _three(u, _ex(plane, p + east[0])), _three(u, _ex(plane, p + north[0]))
    up = _three(u, _ex(above, p))
    differences = (
        (e[1] * east[1] - y, e[2] * east[1] - z),
        (n[0] * north[1] - x, n[2] * north[1] - z),
        (up[0] - x, up[1] - y),
    )
    return (x, y, z), _three(u, _ex(plane, p) + 3 * WARP), differences


@device
def _cell(f: Real, u: Complex, run: Any, t: Terms, k: int, column: Any, under: Any) -> Any:
    """Step a column's cell in plane k. Takes the new Hx and Hy under it, and returns its own."""
    p, (east, west, north, south), clear, time, old, new = column
    plane, c = t.fields + old, _steps(f, run, k, 0)
    above, pw, ps = plane + 6 * t.stride, p + west[0], p + south[0]
    # Every field is asked for before any is used, so that the waits for memory overlap.
    e, h, ahead = _around(u, plane, above, p, east, north)
    _, w, ahead_w = _around(u, plane, above, pw, _back(west), north)
    _, s, ahead_s = _around(u, plane, above, ps, east, _back(south))
    w = _step_h(f, u, t, pw, w, ahead_w, c, (old, new, False))
    s = _step_h(f, u, t, ps, s, ahead_s, c, (old, new, False))
    h = _step_h(f, u, t, p, h, ahead, c, (old, new, True))
    hx, hy, hz = clear * h[0], h[1], clear * h[2]
    behind = (
        (hy - w[1] * west[1], hz - clear * w[2] * west[1]),
        (hx - s[0] * south[1], hz - s[2] * south[1]),
        (hx - under[0], hy - under[1]),
    )
    (x, y, z), change = _step_e(f, u, f, t, p, e, behind, _steps(f, run, k, 1), 0)
    if t.coupling and _load(f, t.coupling + t.stride + p):  # the flag of a cell near a wall
        _store(u, t.scratch + p, change[0])
        _store(u, t.scratch + t.stride + p, change[1])
    if k == 0:  # the metal wall behind the absorber
        x, y = ZERO * x, ZERO * y
    if k == run.source_plane and time < run.pulse_steps:
        x = x + _load(u, run.currents + time) * _load(u, run.profile + p)
    at = _ex(t.fields + new, p)
    _store(u, at, x)
    _store(u, at + WARP, y)
    _store(u, at + 2 * WARP, z)
    _store(u, at + 3 * WARP, hx)
    _store(u, at + 4 * WARP, hy)
    _store(u, at + 5 * WARP, hz)
    return hx, hy


@device
def _update(f: Real, u: Complex, n: Integers, run: Any, item: int, time: int) -> None:
    """Step one column of cells."""
    storey, p = _divide(item, run.size)
    j, i = _divide(p, run.row)
    if j >= run.ny or i >= run.nx:
        return
    east, _, north, _ = neighbours = _neighbours(u, run, j, i)
    # A y mirror is a magnetic wall along the last row. Its phase of 0 hides that from the first.
    clear = ZERO if north[1] == ZERO else ONE
    foot, old, new = storey * HEIGHT, (time & 1) * run.copy, (~time & 1) * run.copy
    column = p, neighbours, clear, time, old, new

    k = max(foot - 1, 0)  # the lowest plane's Ex and Ey are zero, whatever is under them
    t = _plane(n, run, k)
    _, h, ahead = _around(u, t.fields + old, t.fields + old + 6 * t.stride, p, east, north)
    h = _step_h(f, u, t, p, h, ahead, _steps(f, run, k, 0), (old, new, False))
    under = clear * h[0], h[1]
    for k in range(foot, min(foot + HEIGHT, run.planes)):
        t = _plane(n, run, k)
        if t.memory or t.mu or t.poles:
            under = _cell(f, u, run, t, k, column, under)
        else:  # with the zeros written out, the compiler drops a third of the instructions
            t = Terms(
                t.fields, t.inverse, t.loss, t.coupling, t.scratch, t.stride, 0, 0, 0, 0, 0, 0
            )
            under = _cell(f, u, run, t, k, column, under)


@device
def _couple(f: Real, u: Complex, n: Integers, run: Any, item: int, time: int) -> None:
    """Add the off-diagonal terms to one of the cells that lie at a wall."""
    k, p = _load(n, run.walls + 2 * item), _load(n, run.walls + 2 * item + 1)
    t, (j, i) = _plane(n, run, k), _divide(p, run.row)
    east, west, north, south = _neighbours(u, run, j, i)
    x, y = t.scratch + p, t.scratch + t.stride + p
    far_x = (_load(u, x + north[0]) + _at(u, x + north[0], west)) * north[1]
    far_y = (_load(u, y + east[0]) + _at(u, y + east[0], south)) * east[1]
    dx, dy = (_load(u, x) + _at(u, x, west), far_x), (_load(u, y) + _at(u, y, south), far_y)
    at = _ex(t.fields + (~time & 1) * run.copy, p)
    e, added = _three(u, at), _coupled(f, t, p, run.row, dx, dy)
    _store(u, at, e[0] + added[0])
    _store(u, at + WARP, e[1] + added[1])


@device
def _record(u: Complex, n: Integers, out: Complex, run: Any, item: int, time: int) -> None:
    """Gather one value of a sample, if one is due."""
    sample, rest = _divide(time, run.every)
    if rest == run.every - 1:
        pair, new = run.probes + 2 * item, (~time & 1) * run.copy
        both = _load(u, _load(n, pair) + new) + _load(u, _load(n, pair + 1) + new)
        _store(out, run.out + sample * run.values + item, HALF * both)


@entry
def _share(phase: int, memory: Any, runs: Any, step: int, item: int, threads: int) -> None:
    """One thread's part of a phase. The items of all runs are dealt out in turn."""
    for at in range(len(runs)):
        run = runs[at]
        count = (
            run.columns if phase == UPDATE else run.wall_cells if phase == COUPLE else run.values
        )
        while item < count:
            if step < run.steps:
                f = memory[0][run.start : run.stop]
                u = memory[1][run.start >> run.complex : run.stop >> run.complex]
                n = memory[2][run.start >> 1 : run.stop >> 1]
                if phase == UPDATE:
                    _update(f, u, n, run, item, run.done + step)
                elif phase == COUPLE:
                    _couple(f, u, n, run, item, run.done + step)
                else:
                    _record(u, n, memory[3], run, item, run.done + step)
            item += threads
        item -= count


def advance(
    f: Real, u: Complex, n: Integers, out: Complex, runs: Any, steps: int, coupled: bool
) -> None:
    memory, runs = (plain(f), plain(u), plain(n), plain(out)), plain(runs)
    grid, thread, threads = cuda.cg.this_grid(), cuda.grid(1), cuda.gridsize(1)
    for step in range(steps):
        _share(UPDATE, memory, runs, step, thread, threads)
        if threads > 1:
            grid.sync()
        if coupled:
            _share(COUPLE, memory, runs, step, thread, threads)
            if threads > 1:
                grid.sync()
        # The next step leaves this copy of the fields alone, so it need not wait.
        _share(RECORD, memory, runs, step, thread, threads)


def signature(field: np.dtype[Any]) -> tuple[Any, ...]:
    """The types of `advance`'s arguments, for fields of one type."""
    kinds: Any = (np.float32, field, np.int64, field, RUN)
    arrays = (numba.types.Array(numba.from_dtype(kind), 1, "C") for kind in kinds)
    return (*arrays, numba.types.int64, numba.types.boolean)
