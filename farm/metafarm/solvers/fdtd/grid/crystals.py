"""Anisotropic media on the grid.

Each component of E has its own coefficients, so a diagonal tensor needs nothing more. A crystal
that is turned about z also has an xy entry. The kernels step that entry as a real constant, in the
same way as the coupling at a slanted wall, and `bands.py` splits the band until that is accurate.
"""

import numpy as np

from metafarm.common.arrays import Complex, Real
from metafarm.scene import Medium
from metafarm.solvers.fdtd.grid.basis import EPS_INF, Basis


def is_turned(medium: Medium) -> bool:
    """Whether a medium's ε has an xy entry."""
    first, second, _ = medium.principal or (medium,) * 3
    return first != second and medium.turn % 90 != 0


def crystal_coefficients(tensor: Complex, basis: Basis) -> tuple[Real, Real]:
    """Fit a permittivity tensor, given as [frequency, 3, 3].

    Returns:
        The `Basis` coefficients as [coefficient, component], and the xx, yy and xy parts of ε∞.
    """
    (xx, xy), (_, yy) = tensor[:, :2, :2].real.mean(axis=0).round(12)
    # The birefringence is set aside as a constant, positive tensor, and only the rest is fitted.
    # So ε∞ is at least 1 along every direction, which the time step relies on.
    half = (xx - yy) / 2
    aside = np.array([np.hypot(half, xy) + half, np.hypot(half, xy) - half, 0]) * bool(xy)
    diagonal = tensor.diagonal(axis1=1, axis2=2).T - aside[:, None]
    values = np.vstack([basis.fit(row[None]) for row in diagonal]).T
    values[EPS_INF] += aside
    xx, yy, _ = values[EPS_INF]
    # The kernels divide by this coefficient, so it is one over the inverse tensor's diagonal.
    values[EPS_INF, :2] -= xy**2 / yy, xy**2 / xx
    return values, np.array([xx, yy, xy])


def inverse(tensor: Complex) -> Complex:
    """Invert symmetric 2 by 2 tensors, whose xx, yy and xy parts lie along the first axis."""
    xx, yy, xy = tensor
    return np.array([yy, xx, -xy]) / (xx * yy - xy**2)


def mixed_inverse(tensors: Complex, fractions: Real, normals: Real) -> Complex:
    """Return the effective 1/ε of cells that a wall crosses, by Kottke's rule for tensors.

    Args:
        tensors: The xx, yy and xy parts of ε, as [part, material, frequency].
        fractions: Each material's share, as [cell, material].
        normals: The mean xx, yy and xy products of the wall's normal, as [part, cell].

    Returns:
        The xx, yy and xy parts, as [part, cell, frequency].
    """
    # The products describe two perpendicular walls, of which one counts only at a corner.
    half = (normals[0] - normals[1]) / 2
    angle, weight = np.arctan2(normals[2], half) / 2, 0.5 + np.hypot(half, normals[2])[:, None]
    main, other = (_across_wall(tensors, fractions, angle + turn) for turn in (0, np.pi / 2))
    return weight * main + (1 - weight) * other


def _across_wall(tensors: Complex, fractions: Real, angle: Real) -> Complex:
    """The exact 1/ε of fine layers whose normal makes `angle` with x. D·n and E·t are uniform."""
    nn, tt, nt = _rotated(tensors[:, None], angle[:, None, None])
    series, skew, parallel = (
        (part * fractions[..., None]).sum(axis=1) for part in (1 / nn, nt / nn, tt - nt**2 / nn)
    )
    found = np.array([series + skew**2 / parallel, 1 / parallel, -skew / parallel])
    return _rotated(found, -angle[:, None])


def _rotated(tensor: Complex, angle: Real) -> Complex:
    """A tensor's three parts along axes that are turned counter-clockwise by `angle`."""
    xx, yy, xy = tensor
    mean, half, cos, sin = (xx + yy) / 2, (xx - yy) / 2, np.cos(2 * angle), np.sin(2 * angle)
    along = half * cos + xy * sin
    return np.array([mean + along, mean - along, xy * cos - half * sin])
