"""Prints the commands' messages and tables."""

import logging
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from metafarm.common.progress import above_the_bar

console = Console(stderr=True, highlight=False)


class LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        style = "yellow" if record.levelno >= logging.WARNING else "dim"
        with above_the_bar():
            console.print(record.getMessage(), style=style, markup=False, soft_wrap=True)


def print_table(rows: Iterable[Iterable[object]], header: Iterable[str] = ()) -> None:
    table = Table(
        *(Column(Text(title), overflow="fold") for title in header),
        box=None,
        show_header=bool(header),
        pad_edge=False,
    )
    for row in rows:
        table.add_row(*(Text(str(cell), overflow="fold") for cell in row))
    # In a file or a pipe, nothing need be folded.
    Console(highlight=False, width=None if sys.stdout.isatty() else 200).print(table)


def print_figures(rows: Mapping[str, Mapping[str, object]], title: str) -> None:
    """Print one line for each name, and one column for each figure that any of them has."""
    keys = list(dict.fromkeys(key for figures in rows.values() for key in figures))

    def cell(value: object) -> object:
        return "none" if value is None else f"{value:.5g}" if isinstance(value, float) else value

    lines = ([name, *(cell(own.get(key, "")) for key in keys)] for name, own in rows.items())
    print_table(lines, [title, *(key.replace("_", " ") for key in keys)])


def print_data_error(error: Mapping[str, Any] | None) -> None:
    """Say how accurate a model's data are, if that was measured, since it can be no better."""
    if error:
        print(
            f"That is measured against the data, which themselves differ from {error['against']} "
            f"by an MSE of {error['mse']:.2e} (largest difference {error['largest']:.2g})."
        )
