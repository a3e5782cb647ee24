"""Draws a device's intensity pictures."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm

from metafarm.common.arrays import Real
from metafarm.plots import new_figure, png

Picture = tuple[Real, Real, Real]  # the horizontal axis, the vertical axis, and [row, column]


def picture_grid(
    pictures: Mapping[str, Picture],
    labels: tuple[str, str],
    columns: int,
    *,
    decades: float = 0,
    shared: bool = False,
    stretched: bool = False,
) -> bytes:
    """Draw intensities side by side, and return the PNG file's content.

    Args:
        pictures: The pictures, by title.
        labels: Those of the horizontal and the vertical axis.
        columns: The number of pictures in a row.
        decades: Use a logarithmic scale over so many powers of ten. By default it is linear.
        shared: Use one scale for all the pictures.
        stretched: Fill each panel, even if the two axes then have different scales.
    """
    figure, panels = new_figure(len(pictures), 0.6 + 3.7 * columns, columns)
    brightest = max(values.max() for *_, values in pictures.values())
    for axes, (title, (x, y, values)) in zip(panels, pictures.items(), strict=True):
        top = brightest if shared else values.max()
        look: dict[str, Any] = (
            {"norm": LogNorm(top / 10**decades, top, clip=True)}
            if decades
            else {"vmin": 0, "vmax": top}
        )
        look["aspect"] = "auto" if stretched else "equal"
        half_x, half_y = (np.ptp(a) / max(1, len(a) - 1) / 2 for a in (x, y))
        extent = (x[0] - half_x, x[-1] + half_x, y[0] - half_y, y[-1] + half_y)
        shown = axes.imshow(values + 1e-30, "inferno", origin="lower", extent=extent, **look)
        figure.colorbar(shown, shrink=0.8)
        axes.set(xlabel=labels[0], ylabel=labels[1])
        axes.set_title(title, fontsize="medium", parse_math=False)
        axes.locator_params(axis="x", nbins=5)
    return png(figure)
