"""Sorts a scene's layers, transforms their shapes, and finds the symmetry that they share."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from metafarm.common.arrays import Complex, Flags, Pair, Real
from metafarm.scene import Layer, Medium, Scene
from metafarm.scene.symmetry import MAX_CANDIDATES
from metafarm.solvers.layered.films import Films
from metafarm.solvers.layered.section import Slab
from metafarm.solvers.rcwa.basis import OPERATIONS, Expansion, Operation, Sector
from metafarm.solvers.rcwa.patterns import normal_tables, shape_table, shifted
from metafarm.solvers.rcwa.permittivity import LayerMatrices, Pattern

SAME = 1e-8  # Fourier coefficients of a shape that differ by less than this count as equal


@dataclass(frozen=True)
class Stack:
    """A scene that is lit from below, with its layers in three groups, each bottom to top.

    Attributes:
        core: The layers that need matrices: from the first patterned or anisotropic one to the
            last. There is always at least one, which may have no thickness.
        lower, upper: The uniform, isotropic layers under and over the core.
        media: The media that `lower`, `upper` and `end` refer to. The first is the source.
        end: The medium beyond the last layer that light can reach.
    """

    scene: Scene
    core: tuple[Layer, ...]
    lower: tuple[Slab, ...]
    upper: tuple[Slab, ...]
    media: tuple[Medium, ...]
    end: int

    @classmethod
    def of(cls, scene: Scene) -> Stack:
        """Sort the layers of a scene that is lit from below and has vertical walls."""
        layers, end = [], scene.above
        for layer in (_simplified(layer, scene.period) for layer in scene.layers):
            if layer.fill.pec and not layer.regions:
                end = layer.fill
                break
            if layer.thickness:
                layers.append(layer)
        needed = [at for at, layer in enumerate(layers) if not is_plain(layer)]
        first, last = (needed[0], needed[-1] + 1) if needed else (0, 0)
        media = (scene.below, *(layer.fill for layer in layers[:first] + layers[last:]), end)
        slabs = [
            Slab(layer.thickness, np.array([1 + at]))
            for at, layer in enumerate(layers[:first] + layers[last:])
        ]
        core = tuple(layers[first:last]) or (Layer(0.0, Medium("nothing")),)
        return cls(scene, core, tuple(slabs[:first]), tuple(slabs[first:]), media, len(media) - 1)

    @property
    def oblique(self) -> bool:
        return self.scene.light.angle != 0

    @property
    def plane(self) -> Pair:
        """The direction of the zeroth order's p channel. At normal incidence it is x."""
        x, y = self.scene.light.axes[:, 0] if self.oblique else (1.0, 0.0)
        return x, y

    def bloch(self, omega: Real) -> Real:
        """The incident wave's in-plane wavenumber."""
        index = np.sqrt(self.scene.incident_medium.permittivity(omega) + 0j).real
        return omega * index * np.sin(np.radians(self.scene.light.angle))

    def films(self, omega: Real, k: Real, is_p: Flags) -> Films:
        """Return the plane waves with in-plane wavenumbers `k`, given as [frequency, wave]."""
        eps = np.array([medium.permittivity(omega) for medium in self.media], complex).T
        eps[:, 0] = np.sqrt(eps[:, 0]).real ** 2  # the incident wave needs a clear medium
        pec = np.array([medium.pec for medium in self.media])
        return Films(eps[:, None], pec, omega[:, None], k**2, is_p)


def is_plain(layer: Layer) -> bool:
    """Whether a layer is uniform and isotropic, so that it couples no channels."""
    return not layer.regions and not layer.fill.anisotropic


def _simplified(layer: Layer, period: Pair) -> Layer:
    """Drop a layer's empty regions. A region that covers the whole cell becomes its fill."""
    area = period[0] * period[1]
    regions = tuple(region for region in layer.regions if region.outline.area > 1e-12 * area)
    for region in regions:
        if region.outline.area > (1 - 1e-12) * area:
            return Layer(layer.thickness, region.medium)
    return replace(layer, regions=regions)


@dataclass(frozen=True)
class Geometry:
    """The Fourier tables of a core's layers. They depend on neither the wavelength nor the angle.

    Attributes:
        patterns: Each layer's tables, or None if it is uniform.
        origin: The point that the tables' phases refer to, which is the centre of any symmetry.
        symmetries: The operations that leave every layer unchanged.
        square: Whether the layers are also unchanged when x and y are exchanged.
    """

    patterns: tuple[Pattern | None, ...]
    origin: Pair
    symmetries: tuple[Operation, ...]
    square: bool
    _matrices: dict[Sector, list[LayerMatrices]] = field(default_factory=dict)

    def matrices(self, sector: Sector) -> list[LayerMatrices]:
        """Return each layer's matrices in a sector."""
        if sector not in self._matrices:
            self._matrices[sector] = [LayerMatrices(p, sector) for p in self.patterns]
        return self._matrices[sector]


def find_geometry(stack: Stack, expansion: Expansion, *, symmetry: bool) -> Geometry:
    """Return the tables of a stack's core, out to twice the expansion's highest orders."""
    scene = stack.scene
    return _geometry(stack.core, scene.period, scene.anchors, expansion.last, symmetry)


# Consecutive scenes often differ only in their light, as in a sweep of the angle. Each has a usual
# and a coarser truncation.
@lru_cache(2)
def _geometry(
    core: tuple[Layer, ...],
    period: Pair,
    anchors: tuple[Pair, ...],
    highest: tuple[int, int],
    symmetry: bool,
) -> Geometry:
    last = 2 * highest[0], 2 * highest[1]
    tables = [shape_table(r.outline, period, last) for layer in core for r in layer.regions]
    shapes = np.reshape(tables, (-1, 2 * last[0] + 1, 2 * last[1] + 1))
    crystals = [medium for layer in core for medium in layer.media if medium.anisotropic]
    allowed = OPERATIONS if symmetry else OPERATIONS[:1]
    if any(medium.turn % 90 for medium in crystals):
        allowed = allowed[::3]

    origin, symmetries = (0.0, 0.0), allowed[:1]
    for centre in _centres(anchors):
        moved = shifted(shapes, period, centre)
        found = tuple((x, y) for x, y in allowed if _equal(moved[:, ::x, ::y], moved))
        if len(found) > len(symmetries):
            origin, symmetries = centre, found
        if symmetries == allowed:
            break
    shapes = shifted(shapes, period, origin)
    square = len(symmetries) == 4 and period[0] == period[1] and last[0] == last[1]
    square = square and not crystals and _equal(shapes.swapaxes(1, 2), shapes)

    # A function that a half turn leaves unchanged has real coefficients.
    kind = np.real if (-1, -1) in symmetries else np.asarray
    parts = np.split(shapes, np.cumsum([len(layer.regions) for layer in core])[:-1])
    patterns = tuple(
        Pattern(kind(part), kind(normal_tables(part, period))) if len(part) else None
        for part in parts
    )
    return Geometry(patterns, origin, symmetries, square)


def _centres(anchors: tuple[Pair, ...]) -> Iterator[Pair]:
    """The points that may be a centre of symmetry: a shape's, or halfway between two shapes."""
    yield 0.0, 0.0
    for x, y in anchors[:MAX_CANDIDATES]:
        yield (anchors[0][0] + x) / 2, (anchors[0][1] + y) / 2


def _equal(one: Complex, other: Complex) -> bool:
    return bool(abs(one - other).max(initial=0) < SAME)
