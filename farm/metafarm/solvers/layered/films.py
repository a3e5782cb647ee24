"""Carries plane waves through uniform layers, exactly."""

from collections.abc import Sequence

import numpy as np

from metafarm.common.arrays import Complex, Flags, Integers, Real
from metafarm.solvers.layered.section import Section, Slab

CONDUCTOR = 1e10j  # the admittance of a perfect conductor: huge, and with no loss


class Films:
    """A set of plane waves in a section's uniform media.

    Args:
        section: The structure.
        at: The index of the wavelength, or an array of one index for each wave.
        along: Each wave's squared wavenumber in the plane of the layers.
        is_p: Whether each wave is p-polarised. The others are s-polarised.
    """

    def __init__(self, section: Section, at: int | Integers, along: Real, is_p: Flags) -> None:
        self.section, self.at, self.along, self.is_p = section, at, along, is_p
        self.omega = section.omega[at]

    def wave(self, medium: int, loss: float = 1e-14) -> tuple[Complex, Complex]:
        """Each wave's kz and admittance in a medium.

        `loss` is added to ε. It picks the decaying root, and keeps an order at its cut-off finite.
        """
        eps = self.section.eps[self.at, medium] + 1j * loss
        kz = np.sqrt(self.omega**2 * eps - self.along)
        return kz, np.where(self.is_p, self.omega * eps / kz, kz / self.omega)

    def half_space(self, medium: int) -> Complex:
        """Each wave's admittance in a half-space, which may be a perfect conductor."""
        if self.section.pec[medium]:
            return np.full(self.along.shape, CONDUCTOR)
        return self.wave(medium)[1]

    def through(self, slabs: Sequence[Slab], load: Complex | complex) -> tuple[Complex, Complex]:
        """Look through uniform slabs, nearest first, at the admittance `load` beyond them.

        Returns:
            The admittance at the near face, and E at the far face over E at the near face. Only
            decaying exponentials occur, so opaque layers of any thickness are safe.
        """
        transfer = np.ones(self.along.shape, complex)
        load = load * transfer
        for slab in reversed(slabs):
            kz, own = self.wave(slab.media[0])
            odd = -np.expm1(2j * kz * slab.thickness) / 2
            near = 1 - odd + odd * load / own
            transfer = transfer * np.exp(1j * kz * slab.thickness) / near
            load = (odd * own + (1 - odd) * load) / near
        return load, transfer
