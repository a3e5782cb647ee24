"""Measures how far a cell's shapes reach and how fine they are, so that an array can be made."""

import numpy as np
import shapely

from metafarm.common.arrays import Flags, Real
from metafarm.devices.lattice import Lattice
from metafarm.study import Study

HALF_TURN = 180  # reaches are tabulated for each whole degree below this
_DIRECTIONS = np.exp(1j * np.radians(np.arange(HALF_TURN)))
# A shape passes if its parts that are too fine, such as the tips of an ellipse, have less area
# than this share of the square of the limit.
SLIVER = 0.1


def _outlines(study: Study, point: Real) -> list[tuple[shapely.Geometry, float]]:
    """Return each of a cell's outlines at its foot, and how far its walls move in by its top."""
    layers = study.whole_shapes(point)
    runs = [0.0] * len(layers)
    if "sidewall" in study.features:
        runs = [layer.wall_run for layer in study.scene(point).layers]
    return [
        (region.outline, run)
        for regions, run in zip(layers, runs, strict=True)
        for region in regions
        if not region.outline.is_empty
    ]


def reaches(study: Study, points: Real) -> Real:
    """Return how far each cell's shapes reach from its centre along ±x, as [cell, turn in degrees].

    A wall that overhangs is measured at its top.
    """
    found = np.zeros((len(points), HALF_TURN))
    for reach, point in zip(found, points, strict=True):
        for outline, run in _outlines(study, point):
            corners = shapely.get_coordinates(outline) @ np.array([1, 1j])
            farthest = abs(np.outer(corners, _DIRECTIONS).real).max(axis=0)
            np.maximum(reach, farthest + max(0, -run), out=reach)
    return found


def towards(reach: Real, direction: int) -> Real:
    """Turn [cell, turn] reaches along x into those along another direction, in degrees from x."""
    return np.roll(reach, direction, axis=1)


def gaps(reach: Real, lattice: Lattice) -> Real:
    """Return the gap between each cell and a like neighbour, as [cell, turn in degrees].

    The gap between two unlike cells is at least the smaller of their two values.
    """
    each = [pitch - 2 * towards(reach, way) for way, pitch in lattice.neighbours.items()]
    return np.min(each, axis=0)


def coarse_enough(study: Study, points: Real, feature: float, gap: float) -> Flags:
    """Say which cells have no part narrower than `feature`, and no opening narrower than `gap`.

    Shapes with sloped walls are measured at both their foot and their top.
    """

    def passes(outline: shapely.Geometry, run: float) -> bool:
        faces = [outline, outline.buffer(-run, join_style="mitre")] if run else [outline]
        return all(_survives(face, -feature) and _survives(face, gap) for face in faces)

    return np.array([all(passes(*each) for each in _outlines(study, p)) for p in points], bool)


def _survives(outline: shapely.Geometry, width: float) -> bool:
    """Say whether an outline is unchanged by growing it by half a width and shrinking it back.

    That fills every narrower opening. A negative width removes every narrower part instead.
    """
    if not width:
        return True
    distance = 0.499 * width
    back = outline.buffer(distance, join_style="mitre").buffer(-distance, join_style="mitre")
    return not back.is_empty and abs(back.area - outline.area) < SLIVER * width**2
