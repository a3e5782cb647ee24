"""Draws one cell's shapes for a layout, in which neighbouring cells differ.

A solver folds a shape that crosses the cell's edge back in at the opposite edge. In a layout, that
piece would belong to another cell's shape, so here the shape overhangs the edge instead.
"""

from itertools import product

import numpy as np
import shapely
from shapely import Geometry

from metafarm.common.arrays import Pair
from metafarm.scene import Medium, paint
from metafarm.scene.regions import Region, moved, wrap

ENDLESS = 1000  # periods; in a cell this large no shape reaches an edge, so none is folded


def paint_whole(
    shapes: list[tuple[Geometry, Medium]], fill: Medium, period: Pair
) -> tuple[Region, ...]:
    """Like `paint`, but fold a shape only along an axis on which it runs from cell to cell."""
    half = np.array(period) / 2 * (1 + 1e-12)
    bounds = shapely.bounds([outline for outline, _ in shapes]).reshape(-1, 2, 2)
    if not (abs(bounds) > half).any():
        return paint(shapes, fill, period)
    kept: list[tuple[Geometry, Medium]] = []
    for outline, medium in shapes:
        whole = _ends_folded(outline, period)
        # A shape that is drawn at every corner or edge of the cell is one shape of the lattice.
        repeated = next((o for o, m in kept if m == medium and _repeats(o, whole, period)), None)
        # What covers an earlier shape does so from the neighbouring cells too.
        kept = [(o if m == medium else _uncovered(o, whole, period), m) for o, m in kept]
        if repeated is None:
            kept.append((whole, medium))
    return paint(kept, fill, (ENDLESS * period[0], ENDLESS * period[1]))


def _ends_folded(outline: Geometry, period: Pair) -> Geometry:
    """Cut a stripe or a film off at the cell's edges, where the next cell's takes over."""
    spans = np.ptp(np.reshape(outline.bounds, (2, 2)), axis=0) >= np.multiply(period, 1 - 1e-12)
    if not spans.any():
        return outline
    px, py = np.where(spans, period, np.multiply(period, ENDLESS)).tolist()
    return wrap(outline, (px, py))


def _repeats(one: Geometry, other: Geometry, period: Pair) -> bool:
    """Say whether the outlines are the same but for a shift by whole periods."""
    if one.is_empty or other.is_empty:
        return False
    shift = np.round(np.subtract(one.bounds[:2], other.bounds[:2]) / period) * period
    return shapely.hausdorff_distance(one, moved(other, np.eye(2), shift)) < 1e-9 * min(period)


def _uncovered(outline: Geometry, cover: Geometry, period: Pair) -> Geometry:
    """The part of `outline` that neither `cover` nor its copies in other cells hide."""
    if outline.is_empty or cover.is_empty:
        return outline
    first = np.ceil(np.subtract(outline.bounds[:2], cover.bounds[2:]) / period)
    last = np.floor(np.subtract(outline.bounds[2:], cover.bounds[:2]) / period)
    for cells in product(*map(np.arange, first, last + 1, strict=True)):
        outline = outline.difference(moved(cover, np.eye(2), np.multiply(cells, period)))
    return outline
