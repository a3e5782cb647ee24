"""The one reader for text files that people supply: studies, points, n,k tables and masks."""

import csv
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from charset_normalizer import from_bytes

from metafarm.arrays import Real
from metafarm.errors import InputError

MAX_BYTES = 256 << 20
NANOMETRES = {"nm": 1.0, "um": 1e3, "mm": 1e6, "m": 1e9}
GIGAHERTZ = {"hz": 1e-9, "mhz": 1e-3, "ghz": 1.0, "thz": 1e3}
RADIANS = {"rad": 1.0, "radians": 1.0} | dict.fromkeys(("deg", "degrees", "°"), np.pi / 180)
NANOMETRES_TIMES_GHZ = 299_792_458.0
_UNIT = re.compile(r"(.*?)\s*[(\[]\s*([^()\[\]]*?)\s*[)\]]")
_MISSING = {"", "-", "na", "n/a", "#n/a", "null", "none"}
_COMMENT = re.compile(r"\s*#(?!N/A|DIV/0!|[A-Z]+[!?]|#{3,}[,;\t])")  # but not a spreadsheet's error
_SUMMARIES = {"total", "sum", "average", "mean"}
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    try:
        if path.stat().st_size > limit:
            raise InputError(f"{path} is larger than the limit of {limit >> 20} MB.")
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    text = from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()
    if text is None or "\0" in str(text):
        raise InputError(f"{path} is not a text file. Save it as CSV or plain text.")
    return str(text).removeprefix("\ufeff")


@dataclass(frozen=True)
class Table:
    """Cells as text, each row with its line number. `header` is empty if the file has none."""

    path: Path
    header: list[str]
    rows: list[tuple[int, list[str]]]
    delimiter: str

    def find(self, *names: str) -> int | None:
        """The column with one of these names, less its unit. Case and spaces may differ."""
        titles = [_split_unit(title)[0] for title in self.header]
        for fold in (str, lambda name: "_".join(name.casefold().split())):
            found = [at for at, title in enumerate(titles) if fold(title) in map(fold, names)]
            if len(found) > 1:
                raise InputError(
                    f"{self.path} has {len(found)} columns named {names[0]}. Keep one."
                )
            if found:
                return found[0]
        return None

    def title(self, column: int) -> str:
        return _split_unit(self.header[column])[0]

    def renamed(self, names: Mapping[str, str]) -> Table:
        """A name may be given with or without its unit, which stays."""
        header = []
        for at, whole in enumerate(self.header):
            name = (names.get(whole) or names.get(self.title(at))) if whole else None
            keeps = name and self.unit(at) and not _UNIT.fullmatch(name)
            header.append(f"{name} ({self.unit(at)})" if keeps else name or whole)
        return replace(self, header=header)

    def unit(self, column: int) -> str | None:
        """The unit in a header such as `length (nm)`."""
        return _split_unit(self.header[column])[1] if self.header else None

    def numbers(self, columns: list[int]) -> Real:
        """The given columns as [row, column]."""
        width = max(len(self.header), max(columns) + 1) if self.header else len(self.rows[0][1])
        for line, row in self.rows:
            if len(row) > width:
                raise InputError(
                    f"{self.path}, line {line}: {len(row)} values, but {width} columns. "
                    "If the numbers have decimal commas, separate the columns with semicolons."
                )
        cells = [(line, [*row, *[""] * width][at]) for line, row in self.rows for at in columns]
        self._check_marks(cells)
        return np.array([self._number(*cell) for cell in cells]).reshape(len(self.rows), -1)

    def _check_marks(self, cells: list[tuple[int, str]]) -> None:
        """A comma is a decimal mark only if some number could not be a group of thousands."""
        commas = [(line, text) for line, text in cells if "," in text]
        if commas and (
            all(_GROUPED.fullmatch(text) for _, text in commas) or any("." in t for _, t in cells)
        ):
            line, text = commas[0]
            raise InputError(
                f"{self.path}, line {line}: the comma in {text!r} may be a decimal mark or may "
                "group thousands. Write decimals with a point, and no grouping."
            )

    def _number(self, line: int, text: str) -> float:
        value = _parse(text)
        if value is None or not np.isfinite(value):
            found = f"{text!r} is not a finite number" if text else "a value is missing"
            raise InputError(f"{self.path}, line {line}: {found}.")
        return value


def to_wavelengths(path: Path, values: Real, stated: str, unit: str) -> Real:
    """A file's wavelengths or frequencies, as wavelengths in `unit`."""
    if stated not in NANOMETRES | GIGAHERTZ or (values <= 0).any():
        raise InputError(
            f"{path} needs positive wavelengths in nm, um, mm or m, or frequencies in Hz, MHz, GHz "
            f"or THz. It has {values.min():g} {stated}."
        )
    if stated in GIGAHERTZ:
        return NANOMETRES_TIMES_GHZ / (values * GIGAHERTZ[stated]) / NANOMETRES[unit]
    return values * NANOMETRES[stated] / NANOMETRES[unit]


def read_table(path: Path) -> Table:
    """Read delimited text. Titles above the header, blank rows and `#` comments are skipped."""
    everything = list(enumerate(read_text(path).splitlines(), 1))
    lines = [
        (n, line) for n, line in everything if line.strip(' \t,;"') and not _COMMENT.match(line)
    ]
    if not lines:
        raise InputError(f"{path} is empty.")
    delimiter = _delimiter([line for _, line in lines[-20:]])
    parsed = csv.reader(
        (line.strip() if delimiter == " " else line for _, line in lines),
        delimiter=delimiter,
        skipinitialspace=True,
    )
    try:
        rows = [(lines[parsed.line_num - 1][0], _trimmed(row)) for row in parsed]
    except csv.Error as error:
        raise InputError(f"{path}, line {lines[parsed.line_num - 1][0]}: {error}.") from None
    width = len(rows[-1][1])
    if _SUMMARIES & {cell.casefold() for cell in rows[-1][1][:1]}:
        raise InputError(f"{path}, line {rows[-1][0]}: a summary is not data. Remove that row.")
    # A title may hold a date or a number, but it is not as wide as the data.
    for first, (_, row) in enumerate(rows):
        numeric = [_parse(cell) is not None for cell in row]
        if any(numeric) and (2 * len(row) > width or all(numeric)):
            # A row of placeholders, such as n/a, is bad data and not the header.
            while first > 1 and all(cell.casefold() in _MISSING for cell in rows[first - 1][1]):
                first -= 1
            header = rows[first - 1][1] if first else []
            if not header and rows[0][0] > 1:  # NumPy writes its header as a comment
                comment = everything[rows[0][0] - 2][1].strip("# ")
                cells = _trimmed(comment.split(None if delimiter == " " else delimiter))
                header = cells if len(cells) == width and not any(map(_parse, cells)) else []
            return Table(path, header, rows[first:], delimiter)
    raise InputError(f"{path} has no rows of numbers.")


def _delimiter(lines: list[str]) -> str:
    """The last line's separator. A comma is tried late, as it may be a decimal mark."""
    for delimiter in "\t;|":
        if delimiter in lines[-1]:
            return delimiter
    if "," in lines[-1] and (len(lines) == 1 or "," in lines[0] or "," in lines[len(lines) // 2]):
        return ","
    return " " if " " in lines[-1].strip() else ";"


def _trimmed(row: list[str]) -> list[str]:
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _parse(text: str) -> float | None:
    try:
        return float(text.replace(",", ".").replace("−", "-"))
    except ValueError:
        return None


def _split_unit(title: str) -> tuple[str, str | None]:
    match = _UNIT.fullmatch(title)
    if not match:
        return title, None
    return match[1], match[2].casefold().replace("μ", "u")
