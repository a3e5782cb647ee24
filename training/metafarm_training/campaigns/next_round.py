"""Decides the size of a campaign's next round, and lists its points."""

import math
from typing import Any

import numpy as np

from metafarm.errors import InputError
from metafarm.formats.campaign import Record
from metafarm.study.symmetric_copies import find_twins
from metafarm_training.campaigns.acquisition import PointChooser
from metafarm_training.campaigns.plan import Plan
from metafarm_training.fitting.train import MIN_STRUCTURES
from metafarm_training.models.loading import load_surrogate

MIN_BATCH = 8
GROWTH = 0.5  # without a budget of rows, each round adds this share of the dataset


def pick_round(plan: Plan, record: Record) -> dict[str, Any]:
    """Return the next round's entry for the campaign's record.

    `points` are to be simulated at the campaign's accuracy, and `drafts` at draft accuracy. `ahead`
    are the unguided points of the round after, which can be simulated while this round trains.
    """
    if plan.limits.reached(record):  # it had finished, but its recipe or its rows have changed
        return {"points": [], "drafts": [], "ahead": [], "retrained": True}
    study = plan.header.study
    early = plan.points(record.rounds[-1]["ahead"] if record.rounds else [])
    (stored, costs), (drafts, draft_costs) = plan.stored("dataset", early), plan.stored("draft")
    row_seconds = (costs.sum() + draft_costs.sum()) / max(1, len(stored))
    count = _batch_size(plan, len(stored), row_seconds)
    source = plan.folder if record.rounds else plan.start
    if not count or (len(stored) >= MIN_BATCH and not source):
        return {"points": [], "drafts": [], "ahead": []}  # first train on the rows that are there

    test = plan.test_points(record.test_points)
    chooser = PointChooser(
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
    can_size = row_seconds or not plan.limits.seconds  # a time limit needs a measured cost
    following = _batch_size(plan, len(stored) + len(points), row_seconds) if can_size else 0
    ahead = chooser.unguided(chooser.unguided_count(following), np.vstack([tried, extra]))
    # The accurate points get a draft too, since only such pairs show how the two accuracies differ.
    drafted = np.vstack([points, extra]) if plan.drafts else extra
    return {"points": points.tolist(), "drafts": drafted.tolist(), "ahead": ahead.tolist()}


def _batch_size(plan: Plan, rows: int, row_seconds: float) -> int:
    """Return the number of points in the round that follows `rows` stored rows."""
    limits, left = plan.limits, math.inf
    # With drafts, fewer accurate simulations are needed to fill the smallest batch.
    least = max(MIN_BATCH // max(1, plan.drafts), MIN_STRUCTURES - rows, 1)
    batch = max(2 * least, math.ceil(GROWTH * rows))
    if limits.rows:
        left, batch = max(0, limits.rows - rows), max(least, math.ceil(limits.rows / plan.rounds))
    if limits.seconds:
        # The first round is just large enough to measure what a simulation costs.
        affordable = max(0, int(limits.seconds / row_seconds - rows)) if row_seconds else least
        left = min(left, affordable)
    return int(left if left < 1.5 * batch else batch)
