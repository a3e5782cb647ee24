"""Searches a study's ranges for the point with the highest merit."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import differential_evolution

from metafarm.common.arrays import Real
from metafarm.common.errors import InputError
from metafarm.objectives.spectra import Objective
from metafarm.study.sampling import sample
from metafarm_training.models.intervals import NINETY_PERCENT
from metafarm_training.models.surrogate import Surrogate

CANDIDATES, FINALISTS, GENERATIONS = 2048, 48, 60
BEYOND = 0.05  # of a range; what falls there is put on its edge, where optima often lie


def merit_of(surrogate: Surrogate, objective: Objective) -> Callable[[Real], Real]:
    def merit(points: Real) -> Real:
        merits = []
        for start in range(0, len(points), 256):
            arrays = surrogate.evaluate(points[start : start + 256])
            mean, std = (surrogate.study.split(array)[objective.output] for array in arrays)
            merits.append(objective.merit(mean, NINETY_PERCENT * std))
        return np.concatenate(merits)

    return merit


def screen(surrogate: Surrogate, objective: Objective) -> Real:
    """Score many points, and refine the best by differential evolution.

    It needs no gradient, which a bandwidth, a choice of shape and a picture do not have.
    """
    space, merit = surrogate.study.space, merit_of(surrogate, objective)

    def points_at(unit: Real) -> Real:
        return space.from_unit(unit.clip(0, 1)).clip(*surrogate.bounds)

    def cost(unit: Real) -> Real:
        points = points_at(unit.T)
        return np.where(space.feasible(points), -merit(points), np.inf).clip(max=1e30)

    candidates = space.to_unit(sample(space, CANDIDATES))
    costs = cost(candidates.T)
    if costs.min() >= 1e30:
        raise InputError(f"No structure in the model's ranges has {objective.goal}.")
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
