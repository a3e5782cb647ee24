"""The light that leaves a finite array, sampled at its exit face."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from metafarm.common.arrays import Complex, Flags, Real
from metafarm.optics.propagation import Beam, FocalBeam, Waves, padded_shape

LARGEST_FFT = 320  # samples on a side; beyond it, only the field near a focus is computed
DIRECTIONS = 128  # plane waves across the cone that converges on a focus


@dataclass(frozen=True)
class ExitLight:
    """Samples of the field at z = 0, with darkness everywhere else.

    Attributes:
        x, y: The place of each sample.
        field: Its (Ex, Ey) relative to the incident field, as [component, sample].
        wavelength: The wavelength in the medium that the light leaves into.
        step: The size (x, y) of the patch that one sample stands for.
        split: Each patch radiates as `split` by `split` point sources.
        shape: The size (y, x) in patches of a grid, centred on the origin, that holds them all.
        reach: The greatest z at which the light will be evaluated.
        weight: The number of patches that each sample represents, if only some are listed.
    """

    x: Real
    y: Real
    field: Complex
    wavelength: float
    step: Real
    split: int
    shape: tuple[int, int]
    reach: float
    weight: float = 1.0

    @property
    def area(self) -> float:
        return float(len(self.x) * self.weight * self.step.prod())

    @property
    def _fine_shape(self) -> tuple[int, int]:
        return self.split * self.shape[0], self.split * self.shape[1]

    @property
    def is_small(self) -> bool:
        """Whether one beam can give the field everywhere, and not only near a focus."""
        padded = padded_shape(self._fine_shape, self.step / self.split, self.reach)
        return self.weight == 1 and max(padded) <= LARGEST_FFT

    def only(self, chosen: Flags) -> ExitLight:
        return replace(self, x=self.x[chosen], y=self.y[chosen], field=self.field[:, chosen])

    def tilted(self, sine: float) -> ExitLight:
        """Return this light with the phase of a wave whose kx / k, in the medium, is `sine`."""
        ramp = np.exp(2j * np.pi * sine / self.wavelength * self.x)
        return replace(self, field=self.field * ramp)

    def gridded(self) -> Complex:
        """Return the point sources as [component, y, x], `step / split` apart."""
        (ny, nx), (dx, dy) = self._fine_shape, self.step / self.split
        rows = np.rint(self.y / dy + (ny - self.split) / 2).astype(int)
        columns = np.rint(self.x / dx + (nx - self.split) / 2).astype(int)
        grid = np.zeros((2, ny, nx), complex)
        for down, across in product(range(self.split), repeat=2):
            grid[:, rows + down, columns + across] = self.field
        return grid

    def spot_size(self, point: Real) -> float:
        """Return λ / 2NA for the cone of light from the whole aperture to a point."""
        edges = np.array([self.x.min(), self.x.max()]) + self.step[0] * np.array([-0.5, 0.5])
        across = edges - point[0]
        return float(self.wavelength / np.ptp(across / np.hypot(across, point[2])))

    def depth_of_focus(self, point: Real) -> float:
        """Return the distance along z from a perfect focus at `point` to its first dark spot."""
        sine = self.wavelength / self.spot_size(point) / 2
        return float(self.wavelength / (1 - np.sqrt(1 - sine**2)))

    def _distances(self, point: Real) -> Real:
        return np.sqrt((self.x - point[0]) ** 2 + (self.y - point[1]) ** 2 + point[2] ** 2)

    def perfect(self, point: Real) -> ExitLight:
        """Return an evenly lit spherical wave that converges on a point, with this light's power.

        Only the power in the polarisation that reaches the point is counted.
        """
        converging = np.exp(-2j * np.pi / self.wavelength * self._distances(point))
        arriving = self.field @ converging.conj()
        polarization = arriving / np.linalg.norm(arriving)
        amplitude = np.sqrt(np.mean(abs(polarization.conj() @ self.field) ** 2))
        return replace(self, field=np.outer(amplitude * polarization, converging))

    def beam(self, near: Real) -> Beam:
        """Return a beam that is accurate within some tens of spot sizes of the point `near`."""
        return self._whole_beam if self.is_small else self._focal_beam(near)

    @cached_property
    def _whole_beam(self) -> Beam:
        step = self.step / self.split
        return Beam.from_aperture(self.gridded(), step, self.wavelength, self.reach)

    def _focal_beam(self, point: Real) -> FocalBeam:
        """Sum the Rayleigh-Sommerfeld integral at a point, apart for each direction of arrival."""
        distances = self._distances(point)
        sines = np.array([point[0] - self.x, point[1] - self.y]) / distances
        low, high = sines.min(axis=1), sines.max(axis=1)
        spacing, (x, y) = (high - low) / (DIRECTIONS - 2), (low + high) / 2
        columns, rows = np.rint((sines - [[x], [y]]) / spacing[:, None]).astype(int) % DIRECTIONS
        step = self.wavelength / (DIRECTIONS * spacing)
        waves = Waves((DIRECTIONS, DIRECTIONS), step, self.wavelength, (x, y))

        k = 2 * np.pi / self.wavelength
        spreading = point[2] / (2 * np.pi * distances**2) * (1 / distances - 1j * k)
        arriving = self.field * (spreading * np.exp(1j * k * distances))
        amplitudes = np.zeros((2, DIRECTIONS**2), complex)
        for summed, component in zip(amplitudes, arriving, strict=True):
            np.add.at(summed, rows * DIRECTIONS + columns, component)
        # The point sources of one patch interfere, so it sends less light sideways.
        along_x, along_y = (
            np.sinc(s * size) / np.sinc(s * size / self.split)
            for s, size in zip(waves.sines, self.step / self.wavelength, strict=True)
        )
        patch = along_x * along_y * self.weight * self.step.prod()
        return FocalBeam(waves, amplitudes.reshape(2, *waves.shape) * patch, point)
