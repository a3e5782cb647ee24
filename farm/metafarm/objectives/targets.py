"""Reads a target: the spectrum that a design should have."""

import re
from pathlib import Path

import numpy as np

from metafarm.common.arrays import Real
from metafarm.common.columns import AXES, PARTS, Column, axis_unit, find_axis, meaning, split_title
from metafarm.common.tables import Table, read_table
from metafarm.common.units import require_passive, to_ratio, to_wavelengths
from metafarm.errors import InputError
from metafarm.study import Study
from metafarm.study.index_tables import EDGE
from metafarm.study.outputs import POWERS

_LETTERS = {power[0]: power for power in POWERS}
# These titles name a quantity that is not a plain power, so they match an output only exactly.
_OTHER_QUANTITY = re.compile(
    r"absorbance|od|optical_density|.*phase.*|[tr]_[xy][xy].*|.*_[pm]?\d+_[pm]?\d+"
)


def read_target(path: Path, study: Study, output: str) -> Real:
    """Return a table's spectrum at the study's wavelengths, with NaN outside the table's range.

    The table has a column of wavelengths, frequencies or energies, and one of values for `output`.
    """
    table, unit = read_table(path, [output, "target"]), study.spec.unit
    quantity = study.outputs[output].quantity
    found = find_axis(path, table.header) if table.header else ("wavelength", Column(0, None))
    if not table.header:
        table.require_no_hint(["wavelength", quantity], None)
    if not found or not (column := _value_column(table, study, output)):
        raise InputError(
            f"{path} needs a column named wavelength or frequency, and one named {output}; "
            f"its header names {', '.join(table.header) or 'nothing'}."
        )
    kind, axis = found
    stated = axis_unit(path, kind, axis.unit, None, "")
    by_frequency = not table.header and study.spec.light.frequencies_ghz
    if not stated and (kind != "wavelength" or by_frequency):
        raise InputError(
            f"{path}: state the unit of its axis, as in `frequency (GHz)` or `wavelength (nm)`."
        )
    x, y = table.numbers([axis.at, column.at]).T
    x, is_power = to_wavelengths(path, x, stated or unit, unit), quantity in POWERS
    scale = "db" if PARTS.get(column.unit or "") == ("_abs", "db") else column.unit
    y = to_ratio(f"{path}: {output}", y, scale, power=is_power)
    require_passive(f"{path}: {output}", y, 0 if is_power else -1)
    if len(np.unique(x)) < len(np.unique(np.column_stack([x, y]), axis=0)):
        raise InputError(f"{path} gives two values for one wavelength. Keep one.")
    band = np.array(study.light.wavelengths)
    inside = (band >= x.min() * (1 - EDGE)) & (band <= x.max() * (1 + EDGE))
    if not inside.any():
        raise InputError(
            f"{path} covers {x.min():g} to {x.max():g} {unit}, which holds none of the study's "
            f"wavelengths, {band.min():g} to {band.max():g}. State its unit in the header, as in "
            "`wavelength (um)`."
        )
    return np.where(inside, np.interp(band, np.sort(x), y[x.argsort()]), np.nan)


def _value_column(table: Table, study: Study, output: str) -> Column | None:
    """Return the column that is named for the output, or else the only one beside the axis."""
    if not table.header:
        return Column(1, None) if table.width == 2 else None
    if column := table.column(output):
        return column
    others = [at for at, title in enumerate(table.header) if meaning(title)[0] not in AXES]
    holds = {at: _outputs_meant(study, table.header[at]) for at in others}
    suited = [at for at in others if output in (holds[at] or ())]
    if len(suited) == 1:
        return Column(suited[0], table.unit(suited[0]))
    if column := table.column("target"):
        return column
    if len(others := [at for at in others if table.header[at]]) != 1:
        return None
    if (meant := holds[others[0]]) is not None:
        option = f"Pass --output {meant[0]}" if meant else "The model does not predict that"
        raise InputError(
            f"{table.path} has the column {table.header[others[0]]}, and not one named {output}. "
            f"{option}; or, if it does hold {output}, rename it."
        )
    return Column(others[0], table.unit(others[0]))


def _outputs_meant(study: Study, title: str) -> list[str] | None:
    """Return the outputs that a title may stand for, or None if it names no quantity."""
    name = "_".join(split_title(title)[0].casefold().split())
    if name in study.outputs:
        return [name]
    if _OTHER_QUANTITY.fullmatch(name):
        return []
    words = name.split("_")
    source = {"x": "x", "y": "y", "p": "x", "s": "y", "tm": "x", "te": "y"}.get(words[-1])
    if len(name) == 2 and name[0] in _LETTERS and name[1] in "xyps":  # Rx, Ts
        words, source = [name[0]], "x" if name[1] in "xp" else "y"
    powers = [_LETTERS.get(words[0]), *(meaning(word)[0] for word in words)]
    if not (power := next((power for power in powers if power in POWERS), None)):
        return None
    return [
        name
        for name, own in study.outputs.items()
        if own.quantity == power and source in (None, own.source)
    ]
