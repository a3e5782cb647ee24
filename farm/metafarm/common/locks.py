"""Keeps two commands from writing to one folder. A lock ends when its process does."""

import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil
from filelock import FileLock, Timeout

from metafarm.common import ownership
from metafarm.common.errors import DatasetError
from metafarm.common.storage import Folder

LEASE, LEASE_SECONDS = "_lease-", 60.0
WAIT_SECONDS = 3.0  # for a process that was just killed to be gone


@contextmanager
def exclusive(folder: Folder) -> Iterator[Callable[[], None]]:
    """Hold the folder. The function yielded raises if the hold has since been lost."""
    if not folder.is_local:
        with _leased(folder) as check:
            yield check
        return
    lock = FileLock(folder.path(".metafarm.lock"), timeout=WAIT_SECONDS)
    try:
        lock.acquire()
    except Timeout:
        raise _busy(folder) from None
    except OSError as error:
        raise DatasetError(f"Cannot write to {folder}: {error.strerror}.") from None
    try:
        for name in filter(ownership.is_partial, folder.names()):  # left by a killed command
            folder.remove(name)
        yield lambda: None
    finally:
        lock.release()


def _busy(folder: Folder) -> DatasetError:
    return DatasetError(
        f"Another command is writing to {folder}. Wait for it to finish, or choose another folder."
    )


@contextmanager
def _leased(folder: Folder) -> Iterator[Callable[[], None]]:
    """S3 has no locks, but it lists what was just written: announce, then look for a rival."""
    here = (
        f"{LEASE}{uuid.uuid5(uuid.NAMESPACE_DNS, f'{socket.gethostname()}{uuid.getnode()}').hex}-"
    )
    name = f"{here}{psutil.Process().pid}-{uuid.uuid4().hex}"

    def check() -> None:
        leases = {
            entry.base_name: entry.mtime_ns / 1e9
            for entry in folder.entries()
            if ownership.LEASE.fullmatch(entry.base_name)
        }
        now = leases.pop(name, None)  # the server's clock, which all rivals share
        if now is None:
            raise _busy(folder)
        for rival, renewed in leases.items():
            died = rival.startswith(here) and not psutil.pid_exists(int(rival.split("-")[2]))
            if not died and renewed > now - LEASE_SECONDS:
                raise _busy(folder)
            folder.remove(rival)

    def renew() -> None:
        while not released.wait(LEASE_SECONDS / 6):
            # A lease that a rival has removed stays lost, and the next commit says so.
            with suppress(DatasetError):
                if folder.has(name):
                    folder.write(name, str(time.time()).encode())

    released = threading.Event()
    renewer = threading.Thread(target=renew, daemon=True)
    folder.write(name, b"")
    renewer.start()
    try:
        check()
        yield check
    finally:
        released.set()
        renewer.join()
        folder.remove(name)
