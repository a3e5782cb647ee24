"""Plane waves in a uniform, isotropic medium, and how they cross a layer of it.

A wave's state on a plane is a pair of numbers: its tangential E, and the tangential H that goes
with it, signed so that E·H* is the power that flows forwards. H is multiplied by the impedance of
free space, so the admittance H / E is 1 in vacuum at normal incidence.
"""

from functools import cached_property

import numpy as np

from metafarm.common.arrays import Complex, Flags, Real

State = tuple[Complex, Complex]  # tangential E and H
TINY_LOSS = 1e-14  # added to ε: it picks the decaying root, and keeps a grazing wave finite
CONDUCTOR = 1e10j  # the admittance of a perfect conductor: huge, and with no loss


class PlaneWaves:
    """Plane waves in one medium. The arguments are arrays that broadcast against each other.

    Along the direction of travel the waves obey the equations of a transmission line:
    dE/dz = i·series·H and dH/dz = i·shunt·E.

    Args:
        omega: The angular frequency.
        eps: The medium's permittivity at that frequency.
        across2: The square of the wavenumber in the plane of the layers.
        is_p: Whether a wave is p-polarised (TM). The others are s-polarised (TE).
        loss: An imaginary part that is added to ε.

    Attributes:
        kz: The wavenumber along z, of a wave that travels or decays forwards.
    """

    def __init__(
        self,
        omega: Real | float,
        eps: Complex,
        across2: Real,
        is_p: Flags | bool = False,
        loss: float = TINY_LOSS,
    ) -> None:
        self.omega, self.eps, self.is_p = omega, eps + 1j * loss, is_p
        self._kz2 = omega**2 * self.eps - across2
        self.kz = np.sqrt(self._kz2)

    @cached_property
    def series(self) -> Complex:
        return np.where(self.is_p, self._kz2 / (self.omega * self.eps), self.omega)

    @cached_property
    def shunt(self) -> Complex:
        return np.where(self.is_p, self.omega * self.eps, self._kz2 / self.omega)

    @property
    def admittance(self) -> Complex:
        """H over E of a wave that travels forwards."""
        return self.shunt / self.kz

    def forward(self) -> State:
        """The state of a wave that travels forwards, scaled so that it is finite at a cut-off."""
        return (
            np.where(self.is_p, self.kz / self.shunt, 1),
            np.where(self.is_p, 1, self.kz / self.series),
        )

    def carry(
        self, state: tuple[Complex | float, Complex], thickness: float, *, backwards: bool
    ) -> tuple[State, Complex]:
        """Carry a state to the other face of a layer.

        Returns:
            The state there times exp(i·kz·thickness), and that factor. Only decaying exponentials
            occur in this form, so an opaque layer of any thickness is safe.
        """
        change = np.expm1(2j * self.kz * thickness) / 2
        cosine, sine = 1 + change, change / self.kz * (-1 if backwards else 1)
        e, h = state
        carried = cosine * e + sine * self.series * h, cosine * h + sine * self.shunt * e
        return carried, np.exp(1j * self.kz * thickness)


def turned(field: Complex, cos: Real | float, sin: Real | float) -> Complex:
    """Resolve a [wavelength, (x, y), ...] field along axes that are turned counter-clockwise."""
    x, y = field[:, 0], field[:, 1]
    return np.stack([cos * x + sin * y, cos * y - sin * x], axis=1)
