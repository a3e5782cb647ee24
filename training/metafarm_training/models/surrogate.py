"""The surrogate: a model that predicts a structure's spectra, with their uncertainty."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from metafarm.common.arrays import Real
from metafarm.dataset.points import Points, points_in_parts
from metafarm.dataset.schema import list_column, parameter_columns
from metafarm.study.copy_checks import holds_at
from metafarm.study.sampling import sample
from metafarm.study.symmetric_copies import Twin
from metafarm_training.data.examples import Rows
from metafarm_training.models.intervals import NINETY_PERCENT, capped, interval
from metafarm_training.models.model_folder import Model
from metafarm_training.models.passivity import passive
from metafarm_training.models.resonances import ResonanceModel

CHUNK_VALUES = 8_000_000  # the most predicted values that are held in memory at once
SYMMETRY_PROBES = 512  # sampled points at which each symmetry is checked


class Surrogate(Model):
    """A trained ensemble of networks that stands in for the solver.

    `train` and `load_surrogate` return one. `predict` gives a table, `evaluate` gives arrays, and
    calling the model gives tensors with gradients. It has the attributes of `Model`.
    """

    @cached_property
    def exact_twins(self) -> list[Twin]:
        """The symmetries that hold throughout the ranges. Predictions are averaged over them."""
        broken = self.measured.get("broken_twins", torch.empty(0)).tolist()
        return [twin for at, twin in enumerate(self.twins) if at not in broken]

    def _with_checked_symmetries(self, points: Real) -> Self:
        """Return a model that records which symmetries fail at these or at sampled points."""
        if not self.twins:
            return self
        points = np.vstack([points, sample(self.study.space, SYMMETRY_PROBES)])
        broken = [
            at for at, t in enumerate(self.twins) if not holds_at(self.study, t, points).all()
        ]
        noted = {"broken_twins": torch.tensor(broken)} if broken else {}
        return replace(self, measured=self.measured | noted)

    def member_predictions(self, points: Tensor) -> Tensor:
        """Return each member's prediction for the structures and for their symmetric copies.

        Args:
            points: Parameter values in the study's units, float32, shape (rows, parameters).

        Returns:
            Shape (members × copies, rows, values). The last axis holds the study's outputs end to
            end, and `study.split` separates them.
        """
        study, predictions = self.study, [self.network(points)]
        for twin in self.exact_twins if self.recipe.symmetry == "exact" else ():
            predictions.append(
                self._from_twin(twin, self.network(twin.formula(study, points, points.new_tensor)))
            )
        return torch.cat(predictions)

    def _from_twin(self, twin: Twin, values: Tensor) -> Tensor:
        """Convert the outputs of a symmetric copy to those of the structure itself."""
        seen = self.study.split(values)
        back = {source: sign * seen[name] for name, (source, sign) in twin.columns.items()}
        return torch.cat([back[name] for name in self.study.outputs], dim=-1)

    def _trimmed_mean(self, predictions: Tensor) -> dict[str, Tensor]:
        """Average the members' predictions, and make the result passive.

        The highest and the lowest are left out, so that one member's spurious resonance does not
        reach the answer.
        """
        if len(predictions) < 3:
            return passive(self.study, self.study.split(predictions.mean(dim=0)))
        inner = predictions.sum(dim=0) - predictions.amax(dim=0) - predictions.amin(dim=0)
        return passive(self.study, self.study.split(inner / (len(predictions) - 2)))

    def __call__(self, points: Tensor) -> dict[str, Tensor]:
        """Predict every output as a tensor that can be differentiated by the parameters.

        Args:
            points: Parameter values in the study's units, shape (rows, parameters). They are not
                checked against the trained ranges.

        Returns:
            A tensor of shape (rows, wavelengths) for each output column.
        """
        return self._trimmed_mean(self.member_predictions(points.float()))

    def _parts(self, points: Real) -> list[Real]:
        """Split the points into batches whose predictions fit in memory."""
        rows = CHUNK_VALUES // (self.study.output_count * self.recipe.members)
        rows = max(1, min(self.network.rows_at_once, rows))
        return [points[start : start + rows] for start in range(0, max(1, len(points)), rows)]

    def _mean_and_spread(self, points: Real) -> tuple[Tensor, Tensor]:
        """Return the prediction and the members' variance, each of shape (rows, values)."""
        means, spreads = [], []
        for part in self._parts(points):
            predictions = self.member_predictions(torch.tensor(part, dtype=torch.float32))
            means.append(torch.cat(list(self._trimmed_mean(predictions).values()), dim=-1))
            deviations = (predictions - predictions.mean(dim=0)).clip(-1, 1)
            spreads.append(deviations.square().mean(dim=0))
        return torch.cat(means), torch.cat(spreads)

    def evaluate(self, points: Real) -> tuple[Real, Real]:
        """Predict every output and its standard deviation, as arrays.

        Args:
            points: Parameter values in the study's units, shape (rows, parameters). They are not
                checked against the trained ranges.

        Returns:
            The predictions and their standard deviations, each of shape (rows, values). The last
            axis holds the study's outputs end to end, and `study.split` separates them.
        """
        if not len(points):
            return (np.empty((0, self.study.output_count), np.float32),) * 2
        mean, spread = self._mean_and_spread(points)
        std = (self.measured["gain"] * (spread + self.measured["floor"])).sqrt()
        return mean.numpy(), capped(self.study, mean.numpy(), std.numpy())

    def disagreement(self, points: Real) -> Real:
        """Measure how far the ensemble's members disagree. A campaign samples where they do.

        Args:
            points: Parameter values in the study's units, shape (rows, parameters).

        Returns:
            The members' root mean square deviation over all outputs, shape (rows,).
        """
        # The symmetric copies are left out: they cost several times as much, and add little.
        parts = (self.network(torch.tensor(p, dtype=torch.float32)) for p in self._parts(points))
        spreads = [(o - o.mean(dim=0)).clip(-1, 1).square().mean(dim=(0, 2)) for o in parts]
        return torch.cat(spreads).sqrt().numpy()

    def best_case(self, points: Real, merit: Callable[[Real, dict[str, Real]], Real]) -> Real:
        """Return an optimistic estimate of a figure of merit, for a campaign with a goal.

        Args:
            points: Parameter values in the study's units, shape (rows, parameters).
            merit: Maps points and one member's outputs, by name, to a value for each point.

        Returns:
            The members' mean merit plus two of their standard deviations, shape (rows,).
        """
        best = []
        for part in self._parts(points):
            members = self.network(torch.tensor(part, dtype=torch.float32)).numpy()
            merits = np.array([merit(part, self.study.split(member)) for member in members])
            best.append(merits.mean(axis=0) + 2 * merits.std(axis=0))
        return np.concatenate(best)

    def validated(self, rows: Rows) -> Self:
        """Return the model with its uncertainty calibrated on rows that it was not fitted to.

        Each column's standard deviation is scaled until its 90% intervals hold 90% of the true
        values.

        Args:
            rows: The points, shape (rows, parameters), and their true outputs, shape (rows,
                values).

        Returns:
            The calibrated model, with `validation_mse` in its provenance.
        """
        points = rows[0][:, : self.study.space.size]
        return self._with_checked_symmetries(points)._calibrated(points, rows[1])

    def _calibrated(self, points: Real, truth: Real) -> Self:
        """Find `floor` and `gain`, such that the variance is gain × (spread + floor)."""
        mean, spread = self._mean_and_spread(points)
        squares = (mean - torch.tensor(truth)).square()
        count = len(squares)
        # By symmetry, a row's errors are also those of its copies, in other columns.
        squares, spread = (
            torch.cat([a, *(self._from_twin(t, a).abs() for t in self.exact_twins)])
            for a in (squares, spread)
        )
        floor = squares.median(dim=0).values + 1e-16
        # A quantile of few rows covers new rows a little less often, so a higher one is taken.
        level = min(0.99, 0.9 + 0.5 / count)
        ratios = self.study.split((squares / (spread + floor)).numpy())
        gains = [np.full(r.shape[1], np.quantile(r, level)) for r in ratios.values()]
        gain = torch.tensor(np.concatenate(gains), dtype=torch.float32) / NINETY_PERCENT**2
        provenance = self.provenance | {"validation_mse": float(squares.mean())}
        measured = self.measured | {"floor": floor, "gain": gain}
        return replace(self, measured=measured, provenance=provenance)

    def predict(self, points: Points, *, extrapolate: bool = False) -> pa.Table:
        """Predict every output, with its uncertainty, as a table.

        Args:
            points: A dictionary of columns, a DataFrame, an array of shape (rows, parameters), or
                the path of a table or a dataset. Values are in the study's units.
            extrapolate: Allow points outside the ranges that the model was trained on.

        Returns:
            A row for each point, in their order, with its parameters and any `id`. Each output
            `NAME` is a list with a value for each wavelength. It comes with its standard deviation,
            `NAME_std`, and the ends of its 90% interval, `NAME_low` and `NAME_high`, which never
            leave the physically possible range.
        """
        return pa.concat_tables(self.predict_in_parts(points, extrapolate=extrapolate))

    def predict_in_parts(self, points: Points, *, extrapolate: bool = False) -> Iterator[pa.Table]:
        """Predict a few thousand rows at a time, so that memory does not grow with their number.

        Args:
            points: The structures, in any form that `predict` takes.
            extrapolate: Allow points outside the ranges that the model was trained on.

        Returns:
            An iterator over consecutive parts of the table that `predict` returns.
        """
        remedy = "The model has not seen such structures; pass --extrapolate to ask anyway."
        rows, first = max(1, min(8192, CHUNK_VALUES // self.study.output_count)), 1
        for values, ids in points_in_parts(self.study, points):
            if not extrapolate:
                self.study.space.check(values, remedy, self.bounds, first)
            first += len(values)
            for start in range(0, max(1, len(values)), rows):
                named = {} if ids is None else {"id": ids[start : start + rows]}
                yield pa.table(named | self._columns(values[start : start + rows]))

    def _columns(self, points: Real) -> dict[str, pa.Array]:
        columns = parameter_columns(self.study.space, points)
        means, stds = map(self.study.split, self.evaluate(points))
        ends = [interval(self.study, name, means[name], stds[name]) for name in means]
        kinds = (means.values(), stds.values(), *zip(*ends, strict=True))
        for suffix, arrays in zip(("", "_std", "_low", "_high"), kinds, strict=True):
            columns |= {n + suffix: list_column(a) for n, a in zip(means, arrays, strict=True)}
        lines = self.resonances.predict(points)
        return columns | {name: pa.array(line, from_pandas=True) for name, line in lines.items()}

    @cached_property
    def resonances(self) -> ResonanceModel:
        """Predicts the columns that the study's `resonances` key adds, if it has that key."""
        return ResonanceModel(self.study, self.measured)
