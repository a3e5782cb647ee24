"""What a dataset holds and what it cost, also while it is being written."""

import time
from collections import Counter
from dataclasses import dataclass

import pyarrow.compute as pc

from metafarm.common.storage import Folder, Location
from metafarm.dataset import Dataset, open_dataset
from metafarm.dataset.reader import CorruptShard
from metafarm.dataset.schema import METADATA, PROGRESS
from metafarm.run.generate import Progress

SILENT_SECONDS = 60  # a run that has said nothing for this long has died


@dataclass(frozen=True)
class Summary:
    """`failures` counts, by their last cause, the points that failed and still have no row."""

    study: str
    solver: str
    accuracy: str
    rows: int
    derived: int
    unconverged: int
    cpu_seconds: float
    failures: dict[str, int]
    corrupt: list[str]
    last_run: Progress | None
    revisions: dict[int, int]  # the number of rows that each revision of the solver made


def summarise(dataset: Dataset | Location) -> Summary:
    dataset = dataset if isinstance(dataset, Dataset) else open_dataset(dataset)
    causes = {failure["id"]: failure["cause"] for failure in dataset.failures()}
    rows = derived = unconverged = 0
    seconds, corrupt, revisions = 0.0, [], Counter[int]()
    for name in dataset.shards:
        try:
            table = dataset.read_shard(
                name, ["id", "derived_from", "status", "solver", "cpu_seconds"]
            )
        except CorruptShard:
            corrupt.append(name)
            continue
        rows += len(table)
        for found in table["solver"].value_counts().to_pylist():
            revisions[dataset.header.revision_of(found["values"])] += found["counts"]
        derived += len(table) - table["derived_from"].null_count
        unconverged += pc.sum(pc.equal(table["status"], "unconverged"), min_count=0).as_py()
        seconds += pc.sum(table["cpu_seconds"], min_count=0).as_py()
        for solved in table["id"].to_pylist() if causes else ():
            causes.pop(solved, None)
    solver = dataset.header.solver
    return Summary(
        study=dataset.study.name,
        solver=solver.name,
        accuracy=solver.settings.accuracy,
        rows=rows,
        derived=derived,
        unconverged=unconverged,
        cpu_seconds=seconds,
        failures=dict(Counter(causes.values())),
        corrupt=corrupt,
        last_run=last_run(dataset.folder),
        revisions=dict(revisions),
    )


def datasets_in(location: Location) -> list[Folder]:
    """A dataset's folder, or the datasets of a campaign: its own, its test set and its checks."""
    folder = Folder.at(location)
    checks = [f"checks/{name}" for name in (folder / "checks").names()]
    inner = [folder / name for name in ("dataset", "draft", "test", *checks)]
    return [place for place in inner if place.has(METADATA)] or [folder]


def last_run(folder: Folder) -> Progress | None:
    if not folder.has(PROGRESS):
        return None
    progress = Progress(**folder.read_json(PROGRESS))
    progress.running &= time.time() < progress.updated + SILENT_SECONDS
    return progress
