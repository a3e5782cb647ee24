"""Shows the progress of a campaign whose rounds run in another process, by reading its folder."""

import time

from metafarm.common.progress import Bar
from metafarm.common.storage import Folder
from metafarm.formats.campaign import Record
from metafarm.run.summary import last_run
from metafarm_training.campaigns.plan import SIMULATING

POLL_SECONDS = 1.0


class FolderWatcher:
    """Updates a progress bar from a campaign's folder, at most once a second."""

    def __init__(self, bar: Bar) -> None:
        self._bar, self._polled = bar, 0.0

    def __call__(self, folder: Folder) -> None:
        if time.monotonic() < self._polled + POLL_SECONDS:
            return
        self._polled = time.monotonic()
        rounds = len(Record.load(folder).rounds)
        self._bar.heading = f"round {max(1, rounds)}"
        for name, title in SIMULATING.items():
            if (run := last_run(folder / name)) and run.running:
                return self._bar.show(title, run.done, run.wanted, run.describe())
        return self._bar.show("training" if rounds else "starting")
