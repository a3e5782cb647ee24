"""Finds the points at which a symmetry of a study really holds.

`find_twins` tries each symmetry at a few points only. A shape that exists only `when` a condition
is met, or that emerges from behind another, can break it elsewhere.
"""

import re
from collections import defaultdict

import numpy as np

from metafarm.common.arrays import Flags, Real
from metafarm.errors import StudyError
from metafarm.study.dimensions import LATERAL, expressions
from metafarm.study.expressions import Evaluator
from metafarm.study.study import Study
from metafarm.study.symmetric_copies import Twin

# Whatever lets an expression follow one formula in part of a range, and another in the rest.
_BRANCHES = re.compile(r"[<>=%]|//|\b(if|and|or|not|abs|min|max|round|floor|ceil|atan2)\b")


def holds_at(study: Study, twin: Twin, points: Real) -> Flags:
    """For each of the [row, parameter] points, say whether its image under `twin` is a true copy.

    Comparing outlines takes milliseconds. So among points that are drawn by the same smooth
    formulas, only the extreme ones are compared, and all of them only if one of those fails.
    """
    holds, smooth = np.ones(len(points), bool), not _has_branches(study)
    groups = defaultdict(list)
    pairs = zip(points, twin.apply(study, points), strict=True)
    conditions = expressions(study, "condition")
    for row, pair in enumerate(pairs):
        groups[tuple(_met(study, conditions, point) for point in pair)].append(row)
    for rows in groups.values():
        if not smooth or not all(twin.holds(study, p) for p in _extremes(study, points[rows])):
            holds[rows] = [twin.holds(study, point) for point in points[rows]]
    return holds


def _has_branches(study: Study) -> bool:
    """Whether any size, angle or index follows different formulas in different places."""
    texts = expressions(study, *LATERAL, "thickness", "angle", "index")
    return bool(_BRANCHES.search(" ".join(texts)))


def _met(study: Study, conditions: list[str], point: Real) -> tuple[bool, ...] | None:
    """Which of the shapes' `when` conditions hold at a point."""
    if not conditions:
        return ()
    evaluate = Evaluator(next(study.space.sites(point)))
    try:
        return tuple(bool(evaluate(condition, "when")) for condition in conditions)
    except StudyError:  # `Twin.holds` then says no
        return None


def _extremes(study: Study, points: Real) -> Real:
    """The points that are farthest along each parameter, and along each pair's diagonals."""
    unit = study.space.to_unit(points)
    one, other = np.triu_indices(min(study.space.size, 4), 1)
    along = np.hstack([unit, unit[:, one] + unit[:, other], unit[:, one] - unit[:, other]])
    return points[np.unique([along.argmin(axis=0), along.argmax(axis=0)])]
