"""One periodic cell and the light that falls on it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import shapely

from metafarm.arrays import Pair, Real
from metafarm.scene.medium import Medium
from metafarm.scene.regions import Region, moved

Polarization = Literal["x", "y"]
Order = tuple[int, int]
SWAP = np.array([[0.0, 1.0], [1.0, 0.0]])


@dataclass(frozen=True)
class Layer:
    """A slab of `fill`, with other materials extruded through it."""

    thickness: float
    fill: Medium
    regions: tuple[Region, ...] = ()

    @property
    def media(self) -> tuple[Medium, ...]:
        return (self.fill, *(region.medium for region in self.regions))


@dataclass(frozen=True)
class Light:
    """A plane wave. At an angle (degrees), its plane of incidence is xz."""

    wavelengths: tuple[float, ...]
    side: Literal["above", "below"] = "below"
    polarizations: tuple[Polarization, ...] = ("x",)
    angle: float = 0.0
    orders: tuple[Order, ...] = ()

    @cached_property
    def omega(self) -> Real:
        return 2 * np.pi / np.array(self.wavelengths)


@dataclass(frozen=True)
class Macrocell:
    """The cell is `shape` (x, y) meta-atoms, each read `readout` beyond the exit face."""

    shape: tuple[int, int]
    readout: float


@dataclass(frozen=True)
class Envelope:
    """The sizes that a grid is chosen from.

    All structures of a study share one envelope, and so one number of grid cells: a grid that
    changed from one structure to the next would put steps into the data.
    """

    period: Pair
    thicknesses: tuple[float, ...]
    feature: float  # the width of the typical structure's narrowest part
    uniform: tuple[bool, bool]  # nothing varies along x, y


@dataclass(frozen=True)
class Scene:
    """Layers, bottom to top, between two half-spaces. The cell is centred on the origin."""

    period: Pair
    below: Medium
    above: Medium
    layers: tuple[Layer, ...]
    light: Light
    macrocell: Macrocell | None = None
    anchors: tuple[Pair, ...] = ()  # the shapes' centres, where a search for mirrors starts
    shared_envelope: Envelope | None = None

    @property
    def media(self) -> tuple[Medium, ...]:
        inside = (medium for layer in self.layers for medium in layer.media)
        return tuple(dict.fromkeys((self.below, self.above, *inside)))

    @property
    def source(self) -> Medium:
        """The half-space that the light comes from."""
        return self.below if self.light.side == "below" else self.above

    @property
    def regions(self) -> list[Region]:
        return [region for layer in self.layers for region in layer.regions]

    @property
    def sites(self) -> tuple[int, int]:
        return self.macrocell.shape if self.macrocell else (1, 1)

    @property
    def height(self) -> float:
        return sum(layer.thickness for layer in self.layers)

    @cached_property
    def envelope(self) -> Envelope:
        if self.shared_envelope:
            return self.shared_envelope
        outlines = [region.outline for region in self.regions]
        thicknesses = tuple(layer.thickness for layer in self.layers)
        uniform = [all(_is_strip(o, axis, self.period) for o in outlines) for axis in (0, 1)]
        feature = min((_width(o, self.period) for o in outlines), default=np.inf)
        return Envelope(self.period, thicknesses, feature, (uniform[0], uniform[1]))

    def lit_from_below(self) -> Self:
        """This scene, mirrored in z if need be. Tangential E, and so r and t, do not change."""
        if self.light.side == "below":
            return self
        return replace(
            self,
            below=self.above,
            above=self.below,
            layers=self.layers[::-1],
            light=replace(self.light, side="below"),
            shared_envelope=replace(self.envelope, thicknesses=self.envelope.thicknesses[::-1]),
        )

    def transposed(self) -> Self:
        """This scene with x and y exchanged."""
        layers = tuple(
            replace(
                layer,
                regions=tuple(replace(r, outline=moved(r.outline, SWAP)) for r in layer.regions),
            )
            for layer in self.layers
        )
        envelope, sites = self.envelope, self.macrocell
        return replace(
            self,
            period=self.period[::-1],
            layers=layers,
            light=replace(self.light, orders=tuple(order[::-1] for order in self.light.orders)),
            macrocell=sites and replace(sites, shape=sites.shape[::-1]),
            anchors=tuple(anchor[::-1] for anchor in self.anchors),
            shared_envelope=replace(
                envelope, period=envelope.period[::-1], uniform=envelope.uniform[::-1]
            ),
        )


def edges(outline: shapely.Geometry) -> Real:
    """Every edge as (x0, y0, x1, y1), with the inside on its left."""
    rings = shapely.get_rings(shapely.get_parts(shapely.orient_polygons(outline)))
    points, ring = shapely.get_coordinates(rings, return_index=True)
    return np.hstack([points[:-1], points[1:]])[ring[:-1] == ring[1:]]


def _walls(outline: shapely.Geometry, period: Pair) -> Real:
    """The (dx, dy) of each edge, leaving out those where the cell's boundary cuts the outline."""
    start, end = np.hsplit(edges(outline), 2)
    on_boundary = abs(start + end) > np.multiply(period, 1 - 1e-9)
    return (end - start)[~on_boundary.any(axis=1)]


def _is_strip(outline: shapely.Geometry, axis: int, period: Pair) -> bool:
    if outline.is_empty:
        return True
    # Strips are rectangles that each span the cell.
    parts = shapely.get_parts(outline)
    bounds = shapely.bounds(parts)
    across = bounds[:, 3 - axis] - bounds[:, 1 - axis]
    return bool(np.allclose(shapely.area(parts), across * period[axis], rtol=1e-9, atol=0))


def _width(outline: shapely.Geometry, period: Pair) -> float:
    """Twice area over perimeter, which is a strip's width, of the material or of its gaps."""
    perimeter = np.hypot(*_walls(outline, period).T).sum()
    if perimeter == 0:
        return np.inf
    return float(2 * min(outline.area, period[0] * period[1] - outline.area) / perimeter)
