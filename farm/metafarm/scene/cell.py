"""One periodic cell, with the light that falls on it: all that a solver is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from metafarm.common.arrays import Integers, Pair, Real
from metafarm.scene.layer import Layer
from metafarm.scene.light import Light, Side
from metafarm.scene.light import Order as Order
from metafarm.scene.light import Polarization as Polarization
from metafarm.scene.medium import AIR, Medium
from metafarm.scene.outlines import is_strip, width
from metafarm.scene.regions import Region, moved

SWAP = np.array([[0.0, 1.0], [1.0, 0.0]])
OPPOSITE: dict[Side, Side] = {"above": "below", "below": "above"}
# What a scene may hold that not every solver can do.
Feature = Literal["azimuth", "sidewall", "anisotropy", "substrate", "resonances"]


@dataclass(frozen=True)
class Macrocell:
    """A cell that consists of several meta-atoms.

    Attributes:
        shape: The number of sites along x and along y.
        readout: How far beyond the exit face the field of each site is read.
    """

    shape: tuple[int, int]
    readout: float


@dataclass(frozen=True)
class Substrate:
    """Makes one half-space a thick slab, in which light adds up in power and not in amplitude.

    Attributes:
        side: Which of the scene's half-spaces is the slab.
        thickness: The slab's thickness, which matters only if it absorbs.
        behind: The medium beyond the slab's flat back face.
    """

    side: Side
    thickness: float
    behind: Medium = AIR


@dataclass(frozen=True)
class Envelope:
    """The sizes that a solver chooses its grid from.

    All structures of a study share one envelope, and so one number of grid cells: a grid that
    changed from one structure to the next would put steps into the data.

    Attributes:
        period: The largest period along x and along y.
        thicknesses: The largest thickness of each layer.
        feature: The width of the typical structure's narrowest part.
        uniform: Whether the structure is the same all along x, and all along y.
        wall_runs: For each layer, the farthest that its walls move sideways from face to face.
            It is empty if no layer has sloped walls.
        densest: Each material that varies within the study, at the point where its index is
            largest. It has the same name as the medium that it stands for.
    """

    period: Pair
    thicknesses: tuple[float, ...]
    feature: float
    uniform: tuple[bool, bool]
    wall_runs: tuple[float, ...] = ()
    densest: tuple[Medium, ...] = ()


@dataclass(frozen=True)
class Scene:
    """Layers, bottom to top, between two isotropic half-spaces. The cell is centred on the origin.

    Attributes:
        anchors: The shapes' centres, where a search for mirrors starts.
        shared_envelope: The envelope of the study that this scene belongs to.
        hexagonal: The cell is the rectangle, pitch by pitch·√3, that holds two sites of a hexagonal
            lattice. Both are drawn, so a solver may ignore this. The pattern repeats after half of
            the rectangle's diagonal, so only the orders (m, n) with an even m + n exist.
    """

    period: Pair
    below: Medium
    above: Medium
    layers: tuple[Layer, ...]
    light: Light
    macrocell: Macrocell | None = None
    anchors: tuple[Pair, ...] = ()
    shared_envelope: Envelope | None = None
    hexagonal: bool = False
    substrate: Substrate | None = None

    @property
    def media(self) -> tuple[Medium, ...]:
        """The media of the half-spaces and the layers, each once."""
        inside = (medium for layer in self.layers for medium in layer.media)
        return tuple(dict.fromkeys((self.below, self.above, *inside)))

    @property
    def source(self) -> Medium:
        """The half-space from which the light reaches the layers."""
        return self.below if self.light.side == "below" else self.above

    @property
    def incident_medium(self) -> Medium:
        """The medium in which the light's angle is measured.

        It is `source`, unless the light enters through the back face of a thick substrate.
        """
        through_back = self.substrate and self.substrate.side == self.light.side
        outermost = self.substrate.behind if self.substrate and through_back else self.source
        return self.light.measured_in or outermost

    @property
    def in_plane_wavevector(self) -> Real:
        """The incident wave's (kx, ky), as [wavelength, 2]."""
        light = self.light
        k = light.omega * self.incident_medium.index(light.omega).real
        return np.outer(k * np.sin(np.radians(light.angle)), light.axes[:, 0])

    @property
    def features(self) -> frozenset[Feature]:
        """What this scene holds that a solver must either know about or refuse."""
        found: dict[Feature, bool] = {
            "azimuth": self.light.azimuth != 0,
            "sidewall": any(layer.sloped for layer in self.layers),
            "anisotropy": any(medium.anisotropic for medium in self.media),
            "substrate": self.substrate is not None,
            "resonances": self.light.resonances is not None,
        }
        return frozenset(name for name, present in found.items() if present)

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
        period, layers = self.period, self.layers
        uniform = [all(is_strip(r.outline, axis, period) for r in self.regions) for axis in (0, 1)]
        halfway = (r for layer in layers for r in layer.section(layer.thickness / 2, period))
        feature = min((width(region.outline, period) for region in halfway), default=np.inf)
        thicknesses = tuple(layer.thickness for layer in layers)
        runs = tuple(abs(layer.wall_run) for layer in layers)
        return Envelope(
            period, thicknesses, feature, (uniform[0], uniform[1]), runs if any(runs) else ()
        )

    def at_wavelengths(self, indices: Integers) -> Self:
        """Return this scene with only some of its wavelengths."""
        wavelengths = tuple(self.light.wavelengths[at] for at in indices)
        light = replace(self.light, wavelengths=wavelengths)
        return replace(self, light=light, shared_envelope=self.envelope)

    def with_media(self, media: Mapping[Medium, Medium]) -> Self:
        """Return this scene with some media replaced, also where they are principal media."""

        def new(medium: Medium) -> Medium:
            if medium.principal and medium not in media:
                return Medium.crystal(medium.name, [*map(new, medium.principal)], medium.turn)
            return media.get(medium, medium)

        layers = tuple(layer.with_media(new) for layer in self.layers)
        return replace(self, below=new(self.below), above=new(self.above), layers=layers)

    def staircase(self, slices: int | Sequence[int]) -> Self:
        """Return this scene with each sloped layer cut into slices that have vertical walls.

        Args:
            slices: One number for every layer that slopes anywhere in the study, or a number for
                each layer. Choose them from `envelope.wall_runs`, so that all structures of a
                study get the same.
        """
        envelope = self.envelope
        runs = envelope.wall_runs or (0.0,) * len(self.layers)
        if not any(runs) and "sidewall" not in self.features:
            return self
        if isinstance(slices, int):
            slices = [
                slices if r or x.sloped else 1 for r, x in zip(runs, self.layers, strict=True)
            ]
        layers: list[Layer] = []
        thicknesses: list[float] = []
        for layer, thickest, count in zip(self.layers, envelope.thicknesses, slices, strict=True):
            layers += layer.staircase(count, self.period)
            thicknesses += [thickest / count] * count
        envelope = replace(envelope, thicknesses=tuple(thicknesses), wall_runs=())
        return replace(self, layers=tuple(layers), shared_envelope=envelope)

    def lit_from_below(self) -> Self:
        """Return this scene, mirrored in z if its light comes from above.

        Tangential E does not change, and so neither do r and t.
        """
        if self.light.side == "below":
            return self
        envelope, substrate = self.envelope, self.substrate
        return replace(
            self,
            below=self.above,
            above=self.below,
            layers=tuple(layer.flipped() for layer in self.layers[::-1]),
            light=replace(self.light, side="below"),
            shared_envelope=replace(
                envelope, thicknesses=envelope.thicknesses[::-1], wall_runs=envelope.wall_runs[::-1]
            ),
            substrate=substrate and replace(substrate, side=OPPOSITE[substrate.side]),
        )

    def transposed(self) -> Self:
        """Return this scene, light and media included, with x and y exchanged.

        At normal incidence the polarisations "x" and "y" are exchanged too. At an angle the plane
        of incidence is mirrored with the cell, so p stays p, and s changes its sign.
        """
        layers = tuple(
            replace(
                layer,
                fill=layer.fill.transformed(SWAP),
                regions=tuple(
                    Region(r.medium.transformed(SWAP), moved(r.outline, SWAP))
                    for r in layer.regions
                ),
            )
            for layer in self.layers
        )
        envelope, sites, light = self.envelope, self.macrocell, self.light
        orders = tuple(order[::-1] for order in light.orders)
        azimuth = (90.0 if light.angle else 0.0) - light.azimuth
        return replace(
            self,
            period=self.period[::-1],
            layers=layers,
            light=replace(light, orders=orders, azimuth=azimuth),
            macrocell=sites and replace(sites, shape=sites.shape[::-1]),
            anchors=tuple(anchor[::-1] for anchor in self.anchors),
            shared_envelope=replace(
                envelope, period=envelope.period[::-1], uniform=envelope.uniform[::-1]
            ),
        )
