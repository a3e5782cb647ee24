"""The Fourier coefficients of a layer's shapes, and of the direction of its walls.

A table holds the coefficients of one function of (x, y), for the orders from −M to M along x and
from −N to N along y. Its shape is (2M + 1, 2N + 1), and the zeroth order is in its middle.
"""

import math
from functools import cache

import numpy as np
import shapely

from metafarm.common.arrays import Complex, Pair, Real
from metafarm.scene.outlines import edges

LONGEST_PHASE = 12.0  # radians that the fastest wave may turn by, along one piece of an edge
KERNEL_REACH = 1.25  # the smoothing kernel's highest wavenumber, over the table's


def wavenumbers(period: Pair, last: tuple[int, int]) -> tuple[Real, Real]:
    """Return a table's wavenumbers along x, as a column, and along y, as a row."""
    x, y = (2 * np.pi / p * np.arange(-m, m + 1) for p, m in zip(period, last, strict=True))
    return x[:, None], y[None, :]


def shape_table(outline: shapely.Geometry, period: Pair, last: tuple[int, int]) -> Complex:
    """Return the table of the function that is 1 inside an outline, and 0 outside it.

    The divergence theorem turns each coefficient into an integral along the edges, which Gauss's
    rule gives to nine digits. No pixels are involved, so the table is smooth in the shape's sizes.
    """
    gx, gy = wavenumbers(period, last)
    start, end = np.hsplit(edges(outline), 2)
    phases = abs(end - start) @ [gx.max(), gy.max()]
    pieces = np.ceil(phases / LONGEST_PHASE).astype(int).clip(1)
    steps = np.repeat((end - start) / pieces[:, None], pieces, axis=0)
    place = np.arange(len(steps)) - np.repeat(np.cumsum(pieces) - pieces, pieces)
    nodes, weights = _gauss(4 + math.ceil((phases / pieces).max() / 2))
    along = (place[:, None] + nodes)[..., None] * steps[:, None]
    points = (np.repeat(start, pieces, axis=0)[:, None] + along).reshape(-1, 2)
    dx, dy = (steps[:, None] * weights[:, None]).reshape(-1, 2).T

    x, y = (_powers(points[:, axis] / period[axis], last[axis]) for axis in (0, 1))
    flux = gx * ((x * dy) @ y.T) - gy * ((x * dx) @ y.T)
    squared = gx**2 + gy**2
    squared[last] = 1
    table = 1j * flux / squared
    table[last] = outline.area
    return table / (period[0] * period[1])


def shifted(table: Complex, period: Pair, origin: Pair) -> Complex:
    """Return the tables, stacked along any leading axes, with phases that refer to `origin`."""
    gx, gy = wavenumbers(period, (table.shape[-2] // 2, table.shape[-1] // 2))
    return table * (np.exp(1j * gx * origin[0]) * np.exp(1j * gy * origin[1]))


def normal_tables(shapes: Complex, period: Pair) -> Complex:
    """Return the tables of nx² and nx·ny, where n is the unit normal of the nearest wall.

    The outer product of the shapes' gradient with itself points across each wall, whatever the
    sign. A steep kernel spreads it over the cell, and dividing by its trace leaves the direction.
    Far from all walls, and at a corner, the directions blend smoothly.

    Args:
        shapes: The tables of a layer's regions, as [region, x order, y order].
        period: The cell's size.
    """
    last = shapes.shape[1] // 2, shapes.shape[2] // 2
    if not all(last):  # a grating: every wall has the same normal
        tables = np.zeros((2, *shapes.shape[1:]), complex)
        tables[0][last] = last[0] > 0
        return tables
    size = tuple(8 * math.ceil(3 * m / 8) for m in last)
    rows, columns = np.arange(-last[0], last[0] + 1), np.arange(last[1] + 1)
    gx = 2 * np.pi / period[0] * np.fft.fftfreq(size[0], 1 / size[0])[:, None]
    gy = 2 * np.pi / period[1] * np.arange(size[1] // 2 + 1)
    kernel = _kernel(np.hypot(gx, gy) / (KERNEL_REACH * min(gx[last[0], 0], gy[last[1]])))

    spectra = np.zeros((len(shapes), *kernel.shape), complex)
    spectra[:, rows[:, None], columns] = shapes[..., last[1] :]
    spectra *= 1j * kernel
    x, y = np.fft.irfft2([spectra * gx, spectra * gy], size)
    products = np.sum([x * x, x * y, y * y], axis=1)
    xx, xy, yy = np.fft.irfft2(np.fft.rfft2(products) * kernel, size)
    floor = 1e-9 * (xx + yy).max() + 1e-300
    projector = np.array([xx + floor, xy]) / (xx + yy + 2 * floor)
    spectra = np.fft.fft2(projector, norm="forward")
    return spectra[:, rows[:, None], np.arange(-last[1], last[1] + 1)]


def _kernel(radius: Real) -> Real:
    """Wendland's function. It ends at 1, and its transform is positive and falls as 1/r⁵."""
    return np.maximum(1 - radius, 0) ** 4 * (4 * radius + 1)


def _powers(turns: Real, last: int) -> Complex:
    """Return exp(−2πi·m·turns) for m from −last to last, as [m, point]."""
    rising = np.cumprod(np.broadcast_to(np.exp(-2j * np.pi * turns), (last, len(turns))), axis=0)
    return np.vstack([rising[::-1].conj(), np.ones(len(turns)), rising])


@cache
def _gauss(count: int) -> tuple[Real, Real]:
    """Gauss's nodes and weights on the interval from 0 to 1."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2
