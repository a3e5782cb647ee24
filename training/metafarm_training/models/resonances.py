"""Predicts a study's resonance columns, by interpolating between the training rows.

The networks predict spectra at the listed wavelengths, which a narrow line falls between. But a
line's wavelength, log Q and depth are smooth in the parameters, so radial basis functions follow
them closely. Rows without the line cannot be interpolated; they only mark where it is absent.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import comb

import numpy as np
import torch
from scipy.interpolate import RBFInterpolator
from scipy.spatial import KDTree

from metafarm.common.arrays import Real
from metafarm.study import Study
from metafarm.study.resonance_columns import copied_resonances
from metafarm_training.data.examples import Examples
from metafarm_training.models.intervals import NINETY_PERCENT
from metafarm_training.networks.weights import State

# The kernels that are tried for each column, with the degree of the polynomial that each needs.
KERNELS = (("linear", 0), ("cubic", 1), ("quintic", 2))
FOLDS = 10  # parts into which the rows are split to measure the interpolation's error
MOST_ROWS = 5000  # a model keeps a random choice of this many rows, to bound its size and time
ALL_ROWS = 1000  # with more rows than this, each prediction uses only the nearest ones
NEAREST_ROWS = 100
ERROR_ROWS = 8  # a point's uncertainty follows the errors of this many rows around it


def learn_resonances(examples: Examples) -> State:
    """Return the tensors that a model stores to predict the resonance columns, if it has any."""
    study, names = examples.study, list(examples.study.resonance_columns)
    if not names:
        return {}
    rows = examples.with_twins()
    rows = rows.take(np.argsort(rows.structure_keys, kind="stable")[:MOST_ROWS])
    values, unit = _read(rows), study.space.to_unit(rows.points)
    # Symmetric copies share a fold, or each would give away the other's value.
    folds = np.unique(rows.structure_keys, return_inverse=True)[1] % FOLDS
    kernels, errors = np.zeros(len(names), int), np.full(values.shape, np.nan)
    for at, name in enumerate(names):
        present = ~np.isnan(values[:, at])
        known = unit[present], _to_smooth(study, name, values[present, at]), folds[present]
        tried = [_held_out_errors(*known, kernel) for kernel in range(len(KERNELS))]
        kernels[at] = np.argmin([each.sum() for each in tried])
        errors[present, at] = tried[kernels[at]]
    arrays = {"points": unit, "values": values, "errors": errors, "kernels": kernels}
    return {f"resonance_{key}": torch.tensor(array) for key, array in arrays.items()}


@dataclass(frozen=True)
class ResonanceModel:
    """The interpolants of a model's resonance columns. `measured` holds their training rows."""

    study: Study
    measured: State

    def predict(self, points: Real) -> dict[str, Real]:
        """Predict each column, with its `_std`, `_low` and `_high`, at [row, parameter] points.

        Returns:
            Arrays of shape [row]. They are NaN where the nearest training row lacks that line.
        """
        if not self.study.resonance_columns:
            return {}
        unit, columns = self.study.space.to_unit(points), dict[str, Real]()
        nearest = self._stored("values")[self._tree.query(unit)[1]]
        for at, name in enumerate(self.study.resonance_columns):
            mean, reach = np.full((2, len(points)), np.nan)
            if (present := ~np.isnan(nearest[:, at])).any():
                mean[present], reach[present] = self._interpolants[name](unit[present])
            value, low, high = (
                _from_smooth(self.study, name, mean + s * reach) for s in (0, -1, 1)
            )
            columns |= {name: value, f"{name}_std": (high - low) / (2 * NINETY_PERCENT)}
            columns |= {f"{name}_low": low, f"{name}_high": high}
        return columns

    def _stored(self, key: str) -> Real:
        return self.measured[f"resonance_{key}"].numpy()

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self._stored("points"))

    @cached_property
    def _interpolants(self) -> Mapping[str, _Interpolant]:
        found = {}
        for at, name in enumerate(self.study.resonance_columns):
            if (present := ~np.isnan(self._stored("values")[:, at])).any():
                values = _to_smooth(self.study, name, self._stored("values")[present, at])
                unit, errors = self._stored("points")[present], self._stored("errors")[present, at]
                found[name] = _Interpolant(unit, values, errors, int(self._stored("kernels")[at]))
        return found


class _Interpolant:
    """One column's interpolant, and the half width of its 90% interval."""

    def __init__(self, unit: Real, values: Real, errors: Real, kernel: int) -> None:
        self._mean, self._tree, self._errors = _fit(unit, values, kernel), KDTree(unit), errors
        # The local error is scaled until the interval holds 90% of the rows that were held out.
        ratios = errors / (self._local_error(unit, skip=1) + 1e-300) if len(unit) > 1 else [1.0]
        self._gain = np.quantile(ratios, 0.9, method="higher")

    def __call__(self, unit: Real) -> tuple[Real, Real]:
        return self._mean(unit), self._gain * self._local_error(unit, skip=0)

    def _local_error(self, unit: Real, skip: int) -> Real:
        ranks = range(1 + skip, min(ERROR_ROWS + skip, len(self._errors)) + 1)
        return self._errors[self._tree.query(unit, list(ranks))[1]].mean(axis=1)


def _fit(unit: Real, values: Real, kernel: int) -> Callable[[Real], Real]:
    """Interpolate with one of `KERNELS`. Too few rows for its polynomial raise `LinAlgError`."""
    name, degree = KERNELS[kernel]
    # A parameter that never changes would leave the polynomial undetermined.
    varied = np.ptp(unit, axis=0) > 0 if len(unit) > 1 else np.ones(unit.shape[1], bool)
    terms = comb(int(varied.sum()) + degree, degree)
    if len(unit) < terms:
        raise np.linalg.LinAlgError
    neighbours = max(NEAREST_ROWS, 2 * terms) if len(unit) > ALL_ROWS else None
    fitted = RBFInterpolator(unit[:, varied], values, neighbours, kernel=name, degree=degree)
    return lambda points: fitted(points[:, varied])


def _held_out_errors(unit: Real, values: Real, folds: Real, kernel: int) -> Real:
    """Return each row's error when its fold is left out. It is large if the kernel cannot fit."""
    errors = np.empty(len(values))
    for fold in np.unique(folds):
        held = folds == fold
        try:
            errors[held] = _fit(unit[~held], values[~held], kernel)(unit[held]) - values[held]
        except np.linalg.LinAlgError:  # as when a parameter has too few distinct values
            return np.full(len(values), np.inf if kernel else abs(values).max())
    return abs(errors)


def _read(rows: Examples) -> Real:
    """Read the rows' resonance columns, as [row, column]."""
    names, (shards, places, twin_of) = list(rows.study.resonance_columns), rows.origins.T
    values = np.empty((len(rows), len(names)))
    for shard in np.unique(shards):
        values[shards == shard] = rows.shards[shard].read(names, places[shards == shard])
    for at, twin in enumerate(rows.twins):
        originals = dict(zip(names, values[twin_of == at].T, strict=True))
        values[twin_of == at] = np.transpose(
            [*copied_resonances(originals, twin.polarizations).values()]
        )
    return values


def _to_smooth(study: Study, name: str, values: Real) -> Real:
    """Q spans decades, so its logarithm is interpolated."""
    return np.log(values) if study.resonance_columns[name].quantity == "q" else values


def _from_smooth(study: Study, name: str, values: Real) -> Real:
    quantity = study.resonance_columns[name].quantity
    if quantity == "q":
        return np.exp(values.clip(max=50))
    return values.clip(0, 1 if quantity == "depth" else None)
