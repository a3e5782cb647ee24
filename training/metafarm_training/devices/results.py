"""The folder that a device is written to."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from metafarm.arrays import Real
from metafarm.errors import DatasetError
from metafarm.locks import exclusive
from metafarm.plots import new_figure
from metafarm.storage import Folder, Location

FORMAT_VERSION = 1
DEVICE = "device.json"


@contextmanager
def device_folder(out: Location, kind: str) -> Iterator[tuple[Folder, dict[str, Any]]]:
    """Yields the folder, and the record to fill in. A device of the same kind is replaced."""
    folder, record = Folder.at(out), {"format_version": FORMAT_VERSION, "device": kind}
    if not folder.has(DEVICE):
        folder.require_empty("a device")
    elif (found := folder.read_json(DEVICE, FORMAT_VERSION)["device"]) != kind:
        raise DatasetError(f"{folder} holds a {found}. Choose another folder.")
    with exclusive(folder):
        folder.write_json(DEVICE, record)
        yield folder, record
        folder.write_json(DEVICE, record)


def picture_grid(
    pictures: Mapping[str, tuple[Real, Real, Real]],
    labels: tuple[str, str],
    columns: int,
    *,
    decades: float = 0,
    shared: bool = False,
) -> Figure:
    """Intensities as (x, y, [y, x]) by title, on a linear scale or over so many decades."""
    figure, panels = new_figure(len(pictures), 0.6 + 3.7 * columns, columns)
    brightest = max(values.max() for *_, values in pictures.values())
    for axes, (title, (x, y, values)) in zip(panels, pictures.items(), strict=True):
        top = brightest if shared else values.max()
        scale: dict[str, Any] = (
            {"norm": LogNorm(top / 10**decades, top, clip=True)}
            if decades
            else {"vmin": 0, "vmax": top}
        )
        half_x, half_y = (np.ptp(a) / max(1, len(a) - 1) / 2 for a in (x, y))
        extent = (x[0] - half_x, x[-1] + half_x, y[0] - half_y, y[-1] + half_y)
        shown = axes.imshow(values + 1e-30, "inferno", origin="lower", extent=extent, **scale)
        figure.colorbar(shown, shrink=0.8)
        axes.set(xlabel=labels[0], ylabel=labels[1])
        axes.set_title(title, fontsize="medium", parse_math=False)
    return figure
