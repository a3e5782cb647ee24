"""Perfect conductors that need not follow the grid, after Dey and Mittra.

Faraday's law is applied to the part of each cell that lies outside the metal: an edge counts for
its open length and a face for its open area. Both change smoothly as a shape moves or turns.
"""

from dataclasses import dataclass

import numpy as np
import shapely

from metafarm.common.arrays import Pair, Real
from metafarm.scene import Layer
from metafarm.scene.outlines import tiled
from metafarm.scene.regions import moved
from metafarm.solvers.fdtd.grid.mesh import CONFORMAL_RATIO, Mesh
from metafarm.solvers.fdtd.grid.raster import coverage

SPLIT = 8  # a grid line is sampled by a strip a quarter of a cell wide
# The grid cannot resolve the field's singularity at the rim of a thin sheet, which makes the sheet
# act as if it were wider by this share of a cell, as Weinstein's exact strip grating shows.
RIM = 0.2


@dataclass(frozen=True)
class Opening:
    """The share of each x edge, y edge, node and z face that is outside the metal, as [y, x]."""

    x: Real
    y: Real
    node: Real
    face: Real


OPEN = Opening(*np.ones((4, 1, 1)))
CLOSED = Opening(*np.zeros((4, 1, 1)))


def opening(layer: Layer, period: Pair, mesh: Mesh, *, sheet: bool) -> Opening:
    """Return how much of each edge and face is outside the layer's perfect conductor.

    A `sheet` is a layer of no thickness.
    """
    if not any(medium.pec for medium in layer.media):
        return OPEN
    if not layer.regions:
        return CLOSED
    # Under a metal fill, the regions are the holes.
    outline = shapely.union_all(
        [r.outline for r in layer.regions if r.medium.pec != layer.fill.pec]
    )
    if sheet:
        outline = _grown(outline, RIM if layer.fill.pec else -RIM, period, mesh)
    drawn = coverage(outline, period, mesh.x, mesh.y, (SPLIT, SPLIT))
    clear = (drawn if layer.fill.pec else 1 - drawn).reshape(mesh.y.cells, SPLIT, -1, SPLIT)
    rows = (clear[:, 0] + np.roll(clear[:, -1], 1, axis=0)) / 2
    columns = (clear[..., 0] + np.roll(clear[..., -1], 1, axis=2)) / 2
    node = (rows[..., 0] + np.roll(rows[..., -1], 1, axis=1)) / 2
    face = clear.mean(axis=(1, 3))
    x = _limited(rows.mean(axis=2), face, 0)
    y = _limited(columns.mean(axis=1), face, 1)
    return Opening(x, y, _limited(_limited(node, x, 1), y, 0), face)


def _limited(edge: Real, face: Real, axis: int) -> Real:
    """Close edges as the faces on either side vanish, or no time step would be stable."""
    return np.minimum(edge, CONFORMAL_RATIO * np.minimum(face, np.roll(face, 1, axis)))


def _grown(outline: shapely.Geometry, cells: float, period: Pair, mesh: Mesh) -> shapely.Geometry:
    """Move a periodic outline's walls outwards. The cell's own boundary is not a wall."""
    steps = np.array([mesh.x.step, mesh.y.step])
    cell = shapely.box(-period[0] / 2, -period[1] / 2, period[0] / 2, period[1] / 2)
    in_cells = moved(tiled(outline, period, steps.max()), np.diag(1 / steps))
    grown = moved(in_cells.buffer(cells, join_style="mitre"), np.diag(steps))
    return grown.intersection(cell).buffer(0)
