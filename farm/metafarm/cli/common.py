"""The options and the output that the commands share."""

import logging
import sys
from collections.abc import Iterable, Mapping
from typing import Annotated, Literal

import typer
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from metafarm.common.progress import above_the_bar
from metafarm.common.progress import duration as duration

app = typer.Typer(
    help="Metasurface datasets, surrogates and designs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
design = typer.Typer(help="Turn a model into a checked device.", no_args_is_help=True)
app.add_typer(design, name="design")
console = Console(stderr=True, highlight=False)

Accuracy = Literal["draft", "standard", "fine"]
Measure = Literal["mean", "coverage", "bandwidth"]
ModelArgument = Annotated[str, typer.Argument(help="A model's folder, or a campaign's.")]
StudyArgument = Annotated[str, typer.Argument(help="A study file, or a built-in study's name.")]
OutOption = Annotated[str, typer.Option(help="A folder, or s3://bucket/prefix.")]
SolverOption = Annotated[str, typer.Option(help="yee, meep, or another that is installed.")]
AccuracyOption = Annotated[Accuracy, typer.Option(help="How fine a grid to use.")]
SeedOption = Annotated[int, typer.Option(min=0, max=2**32 - 1)]
WorkersOption = Annotated[
    int | None, typer.Option(min=1, help="The most solver workers. Default: one for each core.")
]
AddressOption = Annotated[
    str | None, typer.Option(help="A Ray cluster, as HOST:PORT. Default: this machine.")
]
TimeoutOption = Annotated[
    float | None,
    typer.Option(min=0.1, help="Seconds that one structure may take. Needed if that is hours."),
]
RecipeOption = Annotated[str, typer.Option(help="A recipe file, or a built-in recipe's name.")]
EffortOption = Annotated[
    float, typer.Option(min=1e-4, max=1e4, help="Multiplies the recipe's steps and epochs.")
]
OutputOption = Annotated[str | None, typer.Option(help="The column that counts.")]
AtOption = Annotated[list[str] | None, typer.Option(help="NAME=VALUE, once for each.")]


def parse_values(pairs: list[str] | None) -> dict[str, str]:
    return dict(pair.partition("=")[::2] for pair in pairs or ())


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
    """One line for each name, and one column for each figure that any of them has."""
    keys = list(dict.fromkeys(key for figures in rows.values() for key in figures))

    def cell(value: object) -> object:
        return "none" if value is None else f"{value:.5g}" if isinstance(value, float) else value

    lines = ([name, *(cell(own.get(key, "")) for key in keys)] for name, own in rows.items())
    print_table(lines, [title, *(key.replace("_", " ") for key in keys)])
