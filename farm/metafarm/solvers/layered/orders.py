"""The diffraction orders as a mesh holds them."""

from dataclasses import dataclass

import numpy as np

from metafarm.common.arrays import Complex, Flags, Integers, Pair, Real
from metafarm.solvers.layered.mesh import Kind, Mesh


@dataclass(frozen=True)
class Orders:
    """The modes of a uniform medium on a mesh, which are the same in every such medium.

    The first modes are the diffraction orders in `numbers`, with their exact wavenumbers, so an
    order's cut-off lies exactly where it should. The rest are evanescent, and shape the near field.
    On a folded mesh, a mode is the sum of the orders m and −m.

    Attributes:
        ku: Each mode's wavenumber across the lines.
        shapes: Unitary matrices with one mode in each column: at the points for TM light, at the
            nodes for TE light, and both for conical light.
    """

    numbers: Integers
    ku: Real
    shapes: tuple[Complex, ...]

    def waves(self, kind: Kind, kv: float, plane: Pair) -> tuple[Complex, Flags]:
        """The plane waves as columns of tangential E on the mesh, and which are p-polarised.

        A wave along the normal has no plane of incidence of its own, and takes `plane`.
        """
        size = len(self.ku)
        if kind != "conical":
            return self.shapes[0], np.full(size, kind == "tm")
        across, along = self.shapes
        vectors = np.array([self.ku, np.full(size, kv)])
        vectors[:, ~vectors.any(axis=0)] = np.reshape(plane, (2, 1))
        cos, sin = vectors / np.hypot(*vectors)
        basis = np.block([[across * cos, across * sin], [along * sin, -along * cos]])
        return basis, np.arange(2 * size) < size


def find_orders(mesh: Mesh, bloch: float, reach: float) -> Orders:
    """The modes for a Bloch wavenumber. Those with |ku| up to `reach` become exact orders."""
    _, nodes = mesh.free(np.zeros(len(mesh.widths), bool))
    left, ku, right = np.linalg.svd(mesh.derivative(bloch)[:, nodes])
    # A folded mesh's matrix is not square, and leaves out the constant mode's zero.
    ku = np.append(ku, [0] * mesh.folded)[::-1].copy()

    spacing = 2 * np.pi / mesh.period
    last = int((reach + abs(bloch)) / spacing) + 3
    numbers = np.arange(0 if mesh.folded else -last, last + 1)
    numbers = numbers[np.argsort(abs(bloch + spacing * numbers), kind="stable")]
    exact = bloch + spacing * numbers
    count = np.count_nonzero(abs(exact) <= reach)
    # Two orders of nearly equal |ku| are mixed on the mesh, so they cannot be parted.
    count += abs(exact[count]) - abs(exact[count - 1]) < spacing / 2
    ku[:count] = exact[:count]

    def aligned(modes: Complex, places: Real, weights: Real) -> Complex:
        """Rotate the first modes among themselves, to lie as close as they can to the orders."""
        phases = np.outer(places, exact[:count])
        waves = np.sqrt(weights)[:, None] * (np.cos(phases) if mesh.folded else np.exp(1j * phases))
        before, _, after = np.linalg.svd(modes[:, :count].conj().T @ waves)
        return np.hstack([modes[:, :count] @ (before @ after), modes[:, count:]])

    shapes = []
    if mesh.kind != "te":
        shapes.append(aligned(-1j * left[:, ::-1], mesh.points, mesh.point_weights))
    if mesh.kind != "tm":
        shapes.append(aligned(right[::-1].conj().T, mesh.nodes, mesh.node_weights))
    return Orders(numbers[:count], ku, tuple(shapes))
