"""Propagates the light that leaves an array, as a sum of plane waves (the angular spectrum).

Fields are indexed [..., y, x] and vary as exp(−iωt). The array's exit face is at z = 0, and every
wavelength here is that inside the medium which the light travels in.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft

from metafarm.common.arrays import Complex, Pair, Real

GRAZING = 0.05  # the least cosine that is divided by, so that grazing waves stay finite


@dataclass(frozen=True)
class Waves:
    """The plane waves that a periodic grid of samples can hold, in the order of an FFT.

    Attributes:
        shape: The number of samples, as (y, x).
        step: The distance between samples, as (x, y).
        wavelength: The wavelength in the medium.
        tilt: The direction sines (x, y) of the first wave, on which the others are centred.
    """

    shape: tuple[int, int]
    step: Real
    wavelength: float
    tilt: Pair = (0.0, 0.0)

    @cached_property
    def sines(self) -> tuple[Real, Real]:
        """Each wave's kx / k and ky / k, as a row and a column."""
        x, y = (
            self.wavelength * fft.fftfreq(n, d) + tilt
            for n, d, tilt in zip(self.shape[::-1], self.step, self.tilt, strict=True)
        )
        return x[None, :], y[:, None]

    @cached_property
    def cosine(self) -> Real:
        """Each wave's kz / k, or zero if it is evanescent."""
        x, y = self.sines
        return np.sqrt(np.maximum(1 - x**2 - y**2, 0))

    @cached_property
    def averaging(self) -> Real:
        """The factor by which each wave shrinks when every sample is the mean over its pixel."""
        x, y = (
            np.sinc(s * d / self.wavelength) for s, d in zip(self.sines, self.step, strict=True)
        )
        return x * y

    def delay(self, distance: float) -> Complex:
        """Return the factor that carries each wave along z. It is zero for an evanescent wave."""
        return _delay(self.cosine, distance / self.wavelength)

    def axial(self, amplitudes: Complex) -> Complex:
        """Return Ez of each wave from its (Ex, Ey), since E is perpendicular to its direction."""
        x, y = self.sines
        return -(x * amplitudes[0] + y * amplitudes[1]) / np.maximum(self.cosine, GRAZING)

    def powers(self, amplitudes: Complex) -> Real:
        """Return each wave's share of the incident power, from its (Ex, Ey)."""
        return self.cosine * ((abs(amplitudes) ** 2).sum(axis=0) + abs(self.axial(amplitudes)) ** 2)


class Beam:
    """A set of plane waves, whose field can be summed on any grid of points.

    Args:
        waves: The waves' directions.
        amplitudes: Each wave's (Ex, Ey) at the origin, relative to the incident field.
    """

    def __init__(self, waves: Waves, amplitudes: Complex) -> None:
        self.waves = waves
        # Most rows and columns hold only evanescent waves, and are left out to save time.
        rows, columns = (np.flatnonzero(waves.cosine.any(axis=axis)) for axis in (1, 0))
        self._sines = waves.sines[0][:, columns], waves.sines[1][rows]
        self._cosine = waves.cosine[np.ix_(rows, columns)]
        fields = np.array([*amplitudes, waves.axial(amplitudes)])
        self._e = np.ascontiguousarray(fields[:, rows[:, None], columns])

    @staticmethod
    def from_aperture(field: Complex, step: Real, wavelength: float, reach: float) -> Beam:
        """Return the beam that leaves a finite aperture, with darkness all round it.

        Args:
            field: (Ex, Ey) on a grid that is centred on the origin.
            step: The grid's spacing, as (x, y).
            wavelength: The wavelength in the medium.
            reach: The greatest z at which the beam will be evaluated.
        """
        ny, nx = field.shape[-2:]
        waves = Waves(padded_shape((ny, nx), step, reach), step, wavelength)
        x, y = waves.sines
        middle = (x * (nx - 1) * step[0] + y * (ny - 1) * step[1]) / 2
        centring = np.exp(2j * np.pi * middle / wavelength)
        return Beam(waves, fft.fft2(field, waves.shape, norm="forward") * centring)

    @property
    def period(self) -> float:
        """The distance across the beam after which the sum of its waves repeats."""
        return float(np.min(self.waves.step * self.waves.shape[::-1]))

    @cached_property
    def _h(self) -> Complex:
        direction = np.array(np.broadcast_arrays(*self._sines, self._cosine))
        return np.cross(direction, self._e, axis=0)

    def _summed(self, amplitudes: Complex, x: Real, y: Real, z: float) -> Complex:
        wavelength = self.waves.wavelength
        along_x, along_y = (
            np.exp(2j * np.pi / wavelength * np.outer(places, sines))
            for places, sines in zip((x, y), self._sines, strict=True)
        )
        return along_y @ (amplitudes * _delay(self._cosine, z / wavelength)) @ along_x.T

    def field(self, x: Real, y: Real, z: float) -> Complex:
        """Return E on the grid of `x` and `y` in the plane `z`, as [(Ex, Ey, Ez), y, x]."""
        return self._summed(self._e, x, y, z)

    def intensity(self, x: Real, y: Real, z: float) -> Real:
        """Return |E|² as [y, x]. The incident light's is 1."""
        return (abs(self.field(x, y, z)) ** 2).sum(axis=0)

    def flux(self, x: Real, y: Real, z: float) -> Real:
        """Return the power per unit area through the plane, as [y, x]. The incident flux is 1."""
        (ex, ey), (hx, hy) = (self._summed(a[:2], x, y, z) for a in (self._e, self._h))
        return (ex * hy.conj() - ey * hx.conj()).real


class FocalBeam(Beam):
    """The field near one point, as the plane waves that converge on it (the Debye integral).

    Args:
        waves: The waves' directions.
        amplitudes: Each wave's (Ex, Ey) at `centre`.
        centre: The point (x, y, z).
    """

    def __init__(self, waves: Waves, amplitudes: Complex, centre: Real) -> None:
        super().__init__(waves, amplitudes)
        self.centre = centre

    def _summed(self, amplitudes: Complex, x: Real, y: Real, z: float) -> Complex:
        # Scaling by the distance from the lens restores the focal shift, which plane waves lack.
        (x0, y0, z0), scale = self.centre, self.centre[2] / z
        offsets = scale * (x - x0), scale * (y - y0), scale * (z - z0)
        return scale * super()._summed(amplitudes, *offsets)


def _delay(cosine: Real, wavelengths: float) -> Complex:
    # Once the whole cycles are taken off, single precision is enough, and many times as fast.
    cycles = cosine * wavelengths
    phase = (2 * np.pi * (cycles - np.rint(cycles))).astype(np.float32)
    factors = np.empty(cosine.shape, complex)
    factors.real, factors.imag = np.cos(phase), np.sin(phase)
    return factors * (cosine > 0)


def padded_shape(shape: tuple[int, int], step: Real, reach: float) -> tuple[int, int]:
    """Return an FFT's shape in which light that leaves at up to 60° does not wrap round."""
    ny, nx = (
        fft.next_fast_len(int(n + max(n, 1.8 * reach / d)))
        for n, d in zip(shape, step[::-1], strict=True)
    )
    return ny, nx
