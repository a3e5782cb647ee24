"""Chooses points: Sobol, Latin hypercube, random, the grid, or a list from a file."""

import json
from collections.abc import Callable
from typing import Literal

import numpy as np

from metafarm.arrays import Real
from metafarm.errors import InputError
from metafarm.study.space import Space
from metafarm.tables import NANOMETRES, Table

MAX_POINTS = 10_000_000
Sampler = Literal["sobol", "lhs", "random"]


def sample(space: Space, count: int, sampler: Sampler = "sobol", seed: int = 0) -> Real:
    """Return `count` distinct points that meet the constraints, or all there are if fewer.

    With one seed, more Sobol or random points begin with the same ones, so a dataset can grow.
    """
    if not 1 <= count <= MAX_POINTS:
        raise InputError(f"The number of samples must be from 1 to {MAX_POINTS:,}, not {count:,}.")
    if not space.size:
        return np.empty((1, 0))
    draw = _source(space.size, sampler, seed)
    points, drawn = np.empty((0, space.size)), 0
    while len(points) < count:
        # Sobol points are balanced in powers of two.
        batch = count if sampler == "lhs" and not drawn else drawn or 1 << (count - 1).bit_length()
        fresh, before = space.from_unit(draw(batch)), len(points)
        points = distinct(np.vstack([points, fresh[space.feasible(fresh)]]))
        drawn += batch
        if len(points) == before and drawn > 10_000:
            break
    if not len(points):
        raise InputError(
            f"constraints: none of {drawn:,} points in the ranges meets them all. Loosen them."
        )
    return points[:count]


def _source(size: int, sampler: Sampler, seed: int) -> Callable[[int], Real]:
    from scipy.stats import qmc  # slow to import, and workers never sample

    rng = np.random.default_rng(seed)
    if sampler == "random" or size > qmc.Sobol.MAXDIM:
        return lambda count: rng.random((count, size))
    return (qmc.Sobol if sampler == "sobol" else qmc.LatinHypercube)(size, rng=rng).random


def grid(space: Space) -> Real:
    if not space.size:
        return np.empty((1, 0))
    axes = np.meshgrid(*space.grid_axes(MAX_POINTS), indexing="ij")
    points = space.rounded(np.stack(axes, axis=-1).reshape(-1, space.size))
    points = points[space.feasible(points)]
    if not len(points):
        raise InputError("constraints: no point of the grid meets them all. Loosen them.")
    return points


def distinct(points: Real) -> Real:
    """Drop repeats, keeping the order."""
    if not points.shape[1]:
        return points[:1]
    rows = np.ascontiguousarray(points).view(f"V{points.itemsize * points.shape[1]}").ravel()
    return points[np.sort(np.unique(rows, return_index=True)[1])]


def listed(space: Space, table: Table, unit: str) -> Real:
    """Points from a table that has a column for each parameter. Other columns are ignored."""
    columns: list[Real | list[int]] = [np.empty((len(table.rows), 0))]
    for name, parameter in space.parameters.items():
        at = table.find(name)
        if at is None:
            raise InputError(
                f"{table.path} has no column named {name}. Its header should name "
                f"{', '.join(space.parameters)}, but names {', '.join(table.header) or 'nothing'}."
            )
        stated = table.unit(at)
        if stated in NANOMETRES and stated != unit:
            raise InputError(f"{table.path} gives {name} in {stated}. Convert it to {unit}.")
        if stated is not None and stated not in (unit, "deg", "degree", "degrees", "°", "-", ""):
            raise InputError(f"{table.path} gives {name} in {stated!r}. Use {unit}, or degrees.")
        columns.append(_arrays(table, at, parameter.size) if parameter.shape else [at])
    scalars = [column[0] for column in columns if isinstance(column, list)]
    values = iter(table.numbers(scalars).T if scalars else ())
    return np.column_stack([next(values) if isinstance(c, list) else c for c in columns])


def _arrays(table: Table, column: int, size: int) -> Real:
    rows = []
    for line, row in table.rows:
        try:
            rows.append(np.array(json.loads(row[column]), float).reshape(size))
        except ValueError, TypeError, IndexError, RecursionError:
            raise InputError(
                f"{table.path}, line {line}: {table.header[column]} needs {size} numbers, "
                'written as "[1, 2, …]".'
            ) from None
    return np.array(rows)
