"""Reads a sweep that another program made: a long or wide table, or named arrays."""

import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from metafarm.arrays import Complex, Real
from metafarm.errors import InputError
from metafarm.study import Study
from metafarm.study.sampling import listed
from metafarm.tables import Table, read_table

AXIS_NAMES = ("wavelength", "wavelengths", "lambda", "frequency", "frequencies", "freq", "f")
_SAMPLED = re.compile(r"(?:(.*?)\s*@\s*)?([\d.,]+(?:e[+-]?\d+)?)\s*([a-zµμ]*)", re.IGNORECASE)


@dataclass(frozen=True)
class Sweep:
    """
    Attributes:
        axis: Wavelengths or frequencies, in `unit`; that is None where the file names none.
        columns: By the file's name, [row, sample] values and their unit.
    """

    points: Real
    axis: Real
    unit: str | None
    by_frequency: bool
    columns: dict[str, tuple[Complex, str | None]]


def read_sweep(path: Path, study: Study, names: Mapping[str, str], wanted: set[str]) -> Sweep:
    """`names` renames the file's columns. Of its spectra, only the `wanted` ones are read."""
    if path.suffix.lower() in (".npz", ".mat"):
        return _from_arrays(
            path, study, {names.get(k, k): v for k, v in _arrays(path).items()}, wanted
        )
    table = read_table(path)
    # A wide table's header is mostly numbers, and so was taken for its first row.
    if not all(map(_is_number, table.rows[0][1][:1])):
        first = replace(table, header=table.rows[0][1], rows=table.rows[1:]).renamed(names)
        table = (
            first if all(first.find(name) is not None for name in study.spec.parameters) else table
        )
    table = table.renamed(names)
    if not table.rows:
        raise InputError(f"{path} has no rows of numbers.")
    points, at = listed(study.space, table, study.spec.unit), table.find(*AXIS_NAMES)
    if at is None:
        return _from_wide(table, points, study, names.get("", ""), wanted)
    distinct, row = np.unique(points, axis=0, return_inverse=True)
    axis, sample = np.unique(table.numbers([at]), return_inverse=True)
    places = row.ravel() * len(axis) + sample.ravel()
    if (counts := np.bincount(places, minlength=len(distinct) * len(axis))).any() and (
        counts != 1
    ).any():
        point, value = divmod(int(np.flatnonzero(counts != 1)[0]), len(axis))
        raise InputError(
            f"{path} has {counts[counts != 1][0]} rows for {study.space.describe(distinct[point])} "
            f"at {axis[value]:g}. It needs one for each structure and wavelength."
        )
    found = {name: own for name in wanted if (own := table.find(name)) is not None}
    columns = {
        name: (table.numbers([own])[places.argsort()].reshape(len(distinct), -1), table.unit(own))
        for name, own in found.items()
    }
    return Sweep(
        distinct, axis, table.unit(at), table.title(at).casefold().startswith("f"), columns
    )


def _is_number(text: str) -> bool:
    return bool(re.match(r"[+-]?[\d.,]|\[", text))


def _from_wide(table: Table, points: Real, study: Study, bare: str, wanted: set[str]) -> Sweep:
    """Columns are headed `name@800`, or `800 nm` if all are of the one quantity named `bare`."""
    groups: dict[str, dict[float, int]] = {}
    units = set()
    for at in range(len(table.header)):
        if match := _SAMPLED.fullmatch(table.title(at)):
            name, own = (
                (match[1] or bare).casefold(),
                match[3] or (None if match[1] else table.unit(at)),
            )
            if not name:
                raise InputError(f"{table.path}: say what its columns hold, with --output NAME.")
            value = (
                Table(table.path, [], [(table.rows[0][0] - 1, [match[2]])], "").numbers([0]).item()
            )
            if groups.setdefault(name, {}).setdefault(value, at) != at:
                raise InputError(f"{table.path} has two columns for {name} at {value:g}. Keep one.")
            units.add(own and own.casefold().replace("μ", "u"))
    groups = {name: group for name, group in groups.items() if name in wanted}
    if not groups:
        raise InputError(
            f"{table.path} needs a column named wavelength or frequency, or columns such as "
            "transmittance_x@800. Rename others with --column THEIRS=OURS."
        )
    axis = sorted(next(iter(groups.values())))
    if len(units) > 1 or any(sorted(group) != axis for group in groups.values()):
        raise InputError(f"{table.path}: give every quantity at the same wavelengths, in one unit.")
    columns = {
        name: (
            table.numbers([group[v] for v in axis]),
            table.unit(group[axis[0]]) if not bare else None,
        )
        for name, group in groups.items()
    }
    unit = units.pop()
    by_frequency = unit.endswith("hz") if unit else bool(study.spec.light.frequencies_ghz)
    return Sweep(points, np.array(axis), unit, by_frequency, columns)


def _arrays(path: Path) -> dict[str, Any]:
    from scipy.io import loadmat, matlab

    try:
        return loadmat(path) if path.suffix.lower() == ".mat" else dict(np.load(path))
    except NotImplementedError:
        raise InputError(f"{path} is in MATLAB's 7.3 format. Save it with '-v7'.") from None
    except (OSError, ValueError, TypeError, zipfile.BadZipFile, matlab.MatReadError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None


def _from_arrays(path: Path, study: Study, arrays: dict[str, Any], wanted: set[str]) -> Sweep:
    """A spectrum is [row, sample], or has one axis for each parameter and then the samples."""

    def numbers(name: str) -> Any:
        if name not in arrays:
            known = ", ".join(key for key in arrays if not key.startswith("__"))
            raise InputError(
                f"{path} has no array named {name}, but {known}. Use --column THEIRS={name}."
            )
        if np.asarray(arrays[name]).dtype.kind not in "iufc" or not np.isfinite(arrays[name]).all():
            raise InputError(f"{path}: {name} must hold only finite numbers.")
        return arrays[name]

    key = next((k for k in arrays if k.casefold().partition("_")[0] in AXIS_NAMES), "wavelengths")
    axis, space = np.ravel(numbers(key)).real, study.space
    values = [numbers(name).real.reshape(-1, p.size) for name, p in space.parameters.items()]
    spectra = {name: np.squeeze(numbers(name)) for name in wanted & arrays.keys()}
    grid = tuple(n for n in (*map(len, values), len(axis)) if n > 1)
    if (
        len(values) > 1
        and all(s.shape == grid for s in spectra.values())
        and len(grid) > 1 + (len(axis) > 1)
    ):
        index = np.indices([*map(len, values)]).reshape(len(values), -1)
        values = [column[own] for column, own in zip(values, index, strict=True)]
    if len({len(column) for column in values}) > 1:
        raise InputError(
            f"{path}: the parameters differ in length, and the spectra are not {grid}."
        )
    points, columns = np.hstack([np.empty((len(values[0]) if values else 1, 0)), *values]), {}
    for name, spectrum in spectra.items():
        # MATLAB's habit is a column for each structure.
        turned = spectrum.shape == (len(axis), len(points)) and len(axis) != len(points)
        if spectrum.size % (len(points) * len(axis)):
            raise InputError(
                f"{path}: {name} is {spectrum.shape}, not {len(points)} by {len(axis)}."
            )
        columns[name] = ((spectrum.T if turned else spectrum).reshape(len(points), -1), None)
    return Sweep(
        points,
        axis,
        key.casefold().partition("_")[2] or None,
        key.casefold().startswith("f"),
        dict(columns),
    )
