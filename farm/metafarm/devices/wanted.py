"""What a lens is asked to do: the phase that each part of it should give to each light."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from metafarm.common.arrays import Flags, Pair, Real
from metafarm.devices.profiles import Profile, lens_phase


@dataclass(frozen=True)
class Zone:
    """The whole of a lens, or one quadrant of it, and the fields that should leave it.

    Attributes:
        wavelengths: Each vacuum wavelength that it works at, and that wavelength in the medium
            which the light leaves into.
        foci: The focus (x, y, z) of each incident light: `x`, `left`, or `left` and `right`. It is
            None if a profile has no focus.
        profile: Gives the phase, in place of a spherical wave towards the focus.
        quadrant: From 0 to 3: lower left, lower right, upper left, upper right. None is all four.
        middle: The zone's centre (x, y, 0).
    """

    wavelengths: Mapping[float, float]
    foci: Mapping[str, Real | None]
    profile: Profile | None = None
    quadrant: int | None = None
    middle: Real = field(default_factory=lambda: np.zeros(3))

    def covers(self, places: Real) -> Flags:
        """Say which of the [(x, y), site] places belong to this zone."""
        if self.quadrant is None:
            return np.ones(places.shape[1], bool)
        return _quadrants(places) == self.quadrant

    def phases(self, places: Real, aims: Sequence[float] | Real) -> Real:
        """Return the wanted phases in radians, as [light, wavelength, site].

        Args:
            places: The sites, as [(x, y), site].
            aims: For each light, the factor by which the wave is aimed beyond its focus.
        """
        if self.profile:
            return np.array([[self.profile(places, *pair) for pair in self.wavelengths.items()]])
        offsets = places - self.middle[:2, None]
        return np.array(
            [
                [lens_phase(offsets, aim * (f - self.middle), w) for w in self.wavelengths.values()]
                for f, aim in zip(self.foci.values(), aims, strict=True)
            ]
        )


@dataclass(frozen=True)
class Region:
    """The plan of a zone, which fits a lens of any size.

    Attributes:
        wavelength: The position of its wavelength in the lens's list.
        foci: For each incident light, the focus's (x, y) from the zone's centre, in focal lengths.
        quadrant: As in `Zone`.
    """

    wavelength: int
    foci: Mapping[str, Pair]
    quadrant: int | None = None

    def zone(self, places: Real, focal_length: float, wavelengths: Mapping[float, float]) -> Zone:
        """Return the zone that this plan gives on a lens with these [(x, y), site] places."""
        middle = np.zeros(3)
        if self.quadrant is not None:
            middle[:2] = places[:, _quadrants(places) == self.quadrant].mean(axis=1)
        wavelengths = dict([list(wavelengths.items())[self.wavelength]])
        foci = {light: middle + focal_length * np.append(xy, 1) for light, xy in self.foci.items()}
        return Zone(wavelengths, foci, None, self.quadrant, middle)


def _quadrants(places: Real) -> Real:
    return (places[0] >= 0) + 2 * (places[1] >= 0)
