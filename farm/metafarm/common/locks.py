"""Keeps two commands from writing to one folder. A lock ends when its process does."""

import logging
import os
import secrets
import socket
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from metafarm.common import ownership
from metafarm.common.storage import Folder
from metafarm.errors import DatasetError

LEASE, LEASE_SECONDS = "_lease-", 60.0
WAIT_SECONDS = 3.0  # for a process that was just killed to be gone

log = logging.getLogger(__name__)


@contextmanager
def exclusive(folder: Folder) -> Iterator[Callable[[], None]]:
    """Lock the folder, and yield a function that raises an error if the lock has been lost."""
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
    lease = _Lease(folder)
    released = threading.Event()

    def renew() -> None:
        while not released.wait(LEASE_SECONDS / 6):
            # A lease that another command has removed stays lost, and the next commit says so.
            with suppress(DatasetError):
                if folder.has(lease.name):
                    folder.write(lease.name, str(time.time()).encode())

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        lease.acquire()
        yield lease.check
    finally:
        released.set()
        renewer.join()
        with suppress(DatasetError):  # it expires by itself, and the first error matters more
            folder.remove(lease.name)


class _Lease:
    """A file that says who is writing to a folder on S3, which has no locks.

    S3 lists a file as soon as it is written. So a command writes its lease and then looks for
    others, and of two commands that start together at least one sees the other. A lease that has
    not been renewed for `LEASE_SECONDS` belongs to a command that has died.
    """

    def __init__(self, folder: Folder) -> None:
        self.folder, self.prefix = folder, f"{LEASE}{_machine_id()}-"
        self.name = self._stem(os.getpid()) + secrets.token_hex(8)

    def _stem(self, pid: int) -> str:
        """The start of a process's lease names. Its start time tells it from a reused id."""
        return f"{self.prefix}{pid}-{int(psutil.Process(pid).create_time() * 100):016x}"

    def _is_running_here(self, name: str) -> bool:
        with suppress(psutil.Error):
            return name.startswith(self._stem(_pid(name)))
        return False

    def acquire(self) -> None:
        """Take the lease. One from another machine is watched until it is renewed or expires."""
        self.folder.write(self.name, b"")
        if not (first := self._others()):
            return
        self.folder.remove(self.name)
        if any(map(self._is_running_here, first)):
            raise _busy(self.folder)
        log.warning(
            "Another command was writing to %s. Waiting up to %.0f s to see if it still is.",
            self.folder,
            LEASE_SECONDS,
        )
        while True:
            time.sleep(LEASE_SECONDS / 20)
            self.folder.write(self.name, b"")
            if not (others := self._others()):
                return
            self.folder.remove(self.name)
            if not others.items() <= first.items():
                raise _busy(self.folder)

    def check(self) -> None:
        """Raise an error if another command has taken the folder over."""
        deadline = time.monotonic() + LEASE_SECONDS / 6
        while self._others():  # a command that is only looking removes its lease at once
            if time.monotonic() > deadline:
                raise _busy(self.folder)
            time.sleep(LEASE_SECONDS / 200)

    def _others(self) -> dict[str, float]:
        """Remove the leases of dead commands, and return when each other one was last renewed."""
        leases = {
            entry.base_name: entry.mtime_ns / 1e9
            for entry in self.folder.entries()
            if ownership.LEASE.fullmatch(entry.base_name)
        }
        now = leases.pop(self.name, None)  # by the server's clock, which all commands share
        if now is None:
            raise _busy(self.folder)
        for name, renewed in list(leases.items()):
            died = name.startswith(self.prefix) and not psutil.pid_exists(_pid(name))
            if died or renewed <= now - LEASE_SECONDS:
                self.folder.remove(name)
                del leases[name]
        return leases


def _pid(lease: str) -> int:
    return int(lease.split("-")[2])


def _machine_id() -> str:
    """Return an id that two processes share only if they can see each other's process ids."""
    if sys.platform == "linux":  # a container may lack a hardware address, or share its host's
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        machine = f"{boot}{Path('/proc/self/ns/pid').readlink()}"
    else:
        machine = str(uuid.getnode())
    return uuid.uuid5(uuid.NAMESPACE_DNS, socket.gethostname() + machine).hex
