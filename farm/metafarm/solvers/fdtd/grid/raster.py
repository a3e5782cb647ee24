"""The exact share of each pixel that an outline covers."""

import math

import numpy as np
from numba import njit
from shapely import Geometry

from metafarm.common.arrays import Pair, Real
from metafarm.scene.outlines import edges
from metafarm.solvers.fdtd.grid.axis import Axis


def coverage(outline: Geometry, period: Pair, x: Axis, y: Axis, split: tuple[int, int]) -> Real:
    """Return [y, x] coverage, with each cell split into `split` (x, y) pixels."""
    lines = edges(outline)
    counts, turns = [], []
    for at, (axis, length, parts) in enumerate(zip((x, y), period, split, strict=True)):
        count = axis.cells * parts
        # The canvas starts on the last pixel boundary before the cell's edge.
        first = math.floor((-length / 2 - axis.origin) / length * count)
        lines[:, at::2] = (lines[:, at::2] - axis.origin) / length * count - first
        counts.append(count)
        turns.append(first)
    columns, rows = counts
    canvas = np.zeros((rows + 1, columns + 3))
    _accumulate(np.clip(lines, 0, [columns + 1, rows + 1] * 2), canvas)
    canvas = canvas.cumsum(axis=1)[:, : columns + 1]
    canvas[0] += canvas[-1]
    canvas[:, 0] += canvas[:, -1]
    # Rounding keeps the inside of a shape at exactly 1.
    return np.roll(canvas[:-1, :-1], turns[::-1], axis=(0, 1)).round(9).clip(0, 1)


@njit(cache=True)
def _accumulate(lines: Real, canvas: Real) -> None:
    """Add each edge's signed area, so that a running sum along x gives the coverage."""
    for x0, y0, x1, y1 in lines:
        if y0 == y1:
            continue
        sign = 1.0 if y1 < y0 else -1.0
        low, high = min(y0, y1), max(y0, y1)
        for row in range(int(low), math.ceil(high)):
            bottom, top = max(low, row), min(high, row + 1)
            a = x0 + (x1 - x0) * (bottom - y0) / (y1 - y0)
            b = x0 + (x1 - x0) * (top - y0) / (y1 - y0)
            left, right = min(a, b), max(a, b)
            for column in range(int(left), int(right) + 1):
                start, stop = max(left, column), min(right, column + 1)
                share = (stop - start) / (right - left) if right > left else 1.0
                rise = sign * (top - bottom) * share
                middle = (start + stop) / 2 - column
                canvas[row, column] += rise * (1 - middle)
                canvas[row, column + 1] += rise * middle
