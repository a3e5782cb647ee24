"""What a design's spectrum should be like."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

import numpy as np

from metafarm.common.arrays import Real
from metafarm.common.errors import InputError
from metafarm.response.resonances import Resonance, find_resonances
from metafarm.study import Study
from metafarm.study.messages import suggestion

Measure = Literal["mean", "coverage", "bandwidth"]
TIE_BREAK = 1e-3


@dataclass(frozen=True)
class Objective(ABC):
    study: Study
    output: str

    @property
    @abstractmethod
    def goal(self) -> str:
        """In words."""

    @abstractmethod
    def merit(self, spectra: Real, margin: Real) -> Real:
        """Higher is better. `margin` is how far each of the [row, wavelength] values may be off."""

    @abstractmethod
    def figures(self, spectrum: Real) -> dict[str, float | None]: ...

    @property
    def wanted(self) -> Real | None:
        """A curve to draw beside the result."""
        return None


@dataclass(frozen=True)
class Broadband(Objective):
    """Coverage is the share of the band beyond `threshold`, and bandwidth its longest stretch."""

    measure: Measure = "mean"
    minimize: bool = False
    threshold: float = 0.9

    @property
    def goal(self) -> str:
        if self.measure == "mean":
            return f"the {'lowest' if self.minimize else 'highest'} mean {self.output}"
        side = "below" if self.minimize else "above"
        return f"the greatest {self.measure} with {self.output} {side} {self.threshold:g}"

    def merit(self, spectra: Real, margin: Real) -> Real:
        sign = -1 if self.minimize else 1
        mean = sign * spectra @ band_weights(self.study)
        if self.measure == "mean":
            return mean
        # A dip that just clears the threshold in the model may cut the real band in two.
        coverage, bandwidth = self._stretches(spectra - sign * margin)
        return (
            coverage if self.measure == "coverage" else bandwidth / self._span
        ) + TIE_BREAK * mean

    def figures(self, spectrum: Real) -> dict[str, float | None]:
        coverage, bandwidth = self._stretches(spectrum[None])
        mean = float(spectrum @ band_weights(self.study))
        return {"mean": mean, "coverage": float(coverage[0]), "bandwidth": float(bandwidth[0])}

    @property
    def _span(self) -> float:
        return float(np.ptp(self.study.light.wavelengths)) or 1.0

    def _stretches(self, spectra: Real) -> tuple[Real, Real]:
        wavelengths = np.array(self.study.light.wavelengths)
        clear = (spectra[:, wavelengths.argsort()] - self.threshold) * (-1 if self.minimize else 1)
        left, right = clear[:, :-1], clear[:, 1:]
        # The line between two samples is beyond the threshold for this share of the way.
        share = (left.clip(0) + right.clip(0)) / (abs(left) + abs(right) + 1e-30)
        lengths = share * np.diff(np.sort(wavelengths))
        total = lengths.cumsum(axis=1)
        begun = np.maximum.accumulate(np.where(left < 0, total - lengths, 0), axis=1)
        return lengths.sum(axis=1) / self._span, (total - begun).max(axis=1, initial=0)


@dataclass(frozen=True)
class Target(Objective):
    curve: Real  # at the study's wavelengths, and NaN where any value will do

    @property
    def goal(self) -> str:
        return f"the {self.output} that is closest to the target"

    @property
    def wanted(self) -> Real:
        return self.curve

    def merit(self, spectra: Real, margin: Real) -> Real:
        return -np.nanmean((spectra - self.curve) ** 2, axis=1)

    def figures(self, spectrum: Real) -> dict[str, float | None]:
        error = abs(spectrum - self.curve)
        return {"rms error": float(np.nanmean(error**2) ** 0.5), "largest": float(np.nanmax(error))}


@dataclass(frozen=True)
class Line(Objective):
    wavelength: float
    q: float | None = None

    def __post_init__(self) -> None:
        band, unit = self.study.light.wavelengths, self.study.spec.unit
        if not min(band) < self.wavelength < max(band):
            raise InputError(
                f"{self.wavelength:g} is outside the band, {min(band):g} to {max(band):g} {unit}."
            )
        if self.q is not None and not 0 < self.q < np.inf:
            raise InputError(f"Q must be positive, not {self.q:g}.")

    @property
    def goal(self) -> str:
        sharpness = f" with a Q of {self.q:g}" if self.q else ""
        return f"a resonance in {self.output} at {self.wavelength:g}{sharpness}"

    def _miss(self, line: Resonance) -> float:
        """One linewidth off counts as much as a Q that is off by a factor of e."""
        q = self.q or 100
        detuning = (line.wavelength / self.wavelength - 1) * q
        return float(np.hypot(detuning, np.log(line.q / q) if self.q else 0))

    def _nearest(self, spectrum: Real) -> Resonance | None:
        lines = find_resonances(self.study.light.wavelengths, spectrum)
        return min(lines, key=self._miss, default=None)

    def merit(self, spectra: Real, margin: Real) -> Real:
        return np.array([-self._miss(x) if x else -np.inf for x in map(self._nearest, spectra)])

    def figures(self, spectrum: Real) -> dict[str, float | None]:
        line = self._nearest(spectrum)
        return {"wavelength": line.wavelength if line else None, "Q": line.q if line else None}


def spectrum_named(study: Study, output: str | None) -> str:
    spectra = [n for n in study.outputs if study.output_size(n) == len(study.light.wavelengths)]
    if (output := output or study.main_output) not in spectra:
        raise InputError(f"There is no spectrum {output!r}. {suggestion(output, spectra)}")
    return output


def band_weights(study: Study) -> Real:
    """Weights that give a spectrum's mean over the band, by the trapezoid rule."""
    wavelengths = np.array(study.light.wavelengths)
    order = np.argsort(wavelengths)
    widths = np.diff(wavelengths[order], prepend=wavelengths.min(), append=wavelengths.max())
    weights = (widths[:-1] + widths[1:])[np.argsort(order)] + 1e-300
    return weights / weights.sum()
