"""The one reader for the tables of numbers that people supply as text."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from metafarm.common.arrays import Complex, Real
from metafarm.common.columns import AXES, Column, find_column, meaning, split_title
from metafarm.common.table_layout import Row, find_layout, parse_number, split_rows
from metafarm.common.text import read_lines
from metafarm.common.units import GIGAHERTZ, KNOWN, unit_named
from metafarm.errors import InputError

MAX_BYTES = 32 << 20  # the largest table that is read whole; it takes up to 40 times that
HEAD_LINES, HEAD_CHARACTERS = 1000, 1 << 20  # the header must lie within these
PART_CELLS = 100_000
_SUMMARIES = {"total", "sum", "average", "mean"}
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class Table:
    """A table's cells, as text.

    Attributes:
        header: The columns' titles, or nothing if the file has none.
        rows: Each row's line number and cells.
        notes: The titles and comments above the rows, other than the header.
    """

    path: Path
    header: list[str]
    rows: list[Row]
    delimiter: str
    notes: Sequence[str] = ()

    @property
    def width(self) -> int:
        return len(self.header or self.rows[0][1])

    def column(self, *names: str) -> Column | None:
        """Find the column with one of these names, and its unit."""
        return find_column(self.path, self.header, *names)

    def find(self, *names: str) -> int | None:
        """Find the position of the column with one of these names."""
        return column.at if (column := self.column(*names)) else None

    def unit(self, column: int) -> str | None:
        """Return the unit in a title such as `length (nm)`."""
        return split_title(self.header[column])[1] if self.header else None

    def texts(self, column: int) -> list[str]:
        return [row[column] if column < len(row) else "" for _, row in self.rows]

    def numbers(self, columns: Sequence[int]) -> Real:
        """Read columns as [row, column]. Anything but a finite, real number is refused."""
        values = self.values(columns)
        for row, column in np.argwhere(values.imag)[:1]:
            line, cells = self.rows[row]
            raise InputError(
                f"{self.path}, line {line}: {cells[columns[column]]!r} is complex. Give a real "
                "number."
            )
        return values.real

    def values(self, columns: Sequence[int]) -> Complex:
        """Read columns as `numbers` does, but also take complex cells such as `0.3+0.1i`."""
        width = self.width
        for line, row in (pair for pair in self.rows if len(pair[1]) > width):
            raise InputError(
                f"{self.path}, line {line}: {len(row)} values, but {width} columns. If the numbers "
                "have decimal commas, separate the columns with semicolons."
            )
        cells = [row[at] if at < len(row) else "" for _, row in self.rows for at in columns]
        shape = len(self.rows), len(columns)
        with suppress(pa.ArrowInvalid):  # most tables hold plain numbers, which Arrow reads fast
            values = np.array(pa.array(cells, pa.string()).cast(pa.float64()))
            if np.isfinite(values).all() and self.delimiter != ";":
                return values.reshape(shape)
        self._check_marks(cells, len(columns))
        places = ((line, at) for line, _ in self.rows for at in columns)
        return np.array([*map(self._number, places, cells, strict=True)]).reshape(shape)

    def _check_marks(self, cells: list[str], width: int) -> None:
        """Refuse commas that could be either decimal marks or separators of thousands."""
        marked = [text for _, row in self.rows for text in row if "," in text]
        if not (commas := [text for text in marked if parse_number(text) is not None]):
            return
        unclear = all(map(_GROUPED.fullmatch, commas)) or any("." in text for text in cells)
        for at, text in enumerate(cells if unclear else ()):
            if ("," in text or _GROUPED.fullmatch(text)) and parse_number(text) is not None:
                raise InputError(
                    f"{self.path}, line {self.rows[at // width][0]}: the "
                    f"{'comma' if ',' in text else 'point'} in {text!r} may be a decimal mark or "
                    "may group thousands. Write all decimals with a point, and no grouping."
                )

    def _number(self, place: tuple[int, int], text: str) -> complex:
        (line, column), value = place, parse_number(text)
        if value is None or not np.isfinite(value):
            found = f"{text!r:.60} is not a finite number" if text else "a value is missing"
            where = f"the column {self.header[column]}" if self.header else f"column {column + 1}"
            raise InputError(f"{self.path}, line {line}: {found}, in {where}.")
        return value / 100 if text.endswith("%") and self.unit(column) != "%" else value

    def require_no_hint(self, meanings: Collection[str], unit: str | None) -> None:
        """Refuse a table with no header if its comments speak of other quantities or units.

        Args:
            meanings: What the columns are taken to hold, as keys of `columns.SPELLINGS`.
            unit: The unit of its spectral axis, if the user has given one.
        """
        for word in re.findall(r"%|cm\^?-1|1/cm|[^\W_]{2,}", " ".join(self.notes)):
            other_unit = unit_named(word) in {*GIGAHERTZ, "%", "db"} - {unit}
            if other_unit or (
                unit_named(word) not in KNOWN and meaning(word)[0] not in (None, *meanings)
            ):
                raise InputError(
                    f"{self.path} mentions {word!r} above its rows, but has no header. Add a line "
                    "that names each column with its unit, such as `frequency (THz)`."
                )

    def sections(self) -> list[Table]:
        """Split the table at each further header, such as refractiveindex.info's `wl,k`."""

        def is_header(row: list[str]) -> bool:
            has_numbers = any(parse_number(cell) is not None for cell in row)
            return not has_numbers and any(meaning(cell)[0] in AXES for cell in row)

        tables = [replace(self, rows=[])]
        for line, row in self.rows:
            if self.header and is_header(row):
                tables.append(replace(self, header=row, rows=[]))
            else:
                tables[-1].rows.append((line, row))
        return [table for table in tables if table.rows]


def table_parts(
    path: Path, names: Collection[str] = (), limit: int | None = None
) -> Iterator[Table]:
    """Read delimited text a few thousand rows at a time, so that memory does not grow with it.

    Titles above the header, blank rows, comments and repeats of the header are skipped.

    Args:
        names: Columns that the table should have. They tell its header from other text.
        limit: The most bytes that the file may have.
    """
    lines, head, size = enumerate(read_lines(path, limit), 1), [], 0
    for numbered in islice(lines, HEAD_LINES):
        head.append(numbered)
        if (size := size + len(numbered[1])) > HEAD_CHARACTERS and len(head) > 30:
            break
    layout = find_layout(path, head, names)
    body = chain((pair for pair in head if pair[0] >= layout.first_line), lines)
    rows = (row for row in split_rows(path, body, layout) if row[1] != layout.header)
    count = max(1, PART_CELLS // layout.width)
    part = list(islice(rows, count))
    if not part:
        raise InputError(f"{path} has no rows of numbers.")
    while part:
        following = list(islice(rows, count))
        if not following and part[-1][1][0].casefold().rstrip(":") in _SUMMARIES:
            raise InputError(f"{path}, line {part[-1][0]}: a summary is not data. Remove that row.")
        yield Table(path, layout.header, part, layout.delimiter, layout.notes)
        part = following


def read_table(path: Path, names: Collection[str] = ()) -> Table:
    """Read a whole table, of up to `MAX_BYTES`. `names` is as in `table_parts`."""
    parts = list(table_parts(path, names, MAX_BYTES))
    return replace(parts[0], rows=[row for part in parts for row in part.rows])
