"""Picks from a dataset the rows along which one parameter varies while the others stay fixed."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from metafarm.common.arrays import Integers, Real
from metafarm.errors import InputError
from metafarm.study import Study
from metafarm.study.dimensions import names_in
from metafarm.study.messages import suggestion

SAME = 1e-5  # the share of a parameter's range within which a typed value names a stored one


def rows_at(study: Study, points: Real, at: Mapping[str, Any]) -> Integers:
    """Return the indices of the [row, parameter] points that have the values in `at`."""
    rows = np.arange(len(points))
    for name, given in at.items():
        column = points[rows, column_of(study, name)]
        try:
            distance = abs(column - float(given))
        except TypeError, ValueError:
            raise InputError(f"{name} must be one number, not {given!r}.") from None
        low, high = study.spec.parameters[name].bounds
        if not distance.min() <= SAME * (high - low):
            raise InputError(
                f"The dataset has no row with {name} = {given}. The nearest value is "
                f"{column[distance.argmin()]:.6g}."
            )
        rows = rows[distance == distance.min()]
    return rows


def column_of(study: Study, name: str) -> int:
    parameters = study.spec.parameters
    if name not in parameters:
        raise InputError(f"{name!r} is not a parameter. {suggestion(name, parameters)}")
    if parameters[name].shape:
        raise InputError(f"{name} has a value for each site, so it cannot be an axis or be fixed.")
    return study.space.slices[name].start


def swept_parameter(study: Study, points: Real) -> str:
    """Choose the angle of incidence if it varies, or else the parameter with the most values."""
    scalars = [name for name, parameter in study.spec.parameters.items() if not parameter.shape]
    counts = {name: len(np.unique(points[:, column_of(study, name)])) for name in scalars}
    varying, tilts = [n for n in scalars if counts[n] > 1], names_in([str(study.spec.light.angle)])
    if not varying:
        raise InputError("No parameter varies among these rows, so there is no sweep to draw.")
    return max(varying, key=lambda name: (name in tilts and counts[name] > 2, counts[name]))


def longest_line(study: Study, points: Real, against: str) -> Integers:
    """Return the largest set of rows that differ only in `against`, in ascending order of it.

    Of several such sets, the one nearest to the middle of the other parameters is taken.
    """
    column = column_of(study, against)
    others = np.delete(study.space.to_unit(points), column, axis=1)
    if not others.size:
        return points[:, column].argsort()
    lines, line_of, sizes = np.unique(others, axis=0, return_inverse=True, return_counts=True)
    off_centre = np.linalg.norm(lines - others.mean(axis=0), axis=1)
    rows = np.flatnonzero(line_of == np.lexsort((off_centre, -sizes))[0])
    return rows[points[rows, column].argsort()]
