"""Charts of an output against the wavelength."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from metafarm.common.arrays import Integers, Real
from metafarm.plots.style import INK, new_figure
from metafarm.study import Study


def spectral_axis(axes: Any, study: Study, output: str) -> tuple[Real, Integers]:
    """Label the x axis for an output. Returns ascending x values, and the order that gives them."""
    x, name, unit = study.axis
    label = f"{name} ({unit})"
    if study.output_size(output) != len(x):
        x, label = np.arange(study.output_size(output)), "site"
    axes.set_xlabel(label)
    return np.sort(x), np.argsort(x)


def spectra_figure(study: Study, output: str, curves: Mapping[str, Real]) -> Figure:
    """Draw named spectra in one chart. The first, which the others are compared with, is black."""
    figure, (axes,) = new_figure(width=9)
    x, order = spectral_axis(axes, study, output)
    for at, (name, curve) in enumerate(curves.items()):
        look = {"color": f"C{(at - 1) % 10}", "linestyle": "--" if at > 10 else "-", "linewidth": 1}
        axes.plot(x, curve[order], label=name, **look if at else {"color": INK, "zorder": 3})
    axes.set_ylabel(output)
    figure.legend(loc="outside right upper", frameon=False, fontsize="small")
    return figure
