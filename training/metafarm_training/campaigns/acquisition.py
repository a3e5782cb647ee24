"""Chooses which structures to simulate next: by a fixed sequence, or where the model is unsure."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from scipy.spatial import KDTree

from metafarm.common.arrays import Real
from metafarm.objectives.goals import Objective
from metafarm.study import Study
from metafarm.study.sampling import MAX_POINTS, find_rows, sample
from metafarm.study.symmetric_copies import Twin
from metafarm_training.campaigns.batch_selection import METHODS, Pool, thinned
from metafarm_training.data.examples import structure_keys
from metafarm_training.models.screening import screen
from metafarm_training.models.surrogate import Surrogate
from metafarm_training.networks.mlp import PrincipalComponents

Strategy = Literal["active", "sobol", "random", "variance", "lcmd", "top"]
ACTIVE = "variance"  # the selection method of the strategy `active`
POOL_SIZE, PICKS_PER_POOL = 2048, 256  # a larger batch is selected from several pools in turn
# More candidates are scored as the dataset grows, so that new points can lie closer together.
SCORED_PER_KNOWN, MAX_SCORED = 16, 32_768
# This share of an active batch is Sobol points, in case the model is sure of a wrong answer.
SOBOL_SHARE = 0.15
# Structures with keys below this may be held out for validation, which would waste an active pick.
VALIDATION_KEYS = 0.25 * 2**64
CLIPPED_QUANTILE = 0.98  # disagreement above this quantile is clipped
PROMISING_SHARE = 0.04  # with a goal, only this best share of the candidates is kept


def disagreement_at(model: Surrogate, points: Real) -> Real:
    """Return how far the model's members disagree at points of shape (rows, parameters)."""
    if isinstance(model.network, PrincipalComponents):  # its own way is much quicker
        return model.network.spread(torch.tensor(points, dtype=torch.float32)).numpy()
    return model.disagreement(points)


@dataclass(frozen=True)
class PointChooser:
    """Chooses new points for a campaign. All points have shape (rows, parameters).

    Attributes:
        study: The study whose parameter space is sampled.
        twins: Its symmetries. A symmetric copy of a tried point is never picked.
        strategy: One of `Strategy`.
        seed: The seed of the Sobol or random sequence.
        reserved: The test points. They and their copies are never picked, and have no other effect
            on the choice.
        candidates: If given, the only points that may be picked. They take the place of the Sobol
            sequence, so the earliest should fill the space best.
        goal: If given, guided picks are made only where this objective may be best.
    """

    study: Study
    twins: list[Twin]
    strategy: str
    seed: int
    reserved: Real
    candidates: Real | None = None
    goal: Objective | None = None

    def unguided_count(self, count: int) -> int:
        """Return how many points of a batch come from the sequence, and so need no model."""
        return count if self.strategy in ("sobol", "random") else round(SOBOL_SHARE * count)

    def batch(
        self,
        count: int,
        first: Real,
        tried: Real,
        model: Surrogate | None,
        costs: tuple[Real, Real] | None,
    ) -> Real:
        """Return up to `count` new points: the unguided share, and then the guided picks.

        The batch begins with `first`, which are unguided points that an earlier round set aside.
        Without a model, all points are unguided.
        """
        plain = self.unguided_count(count) if model and len(tried) else count
        more = self.unguided(max(0, plain - len(first)), np.vstack([tried, first]))
        points = np.vstack([first, more])[:count]
        if not model or plain == count:
            return points
        known = np.vstack([tried, points])
        return np.vstack([points, self.guided(count - len(points), known, model, costs)])

    def unguided(self, count: int, tried: Real) -> Real:
        """Return the next points of the Sobol or random sequence that are not yet `tried`."""
        barred, pool = np.vstack([tried, self.reserved]), self.candidates
        if pool is None:
            size = min(MAX_POINTS, (len(barred) + count) * (1 + len(self.twins)) + 1)
            sampler: Literal["random", "sobol"] = "random" if self.strategy == "random" else "sobol"
            pool = sample(self.study.space, size, sampler, self.seed)
        elif self.strategy == "random":
            pool = np.random.default_rng(self.seed).permutation(pool)
        keys = structure_keys(self.study, self.twins, pool)
        first = np.sort(np.unique(keys, return_index=True)[1])
        fresh = ~np.isin(keys[first], structure_keys(self.study, self.twins, barred))
        return pool[first[fresh]][:count]

    def guided(
        self, count: int, tried: Real, model: Surrogate, costs: tuple[Real, Real] | None = None
    ) -> Real:
        """Return up to `count` untried points where the model is unsure.

        `costs` has some simulated points and their CPU seconds. With it, points near slow ones are
        picked less often.
        """
        picked = tried[:0]
        if self.goal and count and self.candidates is None:
            best = screen(model, self.goal)[None]
            barred = np.concatenate(self._images(np.vstack([tried, self.reserved])))
            picked = best[find_rows(best, barred) < 0]
        method = METHODS[ACTIVE if self.strategy == "active" else self.strategy]
        while (left := min(count - len(picked), PICKS_PER_POOL)) > 0:
            known = np.vstack([tried, picked])
            if not len(points := self._pool(known, left, model)):
                break
            disagreement = disagreement_at(model, points)
            ceiling = np.quantile(disagreement, CLIPPED_QUANTILE)
            capped = disagreement.clip(max=ceiling) / (disagreement.mean() + 1e-30) + 1e-6
            kept, share = thinned(capped, POOL_SIZE)
            points = points[kept]
            images, known = (self.study.space.to_unit(self._images(p)) for p in (points, known))
            cost = self._cost(images[0], costs)
            pool = Pool(images, known, disagreement[kept], capped[kept], share, cost)
            picked = np.vstack([picked, points[method(pool, left)]])
        return picked

    def _images(self, points: Real) -> Real:
        """Return the points and their symmetric copies, as (copies, rows, parameters)."""
        return np.array([points, *(twin.apply(self.study, points) for twin in self.twins)])

    def _pool(self, known: Real, count: int, model: Surrogate) -> Real:
        """Return the untried candidates from which `count` points are to be selected."""
        fewest = POOL_SIZE * (4 if self.goal else 1)
        size = min(MAX_SCORED, max(SCORED_PER_KNOWN * len(known), fewest))
        points = self.unguided(size, known)
        kept = points[structure_keys(self.study, self.twins, points) > VALIDATION_KEYS]
        points = kept if len(kept) > 2 * count else points
        if self.goal and len(points):
            hope = model.best_case(points, self.goal.merit)
            promising = max(2 * count, round(PROMISING_SHARE * len(points)))
            points = points[np.argsort(-hope)[:promising]]
        return points

    def _cost(self, unit: Real, costs: tuple[Real, Real] | None) -> Real:
        """Estimate the relative simulation time at points of the unit cube, from neighbours."""
        if costs is None:
            return np.ones(len(unit))
        points, seconds = costs
        near = KDTree(self.study.space.to_unit(points)).query(
            unit, [*range(1, min(6, len(points) + 1))]
        )[1]
        return (np.median(seconds[near], axis=1) / (np.median(seconds) + 1e-9)).clip(0.1, 10)
