"""What one CUDA thread does to the cells that it is given.

Memory bandwidth sets the speed, so a time step reads each field once and writes it once. A thread
takes a short column of cells, and finds H and then E for each. E needs the new H of two neighbours,
which the thread works out for itself. So the fields are kept twice, and a step reads one copy and
writes the other. Neighbouring threads take neighbouring cells.

There are no ghost cells. Indices wrap round, which also suits the mirrors, since the fields that a
mirror forbids are zero at the far end. `f`, `u` and `n` are the same memory, seen as coefficients,
as fields (real or complex), and as integers.
"""

from typing import Any, NamedTuple

import numpy as np

from metafarm.common.arrays import Complex, Integers, Real
from metafarm.solvers.fdtd.yee.equations import COLUMNS, Function, Terms, Triple, compile_equations
from metafarm.solvers.fdtd.yee.gpu.image import WARP, Kind, place
from metafarm.solvers.fdtd.yee.gpu.target import device, onward, prefetch
from metafarm.solvers.fdtd.yee.simd import WIDTH

ZERO, HALF, ONE = map(np.float32, (0, 0.5, 1))  # a Python float would make the sums float64
AHEAD = 2  # planes above a cell, whose fields are fetched into the cache while it is stepped


class Tasks(NamedTuple):
    """The device function for each phase of a time step."""

    update: Function
    couple: Function
    record: Function


@device
def _same(value: Any) -> Any:
    return value


@device
def _spread(p: int, count: int) -> int:
    lane = p & (WIDTH - 1)
    return count * (p - lane) + lane


@device
def _divide(whole: int, part: int) -> tuple[Any, Any]:
    """Return the quotient and the remainder. A GPU divides signed and 64-bit integers slowly."""
    quotient = np.int32(np.uint32(whole) // np.uint32(part))
    return quotient, np.int32(whole - quotient * part)


@device
def _from(p: int, neighbour: Any) -> Any:
    """The cell that is a neighbour of cell p, and its Bloch phase."""
    return p + neighbour[0], neighbour[1]


_place = device(place)


def compile_tasks(kind: Kind) -> Tasks:
    """Build the device functions for runs of one kind."""
    # Numba does all sums in 64 bits. Narrowing their results lets the compiler do them in 32,
    # which takes half the registers and instructions.
    signed: Any = np.int64 if kind.huge else np.int32
    unsigned: Any = np.uint64 if kind.huge else np.uint32
    oblique = kind.oblique

    @device
    def load(array: Any, at: int) -> Any:
        return onward(array, unsigned(at))[0]

    @device
    def store(array: Any, at: int, value: Any) -> None:
        onward(array, unsigned(at))[0] = value

    terms, step_h, step_e, coupled = compile_equations(device, load, store, _same, _spread)

    @device
    def load_three(u: Complex, at: int, first: int) -> Triple:
        """Three components of the cell whose Ex is `at`. They share one address."""
        cell = onward(u, unsigned(at))
        return cell[first * WARP], cell[(first + 1) * WARP], cell[(first + 2) * WARP]

    @device
    def store_three(u: Complex, at: int, first: int, values: Triple) -> None:
        cell = onward(u, unsigned(at))
        cell[first * WARP], cell[(first + 1) * WARP], cell[(first + 2) * WARP] = values

    @device
    def plane_terms(n: Integers, run: Any, k: int) -> Terms:
        t = terms(onward(n, unsigned(run.table + k * COLUMNS)), 0, run.stride)
        return Terms(
            *(signed(run.fields + 6 * k * run.stride), signed(t.inverse), signed(t.loss)),
            *(signed(t.coupling), signed(t.scratch), signed(t.stride), signed(t.mu)),
            *(signed(t.strengths), signed(t.polarization), signed(t.memory)),
            *(signed(t.first_pole), signed(t.poles)),
        )

    @device
    def plain_terms(t: Terms) -> Terms:
        """The same terms, for a plane that has no absorber, permeability or poles."""
        return Terms(t.fields, t.inverse, t.loss, t.coupling, t.scratch, t.stride, 0, 0, 0, 0, 0, 0)

    @device
    def steps(f: Real, run: Any, k: int, field: int) -> Any:
        z = onward(f, unsigned(run.z + 6 * k))
        return run.cx, run.cy, (z[3 * field], z[3 * field + 1], z[3 * field + 2])

    if oblique:

        @device
        def phases(u: Complex, run: Any) -> Triple:
            return load(u, run.phases), load(u, run.phases + 1), load(u, run.phases + 2)

    else:

        @device
        def phases(u: Complex, run: Any) -> Triple:
            return ONE, ONE, load(u, run.phases + 2)

    @device
    def neighbours(u: Complex, run: Any, j: int, i: int) -> Any:
        """The cells to the east, west, north and south, each as (offset, Bloch phase)."""
        one, x, y = phases(u, run)
        nx, ny, row = np.int32(run.nx), np.int32(run.ny), np.int32(run.row)
        return (
            (np.int32(1 - nx), x) if i == np.int32(nx - 1) else (np.int32(1), one),
            (np.int32(nx - 1), x.conjugate()) if i == 0 else (np.int32(-1), one),
            (np.int32((1 - ny) * row), y) if j == np.int32(ny - 1) else (row, one),
            (np.int32((ny - 1) * row), y.conjugate()) if j == 0 else (np.int32(-row), one),
        )

    @device
    def around(u: Complex, plane: int, above: int, p: int, east: Any, north: Any) -> Any:
        """One cell's E, its H, and the differences of E ahead. Loads that go unused are dropped."""
        x, y, z = load_three(u, plane + _place(p), 0)
        e = load_three(u, plane + _place(east[0]), 0)
        n = load_three(u, plane + _place(north[0]), 0)
        up = load_three(u, above + _place(p), 0)
        differences = (
            (e[1] * east[1] - y, e[2] * east[1] - z),
            (n[0] * north[1] - x, n[2] * north[1] - z),
            (up[0] - x, up[1] - y),
        )
        return (x, y, z), load_three(u, plane + _place(p), 3), differences

    @device
    def cell(f: Real, u: Complex, run: Any, t: Terms, k: int, column: Any, under: Any) -> Any:
        """Step a column's cell in plane k. Takes the new Hx and Hy under it; returns its own."""
        p, (east, west, north, south), clear, time, old, new = column
        plane, c = t.fields + old, steps(f, run, k, 0)
        above, pw, ps = plane + 6 * t.stride, p + west[0], p + south[0]
        # Every field is asked for before any is used, so that the waits for memory overlap.
        e, h, ahead = around(u, plane, above, p, _from(p, east), _from(p, north))
        _, w, ahead_w = around(u, plane, above, pw, (p, west[1].conjugate()), _from(pw, north))
        _, s, ahead_s = around(u, plane, above, ps, _from(ps, east), (p, south[1].conjugate()))
        w = step_h(f, u, t, pw, w, ahead_w, c, (old, new, False))
        s = step_h(f, u, t, ps, s, ahead_s, c, (old, new, False))
        h = step_h(f, u, t, p, h, ahead, c, (old, new, True))
        hx, hy, hz = clear * h[0], h[1], clear * h[2]
        behind = (
            (hy - w[1] * west[1], hz - clear * w[2] * west[1]),
            (hx - s[0] * south[1], hz - s[2] * south[1]),
            (hx - under[0], hy - under[1]),
        )
        (x, y, z), change = step_e(f, u, f, t, p, e, behind, steps(f, run, k, 1), 0)
        if t.coupling and load(f, t.coupling + t.stride + p):  # the flag of a cell near a wall
            store(u, t.scratch + p, change[0])
            store(u, t.scratch + t.stride + p, change[1])
        if k == 0:  # the metal wall behind the absorber
            x, y = ZERO * x, ZERO * y
        if k == np.int32(run.source_plane) and time < run.pulse_steps:
            current = load(u, run.currents + time) * load(u, run.profile + p)
            x, y = (x, y + current) if run.source_component else (x + current, y)
        store_three(u, t.fields + new + _place(p), 0, (x, y, z))
        store_three(u, t.fields + new + _place(p), 3, (hx, hy, hz))
        return hx, hy

    @device
    def ask_early(f: Real, u: Complex, t: Terms, p: int, old: int) -> None:
        """Start a plane's absorber and poles on their way to the cache, all at once."""
        if t.memory:
            prefetch(onward(u, unsigned(t.memory + old + 4 * p)))
            prefetch(onward(u, unsigned(t.memory + 4 * p)))
        if t.poles and load(f, t.strengths + 3 * t.poles * t.stride + p):
            for pole in range(t.poles):
                prefetch(onward(u, unsigned(t.polarization + 6 * (t.poles * p + pole))))

    @device
    def update(f: Real, u: Complex, n: Integers, run: Any, item: int, time: int) -> None:
        """Step one column of cells."""
        tier, p = _divide(item, run.size)
        j, i = _divide(p, run.row)
        if j >= run.ny or i >= run.nx:
            return
        east, _, north, _ = near = neighbours(u, run, j, i)
        # A y mirror is a magnetic wall along the last row. Its phase of 0 hides that from row 0.
        clear = ZERO if north[1] == ZERO else ONE
        old, new = signed((time & 1) * run.copy), signed((~time & 1) * run.copy)
        column = p, near, clear, time, old, new
        foot = np.int32(tier * run.height)
        top = np.int32(min(foot + run.height, run.planes))

        k: Any = max(np.int32(foot - 1), np.int32(0))  # the lowest plane ignores what is under
        t = plane_terms(n, run, k)
        for early in range(1, AHEAD + 1):
            prefetch(onward(u, unsigned(t.fields + old + 6 * (early * t.stride + p))))
        plane = t.fields + old
        _, h, ahead = around(u, plane, plane + 6 * t.stride, p, _from(p, east), _from(p, north))
        h = step_h(f, u, t, p, h, ahead, steps(f, run, k, 0), (old, new, False))
        under = clear * h[0], h[1]
        for k in range(foot, top):
            t = plane_terms(n, run, k)
            if np.int32(k + AHEAD) <= top:
                prefetch(onward(u, unsigned(t.fields + old + 6 * (AHEAD * t.stride + p))))
            if t.memory | t.mu | t.poles:
                ask_early(f, u, t, p, old)
                under = cell(f, u, run, t, k, column, under)
            else:  # with the zeros written out, the compiler drops a third of the instructions
                under = cell(f, u, run, plain_terms(t), k, column, under)

    @device
    def across(u: Complex, at: int, neighbour: Any) -> Any:
        """The sum of a value and its neighbour's."""
        return load(u, at) + load(u, at + neighbour[0]) * neighbour[1]

    @device
    def couple(f: Real, u: Complex, n: Integers, run: Any, item: int, time: int) -> None:
        """Add the off-diagonal terms to one of the cells that lie at a wall."""
        k, p = load(n, run.walls + 2 * item), load(n, run.walls + 2 * item + 1)
        t, (j, i) = plane_terms(n, run, k), _divide(p, run.row)
        east, west, north, south = neighbours(u, run, j, i)
        x, y = t.scratch + p, t.scratch + t.stride + p
        dx = across(u, x, west), across(u, x + north[0], west) * north[1]
        dy = across(u, y, south), across(u, y + east[0], south) * east[1]
        at = t.fields + (~time & 1) * run.copy + _place(p)
        e, added = load_three(u, at, 0), coupled(f, t, p, run.row, dx, dy)
        store(u, at, e[0] + added[0])
        store(u, at + WARP, e[1] + added[1])

    @device
    def record(u: Complex, n: Integers, out: Complex, run: Any, item: int, time: int) -> None:
        """Gather one value of a sample, if one is due."""
        sample, rest = _divide(time, run.every)
        if rest == run.every - 1:
            pair, new = run.probes + 2 * item, (~time & 1) * run.copy
            both = load(u, load(n, pair) + new) + load(u, load(n, pair + 1) + new)
            out[np.uint64(run.out + sample * run.values + item)] = HALF * both

    return Tasks(update, couple, record)
