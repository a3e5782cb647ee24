"""Maps of the electric or magnetic field in vertical planes through a cell."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from matplotlib.figure import Figure
from shapely.affinity import translate

from metafarm.plots.cell import add_outline, vertical_section
from metafarm.plots.style import new_figure
from metafarm.scene import Scene
from metafarm.solvers.maps import FieldMap


def field_figure(
    scene: Scene, unit: str, maps: list[FieldMap], wavelengths: Sequence[float], *, magnetic: bool
) -> Figure:
    """Draw one row for each xz cut and one column for each wavelength, with the shapes outlined."""
    figure, panels = new_figure(
        len(maps) * len(wavelengths), min(13, 4.5 * len(wavelengths)), len(wavelengths)
    )
    faces = np.cumsum([0, *(layer.thickness for layer in scene.layers)])
    for axes, (cut, at) in zip(panels, product(maps, range(len(wavelengths))), strict=True):
        intensity = (abs((cut.h if magnetic else cut.e)[at]) ** 2).sum(axis=0)
        # A metal's corner is singular, and would leave the rest of the map black.
        look = {"cmap": "inferno", "vmin": 0, "vmax": np.quantile(intensity, 0.995)}
        figure.colorbar(axes.pcolormesh(cut.columns, cut.rows, intensity, **look), shrink=0.7)
        for layer, z in zip(scene.layers, faces, strict=False):
            for _, area in vertical_section(layer, scene.period, cut.cut.position):
                add_outline(axes, translate(area, yoff=z), fill=False, color="white", lw=0.6)
            axes.axhline(z, color="white", linewidth=0.4)
        title = f"|{'H' if magnetic else 'E'}|² at {wavelengths[at]:.5g}, y = {cut.cut.position:g}"
        axes.set(title=title, xlabel=f"x ({unit})", ylabel=f"z ({unit})", aspect="equal")
    return figure
