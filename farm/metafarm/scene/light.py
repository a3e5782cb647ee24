"""The plane wave that falls on a cell."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from metafarm.common.arrays import Real
from metafarm.scene.medium import Medium, rotation

Polarization = Literal["x", "y"]
Order = tuple[int, int]
Side = Literal["above", "below"]


@dataclass(frozen=True)
class WantedResonances:
    """Asks for the `count` sharpest lines in the band that have at least this Q and this depth."""

    count: int
    min_q: float
    min_depth: float


@dataclass(frozen=True)
class Light:
    """A plane wave, at several wavelengths and in one or two polarisations.

    The plane of incidence holds z and u = (cos azimuth, sin azimuth), and a positive angle tilts
    the wave towards +u. Polarisation "x" is p, with its tangential E along u, and "y" is s, with E
    along v = (−sin azimuth, cos azimuth). The amplitudes that come out are given along u and v
    too. This holds at normal incidence as well, where the azimuth only turns the polarisations.

    Attributes:
        angle: From the normal, in degrees.
        orders: The diffraction orders (m, n) whose power is wanted. They count along the cell's x
            and y, whatever the azimuth.
        azimuth: From x to the plane of incidence, in degrees counter-clockwise.
        measured_in: The medium in which `angle` is measured, if that is not the one that the light
            starts in. It lets two scenes share an in-plane wavevector at every wavelength.
        resonances: The lines to find between the shortest and the longest wavelength, if any.
    """

    wavelengths: tuple[float, ...]
    side: Side = "below"
    polarizations: tuple[Polarization, ...] = ("x",)
    angle: float = 0.0
    orders: tuple[Order, ...] = ()
    azimuth: float = 0.0
    measured_in: Medium | None = None
    resonances: WantedResonances | None = None

    @cached_property
    def omega(self) -> Real:
        return 2 * np.pi / np.array(self.wavelengths)

    @property
    def axes(self) -> Real:
        """The 2 by 2 matrix whose columns are u and v, in the cell's x and y."""
        return rotation(self.azimuth)
