"""A periodic array's far field: what it should be, and how well it is met."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft

from metafarm.common.arrays import Complex, Flags, Real
from metafarm.optics.images import likeness
from metafarm.optics.propagation import Waves, retrieve_phase

BRIGHT = 0.05  # of the peak: dimmer pixels are not counted as image
RETRIEVAL_ITERATIONS = 60
# A target no brighter than the incident light would be neared by reflecting some of it.
OVERDRIVE = 1.25


@dataclass(frozen=True)
class FarField:
    """`wanted` is the power of each order, up to a factor, in the order of an FFT."""

    waves: Waves
    wanted: Real
    window: Flags  # the picture's frame

    @property
    def is_picture(self) -> bool:
        """A picture is spoilt by any zero order. To a single beam it is one loss among others."""
        return bool(self.window.sum() > 1)

    @staticmethod
    def showing(picture: Real, waves: Waves) -> FarField:
        """The picture is centred on the zero order, which stays dark."""
        extra = np.subtract(waves.shape, picture.shape)
        before = np.array(waves.shape) // 2 - np.array(picture.shape) // 2
        margins = np.column_stack([before, extra - before])
        wanted, window = (fft.ifftshift(np.pad(a, margins)) for a in (picture, picture >= 0))
        wanted[0, 0] = 0
        return FarField(waves, wanted * (waves.cosine > 0), window)

    @cached_property
    def _amplitudes(self) -> Real:
        """Of the sites' mean fields. A steep order needs less of them for its power."""
        return np.sqrt(self.wanted / np.maximum(self.waves.cosine, 0.05)) * self.waves.averaging

    def levels(self, count: int, seed: int) -> Real:
        """A phase-only hologram, as each site's level."""
        start = np.exp(2j * np.pi * np.random.default_rng(seed).random(self.waves.shape))
        amplitudes = np.sqrt(self.wanted)
        return retrieve_phase(
            fft.ifft2(amplitudes * start),
            amplitudes,
            True,
            fft.fft2,
            fft.ifft2,
            count,
            RETRIEVAL_ITERATIONS,
        )

    def target(self, field: Complex) -> Complex:
        """The nearest field to this one, that puts all the light into a perfect image."""
        orders = fft.fft2(field, norm="forward")
        scale = OVERDRIVE * self.wanted.sum() ** -0.5
        return fft.ifft2(scale * self._amplitudes * np.exp(1j * np.angle(orders)), norm="forward")

    def powers(self, field: Complex) -> Real:
        """From the sites' means of (Ex, Ey)."""
        return self.waves.powers(fft.fft2(field, norm="forward") / self.waves.averaging)

    def figures(self, powers: Real) -> dict[str, float]:
        found = {
            "transmittance": float(powers.sum()),
            "zero_order_share": float(powers[0, 0] / powers.sum()),
            "efficiency": float(powers[self.wanted > BRIGHT * self.wanted.max()].sum()),
        }
        if not self.is_picture:
            return found
        # The zero order has its own figure, and would swamp these.
        image = fft.fftshift(np.where(np.arange(powers.size).reshape(powers.shape), powers, 0))
        frame = np.ix_(*(fft.fftshift(self.window).any(axis=axis) for axis in (1, 0)))
        return found | likeness(image[frame], fft.fftshift(self.wanted)[frame])
