"""Sizes the next round, and lists its points."""

import math
from typing import Any

import numpy as np

from metafarm.common.errors import InputError
from metafarm.formats.campaign import Record
from metafarm.study.symmetric_copies import find_twins
from metafarm_training.campaign.acquisition import Chooser
from metafarm_training.campaign.plan import Plan
from metafarm_training.fitting.train import MIN_STRUCTURES
from metafarm_training.models.loading import load_surrogate

MIN_BATCH = 8
GROWTH = 0.5  # of the dataset in each round, where no number of rows is set


def pick_round(plan: Plan, record: Record) -> dict[str, Any]:
    """Its `points` and `drafts`, and those of the round after that can be simulated `ahead`."""
    if plan.limits.reached(record):  # so the recipe or the stored rows have changed since
        return {"points": [], "drafts": [], "ahead": [], "retrained": True}
    study = plan.header.study
    early = plan.points(record.rounds[-1]["ahead"] if record.rounds else [])
    (stored, costs), (drafts, draft_costs) = plan.stored("dataset", early), plan.stored("draft")
    each = (costs.sum() + draft_costs.sum()) / max(1, len(stored))
    count, source = _batch(plan, len(stored), each), plan.folder if record.rounds else plan.start
    if not count or (len(stored) >= MIN_BATCH and not source):
        return {"points": [], "drafts": [], "ahead": []}  # first learn what is there

    test = plan.test_points(record.test_points)
    chooser = Chooser(
        study, find_twins(study), record.strategy, record.seed, test, plan.candidates, plan.goal
    )
    model = load_surrogate(source) if source else None
    priced = (stored, costs) if plan.limits.seconds and len(stored) else None
    tried = np.vstack(
        [stored, drafts, *(plan.points(e["points"] + e["drafts"]) for e in record.rounds)]
    )
    points = chooser.batch(count, early, tried, model, priced)
    if not len(points):
        raise InputError(
            f"There is no untried point left after {len(stored)} rows and {len(test)} test "
            "points. Lower --budget, or widen the study."
        )
    tried = np.vstack([tried, points])
    extra = chooser.batch(max(0, plan.drafts - 1) * len(points), points[:0], tried, model, priced)
    following = (
        _batch(plan, len(stored) + len(points), each) if each or not plan.limits.seconds else 0
    )
    ahead = chooser.plain(chooser.plain_share(following), np.vstack([tried, extra]))
    # The accurate points are drafted too: it is the pairs that show how the two differ.
    drafted = np.vstack([points, extra]) if plan.drafts else extra
    return {"points": points.tolist(), "drafts": drafted.tolist(), "ahead": ahead.tolist()}


def _batch(plan: Plan, rows: int, each: float) -> int:
    """The size of the round that follows so many rows, which cost `each` seconds."""
    limits, left = plan.limits, math.inf
    # With drafts, a few accurate runs make a full batch.
    least = max(MIN_BATCH // max(1, plan.drafts), MIN_STRUCTURES - rows, 1)
    batch = max(2 * least, math.ceil(GROWTH * rows))
    if limits.rows:
        left, batch = max(0, limits.rows - rows), max(least, math.ceil(limits.rows / plan.rounds))
    if limits.seconds:
        # The first round is just large enough to show what a run costs.
        left = min(left, max(0, int(limits.seconds / each - rows)) if each else least)
    return int(left if left < 1.5 * batch else batch)
