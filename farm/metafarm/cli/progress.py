"""The progress bar. Where output goes to a file, it becomes a line every so often."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import rich.progress

from metafarm.cli.common import console, duration

if TYPE_CHECKING:
    from metafarm.generate import Progress

REDRAW_SECONDS, LINE_SECONDS = 0.1, 15.0


def describe(progress: Progress) -> str:
    rate = progress.written / max(progress.updated - progress.started, 1e-9)
    left = progress.wanted - progress.done - progress.failed
    parts = [
        f"{progress.done:,}/{progress.wanted:,}",
        f"{rate:.3g} rows/s",
        f"{progress.failed} failed",
    ]
    if progress.running:
        parts.append(f"{duration(left / rate)} left" if rate else "starting")
    return ", ".join(parts)


class Bar:
    def __init__(self, display: rich.progress.Progress) -> None:
        self._display, self._shown = display, time.monotonic()
        self._task = display.add_task("starting", total=None, detail="")

    def show(self, title: str, progress: Progress | None = None) -> None:
        if time.monotonic() < self._shown + (
            REDRAW_SECONDS if console.is_terminal else LINE_SECONDS
        ):
            return
        self._shown, detail = time.monotonic(), describe(progress) if progress else ""
        if not console.is_terminal:
            console.print(f"{title} {detail}", markup=False)
        self._display.update(self._task, description=title, detail=detail)
        if progress:
            self._display.update(self._task, total=progress.wanted, completed=progress.done)


@contextmanager
def progress_bar() -> Iterator[Bar]:
    columns = ("{task.description}", rich.progress.BarColumn(24), "{task.fields[detail]}")
    hidden = not console.is_terminal
    with rich.progress.Progress(
        *columns, console=console, transient=True, disable=hidden
    ) as display:
        yield Bar(display)
