"""Low-loss metals, such as gold and silver, on the grid.

Averaging would give some cells a small negative ε, and each of those rings with a plasmon that the
real wall does not have. So every edge is either metal or dielectric, by whether its nodes are in
the metal, and the wall's true place is kept in two other ways. A metal edge also carries the
current of the slivers beside it, and an edge that leaves the metal is a shorter capacitor.
"""

import numpy as np

from metafarm.common.arrays import Flags, Real
from metafarm.scene import Medium, Scene

INSIDE = 0.35  # a node belongs to the metal if more than this share of its cell is metal
SHORTEST = 0.1  # the shortest capacitor, in cells; a shorter one would resonate with the metal
# The grid cannot resolve the field's singularity at a right-angled metal corner, and finds too much
# capacitance there. With this factor on one edge, it gives the exact static field r^(2/3).
CORNER = 0.63
# The (y, x) steps to the edges that lie beside an Ex, an Ey and an Ez.
BESIDE = (
    [(1, 0), (-1, 0)],
    [(0, 1), (0, -1)],
    [(j, i) for j in (-1, 0, 1) for i in (-1, 0, 1) if i or j],
)


def is_plasmonic(medium: Medium, omega: Real) -> bool:
    """Whether a medium is a metal of low loss somewhere in the band, as gold and silver are."""
    eps = medium.permittivity(omega)
    return bool((eps.real < -1.5 * eps.imag).any())


def is_damped(scene: Scene) -> bool:
    """Whether a patterned layer has a lossy metal, which leaves no resonance sharp."""
    omega = scene.light.omega
    patterned = {medium for layer in scene.layers if layer.regions for medium in layer.media}
    return any(
        m.is_opaque(omega).all() and not m.pec and not is_plasmonic(m, omega) for m in patterned
    )


def add_metal(values: Real, metal: Real, shares: list[Real]) -> tuple[Real, Flags]:
    """Lay a metal on a slab, given its coefficients and its share of each component's cell.

    Returns:
        The new coefficients, and which x and y edges leave the metal.
    """
    inside, components, leaving = shares[2] > INSIDE, [], []
    for axis, share in enumerate(shares):
        other_end = np.roll(inside, -1, 1 - axis) if axis < 2 else inside
        weight = _gathered(share, inside & other_end, BESIDE[axis])
        mixed = values[:, axis] * (1 - np.minimum(weight, 1)) + metal[:, None, None] * weight
        shortened = values[:, axis] / np.maximum(1 - share, SHORTEST)
        leaving.append(inside ^ other_end)
        components.append(np.where(leaving[-1], shortened, mixed))
    return np.stack(components, axis=1), np.array(leaving[:2])


def _gathered(share: Real, metal: Flags, steps: list[tuple[int, int]]) -> Real:
    """Move each other edge's share to the metal edges beside it, mostly to the nearest."""
    pull = np.array([np.roll(metal, (-j, -i), (0, 1)) / (i * i + j * j) ** 2 for j, i in steps])
    given = pull / np.maximum(pull.sum(axis=0), 1e-30) * (share * ~metal)
    moved = [np.roll(part, step, (0, 1)) for part, step in zip(given, steps, strict=True)]
    return share * metal + np.sum(moved, axis=0)
