"""Runs work in a background thread."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


def in_background(function: Callable[[], Any]) -> Future[Any]:
    """Run a function in a daemon thread, which unlike a pool's does not delay a Ctrl-C."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
