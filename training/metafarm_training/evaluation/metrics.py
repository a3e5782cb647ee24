"""The error measures of a surrogate's spectra."""

from typing import TYPE_CHECKING

import numpy as np

from metafarm.common.arrays import Real
from metafarm.objectives.spectra import band_weights
from metafarm.response.resonances import find_resonances
from metafarm.study import Study
from metafarm.study.outputs import POWERS
from metafarm_training.models.intervals import NINETY_PERCENT

if TYPE_CHECKING:  # importing these would load torch
    from metafarm_training.data.examples import Examples
    from metafarm_training.models.surrogate import Surrogate

MIN_LINE_WAVELENGTHS = 50  # a spectrum with fewer samples is not searched for resonances
ROUNDING = 1e-7  # an error within float32's rounding always counts as inside the interval


def score(surrogate: Surrogate, test: Examples) -> dict[str, dict[str, float]]:
    """Return the figures of `measure` for each of the surrogate's outputs."""
    test = test.keeping(list(surrogate.study.outputs))
    arrays = (test.values, *surrogate.evaluate(test.points))
    truth, mean, std = map(surrogate.study.split, arrays)
    return {n: measure(surrogate.study, n, truth[n], mean[n], std[n]) for n in truth}


def measure(study: Study, name: str, truth: Real, mean: Real, std: Real) -> dict[str, float]:
    """Return the errors of one output, from arrays of shape (rows, wavelengths).

    They are `mse`, `mae`, `coverage` (the share of true values inside the 90% interval) and
    `rank_correlation` (between the rows' predicted and actual errors). A power spectrum also gets
    the errors of its shape, of its mean over the band, and of its extremum's wavelength.
    """
    from scipy.stats import spearmanr  # slow to import

    error, wavelengths = mean - truth, np.array(study.light.wavelengths)
    found = {
        "mse": np.mean(error**2),
        "mae": abs(error).mean(),
        "coverage": np.mean(abs(error) <= NINETY_PERCENT * std + ROUNDING),
    }
    sizes = [(array**2).mean(axis=1) for array in (error, std)]
    if all(np.ptp(size) for size in sizes):
        found["rank_correlation"] = spearmanr(*sizes).statistic
    quantity = study.outputs[name].quantity
    if quantity in POWERS and len(wavelengths) > 1:
        extreme = np.argmax if quantity == "absorptance" else np.argmin
        shifts = wavelengths[extreme(mean, axis=1)] - wavelengths[extreme(truth, axis=1)]
        found |= {
            "shape_mse": np.mean(np.diff(error[:, wavelengths.argsort()]) ** 2),
            "band_mean_error": abs(error @ band_weights(study)).mean(),
            "extremum_shift": abs(shifts).mean(),
        }
    return {key: float(value) for key, value in found.items()}


def resonance_errors(study: Study, truth: Real, mean: Real) -> dict[str, float] | None:
    """Compare the wavelength and Q of each spectrum's longest-wavelength resonance.

    Returns None unless at least half of the true spectra have a resonance.
    """
    wavelengths = study.light.wavelengths
    if len(wavelengths) < MIN_LINE_WAVELENGTHS:
        return None
    pairs = [
        (lines[0], find_resonances(wavelengths, predicted))
        for simulated, predicted in zip(truth, mean, strict=True)
        if (lines := find_resonances(wavelengths, simulated))
    ]
    both = [(a.wavelength, a.q, b[0].wavelength, b[0].q) for a, b in pairs if b]
    if 2 * len(pairs) < len(truth) or not both:
        return None
    wavelength, q, predicted_wavelength, predicted_q = np.array(both).T
    return {
        "rows": len(pairs),
        "missed": len(pairs) - len(both),
        "median_q": float(np.median(q)),
        "wavelength_mean_relative_error": float(abs(predicted_wavelength / wavelength - 1).mean()),
        "q_median_relative_error": float(np.median(abs(predicted_q / q - 1))),
    }
