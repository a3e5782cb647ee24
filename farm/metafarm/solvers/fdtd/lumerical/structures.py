"""The scene's materials and shapes, as Lumerical objects."""

import math
from collections.abc import Iterator
from itertools import count

import numpy as np
import shapely
from shapely import Geometry, Polygon

from metafarm.common.arrays import Complex, Real
from metafarm.scene import Layer, Medium
from metafarm.scene.regions import moved
from metafarm.solvers.fdtd.grid.sidewalls import sliced_layers
from metafarm.solvers.fdtd.lumerical.calls import Call, Properties, add, printable
from metafarm.solvers.fdtd.lumerical.layout import Layout

PEC = "PEC (Perfect Electrical Conductor)"
SAMPLES = 100  # of a dispersive medium, across the band
PATTERN, BACKGROUND = 2, 3  # where two objects overlap, the lower mesh order wins


def material_name(layout: Layout, medium: Medium) -> str:
    """A medium's name in Lumerical. A number keeps it apart from built-in names, such as `etch`."""
    number = layout.run.scene.media.index(medium) + 1
    return PEC if medium.pec else f"{number}: {printable(medium.name)}"


def materials(layout: Layout) -> Iterator[Call]:
    for medium in layout.run.scene.media:
        if medium.pec:
            continue
        name = material_name(layout, medium)
        kind, properties = _material(layout, medium)
        yield Call("setmaterial", (Call("addmaterial", (kind,)), "name", name))
        yield from (Call("setmaterial", (name, *pair)) for pair in properties.items())


def axis_permittivities(medium: Medium, omega: Real) -> Complex:
    """Return ε as [frequency, axis]: along x, y and z for a crystal, and otherwise just once."""
    diagonal = medium.tensor(omega).diagonal(axis1=1, axis2=2)
    return diagonal if medium.anisotropic else diagonal[:, :1]


def _material(layout: Layout, medium: Medium) -> tuple[str, Properties]:
    # Lumerical's analytic models have too few poles, so it is given samples of ours to fit.
    low, high = layout.band
    omega = np.linspace(low, high, SAMPLES)
    eps, diagonal = (
        axis_permittivities(medium, omega),
        {"anisotropy": 1} if medium.principal else {},
    )
    if not medium.dispersive:
        index = np.sqrt(eps[:1].real.T)
        return "Dielectric", diagonal | {"Refractive Index": index if diagonal else index.item()}
    return "Sampled data", {
        **diagonal,
        "sampled data": np.column_stack([layout.hertz(omega), eps]),
        "tolerance": 1e-4,
        "max coefficients": 2 * max(len(part.poles) for part in medium.components) + 4,
        "specify fit range": 1,
        "wavelength min": 2 * np.pi / high * layout.metres,
        "wavelength max": 2 * np.pi / low * layout.metres,
    }


def shapes(layout: Layout) -> Iterator[Call]:
    scene, faces = layout.run.scene, layout.faces
    # Twice the depth takes the half-spaces through the PML.
    yield from _slab(layout, "below", scene.below, -2 * layout.below.depth, 0.0)
    yield from _slab(layout, "above", scene.above, faces[-1], faces[-1] + 2 * layout.above.depth)
    for at, slices in enumerate(sliced_layers(scene, layout.mesh)):
        layer = scene.layers[at]
        name, low, high = f"layer {at + 1}", faces[at], faces[at + 1]
        if high == low:
            yield from _sheet(layout, name, layer, low)
            continue
        yield from _slab(layout, name, layer.fill, low, high)
        numbers = count(1)
        for piece, steps in slices:
            heights = {"z min": low * layout.metres, "z max": (low + steps.sum()) * layout.metres}
            low += steps.sum()
            for region in piece.regions:
                fill = _fill(layout, region.medium, PATTERN)
                for part in _polygons(layout, region.outline):
                    outline = _outline(layout, f"{name} shape {next(numbers)}", part)
                    yield from add("addpoly", {**outline, **heights, **fill})


def _slab(layout: Layout, name: str, medium: Medium, low: float, high: float) -> list[Call]:
    box = layout.box(layout.overhang, low, high)
    return add("addrect", {"name": name, **box, **_fill(layout, medium, BACKGROUND)})


def _sheet(layout: Layout, name: str, layer: Layer, z: float) -> Iterator[Call]:
    """The conducting part of a layer that is too thin for the grid."""
    metal = shapely.union_all([r.outline for r in layer.regions if r.medium.pec])
    if layer.fill.pec:
        x, y = np.divide(layout.run.scene.period, 2)
        holes = shapely.union_all([r.outline for r in layer.regions if not r.medium.pec])
        metal = shapely.box(-x, -y, x, y).difference(holes)
    for number, part in enumerate(_polygons(layout, metal), 1):
        outline = _outline(layout, f"{name} sheet {number}", part)
        place: Properties = {"z": z * layout.metres, "material": PEC}
        yield from add("add2dpoly", {"surface normal": 3, **outline, **place})


def _fill(layout: Layout, medium: Medium, order: int) -> Properties:
    return {
        "material": material_name(layout, medium),
        "override mesh order from material database": 1,
        "mesh order": order,
    }


def _outline(layout: Layout, name: str, part: Polygon) -> Properties:
    corners = shapely.get_coordinates(shapely.orient_polygons(part))[:-1]
    return {"name": name, "x": 0, "y": 0, "vertices": corners * layout.metres}


def _polygons(layout: Layout, outline: Geometry) -> Iterator[Polygon]:
    """The periodic pattern within the region and a little beyond it, in pieces without holes."""
    period = np.array(layout.run.scene.period)
    low, high = (layout.center + sign * np.divide(layout.overhang, 2) for sign in (-1, 1))
    first, last = np.round([low / period, high / period]).astype(int)
    copies = [
        moved(outline, np.eye(2), (i * period[0], j * period[1]))
        for i in range(first[0], last[0] + 1)
        for j in range(first[1], last[1] + 1)
    ]
    # Snapping closes the hairline that rounding leaves where two copies meet.
    grid = 2.0 ** (math.floor(math.log2(period.min())) - 36)
    clipped = shapely.intersection(copies, shapely.box(*low, *high))
    pattern = shapely.union_all(shapely.get_parts(clipped), grid_size=grid)
    return _without_holes(shapely.set_precision(pattern, 0))


def _without_holes(pattern: Geometry) -> Iterator[Polygon]:
    """Cut through each hole. The two sides overlap, so that no grid point falls on a seam."""
    for part in shapely.get_parts(pattern):
        if part.area == 0:
            continue
        if not part.interiors:
            yield part
            continue
        left, bottom, right, top = part.bounds
        start, _, end, _ = sorted(hole.bounds for hole in part.interiors)[len(part.interiors) // 2]
        for low, high in ((left, 0.4 * start + 0.6 * end), (0.6 * start + 0.4 * end, right)):
            yield from _without_holes(part.intersection(shapely.box(low, bottom, high, top)))
