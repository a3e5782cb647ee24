"""The wavelength and Q of each line in a power spectrum."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.signal import find_peaks

from metafarm.common.arrays import Real

PROMINENCE = 0.1
WINDOW, FEWEST = 2.5, 4  # widths, and samples, on each side of a line
REFITS = 4


@dataclass(frozen=True)
class Resonance:
    wavelength: float
    q: float


def find_resonances(
    wavelengths: ArrayLike, spectrum: ArrayLike, prominence: float = PROMINENCE
) -> list[Resonance]:
    """The dips of a bright spectrum, or the peaks of a dark one, by falling wavelength.

    Each is fitted with a Fano line on a sloping background, so it is placed between the samples,
    and a line as narrow as their spacing still gets its Q.
    """
    order = np.argsort(1 / np.asarray(wavelengths, float))
    x, y = 1 / np.asarray(wavelengths, float)[order], np.asarray(spectrum, float)[order]
    y = -y if 2 * np.median(y) > y.min() + y.max() else y
    peaks, found = find_peaks(y, prominence=prominence, width=0)
    borders = [0, *((peaks[1:] + peaks[:-1]) // 2), len(x)]
    lines = []
    for at, peak in enumerate(peaks):
        reach = max(FEWEST, round(WINDOW * found["widths"][at]))
        near = slice(max(peak - reach, borders[at]), min(peak + reach, borders[at + 1]) + 1)
        ends = np.interp([found["left_ips"][at], found["right_ips"][at]], np.arange(len(x)), x)
        half_width = (ends[1] - ends[0]) / 2
        pole = x[peak] + half_width * _pole((x[near] - x[peak]) / half_width, y[near])
        lines.append(Resonance(float(1 / pole.real), float(pole.real / (2 * pole.imag))))
    return lines


def _pole(x: Real, y: Real) -> complex:
    """Fit y = cubic / (x² + bx + c). The line is at about 0, and its half width about 1."""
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
