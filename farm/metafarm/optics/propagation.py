"""Light beyond an array, in its exit medium. Fields are [..., y, x] and vary as exp(−iωt)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft

from metafarm.common.arrays import Complex, Real


@dataclass(frozen=True)
class Waves:
    """The plane waves of a periodic grid of samples, in the order of an FFT."""

    shape: tuple[int, int]
    step: Real  # (x, y)
    wavelength: float  # in the medium

    @cached_property
    def sines(self) -> tuple[Real, Real]:
        x, y = (
            self.wavelength * fft.fftfreq(n, d)
            for n, d in zip(self.shape[::-1], self.step, strict=True)
        )
        return x[None, :], y[:, None]

    @cached_property
    def cosine(self) -> Real:
        """Zero for the waves that do not travel."""
        x, y = self.sines
        return np.sqrt(np.maximum(1 - x**2 - y**2, 0))

    @cached_property
    def averaging(self) -> Real:
        """What is left of each wave when a sample is the mean over its pixel."""
        x, y = (
            np.sinc(s * d / self.wavelength) for s, d in zip(self.sines, self.step, strict=True)
        )
        return x * y

    def delay(self, distance: float) -> Complex:
        """Each wave's factor over a distance along the axis. Evanescent ones are dropped."""
        return np.exp(2j * np.pi * self.cosine * distance / self.wavelength) * (self.cosine > 0)

    def axial(self, amplitudes: Complex) -> Complex:
        """Ez of the waves whose (Ex, Ey) are given. It is limited near grazing."""
        x, y = self.sines
        return -(x * amplitudes[0] + y * amplitudes[1]) / np.maximum(self.cosine, 0.05)

    def powers(self, amplitudes: Complex) -> Real:
        """Each wave's share of the incident power, from its (Ex, Ey)."""
        return self.cosine * ((abs(amplitudes) ** 2).sum(axis=0) + abs(self.axial(amplitudes)) ** 2)


class Beam:
    """What leaves a finite aperture, as an angular spectrum that can be summed anywhere."""

    def __init__(self, field: Complex, step: Real, wavelength: float, reach: float) -> None:
        """`field` is (Ex, Ey) on a centred grid. It will be asked about up to `reach` away."""
        ny, nx = field.shape[-2:]
        # Light that leaves at up to 60° must not come back in from the other side.
        sizes = [
            fft.next_fast_len(int(n + max(n, 1.8 * reach / d)))
            for n, d in zip((ny, nx), step[::-1], strict=True)
        ]
        self.waves = waves = Waves((sizes[0], sizes[1]), step, wavelength)
        x, y = waves.sines
        middle = (x * (nx - 1) * step[0] + y * (ny - 1) * step[1]) / 2
        transverse = fft.fft2(field, waves.shape, norm="forward") * np.exp(
            2j * np.pi * middle / wavelength
        )
        self._e = np.array([*transverse, waves.axial(transverse)])
        direction = np.array(np.broadcast_arrays(x, y, waves.cosine))
        self._h = np.cross(direction, self._e, axis=0)

    def _summed(self, amplitudes: Complex, x: Real, y: Real, z: float) -> Complex:
        waves = self.waves
        along_x, along_y = (
            np.exp(2j * np.pi * np.outer(places, sines) / waves.wavelength)
            for places, sines in zip((x, y), waves.sines, strict=True)
        )
        return along_y @ (amplitudes * waves.delay(z)) @ along_x.T

    def field(self, x: Real, y: Real, z: float) -> Complex:
        """[(Ex, Ey, Ez), y, x]"""
        return self._summed(self._e, x, y, z)

    def intensity(self, x: Real, y: Real, z: float) -> Real:
        return (abs(self.field(x, y, z)) ** 2).sum(axis=0)

    def flux(self, x: Real, y: Real, z: float) -> Real:
        """Power through the plane for each unit of area, where the incident light's is 1."""
        (ex, ey), (hx, hy) = (self._summed(a[:2], x, y, z) for a in (self._e, self._h))
        return (ex * hy.conj() - ey * hx.conj()).real


def retrieve_phase(
    start: Complex,
    target: Real,
    window: Real | bool,
    there: Callable[[Complex], Complex],
    back: Callable[[Complex], Complex],
    levels: int,
    iterations: int,
) -> Real:
    """The iterative Fourier transform algorithm: each site's level, out of so many phases.

    In `window`, the image's amplitude is driven to `target`. The levels are brought in gradually,
    since rounding at once would stall it.
    """
    field, step = start, 2 * np.pi / levels
    for iteration in range(iterations + 1):
        phase = np.angle(field) / step
        near = abs(phase - phase.round()) <= max(0, iteration / iterations - 0.4) / 1.2
        if iteration == iterations:
            break
        image = there(np.exp(1j * step * np.where(near, phase.round(), phase)).astype(np.complex64))
        size = abs(image) + 1e-20
        wanted = target * np.sqrt((size**2 * window).sum() / (target**2).sum())
        # Aiming beyond the target evens out the speckle.
        aim = np.maximum(1.5 * wanted - 0.5 * size, 0)
        field = back(image * np.where(window, aim / size, 1).astype(np.float32))
    return phase.round() % levels
