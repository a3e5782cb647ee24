"""The look that all charts share, and how they are saved."""

import io
from os import PathLike
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from metafarm.common.ownership import PNG_SOFTWARE
from metafarm.common.storage import Folder
from metafarm.errors import InputError

BLUE, ORANGE, INK, GREY = "#2a6fbb", "#e07b1a", "#1c2430", "#8a94a3"


def new_figure(
    panels: int = 1, width: float | None = None, columns: int = 0
) -> tuple[Figure, list[Any]]:
    """Return a figure `width` inches wide, and the axes of its panels, row by row."""
    columns = columns or (panels if panels <= 5 else 3)
    rows = -(-panels // columns)
    size = width or (5.2 if panels == 1 else 10), 0.6 + 3 * rows
    figure = Figure(size, layout="constrained")
    axes = [figure.add_subplot(rows, columns, at + 1) for at in range(panels)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130, metadata={"Software": PNG_SOFTWARE})
    return buffer.getvalue()


def save_png(figure: Figure, out: str | PathLike[str]) -> None:
    path = Path(out)
    if path.suffix.lower() != ".png":
        raise InputError(f"The picture is a PNG. Name the file {path.stem}.png.")
    with Folder.at(path.parent).create(path.name) as file:
        file.write(png(figure))
