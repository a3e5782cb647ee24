"""A study's parameter space. Points in it are the rows of a [point, parameter] array."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from metafarm.common.arrays import Flags, Real
from metafarm.errors import InputError
from metafarm.study.constraints import meets
from metafarm.study.expressions import Evaluator
from metafarm.study.spec import Parameter


@dataclass(frozen=True)
class Space:
    """The parameters, and the constraints that a point must meet.

    A point has one column for each parameter. An array parameter takes one for each site, with x
    running fastest.
    """

    parameters: Mapping[str, Parameter]
    constraints: tuple[str, ...] = ()

    @cached_property
    def slices(self) -> dict[str, slice]:
        """Each parameter's columns within a point."""
        ends = np.cumsum([parameter.size for parameter in self.parameters.values()]).tolist()
        return dict(zip(self.parameters, map(slice, [0, *ends], ends, strict=False), strict=False))

    @cached_property
    def bounds(self) -> Real:
        """The lowest and the highest value of each column, as two rows."""
        each = [p.bounds for p in self.parameters.values() for _ in range(p.size)]
        return np.array(each).reshape(-1, 2).T

    @property
    def size(self) -> int:
        return self.bounds.shape[1]

    def from_unit(self, unit: Real) -> Real:
        """Map points of the unit cube into the ranges, and onto the listed values."""
        low, high = self.bounds
        points = low + unit * (high - low)
        for name, parameter in self.parameters.items():
            if parameter.values:
                values, at = np.unique(parameter.values), self.slices[name]
                points[:, at] = values[
                    (unit[:, at] * len(values)).astype(int).clip(0, len(values) - 1)
                ]
        return self.rounded(points)

    def snapped(self, points: Real) -> Real:
        """Move each listed parameter to its nearest value."""
        points = points.copy()
        for name, parameter in self.parameters.items():
            if parameter.values:
                values, at = np.unique(parameter.values), self.slices[name]
                points[..., at] = values[
                    ((values[1:] + values[:-1]) / 2).searchsorted(points[..., at])
                ]
        return self.rounded(points)

    def to_unit(self, points: Real) -> Real:
        """Scale each column's range to run from 0 to 1."""
        low, high = self.bounds
        return (points - low) / np.where(high > low, high - low, 1)

    def rounded(self, points: Real) -> Real:
        """Keep twelve digits of each range, so that 0.1 + 0.2 is the same point as 0.3."""
        largest = abs(self.bounds).max(axis=0, initial=1e-30)
        scale = 10.0 ** (11 - np.floor(np.log10(largest)))
        return np.round(points * scale) / scale + 0.0

    def sites(self, point: Real, count: int = 1) -> Iterator[dict[str, float]]:
        """The parameters' values at each of `count` sites."""
        values = point.tolist()
        for site in range(count):
            yield {
                n: values[at.start + site % (at.stop - at.start)] for n, at in self.slices.items()
            }

    def evaluator(self, point: Real) -> Evaluator:
        """Evaluates what the whole cell shares, which may not use an array parameter."""
        values = next(self.sites(point))
        return Evaluator({n: v for n, v in values.items() if not self.parameters[n].shape})

    def named(self, point: Real) -> dict[str, Any]:
        """Return each parameter's value by name. That of an array parameter is a list."""
        return {name: point[at].squeeze().tolist() for name, at in self.slices.items()}

    def describe(self, point: Real) -> str:
        """Name a point in a message, by its scalar parameters."""
        scalars = [(n, at.start) for n, at in self.slices.items() if at.stop - at.start == 1]
        return ", ".join(f"{name} = {point[at]:.5g}" for name, at in scalars) or "this point"

    def broken_constraint(self, point: Real) -> str | None:
        """Return the first constraint that the point breaks, or None."""
        count = max((parameter.size for parameter in self.parameters.values()), default=1)
        for values in self.sites(point, count):
            evaluate = Evaluator(values)
            for at, constraint in enumerate(self.constraints):
                if not evaluate(constraint, f"constraints[{at}]"):
                    return constraint
        return None

    def feasible(self, points: Real) -> Flags:
        """Flag the points that meet every constraint."""
        if not self.constraints:
            return np.ones(len(points), bool)
        met, unsure = meets(self.constraints, self.slices, points)
        # The ordinary evaluator decides the rest, and explains an error such as a division by zero.
        for row in np.flatnonzero(unsure):
            met[row] = self.broken_constraint(points[row]) is None
        return met

    def check(self, points: Real, remedy: str, bounds: Real | None = None, first: int = 1) -> None:
        """Refuse points that lie outside `bounds`, which default to the study's ranges.

        The message ends with `remedy`, and counts the points from `first`.
        """
        low, high = self.bounds if bounds is None else bounds
        points = self.rounded(points)
        outside = (points < self.rounded(low)) | (points > self.rounded(high))
        for name, at in self.slices.items():
            values = self.parameters[name].values
            allowed = f"the range {low[at].min():g} to {high[at].max():g}"
            wrong = outside[:, at]
            if values:
                allowed = "the values " + ", ".join(f"{value:g}" for value in values)
                wrong = wrong | ~np.isclose(points[:, at, None], values, 1e-10, 0).any(axis=2)
            if wrong.any():
                row, column = np.argwhere(wrong)[0]
                value = points[row, at][column]
                raise InputError(
                    f"Point {row + first} has {name} = {value:g}, outside {allowed}. {remedy}"
                )
        for row in np.flatnonzero(~self.feasible(points))[:1]:
            raise InputError(
                f"Point {row + first} ({self.describe(points[row])}) breaks the constraint "
                f"{self.broken_constraint(points[row])!r}. {remedy}"
            )

    def grid_axes(self, limit: int) -> list[Real]:
        """Each column's values on the study's grid."""
        counts = {}
        for name, p in self.parameters.items():
            if p.values is None and p.step is None:
                raise InputError(f"parameters.{name} has no `step`, so there is no grid. Add one.")
            span = p.bounds[1] - p.bounds[0]
            counts[name] = int(span / p.step + 1e-9) + 1 if p.step else len(set(p.values or ()))
        digits = sum(p.size * math.log10(counts[name]) for name, p in self.parameters.items())
        if digits > math.log10(limit) + 1e-9:
            raise InputError(
                f"The grid has about 10^{digits:.0f} points, and the limit is {limit:,}. "
                "Use larger steps, or --samples."
            )
        return [
            p.bounds[0] + p.step * np.arange(counts[name]) if p.step else np.unique(p.values or ())
            for name, p in self.parameters.items()
            for _ in range(p.size)
        ]
