"""Temporary folders that are removed however the program ends, even by `kill -9`."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from metafarm.reaper import Reaper


@contextmanager
def scratch_folder(parent: str | None = None) -> Iterator[Path]:
    """Make a private folder in `parent`, or else in the system's temporary folder."""
    with watched_folder(parent) as (folder, _):
        yield folder


@contextmanager
def watched_folder(parent: str | None = None) -> Iterator[tuple[Path, Reaper]]:
    """As `scratch_folder`, with the reaper, which can be given processes to end first."""
    with tempfile.TemporaryDirectory(None, "metafarm-", parent, True) as folder:
        reaper = Reaper((), folder)
        try:
            yield Path(folder), reaper
        finally:
            reaper.reap()
