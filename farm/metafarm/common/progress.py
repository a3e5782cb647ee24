"""Shows how far a long call has come, in a terminal, a notebook or a log file.

A call that ends within a second shows nothing. Setting `TQDM_DISABLE=1` turns the display off.
"""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TextIO

from tqdm import tqdm

FIRST_SECONDS, REDRAW_SECONDS, LINE_SECONDS = 1.0, 0.25, 15.0


class Bar:
    """One line of progress. A thread draws it, so that its clock runs during a long step too.

    Attributes:
        heading: Goes before every title, such as the number of a campaign's round.
    """

    def __init__(self) -> None:
        self.heading, self._began, self._closed = "", time.monotonic(), threading.Event()
        self._state: tuple[str, int, int | None, str] = ("working", 0, None, "")

    def show(self, title: str, done: int = 0, total: int | None = None, detail: str = "") -> None:
        """Say what is being done and, if it can be counted, how much of it is finished."""
        self._state = (title, done, total, detail)

    def text(self, width: int | None = None) -> str:
        """Return the line's text. Given a `width` in characters, it includes a graphic bar."""
        title, done, total, detail = self._state
        layout = "{desc}"
        if total:
            layout += " |{bar:20}|" * bool(width) + " {n:,}/{total:,}"
        title = ", ".join(filter(None, (self.heading, title)))
        seconds = time.monotonic() - self._began
        layout += "{postfix} [{elapsed}]"
        return tqdm.format_meter(
            done, total, seconds, width, title, bar_format=layout, postfix=detail
        )

    def _draw(self) -> None:
        if (stream := _screen()) is None:
            while not self._closed.wait(LINE_SECONDS):
                print(self.text(), file=sys.stderr, flush=True)
        elif not self._closed.wait(FIRST_SECONDS):
            with _Line(self, stream) as line:
                while not self._closed.wait(REDRAW_SECONDS):
                    line.refresh()


class _Line(tqdm):
    """A tqdm bar that shows our own text, and makes way while other text is written."""

    monitor_interval = 0

    def __init__(self, bar: Bar, stream: TextIO) -> None:
        self._bar = bar
        super().__init__(file=stream, leave=False, dynamic_ncols=stream is sys.stderr)

    def __str__(self) -> str:
        return self._bar.text(self.format_dict["ncols"] or 100)


_Line.set_lock(threading.RLock())  # tqdm's own lock would start multiprocessing's helper process
_open: ContextVar[Bar | None] = ContextVar("bar", default=None)


@contextmanager
def progress_bar(title: str | None = None) -> Iterator[Bar]:
    """Show progress for the length of the block. A block inside another shares its line."""
    if outer := _open.get():
        before = outer._state
        if title:
            outer.show(title)
        try:
            yield outer
        finally:
            outer._state = before
        return
    bar = Bar()
    bar.show(title or "working")
    drawing = threading.Thread(target=bar._draw, daemon=True)
    if os.environ.get("TQDM_DISABLE"):
        bar._closed.set()
    with _open.set(bar):
        drawing.start()
        try:
            yield bar
        finally:
            bar._closed.set()
            drawing.join()


@contextmanager
def above_the_bar() -> Iterator[None]:
    """Let the block write to the terminal without garbling the progress line."""
    with _Line.external_write_mode(sys.stderr):
        yield


def duration(seconds: float) -> str:
    """Write a time in the unit that suits it, such as `3.5 min`."""
    for unit, size in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"


def _screen() -> TextIO | None:
    """Choose the stream to draw on. A notebook gets stdout, as it colours stderr red."""
    if type(sys.stdout).__module__.startswith("ipykernel"):
        return sys.stdout
    return sys.stderr if sys.stderr and sys.stderr.isatty() else None
