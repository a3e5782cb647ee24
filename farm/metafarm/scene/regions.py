"""Turns overlapping shapes into the area that each material takes of one periodic cell."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import shapely
from shapely import Geometry

from metafarm.common.arrays import Pair, Real
from metafarm.errors import StudyError
from metafarm.scene.medium import Medium

MAX_COPIES = 100  # the most cells that one shape may reach into


@dataclass(frozen=True)
class Region:
    """Where one material lies within the cell. It may be empty."""

    medium: Medium
    outline: Geometry


def paint(
    shapes: Iterable[tuple[Geometry, Medium]], fill: Medium, period: Pair
) -> tuple[Region, ...]:
    """Return disjoint regions. Later shapes cover earlier ones; `fill` takes what is left."""
    areas: dict[Medium, Geometry] = {}
    for medium, group in groupby(shapes, key=lambda shape: shape[1]):
        coat = merge([wrap(outline, period) for outline, _ in group])
        areas = {under: polygons_of(area.difference(coat)) for under, area in areas.items()}
        if medium != fill:
            areas[medium] = merge([areas[medium], coat]) if medium in areas else coat
    return tuple(Region(medium, area) for medium, area in areas.items())


def wrap(outline: Geometry, period: Pair) -> Geometry:
    """Fold an outline into the cell that is centred on the origin."""
    if outline.is_empty:
        return outline
    left, bottom, right, top = outline.bounds
    columns = _cells(left / period[0], right / period[0])
    rows = _cells(bottom / period[1], top / period[1])
    if columns == rows == range(1):
        return outline
    if (columns.stop - columns.start) * (rows.stop - rows.start) > MAX_COPIES:
        raise StudyError(
            f"A shape {right - left:g} by {top - bottom:g} covers more than {MAX_COPIES} cells of "
            f"{period[0]:g} by {period[1]:g}. Give sizes and period in the same unit."
        )
    cell = shapely.box(-period[0] / 2, -period[1] / 2, period[0] / 2, period[1] / 2)
    shifts = [(-i * period[0], -j * period[1]) for i in columns for j in rows]
    # Snapping closes the hairline that rounding leaves where two copies meet.
    grid = 2.0 ** math.floor(math.log2(min(period)) - 40)
    copies = [moved(outline, np.eye(2), shift) for shift in shifts]
    pieces = map(polygons_of, shapely.intersection(copies, cell, grid_size=grid))
    return shapely.set_precision(merge(list(pieces)), 0)


def moved(outline: Geometry, matrix: Real, shift: Pair | Real = (0.0, 0.0)) -> Geometry:
    """Apply a 2 by 2 matrix to an outline, and then shift it."""
    return shapely.transform(outline, lambda points: points @ matrix.T + shift)


def _cells(low: float, high: float) -> range:
    """The indices of the cells that a span reaches into. It is given in periods."""
    return range(math.floor(low + 0.5 + 1e-12), math.ceil(high + 0.5 - 1e-12))


def merge(outlines: list[Geometry]) -> Geometry:
    return outlines[0] if len(outlines) == 1 else polygons_of(shapely.union_all(outlines))


def polygons_of(geometry: Geometry) -> Geometry:
    """Drop the lines and points that remain where two outlines only touch."""
    if isinstance(geometry, shapely.Polygon | shapely.MultiPolygon):
        return geometry
    parts = shapely.get_parts(geometry)
    return shapely.MultiPolygon(list(parts[shapely.area(parts) > 0]))
