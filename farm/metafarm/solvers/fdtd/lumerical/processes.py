"""Watches Lumerical's processes, which Ansys's package starts but does not hand over."""

from contextlib import suppress

import psutil

from metafarm.common.reaper import Reaper, family, running

PROGRAM = "fdtd-"  # the program, MPI's launcher and the engine, but not the shared licence client


def lumerical_children() -> set[psutil.Process]:
    return running(psutil.Process().children(recursive=True), PROGRAM)


class Processes:
    """One Lumerical with its engines. They end with the worker, so that it keeps no seat."""

    def __init__(self, roots: set[psutil.Process], folder: str) -> None:
        self._roots, self._reaper = roots, Reaper(roots, folder, PROGRAM)
        self._seconds = 0.0

    def cpu_seconds(self) -> float:
        """The CPU time of Lumerical and its engines so far. A crash does not lower it."""
        total = 0.0
        for process in family(self._roots, PROGRAM):
            with suppress(psutil.Error):
                times = process.cpu_times()
                total += times.user + times.system + times.children_user + times.children_system
        self._seconds = max(self._seconds, total)
        return self._seconds

    def end(self) -> None:
        self._reaper.reap()
        psutil.wait_procs(list(self._roots), timeout=5)
