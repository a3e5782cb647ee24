"""Carries plane waves through uniform layers, exactly."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from metafarm.common.arrays import Complex, Flags, Real
from metafarm.response.plane_waves import CONDUCTOR, TINY_LOSS, PlaneWaves
from metafarm.solvers.layered.section import Slab


@dataclass(frozen=True)
class Surroundings:
    """How the uniform layers and half-spaces round the patterned layers act on each plane wave.

    Attributes:
        source, end: The admittance of the half-space that the light comes from, and of the other.
        below, above: The admittance that is seen downwards from the lowest patterned face, and
            upwards from the highest.
        to_entry, to_exit: E at the face of the lower and of the upper half-space, for an outgoing
            wave that has E = 1 at the nearest patterned face.
        mirrored: The reflection coefficient if the lowest patterned face were a perfect mirror.
    """

    source: Complex
    end: Complex
    below: Complex
    above: Complex
    to_entry: Complex
    to_exit: Complex
    mirrored: Complex

    @property
    def drive(self) -> Complex:
        """The H that an incident wave of unit tangential E would make on that mirror."""
        return 2 * self.source * self.to_entry


@dataclass(frozen=True)
class Films:
    """A set of plane waves in uniform, isotropic media. Medium 0 is the one that they come from.

    Attributes:
        eps: The permittivity, with the medium as its last axis.
        pec: Which media are perfect conductors.
        omega: The angular frequency.
        along: Each wave's squared wavenumber in the plane of the layers. The other arrays are
            broadcast against this one.
        is_p: Whether each wave is p-polarised. The others are s-polarised.
    """

    eps: Complex
    pec: Flags
    omega: float | Real
    along: Real
    is_p: Flags

    def wave(self, medium: int, loss: float = TINY_LOSS) -> PlaneWaves:
        """The waves in one medium, to whose ε an imaginary part `loss` is added."""
        return PlaneWaves(self.omega, self.eps[..., medium], self.along, self.is_p, loss)

    def half_space(self, medium: int) -> Complex:
        """Each wave's admittance in a half-space, which may be a perfect conductor."""
        if self.pec[medium]:
            return np.full(self.along.shape, CONDUCTOR)
        return self.wave(medium).admittance

    def through(self, slabs: Sequence[Slab], load: Complex | complex) -> tuple[Complex, Complex]:
        """Look through uniform slabs, nearest first, at the admittance `load` beyond them.

        Returns:
            The admittance at the near face, and E at the far face over E at the near face. Only
            decaying exponentials occur, so opaque layers of any thickness are safe.
        """
        transfer = np.ones(self.along.shape, complex)
        load = load * transfer
        for slab in reversed(slabs):
            waves = self.wave(slab.media[0])
            (e, h), decay = waves.carry((1.0, load), slab.thickness, backwards=True)
            load, transfer = h / e, transfer * decay / e
        return load, transfer

    def surroundings(self, lower: Sequence[Slab], upper: Sequence[Slab], end: int) -> Surroundings:
        """Describe the slabs under and over a pattern, both given bottom to top.

        Args:
            end: The medium of the upper half-space.
        """
        source, beyond = self.half_space(0), self.half_space(end)
        below, to_entry = self.through(lower[::-1], source)
        above, to_exit = self.through(upper, beyond)
        mirrored = 2 * source / (source + self.through(lower, CONDUCTOR)[0]) - 1
        return Surroundings(source, beyond, below, above, to_entry, to_exit, mirrored)
