"""Reads CST Studio's ASCII export of 1D results, which has a block for each run and curve."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from metafarm.common.tables import Table
from metafarm.common.text import read_lines
from metafarm.errors import InputError

_PARAMETERS = re.compile(r'"?#\s*Parameters\s*=\s*\{(.*)\}')
_TITLES = re.compile(r'"?#"*(?:Frequency|Wavelength|(?<=")\w)')
_RUN = re.compile(r" \((?:\d+|[^()]*=[^()]*)\)(?=\s*(?:\[[^\[\]]*\])?$)")


def is_cst(path: Path) -> bool:
    return any(_PARAMETERS.match(line) for line in islice(read_lines(path), 20))


def without_run(title: str) -> str:
    """Drop a curve's run number, as in `S2,1 (3) [Re]`, or its run's parameters."""
    return _RUN.sub("", title)


def cst_blocks(path: Path) -> Iterator[tuple[dict[str, str], Table]]:
    """Yield each block's parameters, as text, and its table."""
    parameters: dict[str, str] = {}
    table = Table(path, [], [], " ")
    for number, line in enumerate(map(str.strip, read_lines(path)), 1):
        match = _PARAMETERS.match(line)
        has_titles = _TITLES.match(line)
        if (match or has_titles) and table.rows:
            yield parameters, table
            table = Table(path, [], [], " ")
        if match:
            pairs = (pair.partition("=") for pair in match[1].split(";"))
            parameters = {name.strip(): value.strip() for name, _, value in pairs}
        elif has_titles:
            titles = (title.strip('"# ') for title in re.split(r'\t|"\s+"', line))
            table.header[:] = map(without_run, filter(None, titles))
        elif line and not line.startswith(("#", "```")) and parameters:
            if not table.header:
                raise InputError(
                    f'{path}, line {number}: this block has no titles, such as #"Frequency / THz". '
                    "Export the file from CST again."
                )
            table.rows.append((number, line.split()))
    if table.rows:
        yield parameters, table
