"""The source's time signal, and how often the monitors are read."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from metafarm.common.arrays import Complex, Real

KAISER = 13.0  # the window's leakage is below float32's noise
MIN_WIDTH = 0.11  # of the centre frequency; a narrower spectrum only makes the pulse longer


@dataclass(frozen=True)
class Pulse:
    current: Complex  # one value for each time step; real at normal incidence
    every: int  # time steps between samples
    band: tuple[float, float]  # where it has noticeable energy

    @property
    def samples(self) -> int:
        """How many samples are taken while the source is on."""
        return math.ceil(len(self.current) / self.every)


def duration(omega: Real) -> float:
    """How long the pulse lasts that covers these frequencies."""
    return 2 * math.sqrt(KAISER) / _width(omega)


def excited_band(omega: Real) -> tuple[float, float]:
    """Where the pulse that covers these frequencies has noticeable energy."""
    center, width = (omega.min() + omega.max()) / 2, _width(omega)
    return max(center - 3 * width, omega.min() / 2), center + 3 * width


def _width(omega: Real) -> float:
    """Of the pulse's nearly Gaussian spectrum."""
    return max(np.ptp(omega) / 2.5, MIN_WIDTH * (omega.min() + omega.max()) / 2)


@lru_cache(maxsize=8)
def _window(steps: int) -> Real:
    return np.kaiser(steps, KAISER)


def design_pulse(omega: Real, dt: float, *, oblique: bool) -> Pulse:
    center, width = (omega.min() + omega.max()) / 2, _width(omega)
    steps = math.ceil(duration(omega) / dt)
    times = (np.arange(steps) - (steps - 1) / 2) * dt
    window = _window(steps)
    # The pulse sums to zero, or it would leave static charge behind.
    current = window * np.sin(center * times)
    if oblique:
        cosine = window * np.cos(center * times)
        current = current + 1j * (cosine - window * cosine.sum() / window.sum())
    every = max(1, int(np.pi / (center + 4.5 * width) / dt))
    return Pulse(current, every, excited_band(omega))
