"""Measures of an outline within its periodic cell."""

import numpy as np
import shapely

from metafarm.common.arrays import Pair, Real
from metafarm.scene.regions import moved


def edges(outline: shapely.Geometry) -> Real:
    """Every edge as (x0, y0, x1, y1), with the inside on its left."""
    rings = shapely.get_rings(shapely.get_parts(shapely.orient_polygons(outline)))
    points, ring = shapely.get_coordinates(rings, return_index=True)
    return np.hstack([points[:-1], points[1:]])[ring[:-1] == ring[1:]]


def is_inside(outline: shapely.Geometry, period: Pair, margin: float = 0.0) -> bool:
    """Whether the outline stays more than `margin` away from the cell's edges."""
    return bool((np.abs(outline.bounds) + margin < np.tile(period, 2) * (0.5 - 1e-9)).all())


def tiled(outline: shapely.Geometry, period: Pair, margin: float = 0.0) -> shapely.Geometry:
    """The periodic pattern, without seams, over the cell and at least `margin` round it."""
    return outline if is_inside(outline, period, margin) else repeated(outline, period)


def repeated(
    outline: shapely.Geometry, period: Pair, neighbours: tuple[int, int] = (1, 1)
) -> shapely.Geometry:
    """The outline joined with its copies in so many cells to either side, along x and along y."""
    columns, rows = (range(-count, count + 1) for count in neighbours)
    shifts = [(i * period[0], j * period[1]) for i in columns for j in rows]
    copies = [moved(outline, np.eye(2), shift) for shift in shifts]
    grid = 2.0 ** np.floor(np.log2(min(period)) - 34)
    return shapely.set_precision(shapely.union_all(copies, grid_size=grid), 0)


def _walls(outline: shapely.Geometry, period: Pair) -> Real:
    """The (dx, dy) of each edge, leaving out those where the cell's boundary cuts the outline."""
    start, end = np.hsplit(edges(outline), 2)
    on_boundary = abs(start + end) > np.multiply(period, 1 - 1e-9)
    return (end - start)[~on_boundary.any(axis=1)]


def is_strip(outline: shapely.Geometry, axis: int, period: Pair) -> bool:
    """Whether the outline is the same all along x (axis 0) or y (axis 1)."""
    if outline.is_empty:
        return True
    # Strips are rectangles that each span the cell.
    parts = shapely.get_parts(outline)
    bounds = shapely.bounds(parts)
    across = bounds[:, 3 - axis] - bounds[:, 1 - axis]
    return bool(np.allclose(shapely.area(parts), across * period[axis], rtol=1e-9, atol=0))


def width(outline: shapely.Geometry, period: Pair) -> float:
    """The typical width of the material, or of its gaps if they are the smaller area.

    It is twice the area over the perimeter, which for a strip is exactly its width.
    """
    perimeter = np.hypot(*_walls(outline, period).T).sum()
    if perimeter == 0:
        return np.inf
    return float(2 * min(outline.area, period[0] * period[1] - outline.area) / perimeter)
