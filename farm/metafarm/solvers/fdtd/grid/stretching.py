"""Turns a graded grid into an even one, by stretching the geometry and scaling ε and μ."""

from dataclasses import replace

import numpy as np
import shapely

from metafarm.common.arrays import Real
from metafarm.scene import Layer
from metafarm.solvers.fdtd.grid.axis import Axis
from metafarm.solvers.fdtd.grid.mesh import Mesh


def straightened(layer: Layer, mesh: Mesh) -> tuple[Layer, Mesh]:
    """The layer and the mesh in coordinates in which all cells are equal.

    The cell keeps its size and its edges. The mesh keeps `sizes`, for whatever needs true lengths.
    """
    if not mesh.graded:
        return layer, mesh

    def mapped(points: Real) -> Real:
        return np.column_stack([_even(mesh.x, points[:, 0]), _even(mesh.y, points[:, 1])])

    finest = min(mesh.x.smallest, mesh.y.smallest)
    regions = tuple(
        replace(
            region, outline=shapely.transform(shapely.segmentize(region.outline, finest), mapped)
        )
        for region in layer.regions
    )
    x, y = (replace(a, origin=float(_even(a, np.array(a.origin)))) for a in (mesh.x, mesh.y))
    return replace(layer, regions=regions), replace(mesh, x=x, y=y)


def _even(axis: Axis, positions: Real) -> Real:
    if not axis.sizes:
        return positions
    edge = -axis.period / 2
    return edge + (axis.index(positions) - axis.index(edge)) * axis.step


def scales(mesh: Mesh) -> tuple[Real, Real]:
    """The factors for the x, y and z parts of ε, and of μ, each as [component, y, x]."""
    x_node, x_middle = mesh.x.stretch(0), mesh.x.stretch(0.5)
    y_node, y_middle = mesh.y.stretch(0)[:, None], mesh.y.stretch(0.5)[:, None]
    eps = y_node / x_middle, x_node / y_middle, x_node * y_node
    return np.array(eps), np.array([y_middle / x_node, x_middle / y_node, x_middle * y_middle])
