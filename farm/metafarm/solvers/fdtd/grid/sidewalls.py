"""Cuts a layer with sloped walls into slices with vertical walls, along the grid's own planes."""

import math
from dataclasses import replace

import numpy as np

from metafarm.common.arrays import Real
from metafarm.scene import Layer, Scene
from metafarm.solvers.fdtd.grid.mesh import Mesh

TREAD = 0.25  # of a cell: how far a wall may move sideways within one slice of several planes


def sliced_layers(scene: Scene, mesh: Mesh) -> list[list[tuple[Layer, Real]]]:
    """Return each layer's slices, bottom to top, with their z steps. Most layers are one slice.

    A slice has the cross-section at its own mid-height, and its walls are averaged into the cells
    like any others, so the spectrum changes smoothly with the angle of the wall. A slice keeps
    its layer's `sidewall`, from which the averaging takes the walls' true normal.
    """
    tread = TREAD * min(mesh.x.smallest, mesh.y.smallest)
    widest = scene.envelope.wall_runs or (0.0,) * len(scene.layers)
    layers = []
    for layer, steps, run in zip(scene.layers, mesh.layers, widest, strict=True):
        if not (layer.sloped and len(steps)):
            layers.append([(layer, steps)])
            continue
        count = min(math.ceil(max(run, abs(layer.wall_run)) / tread), len(steps))
        groups = np.array_split(steps, count)
        heights = np.array([group.sum() for group in groups])
        sections = (layer.section(z, scene.period) for z in np.cumsum(heights) - heights / 2)
        slices = (
            replace(layer, thickness=h, regions=cut)
            for h, cut in zip(heights, sections, strict=True)
        )
        layers.append(list(zip(slices, groups, strict=True)))
    return layers
