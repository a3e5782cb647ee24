"""Finds a focus, and measures its width, Strehl ratio, efficiency and MTF."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import minimize

from metafarm.common.arrays import Flags, Real
from metafarm.optics.exit_light import ExitLight
from metafarm.optics.propagation import Beam

FOCUSED_RADIUS = 1.5  # in FWHM; the power within it counts towards the efficiency
WINDOW = 24  # spot sizes (λ / 2NA) on each side of the peak, over which the PSF gives the MTF
FREQUENCIES = 21  # at which the MTF is given, from zero to the cut-off
NEAREST = 0.2  # the search for a peak stops at this share of the distance that it starts from


def find_peak(light: ExitLight, near: Real, depths: Sequence[float] = ()) -> Real:
    """Return the place (x, y, z) of the maximum of |E|² that is next to the point `near`.

    Args:
        light: The light that leaves the lens.
        near: Where the focus is expected.
        depths: If the focus may be far from there, values of z that it should lie among. The
            search then starts from the brightest point between them.
    """
    beam, start = light.beam(near), near.copy()
    if len(depths):
        margin = light.depth_of_focus(near)
        scanned = np.linspace(max(min(depths) - margin, near[2] / 2), max(depths) + margin, 96)
        start[2] = max(scanned, key=lambda z: _brightness(beam, np.append(near[:2], z)))
    return _climb(beam, start, np.diag([0.15, 0.15, -0.5]))


def find_peak_in_plane(light: ExitLight, near: Real) -> Real:
    """Return the place (x, y, z) of the highest |E|² round the point `near`, in its plane."""
    beam = light.beam(near)
    line = _window(light, beam, near)
    image = beam.intensity(near[0] + line, near[1] + line, near[2])
    row, column = np.unravel_index(image.argmax(), image.shape)
    return _climb(beam, near + np.array([line[column], line[row], 0]), 0.15 * np.eye(3)[:2])


def _brightness(beam: Beam, place: Real) -> float:
    return beam.intensity(place[:1], place[1:2], place[2]).item()


def _climb(beam: Beam, start: Real, strides: Real) -> Real:
    """Maximise |E|² along the directions of `strides`, which are first steps in wavelengths."""
    scale, free = beam.waves.wavelength, len(strides)

    def place(values: Real) -> Real:
        return np.append(values * scale, start[free:])

    simplex = (start / scale + np.vstack([np.zeros(3), strides]))[:, :free]
    bounds = [(None, None), (None, None), (NEAREST * start[2] / scale, None)][:free]
    found = minimize(
        lambda values: -_brightness(beam, place(values)),
        simplex[0],
        method="Nelder-Mead",
        bounds=bounds,
        options={"initial_simplex": simplex, "xatol": 2e-3, "fatol": np.inf},
    )
    return place(found.x)


def _window(light: ExitLight, beam: Beam, peak: Real) -> Real:
    """Return offsets from a peak that sample its PSF a little more finely than Nyquist's rate."""
    half = min(WINDOW * light.spot_size(peak), 0.45 * beam.period)
    return np.linspace(-half, half, 5 * WINDOW + 1)


@dataclass(frozen=True)
class Focus:
    """One peak of the light behind a lens.

    Attributes:
        light: All the light that leaves the lens.
        peak: The place (x, y, z) of the peak.
        own: The samples of the light that are meant to form this focus.
    """

    light: ExitLight
    peak: Real
    own: Flags

    @cached_property
    def beam(self) -> Beam:
        return self.light.beam(self.peak)

    @cached_property
    def aperture(self) -> ExitLight:
        return self.light.only(self.own)

    @cached_property
    def perfect_beam(self) -> Beam:
        """The beam of a lens with no aberration, and with the same aperture and power."""
        return self.aperture.perfect(self.peak).beam(self.peak)

    @cached_property
    def perfect_peak(self) -> float:
        return _brightness(self.perfect_beam, self.peak)

    @cached_property
    def spot_size(self) -> float:
        return self.aperture.spot_size(self.peak)

    def cuts(self, beam: Beam) -> tuple[Real, Real, Real]:
        """Return offsets from the peak, and a beam's |E|² at them along x and along y."""
        (x, y, z), line = self.peak, np.linspace(-5, 5, 501) * self.spot_size
        along_x = beam.intensity(x + line, self.peak[1:2], z)
        return line, along_x.ravel(), beam.intensity(self.peak[:1], y + line, z).ravel()

    def figures(self, dark: Sequence[Real] = ()) -> dict[str, float]:
        """Measure the focus. `dark` lists the places of other foci, which should get no light."""
        line, *cuts = self.cuts(self.beam)
        widths = [_full_width(line, cut) for cut in cuts]
        disc = np.linspace(-1, 1, 81) * FOCUSED_RADIUS * np.mean(widths)

        def power(beam: Beam, place: Real) -> float:
            flux = beam.flux(place[0] + disc, place[1] + disc, self.peak[2])
            return flux[np.hypot(disc, disc[:, None]) <= disc[-1]].sum() * (disc[1] - disc[0]) ** 2

        focused = power(self.beam, self.peak)
        found = dict(zip(("x", "y", "z", "fwhm_x", "fwhm_y"), (*self.peak, *widths), strict=True))
        found["strehl"] = _brightness(self.beam, self.peak) / self.perfect_peak
        found["efficiency"] = focused / self.aperture.area
        if len(dark):
            found["crosstalk"] = max(power(self.light.beam(p), p) for p in dark) / focused
        return {name: float(value) for name, value in found.items()}

    def mtf(self) -> dict[str, list[float]]:
        """Return the modulation transfer function along x and y, and that of a perfect lens.

        The frequencies are in cycles per unit of length. The MTF is scaled by the perfect lens's
        power, so that light which is scattered far from the focus still lowers the contrast.
        """
        (x, y, z), line = self.peak, _window(self.aperture, self.beam, self.peak)
        psf, perfect = (b.intensity(x + line, y + line, z) for b in (self.beam, self.perfect_beam))
        frequencies = np.linspace(0, 1 / self.spot_size, FREQUENCIES)
        fourier = np.exp(-2j * np.pi * np.outer(frequencies[1:], line))
        power = max(psf.sum(), perfect.sum())
        spreads = {"x": psf.sum(axis=0) / power, "y": psf.sum(axis=1) / power}
        spreads["perfect"] = (perfect.sum(axis=0) + perfect.sum(axis=1)) / (2 * perfect.sum())
        curves = {name: [1.0, *abs(fourier @ spread).tolist()] for name, spread in spreads.items()}
        return {"frequency": frequencies.tolist()} | curves


def _full_width(line: Real, cut: Real) -> float:
    """Return the full width of a cut at half of its middle sample's height."""
    middle, width = len(line) // 2, 0.0
    for side in (cut[middle:], cut[middle::-1]):
        falling = np.minimum.accumulate(side)
        width += np.interp(-side[0] / 2, -falling, line[middle:])
    return float(width)
