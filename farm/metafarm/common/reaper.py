"""Ends processes, and removes their folder, when this process ends, even by `kill -9`.

This file also runs as a small child process, which waits for its parent's end of a pipe to close.
It imports nothing else from metafarm, so that it starts quickly.
"""

import shutil
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

import psutil

LOOK_SECONDS, REMOVALS = 1.0, 10


def running(processes: Iterable[psutil.Process], program: str) -> set[psutil.Process]:
    """Select the processes whose command line names a file that starts with `program`."""
    found = set()
    for process in processes:
        with suppress(psutil.Error):
            if any(Path(word).name.startswith(program) for word in process.cmdline()):
                found.add(process)
    return found


def family(roots: Collection[psutil.Process], program: str) -> set[psutil.Process]:
    """Return the `roots`, and those of their descendants that run `program`."""
    if not roots:
        return set()
    children = defaultdict(list)
    for process in psutil.process_iter(["ppid"]):
        children[process.info["ppid"]].append(process)
    found, parents = set(), [root for root in roots if root.is_running()]
    while parents:
        parents = [child for parent in parents for child in children.pop(parent.pid, ())]
        found.update(parents)
    return set(roots) | (running(found, program) if program else found)


class Reaper:
    """Ends the `roots` and their descendants, or only the descendants that run `program`.

    With `is_home`, it also ends the processes that were started with `folder` as their `HOME`. That
    covers those whose parent is killed before it can name them.
    """

    def __init__(
        self, roots: Iterable[psutil.Process], folder: str, program: str = "", is_home: bool = False
    ) -> None:
        # The child has its own session, so that it survives a signal to our process group.
        self._child = subprocess.Popen(
            [sys.executable, "-P", __file__, folder, program, "home" * is_home],
            stdin=subprocess.PIPE,
            start_new_session=True,
        )
        self.watch(roots)

    def watch(self, roots: Iterable[psutil.Process]) -> None:
        """Add more processes to those that will be ended."""
        assert self._child.stdin
        self._child.stdin.write("".join(f"{root.pid}\n" for root in roots).encode())
        self._child.stdin.flush()

    def reap(self) -> None:
        """End the watched processes now, and remove the folder."""
        self._child.communicate()


def _watch(folder: str, program: str, is_home: str) -> None:
    roots: list[psutil.Process] = []

    def listen() -> None:
        for line in sys.stdin:
            with suppress(psutil.Error):
                # psutil's `Process` notices when its id has passed to another process.
                roots.append(psutil.Process(int(line)))

    listening = threading.Thread(target=listen)
    listening.start()
    known: set[psutil.Process] = set()
    # An orphan can no longer be found through its parent, so descendants are noted as they come.
    while listening.is_alive():
        known = {process for process in family(known | {*roots}, program) if process.is_running()}
        listening.join(LOOK_SECONDS * (5 if is_home else 1))  # HOME also reveals them
    known = family(known | {*roots} | (_at_home_in(folder) if is_home else set()), program)
    for process in known:
        with suppress(psutil.Error):
            process.kill()
    # A process that is dying may still write a file.
    for _ in range(REMOVALS):
        shutil.rmtree(folder, ignore_errors=True)
        if not Path(folder).exists():
            break
        time.sleep(LOOK_SECONDS / 10)


def _at_home_in(folder: str) -> set[psutil.Process]:
    found, since = set(), psutil.Process().create_time()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.create_time() >= since and process.environ().get("HOME") == folder:
                found.add(process)
    return found


if __name__ == "__main__":
    _watch(*sys.argv[1:])
