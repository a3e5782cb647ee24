"""Chooses a round's points."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from scipy.spatial import KDTree

from metafarm.common.arrays import Real
from metafarm.objectives.spectra import Objective
from metafarm.study import Study
from metafarm.study.sampling import MAX_POINTS, find_rows, sample
from metafarm.study.symmetric_copies import Twin
from metafarm_training.campaign.selection import METHODS, Pool, thinned
from metafarm_training.data.examples import families
from metafarm_training.models.screening import screen
from metafarm_training.models.surrogate import Surrogate
from metafarm_training.networks.mlp import Components

Strategy = Literal["active", "sobol", "random", "variance", "lcmd", "top"]
ACTIVE = "variance"  # what `active` stands for
POOL, PICKS_PER_POOL = 2048, 256
FINER, MOST_SCORED = 16, 32_768  # points scored for each known one, so that picks can lie closer
SOBOL_SHARE = 0.15  # of an active batch; it covers what the model is wrongly sure of
# Structures with the lowest keys are held out for validation, where a chosen one would be wasted.
LOW_KEYS = 0.25 * 2**64
CAP = 0.98  # the quantile above which more doubt counts for nothing
PROMISING = 0.04  # the share of a pool that a goal keeps


def doubt_at(model: Surrogate, points: Real) -> Real:
    """How far the model's members disagree at each of the [row, parameter] points."""
    if isinstance(model.network, Components):  # which has a much quicker way
        return model.network.spread(torch.tensor(points, dtype=torch.float32)).numpy()
    return model.doubt(points)


@dataclass(frozen=True)
class Chooser:
    """
    Attributes:
        reserved: Test points. They and their copies are never picked, and play no other part.
        candidates: If given, the only points that may be picked, in the order of their merit as a
            space-filling sample.
        goal: Keeps the active picks to where it may be met.
    """

    study: Study
    twins: list[Twin]
    strategy: str
    seed: int
    reserved: Real
    candidates: Real | None = None
    goal: Objective | None = None

    def plain_share(self, count: int) -> int:
        """How much of a batch does not wait for the model."""
        return count if self.strategy in ("sobol", "random") else round(SOBOL_SHARE * count)

    def batch(
        self,
        count: int,
        first: Real,
        tried: Real,
        model: Surrogate | None,
        costs: tuple[Real, Real] | None,
    ) -> Real:
        """Up to `count` points, beginning with `first`, which came from `plain`."""
        plain = self.plain_share(count) if model and len(tried) else count
        more = self.plain(max(0, plain - len(first)), np.vstack([tried, first]))
        points = np.vstack([first, more])[:count]
        if not model or plain == count:
            return points
        known = np.vstack([tried, points])
        return np.vstack([points, self.guided(count - len(points), known, model, costs)])

    def plain(self, count: int, tried: Real) -> Real:
        """The next points of the space-filling sequence. `tried` ones were simulated, or failed."""
        barred, pool = np.vstack([tried, self.reserved]), self.candidates
        if pool is None:
            size = min(MAX_POINTS, (len(barred) + count) * (1 + len(self.twins)) + 1)
            sampler: Literal["random", "sobol"] = "random" if self.strategy == "random" else "sobol"
            pool = sample(self.study.space, size, sampler, self.seed)
        elif self.strategy == "random":
            pool = np.random.default_rng(self.seed).permutation(pool)
        keys = families(self.study, self.twins, pool)
        first = np.sort(np.unique(keys, return_index=True)[1])
        fresh = ~np.isin(keys[first], families(self.study, self.twins, barred))
        return pool[first[fresh]][:count]

    def guided(
        self, count: int, tried: Real, model: Surrogate, costs: tuple[Real, Real] | None = None
    ) -> Real:
        """Up to `count` points where the model is unsure. `costs` are of some of those tried."""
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
            doubt = doubt_at(model, points)
            capped = doubt.clip(max=np.quantile(doubt, CAP)) / (doubt.mean() + 1e-30) + 1e-6
            kept, share = thinned(capped, POOL)
            points = points[kept]
            images, known = (self.study.space.to_unit(self._images(p)) for p in (points, known))
            cost = self._cost(images[0], costs)
            pool = Pool(images, known, doubt[kept], capped[kept], share, cost)
            picked = np.vstack([picked, points[method(pool, left)]])
        return picked

    def _images(self, points: Real) -> Real:
        return np.array([points, *(twin.apply(self.study, points) for twin in self.twins)])

    def _pool(self, known: Real, count: int, model: Surrogate) -> Real:
        size = min(MOST_SCORED, max(FINER * len(known), POOL * (4 if self.goal else 1)))
        points = self.plain(size, known)
        kept = points[families(self.study, self.twins, points) > LOW_KEYS]
        points = kept if len(kept) > 2 * count else points
        if self.goal and len(points):
            hope = model.best_case(points, self.goal.output, self.goal.merit)
            points = points[np.argsort(-hope)[: max(2 * count, round(PROMISING * len(points)))]]
        return points

    def _cost(self, unit: Real, costs: tuple[Real, Real] | None) -> Real:
        if costs is None:
            return np.ones(len(unit))
        points, seconds = costs
        near = KDTree(self.study.space.to_unit(points)).query(
            unit, [*range(1, min(6, len(points) + 1))]
        )[1]
        return (np.median(seconds[near], axis=1) / (np.median(seconds) + 1e-9)).clip(0.1, 10)
