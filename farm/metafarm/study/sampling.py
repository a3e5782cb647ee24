"""Chooses points: Sobol, Latin hypercube, random, or the grid."""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metafarm.common.arrays import Integers, Real
from metafarm.errors import InputError
from metafarm.study.space import Space

MAX_POINTS = 10_000_000
MAX_VALUES = 100_000_000  # points times parameters, at 8 bytes each
BATCH_VALUES = 1 << 21  # parameter values that are drawn at once
TRIAL_VALUES = 1 << 21  # values drawn before the constraints may be judged too tight
MAX_REJECTED_VALUES = 200_000_000  # which take about ten seconds to draw and test
Sampler = Literal["sobol", "lhs", "random"]


def sample(space: Space, count: int, sampler: Sampler = "sobol", seed: int = 0) -> Real:
    """Return `count` distinct points that meet the constraints, or all there are if fewer.

    With one seed, more Sobol or random points begin with the same ones, so a dataset can grow.
    """
    if not 1 <= count <= MAX_POINTS:
        raise InputError(f"The number of samples must be from 1 to {MAX_POINTS:,}, not {count:,}.")
    if not space.size:
        return np.empty((1, 0))
    require_room(count, space)
    draw = _source(space.size, sampler, seed)
    points, drawn, met = np.empty((0, space.size)), 0, 0
    while len(points) < count:
        # Sobol points are balanced in powers of two.
        batch = count if sampler == "lhs" and not drawn else drawn or 1 << (count - 1).bit_length()
        # A Latin hypercube's strata span what is drawn at once.
        most = max(count if sampler == "lhs" else 1, 1 << (BATCH_VALUES // space.size).bit_length())
        found, before = [points], len(points)
        for start in range(0, batch, most):
            fresh = space.from_unit(draw(min(most, batch - start)))
            found.append(fresh[space.feasible(fresh)])
        points, new = distinct(np.vstack(found)), sum(map(len, found[1:]))
        drawn, met = drawn + batch, met + new
        if len(points) == before and new >= 2 * before > 0 and drawn > 10_000:
            break  # the parameters are lists of values, and these are all of their combinations
        if len(points) < count and drawn * space.size >= TRIAL_VALUES:
            _require_reachable(space, count, drawn, met, len(points))
    return points[:count]


def require_room(count: int, space: Space) -> None:
    """Refuse more points than one command may hold in memory."""
    if count > MAX_POINTS or count * space.size > MAX_VALUES:
        raise InputError(
            f"{count:,} points of {space.size:,} values each would take "
            f"{8e-9 * count * space.size:,.1f} GB. The limit is "
            f"{min(MAX_POINTS, MAX_VALUES // max(1, space.size)):,} points in one command."
        )


def _require_reachable(space: Space, count: int, drawn: int, met: int, different: int) -> None:
    """Refuse to go on drawing if the constraints reject nearly everything."""
    if not met:
        raise InputError(
            f"constraints: none of {drawn:,} points in the ranges meets them all. Loosen them."
        )
    # Points that repeat show that few different ones exist, and the drawing then ends early.
    needed = count * drawn / met if met == different else 2 * drawn
    if (needed - count) * space.size > max(MAX_REJECTED_VALUES, 10 * count * space.size):
        raise InputError(
            f"constraints: only 1 point in {drawn / met:,.0f} meets them all, so {count:,} samples "
            f"would take about {needed:.1e} draws. Narrow the parameters' ranges to the region "
            "that the constraints allow."
        )


def _source(size: int, sampler: Sampler, seed: int) -> Callable[[int], Real]:
    """Return a function that draws a given number of further points from the unit cube."""
    from scipy.stats import qmc  # slow to import, and workers never sample

    rng = np.random.default_rng(seed)
    if sampler == "random" or size > qmc.Sobol.MAXDIM:
        return lambda count: rng.random((count, size))
    return (qmc.Sobol if sampler == "sobol" else qmc.LatinHypercube)(size, rng=rng).random


def grid(space: Space) -> Real:
    """Return every combination of the parameters' steps and values that meets the constraints."""
    if not space.size:
        return np.empty((1, 0))
    axes = space.grid_axes(MAX_POINTS)
    require_room(math.prod(map(len, axes)), space)
    points = np.stack(np.meshgrid(*axes, indexing="ij", copy=False), axis=-1)
    points = space.rounded(points.reshape(-1, space.size))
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


def find_rows(points: Real, among: Real) -> Integers:
    """Return the index of each point among the rows of `among`, or −1 if it is not there."""
    if not points.shape[1]:
        return np.full(len(points), 0 if len(among) else -1)

    def keys(values: Real) -> pa.Array:
        data = pa.py_buffer(np.ascontiguousarray(values, float))
        return pa.Array.from_buffers(pa.binary(8 * values.shape[1]), len(values), [None, data])

    return pc.index_in(keys(points), keys(among)).fill_null(-1).to_numpy()
