"""Finds a text table's delimiter and header, and splits its lines into cells."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from metafarm.common.columns import folded, meaning, split_title
from metafarm.common.units import KNOWN, unit_named
from metafarm.errors import InputError

type Line = tuple[int, str]  # with its line number
type Row = tuple[int, list[str]]
DELIMITERS = "\t;|, "
SAMPLE = 20  # rows that show the delimiter, and which columns hold numbers
_MISSING = {"", "-", "na", "n/a", "#n/a", "null", "none"}
# A spreadsheet's errors, such as #DIV/0!, are bad values and not comments.
_COMMENT = re.compile(r"\s*(?:#(?!N/A|DIV/0!|[A-Z]+[!?]|#{3,}[,;\t])|%|//|```)")
_DIGITS = r"(?:\d+(?:[.,]\d+|\.)?|[.,]\d+)(?:[ed][+-]?\d+)?"
_REAL = re.compile(rf"([+-]?(?:{_DIGITS}|nan|inf|infinity))\s*%?")
_THOUSANDS = re.compile(r"(?<=\d)[\xa0\u202f](?=\d{3}(?!\d))")  # no-break spaces
_SIGNS = str.maketrans("−－＋．％", "--+.%")
_COMPLEX = re.compile(rf"\(?(?:[+-]?{_DIGITS}\s*(?=[+-]))?[+-]?\s*{_DIGITS}[ij]\)?")


@dataclass(frozen=True)
class Layout:
    """How a table is written.

    Attributes:
        width: The number of columns.
        first_line: The number of the line at which the rows begin.
        labelled: Whether the first column holds text, so that a row may begin with `#1`.
        notes: The titles and comments above the rows, other than the header.
    """

    delimiter: str
    width: int = 0
    header: list[str] = field(default_factory=list)
    first_line: int = 1
    labelled: bool = False
    notes: Sequence[str] = ()


def parse_number(text: str) -> complex | None:
    """Read a real or complex number, with a decimal point or comma, or return None."""
    if not text.isascii():
        text = _THOUSANDS.sub("", text).translate(_SIGNS)
    text = text.lower()
    if match := _REAL.fullmatch(text):
        return float(match[1].replace(",", ".").replace("d", "e"))
    if _COMPLEX.fullmatch(text):
        return complex("".join(text.split()).strip("()").translate(str.maketrans(",di", ".ej")))
    return None


def find_layout(path: Path, head: list[Line], names: Collection[str]) -> Layout:
    """Work out a table's layout from its first lines. `names` are columns that it should have."""
    head = [(number, line) for number, line in head if line.strip(' \t\n,;"')]
    if not head:
        raise InputError(f"{path} is empty.")
    # Where nearly every line begins with #, the rows are numbered #1, #2 and so on.
    plain = [line for _, line in head if not _COMMENT.match(line) and re.search(r"\d", line)]
    sample = (plain or [line for _, line in head if re.match(r'"?#\d', line)])[-SAMPLE:]
    layout = Layout(_delimiter(sample or [head[-1][1]]))
    cut = [_cells(line, layout.delimiter) for line in sample]
    cut = [row for row in cut if any(map(_is_value, row))]
    cut = cut[len(cut) // 2 :]  # a short table's titles and header are in the sample too
    width = max(map(len, cut), default=0)
    numeric = [at for at in range(width) if 2 * sum(_has_value(row, at) for row in cut) > len(cut)]

    comments = {n: line.strip(" \t\n#%/") for n, line in head if _COMMENT.match(line)}
    rows = {n: _cells(line, layout.delimiter) for n, line in head if n not in comments or not plain}
    # The first row that has all of its numbers. Rows with faults may lie above it.
    whole = (n for n, row in rows.items() if numeric and all(_has_value(row, at) for at in numeric))
    clean = next(whole, head[-1][0] + 1)
    above = {n: comments.get(n, line.strip("\n")) for n, line in head if n < clean}
    titles = {n: _titles(text, layout.delimiter, width) for n, text in above.items()}
    at = _header_line(titles, comments.keys(), names, width)
    header = titles[at] if at else []
    at = next((n for n in titles if titles[n] == header), None) if at else None  # if it is repeated
    first = at + 1 if at else next((n for n in rows if _is_data(rows[n], width)), clean)
    notes = [text for n, text in above.items() if n != at and (n < first or n in comments)]
    below = next((n for n in titles if at and n > at), None)
    if below and _are_units(titles[below]):
        header, first = _with_units(path, below, header, titles[below], layout), below + 1
        notes = [note for note in notes if note != above[below]]
    if layout.delimiter == " " and header and cut and len(header) > max(width, 1):
        raise InputError(
            f"{path}, line {at}: the header has {len(header)} words, but the rows have {width} "
            "values. Separate the columns with commas or tabs."
        )
    labelled = bool(header) and at not in comments and 0 not in numeric
    return replace(
        layout,
        width=max(len(header) or width, 1),
        header=header,
        first_line=first,
        labelled=labelled,
        notes=notes,
    )


def split_rows(path: Path, lines: Iterator[Line], layout: Layout) -> Iterator[Row]:
    """Yield each row's cells, less empty ones at its end. Blank rows and comments are skipped."""
    delimiter = layout.delimiter
    for number, line in lines:
        if line.lstrip()[:1] in "#%/`" and _is_comment(path, number, line, layout):
            continue
        if '"' in line:
            row = _quoted(path, number, line, lines, layout)
        else:
            row = line.split() if delimiter == " " else _trimmed(line.split(delimiter))
        if row:
            yield number, row


def _is_comment(path: Path, number: int, line: str, layout: Layout) -> bool:
    if not _COMMENT.match(line):
        return False
    titles = _titles(line.strip(" \t\n#%/"), layout.delimiter, layout.width)
    if titles != layout.header and _names(titles) == _names(layout.header) != set():
        raise InputError(
            f"{path}, line {number}: this header differs from the first. Give all rows the same "
            "order of columns, and the same units."
        )
    row = _cells(line, layout.delimiter)
    if not (layout.labelled and re.match(r"\s*#\w", line) and _is_data(row[1:], layout.width - 1)):
        return True
    if not row[0][1].isdigit():
        raise InputError(
            f"{path}, line {number}: {row[0]!r} may name a row or begin a comment. Put the name in "
            "quotes, or put a space after the # of a comment."
        )
    return False


def _names(titles: list[str]) -> set[str]:
    return {split_title(title)[0] for title in titles}


def _quoted(path: Path, number: int, line: str, lines: Iterator[Line], layout: Layout) -> list[str]:
    """Split a line that has quotes. A quoted cell may run on over the next lines."""

    def further() -> Iterator[str]:
        for _, text in lines:
            row = _cells(text.replace('"', ""), layout.delimiter)
            if (
                layout.width > 1
                and _is_data(row, layout.width)
                and 2 * sum(map(_is_value, row)) >= len(row)
            ):
                break  # it is the next row, and the quote would swallow it
            yield text
        raise InputError(f'{path}, line {number}: a quote (") is opened and not closed. Close it.')

    first = " ".join(line.split()) if layout.delimiter == " " else line
    reader = csv.reader(
        chain([first], further()), delimiter=layout.delimiter, skipinitialspace=True
    )
    try:
        return _trimmed(next(reader))
    except csv.Error as error:
        raise InputError(f"{path}, line {number}: {error}.") from None


def _cells(line: str, delimiter: str) -> list[str]:
    """Split one line into cells, without regard to the lines round it."""
    line = " ".join(line.split()) if delimiter == " " else line.rstrip("\n")
    try:
        return _trimmed(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
    except csv.Error:  # a very long cell, which the delimiter does not split
        return [line]


def _trimmed(row: Iterable[str]) -> list[str]:
    cells = [*map(str.strip, row)]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _is_value(cell: str) -> bool:
    return parse_number(cell) is not None or bool(re.fullmatch(r"\[[\[\s]*[-+.\d].*\]", cell))


def _has_value(row: list[str], at: int) -> bool:
    return at < len(row) and _is_value(row[at])


def _is_data(row: list[str], width: int) -> bool:
    """Say whether a line is a row of data. A title may hold numbers too, but has fewer cells."""
    values = [_is_value(cell) for cell in row if cell]
    return any(values) and (2 * len(row) > width or all(values))


def _delimiter(lines: list[str]) -> str:
    """Find the separator that best cuts lines into numbers. A comma may be a decimal mark."""

    def merit(delimiter: str) -> tuple[bool, bool, bool, float]:
        rows = [[_is_value(c) for c in _cells(line, delimiter) if c] for line in lines]
        split = [
            row for row, line in zip(rows, lines, strict=True) if delimiter in line.strip("\n")
        ]
        split = [row for row in split if any(row) and (len(row) > 1 or delimiter != " ")]
        usable = 2 * len(split) >= len(rows)
        if delimiter == " " and re.search(r"[^\d\s][,;] ?\d", lines[-1]):
            usable = False  # as in `100 nm, 200 nm`
        only_numbers = usable and all(split[-1]) and len(split[-1]) > 1
        share = sum(sum(row) / len(row) for row in split)
        return usable, only_numbers, usable and delimiter not in ", ", round(share, 6)

    best = max(DELIMITERS, key=merit)
    if merit(best)[0]:
        return best
    return next((delimiter for delimiter in DELIMITERS[:-1] if delimiter in lines[-1]), "\t")


def _titles(text: str, delimiter: str, width: int) -> list[str]:
    """Split a header. Where spaces separate the columns, a title may have spaces of its own."""
    own = _cells(text, delimiter)
    if delimiter != " " and len(own) > 1:
        return own
    ways = [
        own if delimiter != " " else _trimmed(re.split(r"\s{2,}|\t", text.strip())),
        *(_cells(text, other) for other in ",;"),
        re.findall(r'"[^"]*"|[^\s(\[]\S*(?:\s+/\s+\S+|\s+[(\[][^)\]]*[)\]])*|\S+', text),
        _trimmed(re.split(r"(?<=[)\]])\s+", text.strip())),
    ]
    fitting = next((way for way in ways if len(way) == width), ways[3] if delimiter == " " else own)
    return [title.strip('"') for title in fitting]


def _header_line(
    titles: dict[int, list[str]], comments: Collection[int], names: Collection[str], width: int
) -> int | None:
    """Choose the header among the lines above the first whole row."""
    wanted = {*map(folded, names)}

    def known(line: int) -> int:
        named = (
            wanted & {folded(t), folded(split_title(t)[0])} or meaning(t)[0] for t in titles[line]
        )
        return sum(map(bool, named)) if not _are_units(titles[line]) else 0

    def is_text(line: int) -> bool:
        row = titles[line]
        if any(map(_is_value, row)) or all(cell.casefold() in _MISSING for cell in row):
            return False
        return len(row) == width if line in comments else True

    wide = [
        n
        for n, row in titles.items()
        if (len(row) == width if n in comments else 2 * len(row) > width)
    ]
    best = max(
        wide, key=lambda n: (len(titles[n]) >= width, known(n), n not in comments, n), default=None
    )
    if best and known(best):
        return best
    texts = [n for n in titles if is_text(n)]
    texts = [n for n in texts if n == texts[0] or not _are_units(titles[n])]
    return max(
        texts, key=lambda n: (2 * len(titles[n]) > width, n not in comments, n), default=None
    )


def _are_units(row: list[str]) -> bool:
    units = {unit_named(cell.strip("()[]")) for cell in row if cell}
    return bool(units) and units <= KNOWN | {None} and not any(map(_is_value, row))


def _with_units(
    path: Path, line: int, header: list[str], units: list[str], layout: Layout
) -> list[str]:
    """Join a header with the row of units under it, as Origin and many instruments write."""
    if layout.delimiter == " " and len(units) != len(header):
        raise InputError(f"{path}, line {line}: give a unit for each column, with - for none.")
    units = [*(unit.strip("()[]").removeprefix("-") for unit in units), *[""] * len(header)]
    return [
        f"{title} ({unit})" if unit else title for title, unit in zip(header, units, strict=False)
    ]
