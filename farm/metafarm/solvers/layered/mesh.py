"""The spectral elements across a grating's period, which all its layers share.

The field is singular at the corners of a strip, so the elements shrink geometrically toward each
wall while their polynomial degree falls. The error then falls exponentially with the mesh's level.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.polynomial import legendre

from metafarm.arrays import Complex, Flags, Integers, Real
from metafarm.solvers.layered.section import Section

GROWTH = 5.0  # the ratio of the distances of successive cuts from their wall
WIDEST = 16.0  # radians of phase across one element
SMALLEST = 1e-10  # the narrowest element that double precision can use, in wavelengths


@dataclass(frozen=True)
class Mesh:
    """Elements of given widths and degrees, each within one interval of the section.

    E along the lines is continuous, and is held at each element's Gauss-Lobatto nodes. E across the
    lines jumps at a wall, and is held at Gauss points. Each value is scaled by the root of its
    quadrature weight, so that power is a plain dot product. An element of degree p owns p of each:
    its last node belongs to the next element.
    """

    period: float
    widths: Real
    degrees: Integers
    intervals: Integers

    @property
    def size(self) -> int:
        return int(self.degrees.sum())

    @cached_property
    def _starts(self) -> Integers:
        return np.cumsum(self.degrees) - self.degrees

    def _gather(self, name: str) -> Real:
        return np.hstack([getattr(_element(p), name)[:p] for p in self.degrees])

    def _positions(self, name: str) -> Real:
        left = np.repeat(np.cumsum(self.widths) - self.widths, self.degrees)
        return left + np.repeat(self.widths, self.degrees) * self._gather(name)

    @cached_property
    def nodes(self) -> Real:
        return self._positions("nodes")

    @cached_property
    def points(self) -> Real:
        return self._positions("points")

    @cached_property
    def point_weights(self) -> Real:
        return np.repeat(self.widths, self.degrees) * self._gather("point_weights")

    @cached_property
    def _shares(self) -> Real:
        """The weight that each node has in each interval, as [node, interval]."""
        shares = np.zeros((self.size, self.intervals.max() + 1))
        for start, p, width, interval in zip(
            self._starts, self.degrees, self.widths, self.intervals, strict=True
        ):
            nodes = np.arange(start, start + p + 1) % self.size
            shares[nodes, interval] += width * _element(p).node_weights
        return shares

    @cached_property
    def node_weights(self) -> Real:
        return self._shares.sum(axis=1)

    def at_points(self, values: Complex) -> Complex:
        """Spread one value for each interval over the Gauss points."""
        return np.repeat(values[self.intervals], self.degrees)

    def at_nodes(self, values: Complex) -> Complex:
        """Spread one value for each interval over the nodes. A wall's node gets a weighted mean."""
        return self._shares @ values / self.node_weights

    def outside(self, conducting: Flags) -> tuple[Flags, Flags]:
        """Which points, and which nodes, touch none of the intervals that are `conducting`."""
        return ~self.at_points(conducting), self.at_nodes(conducting) == 0

    @cached_property
    def _slopes(self) -> Real:
        slopes = np.zeros((self.size, self.size + 1))
        for start, p, width in zip(self._starts, self.degrees, self.widths, strict=True):
            slopes[start : start + p, start : start + p + 1] = _element(p).slopes / width
        weights = np.append(self.node_weights, self.node_weights[0])
        return slopes * np.sqrt(self.point_weights[:, None] / weights)

    def derivative(self, bloch: float) -> Complex:
        """The matrix of d/du, from nodes to points, for a field of Bloch wavenumber `bloch`."""
        turn = np.exp(1j * bloch * self.period) if bloch else 1.0
        matrix = self._slopes[:, :-1].astype(type(turn))
        matrix[:, 0] += turn * self._slopes[:, -1]
        return matrix


def plan_mesh(section: Section, level: int, *, crossing: bool) -> Mesh:
    """The mesh at a level of refinement, from 0 up.

    Args:
        section: A structure with at least one patterned layer.
        level: Each level raises the degrees, and adds smaller elements at the walls.
        crossing: Whether E has a part across the lines. If so, it is infinite at the corners.
    """
    omega = section.scene.light.omega
    waves = (omega[:, None] * section.wave_index).max(axis=0)
    table = np.array([slab.media for slab in section.slabs])
    wavenumbers = np.maximum(waves[table].max(axis=0), waves[[0, section.end]].max())
    first = _first_cuts(section, level, crossing)

    elements = []
    for at, (width, k) in enumerate(zip(section.widths, wavenumbers, strict=True)):
        reach = min(0.3 * width, WIDEST / k)
        left, right = (_graded(first[wall], reach) for wall in (at, (at + 1) % len(first)))
        rest = width - sum(left) - sum(right)
        count = math.ceil(k * rest / WIDEST)
        pieces = [
            *((size, rank) for rank, size in enumerate(left)),
            *[(rest / count, max(len(left), len(right)) + 1)] * count,
            *reversed([(size, rank) for rank, size in enumerate(right)]),
        ]
        elements += [(size, _degree(level, rank, k * size), at) for size, rank in pieces]
    widths, degrees, intervals = map(np.array, zip(*elements, strict=True))
    return Mesh(section.period, widths, degrees, intervals)


def _first_cuts(section: Section, level: int, crossing: bool) -> Real:
    """The width of the elements on both sides of each wall.

    They are equal because unequal ones give a metal wall plasmons that it does not have.
    """
    omega = section.scene.light.omega
    decay = (omega[:, None] * np.sqrt(abs(section.eps))).max(axis=0)
    metal = section.pec | (crossing & (section.eps.real < 0).any(axis=0))
    scale = np.minimum(section.widths, np.roll(section.widths, 1)) / 2
    sharp = np.zeros(len(scale), bool)
    for at in section.patterned:
        here = section.slabs[at].media
        before = np.roll(here, 1)
        finest = 2 / np.maximum(decay[here], decay[before])
        if crossing:
            near = [slab.thickness for slab in section.slabs[max(at - 1, 0) : at + 2]]
            finest = np.minimum(finest, 4 * min(filter(None, near), default=np.inf))
        scale = np.where(here != before, np.minimum(scale, finest), scale)
        sharp |= (here != before) & (metal[here] | metal[before])
    depth = np.where(sharp, 2 + level, 1 + level / 2 if crossing else level / 2)
    return np.maximum(scale / GROWTH**depth, SMALLEST * 2 * np.pi / omega.max())


def _graded(first: float, reach: float) -> list[float]:
    """The widths of the elements from a wall outward, as many as fit within `reach`."""
    count = max(0, math.floor(math.log(reach / first, GROWTH) + 1))
    return np.diff(first * GROWTH ** np.arange(count), prepend=0).tolist()


def _degree(level: int, rank: int, phase: float) -> int:
    """The degree of the element that is `rank` from its wall and `phase` radians wide."""
    for_corner = min(2 + rank / 2 + level / 4, 3 + level)
    for_wave = 1 + phase * (0.6 + 0.08 * level) + (1 + 0.7 * level) * min(phase, 8) ** (1 / 3)
    return math.ceil(max(for_corner, for_wave))


@dataclass(frozen=True)
class _Element:
    """Quadrature rules on 0 to 1, and the slope of each node's polynomial as [point, node]."""

    nodes: Real
    node_weights: Real
    points: Real
    point_weights: Real
    slopes: Real


@cache
def _element(degree: int) -> _Element:
    highest = legendre.Legendre.basis(degree)
    nodes = np.hstack([-1, highest.deriv().roots().real, 1])
    node_weights = 1 / (degree * (degree + 1) * highest(nodes) ** 2)
    points, point_weights = legendre.leggauss(degree)
    coefficients = np.linalg.inv(legendre.legvander(nodes, degree))
    slopes = 2 * legendre.legvander(points, degree - 1) @ legendre.legder(coefficients)
    return _Element((nodes + 1) / 2, node_weights, (points + 1) / 2, point_weights / 2, slopes)
