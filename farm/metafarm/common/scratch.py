"""Temporary folders that are removed however the program ends, even by `kill -9`."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from metafarm.common.reaper import Reaper


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Make a private folder in the system's temporary folder."""
    with watched_folder() as (folder, _):
        yield folder


@contextmanager
def watched_folder(
    parent: str | None = None, is_home: bool = False
) -> Iterator[tuple[Path, Reaper]]:
    """Make a private folder in `parent`. Its `Reaper` can be given processes to end first."""
    with tempfile.TemporaryDirectory(None, "metafarm-", parent, True) as folder:
        reaper = Reaper((), folder, is_home=is_home)
        try:
            yield Path(folder), reaper
        finally:
            reaper.reap()
