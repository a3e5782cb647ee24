"""How far a surrogate's spectra are from the truth."""

from typing import TYPE_CHECKING

import numpy as np

from metafarm.common.arrays import Real
from metafarm.objectives.spectra import band_weights
from metafarm.response.resonances import find_resonances
from metafarm.study import Study
from metafarm.study.outputs import POWERS
from metafarm_training.models.intervals import NINETY_PERCENT

if TYPE_CHECKING:  # `band_weights` is used where torch is not needed
    from metafarm_training.data.examples import Examples
    from metafarm_training.models.surrogate import Surrogate

RESOLVED = 50  # wavelengths, below which no line is looked for
ROUNDING = 1e-7


def score(surrogate: Surrogate, test: Examples) -> dict[str, dict[str, float]]:
    """`measure` for each output."""
    test = test.keeping(list(surrogate.study.outputs))
    arrays = (test.values, *surrogate.evaluate(test.points))
    truth, mean, std = map(surrogate.study.split, arrays)
    return {n: measure(surrogate.study, n, truth[n], mean[n], std[n]) for n in truth}


def measure(study: Study, name: str, truth: Real, mean: Real, std: Real) -> dict[str, float]:
    """MSE, MAE, how often the truth lies in the 90% interval, and a power spectrum's own errors.

    `rank_correlation` is between the rows' stated and real errors.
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
    """Compares the longest-wavelength line of each spectrum, if most structures have a line."""
    wavelengths = study.light.wavelengths
    if len(wavelengths) < RESOLVED:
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
