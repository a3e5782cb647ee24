"""The diffraction orders as a mesh holds them."""

from dataclasses import dataclass

import numpy as np

from metafarm.arrays import Complex, Integers, Real
from metafarm.solvers.layered.mesh import Mesh


@dataclass(frozen=True)
class Orders:
    """The modes of a uniform medium on a mesh, which are the same in every such medium.

    The first modes are the diffraction orders in `numbers`, with their exact wavenumbers, so an
    order's cut-off lies exactly where it should. The rest are evanescent, and shape the near field.

    Attributes:
        ku: Each mode's wavenumber across the lines.
        at_points, at_nodes: Unitary matrices, with one mode in each column.
    """

    numbers: Integers
    ku: Real
    at_points: Complex
    at_nodes: Complex


def find_orders(mesh: Mesh, bloch: float, reach: float) -> Orders:
    """The modes for a Bloch wavenumber. Those with |ku| up to `reach` become exact orders."""
    left, ku, right = np.linalg.svd(mesh.derivative(bloch))
    at_points, ku, at_nodes = -1j * left[:, ::-1], ku[::-1].copy(), right[::-1].conj().T + 0j

    spacing = 2 * np.pi / mesh.period
    last = int((reach + abs(bloch)) / spacing) + 3
    numbers = np.arange(-last, last + 1)
    numbers = numbers[np.argsort(abs(bloch + spacing * numbers), kind="stable")]
    exact = bloch + spacing * numbers
    count = np.count_nonzero(abs(exact) <= reach)
    # Two orders of nearly equal |ku| are mixed on the mesh, so they cannot be parted.
    count += abs(exact[count]) - abs(exact[count - 1]) < spacing / 2

    ku[:count] = exact[:count]
    for modes, places, weights in (
        (at_points, mesh.points, mesh.point_weights),
        (at_nodes, mesh.nodes, mesh.node_weights),
    ):
        waves = np.sqrt(weights)[:, None] * np.exp(1j * np.outer(places, exact[:count]))
        # The rotation of the modes that brings them closest to the plane waves.
        before, _, after = np.linalg.svd(modes[:, :count].conj().T @ waves)
        modes[:, :count] = modes[:, :count] @ (before @ after)
    return Orders(numbers[:count], ku, at_points, at_nodes)
