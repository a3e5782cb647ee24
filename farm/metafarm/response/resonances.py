"""A resonance, and how to find the resonances in a power spectrum that is sampled finely enough."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from metafarm.common.arrays import Real

PROMINENCE = 0.1
# A line is fitted over this many of its widths on each side, and over at least this many samples.
FITTED_WIDTHS, FEWEST_SAMPLES = 2.5, 4
REFITS = 4  # times that the fit is repeated, each weighted by the pole of the one before


@dataclass(frozen=True)
class Resonance:
    """One line of a spectrum.

    Attributes:
        wavelength: Its centre, in the unit of the spectrum's wavelengths.
        q: Its quality factor: the centre's frequency over the full width at half maximum.
        depth: How far it moves the power, as a fraction of the incident power.
    """

    wavelength: float
    q: float
    depth: float


def find_resonances(
    wavelengths: ArrayLike, spectrum: ArrayLike, prominence: float = PROMINENCE
) -> list[Resonance]:
    """Find the dips of a mostly bright spectrum, or the peaks of a mostly dark one.

    Each is fitted with a Fano line on a sloping background. So it is placed between the samples,
    and a line as narrow as their spacing still gets its Q. For narrower lines, add `resonances` to
    the study.

    Args:
        wavelengths: The samples' wavelengths, in any unit and any order, shape (wavelengths,).
        spectrum: A power such as the transmittance, from 0 to 1, shape (wavelengths,).
        prominence: How far a line must stand out from its surroundings, in the spectrum's unit.

    Returns:
        The lines, by falling wavelength. Each one's `depth` is its prominence.
    """
    from scipy.signal import find_peaks  # It is slow to import, and most commands never need it.

    order = np.argsort(1 / np.asarray(wavelengths, float))
    x, y = 1 / np.asarray(wavelengths, float)[order], np.asarray(spectrum, float)[order]
    y = -y if 2 * np.median(y) > y.min() + y.max() else y
    peaks, found = find_peaks(y, prominence=prominence, width=0)
    borders = [0, *((peaks[1:] + peaks[:-1]) // 2), len(x)]
    lines = []
    for at, peak in enumerate(peaks):
        reach = max(FEWEST_SAMPLES, round(FITTED_WIDTHS * found["widths"][at]))
        near = slice(max(peak - reach, borders[at]), min(peak + reach, borders[at + 1]) + 1)
        ends = np.interp([found["left_ips"][at], found["right_ips"][at]], np.arange(len(x)), x)
        half_width = (ends[1] - ends[0]) / 2
        pole = x[peak] + half_width * _pole((x[near] - x[peak]) / half_width, y[near])
        figures = 1 / pole.real, pole.real / (2 * pole.imag), found["prominences"][at]
        lines.append(Resonance(*map(float, figures)))
    return lines


def _pole(x: Real, y: Real) -> complex:
    """Fit y = cubic / (x² + bx + c) to a line near x = 0 of half width 1. Return its pole."""
    pole, powers = 1j, np.vander(x, 4)
    for _ in range(REFITS if len(x) > 6 else 0):
        weight = 1 / abs(x - pole) ** 2
        system = np.column_stack([-y * x, -y, powers]) * weight[:, None]
        b, c = np.linalg.lstsq(system, y * x * x * weight)[0][:2]
        # A spectrum that is no Fano line keeps its peak and its width at half height.
        if 4 * c <= b * b or not x[0] < -b / 2 < x[-1]:
            return 1j
        pole = complex(-b / 2, np.sqrt(c - b * b / 4))
    return pole
