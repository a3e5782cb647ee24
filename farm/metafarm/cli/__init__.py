"""The command line. Each command imports what it needs when it runs, so that --help is quick."""

import atexit
import gc
import logging
import sys

from rich.markup import escape

# Importing these modules adds their commands.
from metafarm.cli import campaigns, cells, devices, files, inspection, simulating, training  # noqa: F401
from metafarm.cli.commands import app, design, setup
from metafarm.cli.output import LogHandler, console
from metafarm.errors import MetafarmError

app.add_command(design)
app.add_command(setup)


def main() -> None:
    atexit.register(gc.freeze)  # Python would spend up to a second on freeing its modules' objects
    for package in ("metafarm", "metafarm_training"):
        logger = logging.getLogger(package)
        logger.addHandler(LogHandler())
        logger.setLevel(logging.INFO)
        logger.propagate = False
    try:
        app(prog_name="metafarm")
    except MetafarmError as error:
        console.print(f"[red]Error:[/] {escape(str(error))}", soft_wrap=True)
        sys.exit(1)
