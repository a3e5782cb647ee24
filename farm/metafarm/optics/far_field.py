"""The far field that a periodic array should give, and figures of how well it does."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft

from metafarm.common.arrays import Complex, Flags, Real
from metafarm.optics.images import likeness
from metafarm.optics.propagation import GRAZING, Waves

BRIGHT = 0.05  # pixels dimmer than this share of the brightest do not count towards the efficiency
# The target field is this much stronger than the incident light. An optimiser could otherwise come
# closer to it by reflecting some of the light.
OVERDRIVE = 1.25


@dataclass(frozen=True)
class FarField:
    """The wanted diffraction pattern of a periodic array.

    Attributes:
        waves: The array's diffraction orders.
        wanted: The power of each order, up to a common factor, in the order of an FFT.
        window: The orders that lie within the picture's frame.
    """

    waves: Waves
    wanted: Real
    window: Flags

    @property
    def is_picture(self) -> bool:
        """Whether the goal is a picture, which any zero order spoils, rather than a single beam."""
        return bool(self.window.sum() > 1)

    @staticmethod
    def showing(picture: Real, waves: Waves) -> FarField:
        """Return the far field that shows a picture round the zero order, which stays dark."""
        extra = np.subtract(waves.shape, picture.shape)
        before = np.array(waves.shape) // 2 - np.array(picture.shape) // 2
        margins = np.column_stack([before, extra - before])
        wanted, window = (fft.ifftshift(np.pad(a, margins)) for a in (picture, picture >= 0))
        wanted[0, 0] = 0
        return FarField(waves, wanted * (waves.cosine > 0), window)

    @cached_property
    def _amplitudes(self) -> Real:
        """The wanted |E| of each order, as the field's mean over each site would show it."""
        return np.sqrt(self.wanted / np.maximum(self.waves.cosine, GRAZING)) * self.waves.averaging

    def target(self, field: Complex) -> Complex:
        """Return the field at the sites that gives a perfect image and is nearest to `field`."""
        orders = fft.fft2(field, norm="forward")
        scale = OVERDRIVE * self.wanted.sum() ** -0.5
        return fft.ifft2(scale * self._amplitudes * np.exp(1j * np.angle(orders)), norm="forward")

    def powers(self, field: Complex) -> Real:
        """Return each order's share of the incident power, from each site's mean (Ex, Ey)."""
        return self.waves.powers(fft.fft2(field, norm="forward") / self.waves.averaging)

    def figures(self, powers: Real) -> dict[str, float]:
        """Measure a diffraction pattern, given as each order's share of the incident power."""
        found = {
            "transmittance": float(powers.sum()),
            "zero_order_share": float(powers[0, 0] / powers.sum()),
            "efficiency": float(powers[self.wanted > BRIGHT * self.wanted.max()].sum()),
        }
        if not self.is_picture:
            return found
        # The zero order has a figure of its own, and would swamp the comparison of the pictures.
        image = fft.fftshift(np.where(np.arange(powers.size).reshape(powers.shape), powers, 0))
        frame = np.ix_(*(fft.fftshift(self.window).any(axis=axis) for axis in (1, 0)))
        return found | likeness(image[frame], fft.fftshift(self.wanted)[frame])
