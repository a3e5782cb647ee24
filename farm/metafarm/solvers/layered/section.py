"""Reduces a scene to its cross-section: which material lies between which walls, layer by layer."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import shapely

from metafarm.common.arrays import Complex, Flags, Integers, Pair, Real
from metafarm.scene import Layer, Scene
from metafarm.scene.cell import Order

SAME_WALL = 1e-9  # edges that are closer than this share of the period differ only by rounding


@dataclass(frozen=True)
class Slab:
    """One layer. `media` holds each interval's material, as a column of `Section.eps`."""

    thickness: float
    media: Integers

    @cached_property
    def uniform(self) -> bool:
        return bool((self.media == self.media[0]).all())


@dataclass(frozen=True)
class Section:
    """A scene that is lit from below, cut across its lines.

    Attributes:
        axis: The axis that u lies along: 0 for lines along y, and 1 for lines along x.
        walls: The positions along u at which any layer changes material. Interval i runs from
            wall i to the next one, and the last interval wraps round the period.
        slabs: The layers that light can reach, bottom to top. One of no thickness is a `pec` sheet.
        end: The index of the medium beyond the last slab.
        eps: The permittivity as [wavelength, medium]. The source is medium 0, and has no loss.
        pec: Which media are perfect conductors.
        omega, bloch: The light's angular frequency and in-plane wavenumber, at each wavelength.
        plane: The unit vector along the plane of incidence, as its parts along u and along v.
        orders: The diffraction orders whose power is wanted.
    """

    axis: int
    period: float
    walls: Real
    slabs: tuple[Slab, ...]
    end: int
    eps: Complex
    pec: Flags
    omega: Real
    bloch: Real
    plane: Pair
    orders: tuple[Order, ...]

    @cached_property
    def widths(self) -> Real:
        return np.diff(self.walls, append=self.walls[0] + self.period)

    @cached_property
    def patterned(self) -> list[int]:
        """The indices of the slabs that hold more than one material."""
        return [at for at, slab in enumerate(self.slabs) if not slab.uniform]

    @cached_property
    def mirror(self) -> int | None:
        """An interval whose middle is a mirror plane of every layer, if there is one."""
        table, steps = np.array([slab.media for slab in self.slabs]), np.arange(len(self.walls))
        # A mirror cannot lie on a wall, so the walls come in pairs.
        for at in range(len(steps) // 2 if len(steps) % 2 == 0 else 0):
            image = (2 * at - steps) % len(steps)
            equal = abs(self.widths[image] - self.widths).max() <= SAME_WALL * self.period
            if equal and (table[:, image] == table).all():
                return at
        return None

    @property
    def conical(self) -> bool:
        """Whether p and s light are coupled, because neither has E or H wholly along the lines."""
        return bool(self.plane[1] and (self.plane[0] or self.bloch.any()))

    @property
    def tm_polarization(self) -> int:
        """Which polarisation has E across the lines, if the light is not conical: 0 for p."""
        return int(not self.plane[0])

    @property
    def crossing(self) -> bool:
        """Whether the light travels across the lines, so that its orders change with wavelength."""
        return bool(self.plane[0] and self.bloch.any())

    @cached_property
    def plasmonic(self) -> Flags:
        """The wavelengths at which a sharp corner may hold plasmons.

        That needs a metal of low loss whose −ε is at most about three times a dielectric's ε.
        """
        media = [np.array([0]), *(slab.media for slab in self.slabs), np.array([self.end])]
        found = np.zeros(len(self.omega), bool)
        for at in self.patterned:
            # The materials of this slab, and of what lies directly under and over it.
            eps = self.eps[:, np.hstack(media[at : at + 3])]
            densest = eps.real.max(axis=1, keepdims=True)
            found |= ((eps.imag < -eps.real / 2) & (-eps.real < 4 * densest)).any(axis=1)
        return found

    def detuned(self, share: float) -> Section:
        """The same structure and materials, at frequencies that are higher by `share`."""
        return replace(self, omega=self.omega * (1 + share), bloch=self.bloch * (1 + share))

    @cached_property
    def wave_index(self) -> Real:
        """The refractive index as [wavelength, medium], or 1 where no wave travels, as in metal."""
        index = np.sqrt(self.eps)
        return np.where((index.imag < index.real / 2) & ~self.pec, np.maximum(index.real, 1), 1)


def cross_section(scene: Scene) -> Section:
    """The cross-section of a scene that is uniform along x or y, lit from either side."""
    scene = scene.lit_from_below()
    axis = 0 if scene.envelope.uniform[1] else 1
    period, media = scene.period[axis], scene.media
    pec = np.array([medium.pec for medium in media])

    edges = [_spans(region.outline, axis).ravel() for region in scene.regions]
    walls = np.sort(np.hstack([-period / 2, *edges]))
    walls = walls[np.diff(walls, append=period / 2) > SAME_WALL * period]
    middles = walls + np.diff(walls, append=period / 2) / 2

    slabs, end = [], media.index(scene.above)
    for layer in scene.layers:
        filling = _filling(layer, middles, axis, scene)
        if pec[filling].all():
            end = filling[0]
            break
        if layer.thickness or pec[filling].any():
            slabs.append(Slab(layer.thickness, filling))

    table = np.array([slab.media for slab in slabs], int).reshape(-1, len(walls))
    changes = (table != np.roll(table, 1, axis=1)).any(axis=0)
    changes[0] |= not changes.any()

    # A layer of the source's own material keeps its loss, so the source has a column to itself.
    eps = np.array([medium.permittivity(scene.light.omega) for medium in media], complex).T
    eps = np.column_stack([np.sqrt(eps[:, 0]).real ** 2, eps])
    slabs = [Slab(slab.thickness, slab.media[changes] + 1) for slab in slabs]
    direction = scene.light.axes[:, 0]
    plane = direction[axis], direction[1 - axis]
    light = scene.light.omega, scene.in_plane_wavevector @ direction, plane, scene.light.orders
    pec = np.append(False, pec)
    return Section(axis, period, walls[changes], tuple(slabs), end + 1, eps, pec, *light)


def _spans(outline: shapely.Geometry, axis: int) -> Real:
    """Where each strip of an outline starts and ends along `axis`, as [strip, 2]."""
    parts = shapely.get_parts(outline)
    return shapely.bounds(parts[~shapely.is_empty(parts)])[:, [axis, axis + 2]]


def _filling(layer: Layer, positions: Real, axis: int, scene: Scene) -> Integers:
    filling = np.full(len(positions), scene.media.index(layer.fill))
    for region in layer.regions:
        for start, stop in _spans(region.outline, axis):
            filling[(start < positions) & (positions < stop)] = scene.media.index(region.medium)
    return filling
