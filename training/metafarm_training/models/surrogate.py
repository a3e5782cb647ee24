"""A model that predicts a structure's outputs, and how sure it is of them."""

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

CHUNK_VALUES = 8_000_000
SYMMETRY_PROBES = 512


class Surrogate(Model):
    @cached_property
    def exact_twins(self) -> list[Twin]:
        """The symmetries that hold over all of the ranges, and so may be built into predictions."""
        broken = self.measured.get("broken_twins", torch.empty(0)).tolist()
        return [twin for at, twin in enumerate(self.twins) if at not in broken]

    def checking_twins(self, points: Real) -> Self:
        """Note the symmetries that fail at one of these points, or at any of a sample."""
        if not self.twins:
            return self
        points = np.vstack([points, sample(self.study.space, SYMMETRY_PROBES)])
        broken = [
            at for at, t in enumerate(self.twins) if not holds_at(self.study, t, points).all()
        ]
        noted = {"broken_twins": torch.tensor(broken)} if broken else {}
        return replace(self, measured=self.measured | noted)

    def opinions(self, points: Tensor) -> Tensor:
        """[opinion, row, value]: each member's, of the structure and of each copy of it."""
        study, opinions = self.study, [self.network(points)]
        for twin in self.exact_twins if self.recipe.symmetry == "exact" else ():
            opinions.append(
                self._from_twin(twin, self.network(twin.formula(study, points, points.new_tensor)))
            )
        return torch.cat(opinions)

    def _from_twin(self, twin: Twin, values: Tensor) -> Tensor:
        """A structure's outputs, from those of its twin."""
        seen = self.study.split(values)
        back = {source: sign * seen[name] for name, (source, sign) in twin.columns.items()}
        return torch.cat([back[name] for name in self.study.outputs], dim=-1)

    def _consensus(self, opinions: Tensor) -> dict[str, Tensor]:
        # A member's stray pole must not reach the answer, so the two extremes are left out.
        if len(opinions) < 3:
            return passive(self.study, self.study.split(opinions.mean(dim=0)))
        inner = opinions.sum(dim=0) - opinions.amax(dim=0) - opinions.amin(dim=0)
        return passive(self.study, self.study.split(inner / (len(opinions) - 2)))

    def __call__(self, points: Tensor) -> dict[str, Tensor]:
        """Each output at [row, parameter] points, with gradients. Ranges are not checked."""
        return self._consensus(self.opinions(points.float()))

    def _parts(self, points: Real) -> list[Real]:
        rows = CHUNK_VALUES // (self.study.output_count * self.recipe.members)
        rows = max(1, min(self.network.rows_at_once, rows))
        return [points[start : start + rows] for start in range(0, max(1, len(points)), rows)]

    def _mean_and_spread(self, points: Real) -> tuple[Tensor, Tensor]:
        means, spreads = [], []
        for part in self._parts(points):
            opinions = self.opinions(torch.tensor(part, dtype=torch.float32))
            means.append(torch.cat(list(self._consensus(opinions).values()), dim=-1))
            deviations = (opinions - opinions.mean(dim=0)).clip(-1, 1)
            spreads.append(deviations.square().mean(dim=0))
        return torch.cat(means), torch.cat(spreads)

    def evaluate(self, points: Real) -> tuple[Real, Real]:
        """The outputs laid end to end, and their standard deviations."""
        if not len(points):
            return (np.empty((0, self.study.output_count), np.float32),) * 2
        mean, spread = self._mean_and_spread(points)
        std = (self.measured["gain"] * (spread + self.measured["floor"])).sqrt()
        return mean.numpy(), capped(self.study, mean.numpy(), std.numpy())

    def doubt(self, points: Real) -> Real:
        """The root mean square distance between the members, at each point."""
        # Copies would cost several times as much, and tell little more.
        parts = (self.network(torch.tensor(p, dtype=torch.float32)) for p in self._parts(points))
        spreads = [(o - o.mean(dim=0)).clip(-1, 1).square().mean(dim=(0, 2)) for o in parts]
        return torch.cat(spreads).sqrt().numpy()

    def best_case(self, points: Real, output: str, merit: Callable[[Real, Real], Real]) -> Real:
        """The members' mean merit at each point, plus two of their standard deviations."""
        hopes = []
        for part in self._parts(points):
            spectra = self.study.split(self.network(torch.tensor(part, dtype=torch.float32)))[
                output
            ]
            merits = np.array([merit(member, 0 * member) for member in spectra.numpy()])
            hopes.append(merits.mean(axis=0) + 2 * merits.std(axis=0))
        return np.concatenate(hopes)

    def validated(self, rows: Rows) -> Self:
        """Scale each column's stated uncertainty until its 90% intervals hold 90% of the rows."""
        points = rows[0][:, : self.study.space.size]
        return self.checking_twins(points)._calibrated(points, rows[1])

    def _calibrated(self, points: Real, truth: Real) -> Self:
        mean, spread = self._mean_and_spread(points)
        squares = (mean - torch.tensor(truth)).square()
        count = len(squares)
        # A row shows the errors of its copies' columns too.
        squares, spread = (
            torch.cat([a, *(self._from_twin(t, a).abs() for t in self.exact_twins)])
            for a in (squares, spread)
        )
        floor = squares.median(dim=0).values + 1e-16
        # A fresh row is one more among few, and so falls outside a little more often.
        level = min(0.99, 0.9 + 0.5 / count)
        ratios = self.study.split((squares / (spread + floor)).numpy())
        gains = [np.full(r.shape[1], np.quantile(r, level)) for r in ratios.values()]
        gain = torch.tensor(np.concatenate(gains), dtype=torch.float32) / NINETY_PERCENT**2
        provenance = self.provenance | {"validation_mse": float(squares.mean())}
        measured = self.measured | {"floor": floor, "gain": gain}
        return replace(self, measured=measured, provenance=provenance)

    def predict(self, points: Points, *, extrapolate: bool = False) -> pa.Table:
        """Predict every output at the points, in their given order.

        Each output `NAME` comes with its standard deviation, `NAME_std`, and with the ends of its
        90% interval, `NAME_low` and `NAME_high`, which never leave the physically possible range.
        """
        return pa.concat_tables(self.predict_in_parts(points, extrapolate=extrapolate))

    def predict_in_parts(self, points: Points, *, extrapolate: bool = False) -> Iterator[pa.Table]:
        """As `predict`, a few thousand rows at a time, so that memory does not grow with them."""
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
        return columns
