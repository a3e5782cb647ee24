"""Pictures of cells, fields, spectra and sweeps. Importing this loads matplotlib."""

from metafarm.plots.cell import cell_figure
from metafarm.plots.spectra import spectral_axis
from metafarm.plots.style import BLUE, GREY, INK, ORANGE, new_figure, png, save_png

__all__ = [
    "BLUE",
    "GREY",
    "INK",
    "ORANGE",
    "cell_figure",
    "new_figure",
    "png",
    "save_png",
    "spectral_axis",
]
