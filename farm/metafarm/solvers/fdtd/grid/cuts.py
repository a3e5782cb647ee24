"""Finds the grid cells that a cut passes through. Its samples lie at their centres."""

from dataclasses import dataclass

import numpy as np

from metafarm.common.arrays import Integers, Real
from metafarm.solvers.fdtd.grid.mesh import Mesh
from metafarm.solvers.maps import Cut


@dataclass(frozen=True)
class Slice:
    """The two sheets of cells on either side of a cut.

    Attributes:
        cells: Their indices along z, y and x. Lateral ones may lie outside the period.
        across: Which of those axes the cut crosses, and `share` the second sheet's weight.
    """

    cells: tuple[Integers, Integers, Integers]
    across: int
    share: float
    axes: tuple[Real, Real]

    def interpolate(self, centred: Real) -> Real:
        """Reduce [component, z, y, x] fields in `cells` to [component, row, column]."""
        first, second = np.moveaxis(centred, 1 + self.across, 0)
        return first + np.float32(self.share) * (second - first)


def locate(cut: Cut, mesh: Mesh, heights: Real) -> Slice:
    """Return the cells on either side of a cut, given the z of the centres that may be sampled."""
    cells, positions = [np.arange(len(heights))], [heights]
    for axis in (mesh.y, mesh.x):
        first = round(float(axis.index(-axis.period / 2)) + 1e-6)
        cells.append(first + np.arange(axis.cells))
        positions.append(axis.position(cells[-1] + 0.5))
    across = "zyx".index(cut.axis)
    if across == 0:
        place = min(np.interp(cut.position, heights, cells[0]), len(heights) - 1 - 1e-9)
    else:
        axis = (mesh.y, mesh.x)[across - 1]
        place = float(axis.index(cut.position)) - 0.5
    below = int(np.floor(place))
    cells[across] = np.array([below, below + 1])
    del positions[across]
    return Slice(
        (cells[0], cells[1], cells[2]), across, place - below, (positions[0], positions[1])
    )


def cell_heights(steps: Real, below: int) -> Real:
    """The centres of cells of the given heights, of which `below` lie under z = 0."""
    return np.cumsum(steps) - steps / 2 - steps[:below].sum()
