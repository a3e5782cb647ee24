"""A prediction's 90% interval, kept within what is physically possible."""

import numpy as np

from metafarm.common.arrays import Real
from metafarm.study import Study
from metafarm.study.outputs import POWERS

NINETY_PERCENT = 1.645  # the half-width of a normal distribution's 90% interval, in σ


def limits(study: Study, output: str) -> tuple[float, float]:
    """Return the lowest and highest value that a passive structure can have in a column."""
    quantity = study.outputs[output].quantity
    if quantity == "field":  # a near field can be stronger than the incident one
        return -np.inf, np.inf
    return (0.0 if quantity in POWERS else -1.0), 1.0


def interval(study: Study, output: str, mean: Real, std: Real) -> tuple[Real, Real]:
    """Return the two ends of the 90% interval, each with the shape of `mean`."""
    low, high = limits(study, output)
    reach = NINETY_PERCENT * std
    return (mean - reach).clip(low, high), (mean + reach).clip(low, high)


def capped(study: Study, mean: Real, std: Real) -> Real:
    """Limit each standard deviation to the size at which its interval spans all possible values.

    `mean` and `std` have shape (rows, values), with the study's outputs laid end to end.
    """
    each = [limits(study, name) for name in study.outputs]
    low, high = np.repeat(each, [*map(study.output_size, study.outputs)], axis=0).T
    farthest = np.maximum(mean - low.astype(mean.dtype), high.astype(mean.dtype) - mean)
    return np.minimum(std, farthest / NINETY_PERCENT)
