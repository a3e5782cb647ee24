"""Writes the averaged planes as MEEP geometry.

MEEP does not smooth dispersive media, and its cubic pixels would round the period and the layers.
So each Yee cell is given its averaged material, and a cell that is not a cube is made one by
scaling ε and μ, which leaves Maxwell's equations as they were.
"""

from itertools import groupby

import numpy as np

from metafarm.common.arrays import Real
from metafarm.solvers.fdtd.grid.basis import EPS_INF, POLES
from metafarm.solvers.fdtd.grid.mesh import Mesh
from metafarm.solvers.fdtd.grid.planes import Plane
from metafarm.solvers.fdtd.meep.child import Message


def geometry(mesh: Mesh, planes: list[Plane], kinds: list[int], steps: Real) -> Message:
    """Blocks, as centre and size in pixels, and the table of media that they refer to."""
    nx, ny, nz = mesh.x.cells, mesh.y.cells, len(kinds)
    duals = (steps + np.append(steps[0], steps[:-1])) / 2
    # One more cell all round, for the points that MEEP keeps on and beyond the cell's edge.
    columns, rows = np.arange(-nx // 2 - 1, nx // 2 + 1), np.arange(-ny // 2 - 1, ny // 2 + 1)
    tables: list[Real] = []
    blocks, materials, bottom = [], [], -nz // 2
    for (kind, step, dual), group in groupby(zip(kinds, steps, duals, strict=True)):
        height = len(list(group))
        table, ids = _media(planes[kind], mesh, step, dual)
        ids = ids[np.ix_(rows % ids.shape[0], columns % ids.shape[1])]
        for column, row, width, depth, material in _rectangles(ids):
            # Each block holds the Yee points of its cells, which lie at 0 and at 1/2.
            corner = np.array([columns[column], rows[row], bottom]) - 0.25
            blocks.append([*(corner + np.array([width, depth, height]) / 2), width, depth, height])
            materials.append(sum(map(len, tables)) + material)
        tables.append(table)
        bottom += height
    return {
        "blocks": np.array(blocks),
        "materials": np.array(materials),
        "media": np.vstack(tables),
    }


def _media(plane: Plane, mesh: Mesh, step: float, dual: float) -> tuple[Real, Real]:
    """The plane's distinct media, as rows for `child.medium`, and each cell's row."""
    pixel = mesh.x.step
    sy, sz, sd = mesh.y.step / pixel, step / pixel, dual / pixel
    values = plane.values * np.array([sy * sd, sd / sy, sy / sz])[:, None, None]
    mu = (1 if plane.mu is None else plane.mu) * np.array([sy * sz, sz / sy, sy / sd])[
        :, None, None
    ]
    kx, ky, kz = 1 / values[EPS_INF]
    # MEEP inverts ε for itself, and it too reads the off-diagonal part at the nodes.
    limit = 0.95 * np.sqrt(kx * ky)
    kxy = np.clip(0 if plane.coupling is None else plane.coupling / sd, -limit, limit)
    determinant = kx * ky - kxy**2
    strengths = values[POLES:].reshape(-1, *values.shape[2:]) * (pixel / (2 * np.pi)) ** 2
    parts = [ky / determinant, kx / determinant, 1 / kz, -kxy / determinant, *mu, *strengths]
    cells = np.stack(np.broadcast_arrays(*parts), axis=-1).astype(np.float32)
    table, ids = np.unique(cells.reshape(-1, len(parts)), axis=0, return_inverse=True)
    return table.astype(float), ids.reshape(cells.shape[:2])


def _rectangles(ids: Real) -> list[tuple[int, int, int, int, int]]:
    """Cover a table with (column, row, width, depth, value): the commonest value, then the rest."""
    common = int(np.bincount(ids.ravel()).argmax())
    found, row = [(0, 0, ids.shape[1], ids.shape[0], common)], 0
    for line, same in groupby(ids.tolist()):
        depth, column = len(list(same)), 0
        for value, run in groupby(line):
            width = len(list(run))
            if value != common:
                found.append((column, row, width, depth, value))
            column += width
        row += depth
    return found
