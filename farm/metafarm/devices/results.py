"""The folder that a device is written to."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from metafarm.common.arrays import Real
from metafarm.common.errors import DatasetError
from metafarm.common.locks import exclusive
from metafarm.common.progress import progress_bar
from metafarm.common.storage import Content, Folder, Location, as_json
from metafarm.formats.design import DEVICE, DEVICE_FORMAT
from metafarm.plots import new_figure

ALWAYS = (DEVICE, "layout.gds", "layout.parquet")
SOMETIMES = ("full-wave-x[yz].png", "sweep.png", "candidates-positions.parquet")
KEPT_WORK = ("checks", "period-*", "_full-wave-*.npy")  # what a design that failed leaves


@dataclass(frozen=True)
class Device:
    """A device that is being designed.

    Attributes:
        folder: Where it goes. Simulations are kept there at once, so that a second try reuses them.
        record: The content of `device.json`.
        files: Its other files, by name. They are written only when the design is complete.
        show: Puts what is being done on the progress line.
    """

    folder: Folder
    record: dict[str, Any]
    files: dict[str, Content]
    show: Callable[[str], None]


@contextmanager
def new_device(
    out: Location, kind: str, pictures: Sequence[str], watch: Callable[[str], None]
) -> Iterator[Device]:
    """Yield a device to fill in. Once complete, it replaces one of the same kind in `out`.

    `pictures` names those that it will have. `watch` is told each step.
    """
    folder = Folder.at(out)
    if not folder.has(DEVICE):
        folder.require_empty("a device", besides=KEPT_WORK)
    elif (found := DEVICE_FORMAT.read(folder)["device"]) != kind:
        raise DatasetError(f"{folder} holds a {found}. Choose another folder.")
    with (
        exclusive(folder),
        folder.replacing(*ALWAYS, *pictures, stale=SOMETIMES) as files,
        progress_bar(f"designing a {kind}") as bar,
    ):

        def show(doing: str) -> None:
            bar.show(doing)
            watch(doing)

        device = Device(folder, DEVICE_FORMAT.stamp({"device": kind}), files, show)
        yield device
        files[DEVICE] = as_json(device.record)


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
