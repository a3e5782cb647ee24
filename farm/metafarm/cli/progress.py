"""The progress bar, for the commands."""

from typing import TYPE_CHECKING

from metafarm.progress import progress_bar

if TYPE_CHECKING:
    from metafarm.generate import Progress

__all__ = ["describe", "progress_bar"]


def describe(progress: Progress) -> str:
    return ", ".join(filter(None, (f"{progress.done:,}/{progress.wanted:,}", progress.describe())))
