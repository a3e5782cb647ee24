"""The spectral elements across a grating's period, which all its layers share."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal

import numpy as np
from numpy.polynomial import legendre

from metafarm.common.arrays import Complex, Flags, Integers, Real

# The light that a mesh is for: E along the lines (te), E across them (tm), or both, coupled.
Kind = Literal["te", "tm", "conical"]


@dataclass(frozen=True)
class Mesh:
    """Elements of given widths and polynomial degrees, side by side from u = 0.

    E along the lines is continuous, and is held at each element's Gauss-Lobatto nodes. E across the
    lines jumps at a wall, and is held at Gauss points. Each value is scaled by the root of its
    quadrature weight, so that power is a plain dot product. An element of degree p owns p of each:
    its last node belongs to the next element.

    Attributes:
        folded: The mesh covers half the period, from one mirror plane to the next, and holds only
            fields whose tangential E is even. It then has one more node, at its far end.
        intervals: The interval of the section that each element lies in.
        damping: The loss, as a share of |ε|, that each element takes on to absorb corner plasmons.
    """

    kind: Kind
    period: float
    folded: bool
    widths: Real
    degrees: Integers
    intervals: Integers
    damping: Real

    @cached_property
    def size(self) -> int:
        """The number of Gauss points."""
        return int(self.degrees.sum())

    @cached_property
    def nodes(self) -> Real:
        nodes = self._positions("nodes")
        return np.append(nodes, self.period / 2) if self.folded else nodes

    @cached_property
    def points(self) -> Real:
        return self._positions("points")

    @cached_property
    def node_weights(self) -> Real:
        return self._node_shares.sum(axis=1)

    @cached_property
    def point_weights(self) -> Real:
        return self.at_points(self.widths) * self._gather("point_weights")

    def at_points(self, values: Complex) -> Complex:
        """Spread one value for each element over the Gauss points."""
        return np.repeat(values, self.degrees)

    def at_nodes(self, values: Complex) -> Complex:
        """Spread one value for each element over the nodes. A shared node gets a weighted mean."""
        return self._node_shares @ values / self.node_weights

    def free(self, conducting: Flags) -> tuple[Flags, Flags]:
        """The points and the nodes at which E is not held at zero by `conducting` elements."""
        nodes = self.at_nodes(conducting) == 0
        if self.folded and self.kind == "tm":
            nodes[[0, -1]] = False  # they hold Ez, which is odd
        return ~self.at_points(conducting), nodes

    def derivative(self, bloch: float) -> Complex:
        """The matrix of d/du, from nodes to points, for a field of Bloch wavenumber `bloch`."""
        if self.folded:
            return self._slopes
        turn = np.exp(1j * bloch * self.period) if bloch else 1.0
        matrix = self._slopes[:, :-1].astype(type(turn))
        matrix[:, 0] += turn * self._slopes[:, -1]
        return matrix

    @cached_property
    def _starts(self) -> Integers:
        return np.cumsum(self.degrees) - self.degrees

    def _gather(self, name: str) -> Real:
        return np.hstack([getattr(_element(p), name)[:p] for p in self.degrees])

    def _positions(self, name: str) -> Real:
        left = self.at_points(np.cumsum(self.widths) - self.widths)
        return left + self.at_points(self.widths) * self._gather(name)

    @cached_property
    def _node_shares(self) -> Real:
        """The weight that each node has in each element, as [node, element]."""
        shares = np.zeros((self.size + 1, len(self.widths)))
        for at, (start, p) in enumerate(zip(self._starts, self.degrees, strict=True)):
            shares[start : start + p + 1, at] = self.widths[at] * _element(p).node_weights
        if self.folded:
            return shares
        shares[0] += shares[-1]
        return shares[:-1]

    @cached_property
    def _slopes(self) -> Real:
        slopes = np.zeros((self.size, self.size + 1))
        for start, p, width in zip(self._starts, self.degrees, self.widths, strict=True):
            slopes[start : start + p, start : start + p + 1] = _element(p).slopes / width
        weights = np.resize(self.node_weights, self.size + 1)
        return slopes * np.sqrt(self.point_weights[:, None] / weights)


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
