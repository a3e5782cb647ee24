"""Shows the progress of a campaign whose rounds run in another process, by reading its folder."""

import time

from metafarm.common.progress import Bar
from metafarm.common.storage import Folder
from metafarm.formats.campaign import Record
from metafarm.run.summary import last_run
from metafarm_training.campaign.plan import SIMULATING

LOOK_SECONDS = 1.0


class FolderWatcher:
    def __init__(self, bar: Bar) -> None:
        self._bar, self._looked = bar, 0.0

    def __call__(self, folder: Folder) -> None:
        if time.monotonic() < self._looked + LOOK_SECONDS:
            return
        self._looked = time.monotonic()
        rounds = len(Record.load(folder).rounds)
        self._bar.heading = f"round {max(1, rounds)}"
        for name, title in SIMULATING.items():
            if (run := last_run(folder / name)) and run.running:
                return self._bar.show(title, run.done, run.wanted, run.describe())
        return self._bar.show("training" if rounds else "starting")
