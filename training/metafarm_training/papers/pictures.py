"""Structures as pictures."""

from typing import Literal

import numpy as np

from metafarm.common.arrays import Flags
from metafarm.scene import Scene
from metafarm.solvers.fdtd.grid.mesh import Axis
from metafarm.solvers.fdtd.grid.raster import coverage


def top_view(scene: Scene, pixels: int = 64, view: Literal["cell", "left"] = "cell") -> Flags:
    """One black-and-white picture for each material of each patterned layer, as [picture, y, x].

    A pixel is true where the material covers more than half of it. `left` shows the half of the
    cell where x is negative.
    """
    counts = (2 * pixels if view == "left" else pixels, pixels)
    x, y = (Axis(n, size / n, -size / 2) for n, size in zip(counts, scene.period, strict=True))
    shares = [coverage(region.outline, scene.period, x, y, (1, 1)) for region in scene.regions]
    return np.reshape(shares, (-1, *counts[::-1]))[:, :, :pixels] > 0.5
