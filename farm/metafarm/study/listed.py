"""Reads a study's parameters from the columns of a user's table."""

import json
from collections.abc import Sequence

import numpy as np

from metafarm.common.arrays import Real
from metafarm.common.columns import Column, find_column
from metafarm.common.tables import Table
from metafarm.common.units import NANOMETRES
from metafarm.errors import InputError
from metafarm.study.study import Study


def listed_points(study: Study, table: Table) -> Real:
    """Return a table's points as [row, parameter]. Its other columns are ignored."""
    columns, parameters = parameter_places(study, table.path, table.header), study.space.parameters
    scalars = [column.at for name, column in columns.items() if not parameters[name].shape]
    numbers, points = iter(table.numbers(scalars).T), [np.empty((len(table.rows), 0))]
    for name, column in columns.items():
        size = parameters[name].size
        values = _arrays(table, column.at, size) if parameters[name].shape else next(numbers)
        points.append(in_study_unit(study, f"{table.path} gives {name}", values, column.unit))
    return np.column_stack(points)


def parameter_places(study: Study, source: object, header: Sequence[str]) -> dict[str, Column]:
    """Find each parameter's column among the titles in `header`."""
    columns: dict[str, Column] = {}
    for name in study.spec.parameters:
        column = find_column(source, header, name)
        if column is None:
            raise InputError(
                f"{source} has no column named {name}. It should name "
                f"{', '.join(study.spec.parameters)}, but names "
                f"{', '.join(header) or 'nothing':.300}."
            )
        for other in (other for other, own in columns.items() if own.at == column.at):
            raise InputError(
                f"{source} has one column, {header[column.at]}, for both {other} and {name}. "
                "Give each its own."
            )
        columns[name] = column
    return columns


def in_study_unit(study: Study, source: str, values: Real, stated: str | None) -> Real:
    """Convert a parameter's values from the unit that their title states, if it states one."""
    unit = study.spec.unit
    if stated in (None, "1", "deg", unit):
        return values
    if stated not in NANOMETRES:
        raise InputError(
            f"{source} in {stated!r}. Give a length in {unit}, or an angle in degrees."
        )
    values = values * NANOMETRES[stated] / NANOMETRES[unit]
    # Keep 14 digits, so that 0.11 um is exactly 110 nm.
    scale = 10.0 ** (13 - np.floor(np.log10(abs(values).clip(1e-30))))
    return np.round(values * scale) / scale


def _arrays(table: Table, column: int, size: int) -> Real:
    """Read a column whose cells each hold an array parameter, written as `[1, 2, …]`."""
    rows = []
    for (line, _), text in zip(table.rows, table.texts(column), strict=True):
        try:
            rows.append(np.array(json.loads(text), float).reshape(size))
            np.asarray_chkfinite(rows[-1])
        except (ValueError, TypeError, RecursionError) as error:
            raise InputError(
                f"{table.path}, line {line}: {table.header[column]} needs {size} numbers, "
                f'written as "[1, 2, …]" ({error}).'
            ) from None
    return np.array(rows)
