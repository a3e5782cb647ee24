"""A layer's permittivity as matrices that act on the Fourier coefficients of E.

Multiplying two truncated Fourier series converges slowly where both functions jump. At a wall, E
along the wall is continuous, so its D follows from the plain matrix [ε]. Across the wall D is
continuous instead, and follows from [1/ε]⁻¹ (Li's inverse rule). The field of wall normals says
where each rule applies.

Dz jumps at a wall, so it has a tail of orders beyond the truncation. That tail drives a small Ez of
its own, which is added back to first order: an order of wavenumber k answers Dz with
Ez = (ω/k)²·Dz, and [ε²] − [ε]² sums over the orders that are left out.
"""

from dataclasses import dataclass

import numpy as np

from metafarm.common.arrays import Complex, Real
from metafarm.solvers.rcwa.basis import Sector

# The mean of (K/k)² over the orders k beyond the cut K. It is 1/3 for a lone wall in a smooth
# field, and more where the field itself has high orders, as it does in a dense dielectric.
TAIL = 0.5


@dataclass(frozen=True)
class Pattern:
    """The tables of one patterned layer.

    Attributes:
        shapes: Each region's table, as [region, x order, y order].
        normals: The tables of nx² and nx·ny.
    """

    shapes: Complex
    normals: Complex


@dataclass(frozen=True)
class Permittivity:
    """Matrices over a sector's leaders, at one frequency and for light from any direction.

    Attributes:
        xx, xy, yx, yy: Give (Dx, Dy) from (Ex, Ey).
        inverse_z: Gives Ez from Dz.
    """

    xx: Complex
    xy: Complex
    yx: Complex
    yy: Complex
    inverse_z: Complex

    def in_channels(self, sector: Sector, units: Real) -> tuple[Complex, Complex]:
        """Return the in-plane matrix over a sector's unknowns, and `inverse_z` over its p channels.

        Args:
            sector: The sector that these matrices belong to.
            units: The direction of each leader's p channel, as [leader, (x, y)].
        """
        cos, sin = units.T
        p, s = sector.leader_of[sector.is_p], sector.leader_of[~sector.is_p]
        x, y = (
            np.hstack([(one * cos + other * sin)[:, p], (other * cos - one * sin)[:, s]])
            for one, other in ((self.xx, self.xy), (self.yx, self.yy))
        )
        cos, sin = cos[:, None], sin[:, None]
        in_plane = np.vstack([(cos * x + sin * y)[p], (cos * y - sin * x)[s]])
        return sector.to_real(in_plane), sector.to_real(self.inverse_z[p][:, p])


class LayerMatrices:
    """Builds one layer's `Permittivity` in one sector, at any wavelength.

    The shapes' matrices are made once. Those that depend on the materials are kept for as long as
    the materials stay the same, which without dispersion is for all wavelengths and angles.

    Args:
        pattern: The layer's tables, or None for a uniform layer.
        sector: The basis.
    """

    def __init__(self, pattern: Pattern | None, sector: Sector) -> None:
        self.sector, self.pattern = sector, pattern
        self._kept: tuple[bytes, tuple[Complex, ...]] | None = None
        if pattern:
            self.shapes = np.array([sector.convolutions(t, "xyz") for t in pattern.shapes])
            self.nxx, across = sector.convolutions(pattern.normals[0], "xy")
            self.nyy = np.diag(sector.present["y"]) - across
            self.nxy = sector.convolutions(pattern.normals[1], "y")[0]

    def at(self, tensors: Complex, resolution: float) -> Permittivity:
        """Return the matrices for one frequency.

        Args:
            tensors: The media's ε as [medium, 3, 3], with the fill first.
            resolution: The wavenumber at which the orders are cut off, over ω.
        """
        key, along_z = tensors.tobytes(), tensors[:, 2, 2]
        if not self._kept or self._kept[0] != key:
            self._kept = key, self._build(tensors if tensors.imag.any() else tensors.real)
        xx, xy, yx, yy, z, tail = self._kept[1]
        # In a good metal the first order would overshoot, so the contrast limits its weight.
        weight = 1 / (1 + resolution**2 / TAIL + 2 * abs(along_z - along_z[0]).max())
        return Permittivity(xx, xy, yx, yy, np.linalg.inv(z + weight * tail))

    def _build(self, tensors: Complex) -> tuple[Complex, ...]:
        """Return the four in-plane matrices, [ε] along z, and [ε²] − [ε]² along z."""
        values = tensors.diagonal(0, 1, 2)
        x, y, z = (self._plain(values[:, axis], axis) for axis in range(3))
        tail = self._plain(values[:, 2] ** 2, 2) - z @ z
        # A crystal with an xy entry leaves no mirror, so Ex and Ey then have the same basis.
        mixing = self._plain(tensors[:, 0, 1], 0)
        if not self.pattern:
            return x, mixing, mixing, y, z, tail
        if tensors[:, 0, 1].any():
            (xx, xy), (yx, yy) = self._crystal_gaps(tensors)
            return x - xx, mixing - xy, mixing - yx, y - yy, z, tail

        # Across the walls, these gaps turn the plain rule into the inverse rule. Both orders of
        # each product are averaged, which conserves energy exactly.
        gap_x, gap_y = (
            plain - np.linalg.inv(self._plain(1 / values[:, axis], axis))
            for axis, plain in enumerate((x, y))
        )
        xx, yy, xy = gap_x @ self.nxx, gap_y @ self.nyy, gap_x @ self.nxy + self.nxy @ gap_y
        if np.isrealobj(values) or np.isrealobj(self.shapes):
            # The matrices are Hermitian or symmetric, so the other order is a transpose.
            flip = np.conj if np.isrealobj(values) else np.asarray
            xx, yy, yx = xx + flip(xx.T), yy + flip(yy.T), flip(xy.T)
        else:
            nyx = self.nxy.conj().T
            xx, yy, yx = xx + self.nxx @ gap_x, yy + self.nyy @ gap_y, gap_y @ nyx + nyx @ gap_x
        return x - xx / 2, -xy / 2, -yx / 2, y - yy / 2, z, tail

    def _crystal_gaps(self, tensors: Complex) -> Complex:
        """Return what to take from [ε] where a crystal has an xy entry, as [2, 2] matrices.

        At a wall with the normal n, the continuous D is n·ε·E. The exact rule for such a wall is
        found for four directions of n, and interpolated between them.
        """
        diagonal = 2 * self.nxy @ self.nxy
        shares = {
            (1, 0): self.nxx - diagonal,
            (0, 1): self.nyy - diagonal,
            (1, 1): diagonal + self.nxy,
            (1, -1): diagonal - self.nxy,
        }
        total = 0
        for normal, share in shares.items():
            pull = (tensors[:, :2, :2] @ normal).T
            across = normal @ pull
            ratios = np.array([self._plain(part / across, 0) for part in pull])
            plain = np.array([[self._plain(a * b / across, 0) for b in pull] for a in pull])
            gap = plain - (ratios @ np.linalg.inv(self._plain(1 / across, 0)))[:, None] @ ratios
            total = total + (gap @ share + share @ gap) / 2
        return np.asarray(total)

    def _plain(self, values: Complex, axis: int) -> Complex:
        """Return the matrix that multiplies a component of E by each medium's value.

        A leader that lacks the component gets the fill's value, which keeps the matrix invertible.
        """
        fill = values[0] * np.eye(len(self.sector.leaders))
        if not self.pattern:
            return fill
        return fill + np.tensordot(values[1:] - values[0], self.shapes[:, axis], 1)
