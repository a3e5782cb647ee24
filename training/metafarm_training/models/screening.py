"""Searches a study's ranges for the point at which a model predicts the highest merit."""

from collections.abc import Collection

import numpy as np
from scipy.optimize import differential_evolution

from metafarm.common.arrays import Real
from metafarm.errors import InputError
from metafarm.objectives.goals import Objective
from metafarm.objectives.vocabulary import UNCERTAINTIES
from metafarm.study.sampling import sample
from metafarm_training.models.intervals import interval
from metafarm_training.models.surrogate import Surrogate

CANDIDATES = 2048  # points that are scored first
FINALISTS, GENERATIONS = 48, 60  # the best of them, and for how long those evolve
# The search reaches this share of each range beyond its ends. What falls there is put on the edge,
# where optima often lie.
BEYOND = 0.05
ROWS_AT_ONCE = 256
EXCLUDED = 1e30  # the cost of a point that breaks a constraint or has no merit


def predicted_columns(
    surrogate: Surrogate, points: Real, wanted: Collection[str]
) -> dict[str, Real]:
    """Predict every output at [row, parameter] points, with the uncertainties that are `wanted`.

    Returns:
        Each column by its name in `Surrogate.predict`, as [row, value].
    """
    study = surrogate.study
    columns, stds = map(study.split, surrogate.evaluate(points))
    for name, std in stds.items():
        if any(name + end in wanted for end in UNCERTAINTIES):
            low, high = interval(study, name, columns[name], std)
            columns |= {f"{name}_std": std, f"{name}_low": low, f"{name}_high": high}
    return columns | {n: v[:, None] for n, v in surrogate.resonances.predict(points).items()}


def screen(surrogate: Surrogate, objective: Objective) -> Real:
    """Return the best point: score many, and refine the best of them by differential evolution.

    That method needs no gradient, which a bandwidth or a choice of shape does not have.
    """
    space = surrogate.study.space

    def merit(points: Real) -> Real:
        parts = np.split(points, range(ROWS_AT_ONCE, len(points), ROWS_AT_ONCE))
        return np.concatenate(
            [objective.merit(p, predicted_columns(surrogate, p, objective.columns)) for p in parts]
        )

    def points_at(unit: Real) -> Real:
        return space.from_unit(unit.clip(0, 1)).clip(*surrogate.bounds)

    def cost(unit: Real) -> Real:
        points = points_at(unit.T)
        return np.where(space.feasible(points), -merit(points), np.inf).clip(max=EXCLUDED)

    candidates = space.to_unit(sample(space, CANDIDATES))
    costs = cost(candidates.T)
    if costs.min() >= EXCLUDED:
        raise InputError(
            f"Cannot find {objective.goal}: the model predicts that none of {CANDIDATES:,} "
            "structures in its ranges qualifies. Ask for less, or widen the study."
        )
    found = differential_evolution(
        cost,
        [(-BEYOND, 1 + BEYOND)] * space.size,
        init=np.resize(candidates[costs.argsort()], (FINALISTS, space.size)),
        maxiter=GENERATIONS,
        tol=0,
        polish=False,
        updating="deferred",
        vectorized=True,
        rng=0,
    )
    return points_at(found.x[None])[0]
