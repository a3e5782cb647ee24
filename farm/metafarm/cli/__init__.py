"""The command line. Each command imports what it needs when it runs, so that --help is quick."""

import atexit
import gc
import logging
import sys

from rich.markup import escape

from metafarm.cli import (
    campaigns,
    cells,
    devices,
    files,
    inspection,
    lumerical,
    running,
    serving,
    training,
)
from metafarm.cli.common import LogHandler, app, console
from metafarm.common.errors import MetafarmError

__all__ = [
    "app",
    "campaigns",
    "cells",
    "devices",
    "files",
    "inspection",
    "lumerical",
    "main",
    "running",
    "serving",
    "training",
]


def main() -> None:
    atexit.register(gc.freeze)  # Python would spend up to a second on freeing its modules' objects
    for package in ("metafarm", "metafarm_training"):
        logger = logging.getLogger(package)
        logger.addHandler(LogHandler())
        logger.setLevel(logging.INFO)
        logger.propagate = False
    try:
        app()
    except MetafarmError as error:
        console.print(f"[red]Error:[/] {escape(str(error))}", soft_wrap=True)
        sys.exit(1)
