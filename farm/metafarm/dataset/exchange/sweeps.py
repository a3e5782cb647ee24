"""Reads a sweep from text: a long or a wide table, or CST's blocks."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from metafarm.common.arrays import Complex, Integers, Real
from metafarm.common.columns import AXES, find_axis, find_column, meaning
from metafarm.common.tables import Table, table_parts
from metafarm.common.units import GIGAHERTZ, NANOMETRES, unit_named
from metafarm.dataset.exchange.cst import cst_blocks, is_cst
from metafarm.dataset.exchange.naming import Naming, Sweep
from metafarm.errors import InputError
from metafarm.study.listed import listed_points, parameter_places
from metafarm.study.spec import MAX_WAVELENGTHS

# Such as `800`, `0.8 um`, `transmittance_x@800 (%)` or `T (1) @ lambda0=800 nm`.
_SAMPLED = re.compile(
    r"(?:(?P<name>.*?)\s*@\s*)?(?:(?P<axis>\w+)\s*=\s*)?(?P<value>[\d.,]*\d\.?(?:e[+-]?\d+)?)"
    r"(?P<units>\s*[^\s(\[]*(?:\s*[(\[][^()\[\]]*[)\]])*)",
    re.IGNORECASE,
)


def read_text_sweep(naming: Naming) -> Sweep:
    """Read a text file a part at a time, keeping only the numbers that are wanted."""
    tables = _tables(naming)
    first = next(tables)
    try:
        taken = [
            own.at for own in parameter_places(naming.study, naming.path, first.header).values()
        ]
    except InputError as error:
        raise InputError(
            f"{error} Rename a column with --column THEIRS=OURS, or give a value that all rows "
            "share with --at NAME=VALUE."
        ) from None
    is_long = find_axis(naming.path, first.header, taken)
    if is_long and naming.output:
        raise InputError(
            f"{naming.path} has a column of {is_long[0]}, and --output is for wide tables. Name "
            "its quantities with --column THEIRS=OURS."
        )
    tables = chain([first], tables)
    return _from_long(naming, tables) if is_long else _from_wide(naming, tables, first, taken)


def _tables(naming: Naming) -> Iterator[Table]:
    """Yield the file's parts, with our names and with a column for each constant parameter."""
    parameters = naming.study.spec.parameters
    parts: Iterable[tuple[Mapping[str, Any], Table]]
    if is_cst(naming.path):
        parts = cst_blocks(naming.path)
    else:
        parts = (({}, t) for t in table_parts(naming.path, [*parameters, *naming.columns]))
    count = 0
    for count, (own, table) in enumerate(parts, 1):  # noqa: B007
        constants = [(naming.renamed(name), value) for name, value in own.items()]
        # CST lists all of a project's parameters, and one of the others may be named f or lambda.
        constants = [pair for pair in constants if _names_one_of(pair[0], parameters)]
        constants += naming.at.items()
        cells = [str(value) for _, value in constants]
        yield replace(
            table,
            header=[*(name for name, _ in constants), *map(naming.renamed, table.header)],
            rows=[(line, cells + row) for line, row in table.rows] if cells else table.rows,
        )
    if not count:
        raise InputError(f"{naming.path} has no rows of numbers.")


def _names_one_of(title: str, names: Iterable[str]) -> bool:
    return any(find_column("", [title], name) for name in names)


class _Numbering:
    """Gives each different row of numbers an index, in the order in which they come."""

    def __init__(self) -> None:
        self.indexes: dict[bytes, int] = {}

    def of(self, rows: Real) -> Integers:
        rows = np.column_stack([rows + 0.0, np.zeros(len(rows))])  # a study may have no parameters
        keys = np.ascontiguousarray(rows).view(f"V{8 * rows.shape[1]}").ravel()
        keys, inverse = np.unique(keys, return_inverse=True)
        known = self.indexes
        return np.array([known.setdefault(k, len(known)) for k in keys.tolist()], np.int32)[inverse]

    def rows(self) -> Real:
        return np.frombuffer(b"".join(self.indexes)).reshape(len(self.indexes), -1)[:, :-1]


def _from_long(naming: Naming, tables: Iterable[Table]) -> Sweep:
    """Read a table whose rows each hold one structure at one wavelength, in any order."""
    path, study = naming.path, naming.study
    structures, samples, held = _Numbering(), _Numbering(), 0
    pieces: dict[str, list[tuple[Integers, Integers, Complex]]] = {}
    for table in tables:
        taken = [own.at for own in parameter_places(study, path, table.header).values()]
        if not (found := find_axis(path, table.header, taken)):
            raise InputError(f"{path}, line {table.rows[0][0]}: this block has no spectral axis.")
        kind, axis = found
        row = structures.of(listed_points(study, table))
        sample = samples.of(naming.wavelengths(table.numbers([axis.at]), kind, axis.unit))
        for name, column in naming.spectra_in(table.header, [*taken, axis.at]).items():
            values = naming.converted(name, table.values([column.at])[:, 0], column.unit)
            pieces.setdefault(name, []).append((row, sample, values))
            held += len(values)
        naming.require_room(held + len(structures.indexes) * study.space.size)
        if len(samples.indexes) > MAX_WAVELENGTHS:
            raise InputError(
                f"{path} has over {MAX_WAVELENGTHS:,} different wavelengths. Give every structure "
                "at the same ones, and no more than that."
            )
    points, wavelengths = structures.rows(), samples.rows()[:, 0]
    order = np.lexsort([np.zeros(len(points)), *points.T[::-1]])
    spectra = {
        n: _assemble(naming, n, pieces.pop(n), points, wavelengths)[order] for n in [*pieces]
    }
    return Sweep(points[order], wavelengths, spectra)


def _assemble(
    naming: Naming,
    name: str,
    pieces: list[tuple[Integers, Integers, Complex]],
    points: Real,
    wavelengths: Real,
) -> Complex:
    """Lay a quantity's values out as [row, sample], requiring exactly one for each place."""
    shape = len(points), len(wavelengths)
    if sum(len(values) for _, _, values in pieces) == shape[0] * shape[1]:
        spectra = np.full(shape, np.nan, np.result_type(*{v.dtype for _, _, v in pieces}))
        for row, sample, values in pieces:
            spectra[row, sample] = values
        if not np.isnan(spectra).any():
            return spectra
    places = np.concatenate([row.astype(int) * shape[1] + sample for row, sample, _ in pieces])
    places, counts = np.unique(places, return_counts=True)
    wrong = np.append((places != np.arange(len(places))) | (counts > 1), True).argmax()
    point, nearest = divmod(int(wrong), shape[1])
    raise InputError(
        f"{naming.path} has {counts[places == wrong].sum()} rows for "
        f"{naming.study.space.describe(points[point])} at {wavelengths[nearest]:.9g} "
        f"{naming.study.spec.unit}, of {name}. It needs one for each structure and wavelength, "
        "and the study needs every parameter that the file varies."
    )


def _from_wide(naming: Naming, tables: Iterable[Table], first: Table, taken: list[int]) -> Sweep:
    """Read a table with a row for each structure, and a column for each quantity and wavelength."""
    groups = _wide_columns(naming, first, taken)
    wavelengths = sorted(next(iter(groups.values())))
    for group in groups.values():
        if len(group) != len(wavelengths) or not np.allclose(sorted(group), wavelengths, 1e-9, 0):
            raise InputError(f"{naming.path}: give every quantity at the same wavelengths.")
    points, held = [], 0
    pieces: dict[str, list[Complex]] = {name: [] for name in groups}
    for table in tables:
        points.append(listed_points(naming.study, table))
        for name, group in groups.items():
            places, units = zip(*(group[wavelength] for wavelength in sorted(group)), strict=True)
            values = table.values(places)
            for unit in set(units):
                own = np.array([unit == other for other in units])
                values[:, own] = naming.converted(name, values[:, own], unit)
            pieces[name].append(values.astype("c8" if np.iscomplexobj(values) else "f4"))
        held += points[-1].size + len(table.rows) * len(groups) * len(wavelengths)
        naming.require_room(held)
    spectra = {name: np.vstack(pieces.pop(name)) for name in groups}
    spectra = {name: own if name in naming.stems else own.real for name, own in spectra.items()}
    return Sweep(np.vstack(points), np.array(wavelengths), spectra)


def _wide_columns(
    naming: Naming, table: Table, taken: list[int]
) -> dict[str, dict[float, tuple[int, str | None]]]:
    """Find each column's position and unit, by its quantity and wavelength."""
    path = naming.path
    matches = {
        at: match
        for at, title in enumerate(table.header)
        if at not in taken and (match := _SAMPLED.fullmatch(title))
    }
    if not matches:
        naming.require_all_used()
        raise InputError(
            f"{path} needs a column named wavelength or frequency, or columns such as "
            "transmittance_x@800. Rename others with --column THEIRS=OURS."
        )
    if all(match["name"] for match in matches.values()) == bool(naming.output):
        if naming.output:
            raise InputError(f"{path} names its own quantities. Leave out --output.")
        raise InputError(f"{path}: say what its columns hold, with --output NAME.")
    titles = list(dict.fromkeys(match["name"] or naming.output or "" for match in matches.values()))
    named = {title: naming.spectra_in([title], ()) for title in titles}
    written = Table(path, [], [(table.rows[0][0] - 1, [m["value"] for m in matches.values()])], "")
    groups: dict[str, dict[float, tuple[int, str | None]]] = {}
    for (at, match), value in zip(
        matches.items(), written.numbers(range(len(matches)))[0], strict=True
    ):
        for name, column in named[match["name"] or naming.output or ""].items():
            stated = {unit_named(u) for u in re.split(r"[()\[\]]", match["units"])} | {column.unit}
            axis = stated & {*NANOMETRES, *GIGAHERTZ}
            scale = stated - axis - {None}
            kind = meaning(match["axis"])[0] if match["axis"] else None
            if len(axis) > 1 or len(scale) > 1 or (match["axis"] and kind not in AXES):
                raise InputError(f"{path}: {table.header[at]} has an unclear axis or unit.")
            wavelength = naming.wavelengths(np.array(value), kind, next(iter(axis), None)).item()
            place = at, next(iter(scale), None)
            if groups.setdefault(name, {}).setdefault(wavelength, place) != place:
                raise InputError(f"{path} has two columns for {name} at {value:g}. Keep one.")
    if not groups:
        raise naming.no_spectra()
    return groups
