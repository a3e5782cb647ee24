"""The source's time signal, and how often the monitors are read."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from metafarm.common.arrays import Complex, Real

KAISER = 13.0  # the Kaiser window's shape parameter, which puts its leakage below float32's noise
MIN_WIDTH = 0.11  # as a share of the centre frequency; a narrower spectrum needs a longer pulse


@dataclass(frozen=True)
class Pulse:
    """The source's current over time, and the interval at which the monitors are sampled."""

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
    """The frequencies between which the pulse for this band has noticeable energy."""
    center, width = (omega.min() + omega.max()) / 2, _width(omega)
    return max(center - 3 * width, omega.min() / 2), center + 3 * width


def _width(omega: Real) -> float:
    """The width, in angular frequency, of the pulse's nearly Gaussian spectrum."""
    return max(np.ptp(omega) / 2.5, MIN_WIDTH * (omega.min() + omega.max()) / 2)


@lru_cache(maxsize=8)
def _window(steps: int) -> Real:
    return np.kaiser(steps, KAISER)


def design_pulse(omega: Real, dt: float, *, oblique: bool) -> Pulse:
    """Return a pulse that covers the frequencies `omega`, for a time step of `dt`.

    An `oblique` run has complex fields, so its pulse is complex and drives only positive
    frequencies.
    """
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
