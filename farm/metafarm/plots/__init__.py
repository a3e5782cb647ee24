"""Pictures of a cell, and the look that all charts share."""

import io
from collections.abc import Sequence
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from shapely.plotting import patch_from_polygon

from metafarm.common.arrays import Integers, Real
from metafarm.common.errors import InputError
from metafarm.common.ownership import PNG_SOFTWARE
from metafarm.common.storage import Folder
from metafarm.scene import Layer, Medium, Scene
from metafarm.solvers.maps import FieldMap
from metafarm.study import Study

BLUE, ORANGE, INK, GREY = "#2a6fbb", "#e07b1a", "#1c2430", "#8a94a3"
MATERIALS = ("#5b7fa6", "#e8c987", "#8fb996", "#c98b8b", "#a08bc0", "#7fc4c9", "#b5b5b5")


def new_figure(
    panels: int = 1, width: float | None = None, columns: int = 0
) -> tuple[Figure, list[Any]]:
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


def spectral_axis(axes: Any, study: Study, output: str) -> tuple[Real, Integers]:
    """Label the x axis for an output. Returns ascending x values, and the order that gives them."""
    x, name, unit = study.axis
    label = f"{name} ({unit})"
    if study.output_size(output) != len(x):
        x, label = np.arange(study.output_size(output)), "site"
    axes.set_xlabel(label)
    return np.sort(x), np.argsort(x)


def cell_figure(scene: Scene, unit: str) -> Figure:
    """Each patterned layer from above, and a section through the first shape."""
    patterned = [(at, layer) for at, layer in enumerate(scene.layers) if layer.regions][:4]
    figure, panels = new_figure(len(patterned) + 1, width=min(12, 4.5 * (len(patterned) + 1)))
    solid = [medium for medium in scene.media if medium.name != "air"]
    colors = dict.fromkeys(scene.media, "white") | {
        medium: MATERIALS[at % len(MATERIALS)] for at, medium in enumerate(solid)
    }
    x, y = np.array(scene.period) / 2
    section = _section_line(scene)
    for axes, (at, layer) in zip(panels, patterned, strict=False):
        axes.set_facecolor(colors[layer.fill])
        for region in layer.regions:
            if not region.outline.is_empty:
                outline = shapely.orient_polygons(region.outline)
                axes.add_patch(
                    patch_from_polygon(outline, color=colors[region.medium], linewidth=0)
                )
        axes.axhline(section, color=GREY, linestyle=":", linewidth=1)
        axes.spines[:].set_visible(True)
        axes.set(xlim=(-x, x), ylim=(-y, y), aspect="equal", title=f"layer {at} from above")
        axes.set(xlabel=f"x ({unit})", ylabel=f"y ({unit})")
    _draw_section(panels[-1], scene, section, colors)
    panels[-1].set(xlim=(-x, x), xlabel=f"x ({unit})", ylabel=f"z ({unit})")
    panels[-1].set_title(f"section, lit from {scene.light.side}")
    handles = [Patch(color=colors[medium]) for medium in solid]
    legend = figure.legend(
        handles, [m.name for m in solid], loc="outside right upper", frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)  # a $ in a material's name does not start a formula
    return figure


def field_figure(
    scene: Scene, unit: str, maps: list[FieldMap], wavelengths: Sequence[float], *, magnetic: bool
) -> Figure:
    """One row for each xz cut and one column for each wavelength, with the shapes outlined."""
    figure, panels = new_figure(len(maps) * len(wavelengths), 13, len(wavelengths))
    faces = np.cumsum([0, *(layer.thickness for layer in scene.layers)])
    for axes, (cut, at) in zip(panels, product(maps, range(len(wavelengths))), strict=True):
        intensity = (abs((cut.h if magnetic else cut.e)[at]) ** 2).sum(axis=0)
        # A metal's corner is singular, and would leave the rest of the map black.
        look = {"cmap": "inferno", "vmin": 0, "vmax": np.quantile(intensity, 0.995)}
        figure.colorbar(axes.pcolormesh(cut.columns, cut.rows, intensity, **look), shrink=0.7)
        line = shapely.LineString([(side * scene.period[0], cut.cut.position) for side in (-1, 1)])
        for layer, z in zip(scene.layers, faces, strict=False):
            spans = [region.outline.intersection(line) for region in layer.regions]
            for left, _, right, _ in shapely.bounds(shapely.get_parts(spans)) if spans else ():
                box = Rectangle((left, z), right - left, layer.thickness)
                axes.add_patch(box).set(fill=False, color="white", linewidth=0.6)
            axes.axhline(z, color="white", linewidth=0.4)
        title = f"|{'H' if magnetic else 'E'}|² at {wavelengths[at]:.5g}, y = {cut.cut.position:g}"
        axes.set(title=title, xlabel=f"x ({unit})", ylabel=f"z ({unit})", aspect="equal")
    return figure


def _section_line(scene: Scene) -> float:
    y = scene.anchors[0][1] if scene.anchors else 0.0
    return (y + scene.period[1] / 2) % scene.period[1] - scene.period[1] / 2


def _draw_section(axes: Any, scene: Scene, y: float, colors: dict[Medium, str]) -> None:
    half, margin = scene.period[0] / 2, 0.25 * (scene.height or scene.period[0])
    line, z = shapely.LineString([(-half, y), (half, y)]), -margin
    for layer in (Layer(margin, scene.below), *scene.layers, Layer(margin, scene.above)):
        height = max(layer.thickness, margin / 15)  # a sheet must still show
        spans = [(layer.fill, line)]
        for region in layer.regions:
            spans += [
                (region.medium, p) for p in shapely.get_parts(region.outline.intersection(line))
            ]
        for medium, span in spans:
            if not span.is_empty:
                order = 2 + (height > layer.thickness)
                axes.fill_between(
                    span.bounds[::2], z, z + height, color=colors[medium], lw=0, zorder=order
                )
        z += layer.thickness
    axes.set_ylim(-margin, z)
