"""Interpolates a long vector across a band by a rational function, from as few samples as will do.

All the fields of a structure share their poles, so one denominator serves every entry. It is chosen
by minimal rational interpolation (Pradovera, 2020), which needs about one sample for each pole.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from metafarm.common.arrays import Complex, Real


@dataclass(frozen=True)
class Rational:
    """The function Σ wⱼ·valuesⱼ/(x − nodesⱼ) / Σ wⱼ/(x − nodesⱼ), which is exact at its nodes.

    Attributes:
        nodes: Distinct points, of order 1.
        values: The samples, with the node as the first axis.
    """

    nodes: Real
    values: Complex

    @cached_property
    def _triangle(self) -> Complex:
        """A small matrix whose columns have the same lengths and angles as the samples."""
        return np.linalg.qr(self.values.reshape(len(self.nodes), -1).T, mode="r")

    @cached_property
    def weights(self) -> Complex:
        """The weights with which the samples come closest to cancelling each other."""
        sizes = np.linalg.norm(self._triangle, axis=0)
        return np.linalg.svd(self._triangle / sizes)[2][-1].conj() / sizes

    def shares(self, x: Real) -> Complex:
        """Return how much of each sample the function has at each x, as [x, node]."""
        distance = x[:, None] - self.nodes
        on_node = distance == 0
        if on_node.any(axis=1).all():
            return on_node * 1.0
        terms = self.weights / np.where(on_node, 1, distance)
        terms = np.where(on_node.any(axis=1, keepdims=True), on_node, terms)
        return terms / terms.sum(axis=1, keepdims=True)

    def doubt(self, x: Real) -> Real:
        """Return a number in proportion to the likely error at each x, which must not be a node."""
        terms = self.weights / (x[:, None] - self.nodes)
        return np.linalg.norm(terms @ self._triangle.T, axis=1) / abs(terms.sum(axis=1)) ** 2

    @cached_property
    def poles(self) -> Complex:
        # After x → 1/(x − shift), the roots of the denominator are ordinary eigenvalues, with one
        # more at zero.
        shift = 3j
        inverted = 1 / (self.nodes - shift)
        weights = self.weights * inverted
        roots = np.linalg.eigvals(np.diag(inverted) - np.outer(weights / weights.sum(), inverted))
        roots = roots[np.argsort(abs(roots))[1:]]
        return shift + 1 / roots[roots != 0]

    def residue_shares(self, poles: Complex) -> Complex:
        """Return how much of each sample each pole's residue has, as [pole, node]."""
        inverse = 1 / (poles[:, None] - self.nodes)
        return -self.weights * inverse / (inverse**2 @ self.weights)[:, None]
