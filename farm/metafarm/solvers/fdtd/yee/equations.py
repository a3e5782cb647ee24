"""The update equations, which both the CPU kernel and the CUDA kernel compile.

They work on values: a vector of neighbouring cells on the CPU, and one cell on a GPU. A kernel
visits the cells, and finds the differences between neighbours. `f` holds the coefficients, and `u`
all that changes, which may be the same array.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from metafarm.common.arrays import Integers, Real
from metafarm.solvers.fdtd.yee.simd import WIDTH

# The columns of the table of planes: where each of a plane's arrays starts, or 0 if it has none.
FIELDS, INVERSE, LOSS, COUPLING, MU, STRENGTH, POLARIZATION, MEMORY, SCRATCH = range(9)
FIRST_POLE, POLE_COUNT, COLUMNS = 9, 10, 11

Function = Callable[..., Any]
Triple = tuple[Any, Any, Any]  # the x, y and z of a field


class Terms(NamedTuple):
    """One row of the table, and the stride from one component to the next."""

    fields: int
    inverse: int
    loss: int
    coupling: int
    scratch: int
    stride: int
    mu: int
    strengths: int
    polarization: int
    memory: int
    first_pole: int
    poles: int


class Equations(NamedTuple):
    terms: Function
    step_h: Function
    step_e: Function
    couple: Function


def compile_equations(
    jit: Function, load: Function, store: Function, splat: Function, spread: Function
) -> Equations:
    """Build the equations from one target's compiler and its ways with memory.

    Args:
        load: `load(array, at)` is the value at a position, and `store(array, at, value)` sets it.
        splat: Makes a value of a number.
        spread: `spread(p, n)` is where cell p starts, among n arrays interleaved WIDTH at a time.
    """

    @jit
    def entry(array: Real, at: int) -> Any:
        return array[np.uint64(at)]  # unsigned, so that no test for a negative index is compiled

    @jit
    def terms(table: Integers, at: int, stride: int) -> Terms:
        return Terms(
            entry(table, at + FIELDS),
            entry(table, at + INVERSE),
            entry(table, at + LOSS),
            entry(table, at + COUPLING),
            entry(table, at + SCRATCH),
            stride,
            entry(table, at + MU),
            entry(table, at + STRENGTH),
            entry(table, at + POLARIZATION),
            entry(table, at + MEMORY),
            entry(table, at + FIRST_POLE),
            entry(table, at + POLE_COUNT),
        )

    @jit
    def curl(u: Real, t: Terms, differences: Any, c: Any, old: int, new: int, keep: bool) -> Triple:
        """The curl times dt. In the absorbing boundary z is complex, which takes a memory."""
        (dy_dx, dz_dx), (dx_dy, dz_dy), (dx_dz, dy_dz) = differences
        cx, cy, (cz, decay, gain) = c
        if t.memory:
            x, y = load(u, t.memory + old), load(u, t.memory + old + WIDTH)
            if keep:
                store(u, t.memory + new, decay * x + gain * dx_dz)
                store(u, t.memory + new + WIDTH, decay * y + gain * dy_dz)
            dx_dz, dy_dz = cz * dx_dz + x, cz * dy_dz + y
        else:
            dx_dz, dy_dz = cz * dx_dz, cz * dy_dz
        return cy * dz_dy - dy_dz, dx_dz - cx * dz_dx, cx * dy_dx - cy * dx_dy

    @jit
    def step_h(
        f: Real, u: Real, t: Terms, p: int, h: Triple, differences: Any, c: Any, where: Any
    ) -> Triple:
        """The next H at cell p of a plane.

        Args:
            differences: Of E, ahead: (y, z) along x, (x, z) along y, and (x, y) along z.
            c: dt/dx, dt/dy, and the plane's `z_terms`.
            where: The shift at which the boundary's memory is read, that at which it is written,
                and whether it is.
        """
        (old, new, keep), at = where, spread(p, 4)
        x, y, z = curl(u, t, differences, c, old + at, new + at, keep)
        if t.mu:
            x, y = x * load(f, t.mu + p), y * load(f, t.mu + t.stride + p)
            z = z * load(f, t.mu + 2 * t.stride + p)
        return h[0] - x, h[1] - y, h[2] - z

    @jit
    def pole_current(u: Real, at: int, drive: Any, keep: Any, spring: Any) -> Any:
        """Step one pole's polarisation, and return its change."""
        polarization = load(u, at + WIDTH)
        change = keep * load(u, at) + drive - spring * polarization
        store(u, at, change)
        store(u, at + WIDTH, polarization + change)
        return change

    @jit
    def step_e(
        f: Real,
        u: Real,
        poles: Real,
        t: Terms,
        p: int,
        e: Triple,
        differences: Any,
        c: Any,
        shift: int,
    ) -> tuple[Triple, Triple]:
        """The next E, before `couple`, and the change in D. The differences are of H, behind."""
        s, memory = t.stride, shift + spread(p, 4) + 2 * WIDTH
        x, y, z = curl(u, t, differences, c, memory, memory, True)
        if t.loss:
            x, y = x - load(f, t.loss + p) * e[0], y - load(f, t.loss + s + p) * e[1]
            z = z - load(f, t.loss + 2 * s + p) * e[2]
        # After the strengths comes a flag for each vector: most of a patterned plane has no pole.
        for n in range(t.poles if t.poles and entry(f, t.strengths + 3 * t.poles * s + p) else 0):
            pole, drive = 2 * (t.first_pole + n), t.strengths + 3 * n * s + p
            keep, spring = splat(entry(poles, pole)), splat(entry(poles, pole + 1))
            at = t.polarization + shift + spread(p, 6 * t.poles) + 6 * n * WIDTH
            drive_x, drive_y = load(f, drive) * e[0], load(f, drive + s) * e[1]
            drive_z = load(f, drive + 2 * s) * e[2]
            x = x - pole_current(u, at, drive_x, keep, spring)
            y = y - pole_current(u, at + 2 * WIDTH, drive_y, keep, spring)
            z = z - pole_current(u, at + 4 * WIDTH, drive_z, keep, spring)
        at = t.inverse + p
        ex, ey = e[0] + load(f, at) * x, e[1] + load(f, at + s) * y
        return (ex, ey, e[2] + load(f, at + 2 * s) * z), (x, y, z)

    @jit
    def couple(f: Real, t: Terms, p: int, row: int, dx: Any, dy: Any) -> tuple[Any, Any]:
        """What the off-diagonal part of 1/ε adds to Ex and Ey, through the nodes at their ends.

        Args:
            dx: The change in Dx, summed over the two edges at this node and at the next along y.
            dy: The same for Dy, at this node and at the next along x.
        """
        at = t.coupling + p
        here = load(f, at)
        return here * dy[0] + load(f, at + 1) * dy[1], here * dx[0] + load(f, at + row) * dx[1]

    return Equations(terms, step_h, step_e, couple)
