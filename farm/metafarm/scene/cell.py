"""One periodic cell and the light that falls on it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from metafarm.common.arrays import Integers, Pair, Real
from metafarm.scene.medium import Medium
from metafarm.scene.outlines import is_strip, width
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

    @property
    def envelope(self) -> Envelope:
        return self.shared_envelope or self.own_envelope

    @cached_property
    def own_envelope(self) -> Envelope:
        outlines = [region.outline for region in self.regions]
        thicknesses = tuple(layer.thickness for layer in self.layers)
        uniform = [all(is_strip(o, axis, self.period) for o in outlines) for axis in (0, 1)]
        feature = min((width(o, self.period) for o in outlines), default=np.inf)
        return Envelope(self.period, thicknesses, feature, (uniform[0], uniform[1]))

    def at_wavelengths(self, indices: Integers) -> Self:
        """This scene with only some of its wavelengths."""
        wavelengths = tuple(self.light.wavelengths[at] for at in indices)
        light = replace(self.light, wavelengths=wavelengths)
        return replace(self, light=light, shared_envelope=self.envelope)

    def with_media(self, media: Mapping[Medium, Medium]) -> Self:
        """This scene with some of its media replaced by others."""

        def new(medium: Medium) -> Medium:
            return media.get(medium, medium)

        layers = tuple(
            Layer(
                layer.thickness,
                new(layer.fill),
                tuple(Region(new(region.medium), region.outline) for region in layer.regions),
            )
            for layer in self.layers
        )
        return replace(self, below=new(self.below), above=new(self.above), layers=layers)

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
