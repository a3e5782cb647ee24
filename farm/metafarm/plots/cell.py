"""The picture of a cell that `show` draws: its layers from above, and a vertical section."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import shapely
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from shapely import Geometry
from shapely.affinity import translate
from shapely.plotting import patch_from_polygon

from metafarm.common.arrays import Pair
from metafarm.plots.style import GREY, INK, ORANGE, new_figure
from metafarm.scene import Layer, Medium, Scene
from metafarm.scene.outlines import repeated

MATERIALS = ("#5b7fa6", "#e8c987", "#8fb996", "#c98b8b", "#a08bc0", "#7fc4c9", "#b5b5b5")
MOST_LAYERS = 4  # that are shown from above
SLICES = 100  # in which a sloped wall is drawn, which is about one for every two pixels
Colors = dict[Medium, str]


def cell_figure(scene: Scene, unit: str) -> Figure:
    """Draw each patterned layer from above, and a section through the first shape."""
    patterned = [(at, x) for at, x in enumerate(scene.layers) if x.regions][:MOST_LAYERS]
    figure, panels = new_figure(len(patterned) + 1, width=min(12, 4.5 * (len(patterned) + 1)))
    media = dict.fromkeys([*scene.media, *([scene.substrate.behind] if scene.substrate else [])])
    solid = [medium for medium in media if medium.name != "air"]
    colors = dict.fromkeys(media, "white") | {
        medium: MATERIALS[at % len(MATERIALS)] for at, medium in enumerate(solid)
    }
    y = scene.anchors[0][1] if scene.anchors else 0.0
    y = (y + scene.period[1] / 2) % scene.period[1] - scene.period[1] / 2
    for axes, (at, layer) in zip(panels, patterned, strict=False):
        _draw_from_above(axes, scene, layer, colors)
        axes.axhline(y, color=GREY, linestyle=":", linewidth=1)
        axes.set(xlabel=f"x ({unit})", ylabel=f"y ({unit})", title=f"layer {at} from above")
    _draw_section(panels[-1], scene, y, colors, unit)
    light = scene.light
    title = f"section, lit from {light.side}"
    title += f" at {light.angle:.3g}°" * bool(light.angle)
    title += f",\nazimuth {light.azimuth:.3g}°" * bool(light.azimuth)
    panels[-1].set(xlabel=f"x ({unit})", ylabel=f"z ({unit})", title=title)
    names = [m.name + f"\n(first axis at {m.turn:.3g}°)" * m.anisotropic for m in solid]
    handles = [Patch(color=colors[medium]) for medium in solid]
    legend = figure.legend(handles, names, loc="outside right upper", frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)  # a $ in a material's name does not start a formula
    return figure


def vertical_section(layer: Layer, period: Pair, y: float) -> Iterator[tuple[Medium, Geometry]]:
    """Yield each region's area in the xz plane at `y`, with z measured from the layer's bottom."""
    line = shapely.LineString([(-period[0] / 2, y), (period[0] / 2, y)])
    slices = layer.staircase(SLICES if layer.sloped else 1, period)
    faces = np.linspace(0, layer.thickness, len(slices) + 1)
    for number, region in enumerate(layer.regions):
        boxes = [
            shapely.box(span.bounds[0], faces[at], span.bounds[2], faces[at + 1])
            for at, part in enumerate(slices)
            for span in shapely.get_parts(part.regions[number].outline.intersection(line))
            if span.length
        ]
        if boxes:
            yield (
                region.medium,
                shapely.union_all(boxes) if layer.sloped else shapely.MultiPolygon(boxes),
            )


def add_outline(axes: Any, outline: Geometry, **look: Any) -> None:
    if not outline.is_empty:
        axes.add_patch(patch_from_polygon(shapely.orient_polygons(outline), **look))


def _draw_from_above(axes: Any, scene: Scene, layer: Layer, colors: Colors) -> None:
    """Fill the regions at the foot, and outline them at the top if their walls slope."""
    period, light = scene.period, scene.light
    # A hexagonal lattice is recognised only with all six neighbours in view.
    x, y = (1.5 * period[0], 0.8 * period[1]) if scene.hexagonal else np.array(period) / 2

    def pattern(outline: Geometry) -> Geometry:
        return repeated(outline, period) if scene.hexagonal else outline

    axes.set_facecolor(colors[layer.fill])
    for region in layer.regions:
        add_outline(axes, pattern(region.outline), color=colors[region.medium], linewidth=0)
    for region in layer.section(layer.thickness, period) if layer.sloped else ():
        add_outline(axes, pattern(region.outline), fill=False, color=INK, linewidth=0.6, ls="--")
    if light.azimuth:
        axes.axline((0, 0), light.axes[:, 0], color=ORANGE, linewidth=1)
    axes.spines[:].set_visible(True)
    axes.set(xlim=(-x, x), ylim=(-y, y), aspect="equal")


def _draw_section(axes: Any, scene: Scene, y: float, colors: Colors, unit: str) -> None:
    half, margin = scene.period[0] / 2, 0.25 * (scene.height or scene.period[0])
    layers, z = [Layer(margin, scene.below), *scene.layers, Layer(margin, scene.above)], -margin
    if slab := scene.substrate:
        under = slab.side == "below"
        layers.insert(0 if under else len(layers), Layer(margin / 2, slab.behind))
        z -= under * margin / 2
        middle = -margin / 2 if under else scene.height + margin / 2
        label = f"{slab.thickness:,.6g} {unit} thick"
        axes.text(0, middle, label, ha="center", va="center", fontsize="small", zorder=5)
    axes.set(xlim=(-half, half), ylim=(z, z + sum(layer.thickness for layer in layers)))
    for layer in layers:
        height = max(layer.thickness, margin / 15)  # a sheet must still show
        shown = layer if layer.sloped else Layer(height, layer.fill, layer.regions)
        areas = [(layer.fill, shapely.box(-half, 0, half, shown.thickness))]
        for medium, area in (*areas, *vertical_section(shown, scene.period, y)):
            look = {"color": colors[medium], "lw": 0, "zorder": 1 + (height > layer.thickness)}
            add_outline(axes, translate(area, yoff=z), **look)
        z += layer.thickness
