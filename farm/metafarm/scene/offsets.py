"""Moves the walls of a periodic pattern inwards or outwards, as a sloped sidewall does."""

from functools import lru_cache

import numpy as np
import shapely
from shapely import Geometry

from metafarm.common.arrays import Pair, Real
from metafarm.scene.outlines import is_inside, repeated
from metafarm.scene.regions import Region, merge, polygons_of

MITRE_LIMIT = 5.0  # a sharp corner moves at most this many times as far as its walls


def inset(regions: tuple[Region, ...], distance: float, period: Pair) -> tuple[Region, ...]:
    """Move each wall between a region and the fill `distance` into the region.

    A negative distance grows the regions. Where two of them then meet, the earlier one wins.
    """
    if not distance:
        return regions
    if len(regions) == 1:
        return (Region(regions[0].medium, _shrunk(regions[0].outline, distance, period)),)
    taken = merge([region.outline for region in regions])
    if distance > 0:
        kept = _shrunk(taken, distance, period)
        return tuple(Region(r.medium, polygons_of(r.outline.intersection(kept))) for r in regions)
    grown = []
    for region in regions:
        gain = polygons_of(_shrunk(region.outline, distance, period).difference(taken))
        grown.append(Region(region.medium, merge([region.outline, gain])))
        taken = merge([taken, gain])
    return tuple(grown)


def _shrunk(outline: Geometry, distance: float, period: Pair) -> Geometry:
    """Offset one outline as a part of the endless pattern, so that the cell's edge is no wall."""
    if outline.is_empty:
        return outline
    cell = shapely.box(-period[0] / 2, -period[1] / 2, period[0] / 2, period[1] / 2)
    reach = MITRE_LIMIT * max(-distance, 0)
    # The pattern's cut ends move like walls, so they must stay well away from the cell.
    columns, rows = (int(2 * abs(distance) / length) + 1 for length in period)
    parts = _pieces(outline, period, None if is_inside(outline, period, reach) else (columns, rows))
    near = shapely.MultiPolygon(list(parts[shapely.dwithin(parts, cell, reach)]))
    moved = _with_edges_moved(near, distance)
    if moved is None:
        moved = near.buffer(-distance, join_style="mitre", mitre_limit=MITRE_LIMIT)
    return polygons_of(moved.intersection(cell))


@lru_cache(maxsize=8)  # every slice of a staircase starts from the same pieces
def _pieces(outline: Geometry, period: Pair, neighbours: tuple[int, int] | None) -> np.ndarray:
    """The pattern's connected pieces, in the cell and in so many neighbours along x and y."""
    pattern = repeated(outline, period, neighbours) if neighbours else outline
    return shapely.get_parts(pattern.simplify(1e-9 * min(period)))


def _with_edges_moved(outline: Geometry, distance: float) -> Geometry | None:
    """Move every edge parallel to itself, or return None if edges would vanish or cross.

    Shapely's `buffer` copes with those cases too, but it first drops vertices from gentle curves,
    which costs a circle the mirror symmetry that makes it quick to solve.
    """
    polygons = []
    for polygon in shapely.get_parts(shapely.orient_polygons(outline)):
        rings = []
        for ring in shapely.get_rings(polygon):
            corners = _corners_moved(shapely.get_coordinates(ring)[:-1], distance)
            if corners is None:
                return None
            rings.append(corners)
        polygons.append(shapely.Polygon(rings[0], rings[1:]))
    moved = shapely.MultiPolygon(polygons)
    return moved if moved.is_valid else None


def _corners_moved(corners: Real, distance: float) -> Real | None:
    """The corners of a ring whose edges have each moved `distance` to their left."""
    edges = np.roll(corners, -1, axis=0) - corners
    after = edges[:, ::-1] * (-1, 1) / np.hypot(*edges.T)[:, None]
    before = np.roll(after, 1, axis=0)
    bluntness = 1 + (before * after).sum(axis=1, keepdims=True)
    if (bluntness < 2 / MITRE_LIMIT**2).any():
        return None
    moved = corners + distance * (before + after) / bluntness
    keep_direction = ((np.roll(moved, -1, axis=0) - moved) * edges).sum(axis=1) > 0
    return moved if keep_direction.all() else None
