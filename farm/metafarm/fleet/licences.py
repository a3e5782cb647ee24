"""Licence seats, and how long to wait when a licence server refuses one."""

import logging
import os
import time

from metafarm.common.progress import duration
from metafarm.errors import InputError, LicenceBusy, SetupError

FIRST_WAIT, LONGEST_WAIT = 2.0, 120.0  # seconds between a worker's requests for a licence
# An expired licence can look like a busy one, so the fleet gives up after so many seconds. It is
# more patient once a job has had a licence.
FIRST_PATIENCE, LATER_PATIENCE = 1800.0, 86_400.0

log = logging.getLogger(__name__)


def licence_seats() -> int:
    """Read from METAFARM_SEATS how many workers of a licensed solver the cluster may have."""
    text = os.environ.get("METAFARM_SEATS", "1")
    if not text.isdecimal() or int(text) < 1:
        raise InputError(f"METAFARM_SEATS is {text!r}. Set it to the number of licence seats.")
    return int(text)


class Refusals:
    """Keeps track of how long the fleet has gone without a licence."""

    def __init__(self) -> None:
        self._since: float | None = None
        self._patience = FIRST_PATIENCE

    def clear(self) -> None:
        """Record that a job has had a licence."""
        self._since, self._patience = None, LATER_PATIENCE

    def next_wait(self, reason: LicenceBusy, last_wait: float, others_working: bool) -> float:
        """Return the seconds that a refused worker should wait, or raise if that is hopeless."""
        self._since = self._since or time.monotonic()
        waited = time.monotonic() - self._since
        if waited > self._patience and not others_working:
            raise SetupError(
                f"No licence could be had in {duration(waited)}. {reason} Check that the licence "
                "has not expired, and run the command again to continue."
            )
        if not last_wait:
            log.warning("Waiting for a licence: %s", reason)
        return min(LONGEST_WAIT, 2 * last_wait or FIRST_WAIT)
