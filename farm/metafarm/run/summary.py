"""What a dataset holds and what it cost, also while it is being written."""

import time
from collections import Counter
from dataclasses import dataclass

import pyarrow.compute as pc

from metafarm.common.storage import Folder, Location
from metafarm.dataset import Dataset, open_dataset
from metafarm.dataset.reader import CorruptShard
from metafarm.dataset.schema import METADATA, PROGRESS
from metafarm.formats.measured_error import MeasuredError
from metafarm.run.generate import Progress

SILENT_SECONDS = 60  # a run that has not saved its progress for this long is taken to have died


@dataclass(frozen=True)
class Summary:
    """What a dataset holds, what it cost, and how accurate it is.

    Attributes:
        study: The study's name.
        solver: The solver's name.
        accuracy: The accuracy that it ran at.
        rows: The number of rows.
        derived: How many of them are symmetric copies, which were not simulated.
        unconverged: How many of them have the status `unconverged`.
        cpu_seconds: The CPU time that all the rows took.
        failures: The points that failed and still have no row, counted by their last cause.
        corrupt: The names of the shards that cannot be read.
        last_run: How far the latest command came, or has come if it is still running.
        revisions: The number of rows that each revision of the solver made.
        error: How far a few rows are from a second solution, or None if that was never checked.
    """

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
    revisions: dict[int, int]
    error: MeasuredError | None


def summarise(dataset: Dataset | Location) -> Summary:
    """Count a dataset's rows, failures and CPU time. It may be called while a run is writing.

    Args:
        dataset: The dataset's folder, s3://bucket/prefix or URL. From Python, a `Dataset` too.

    Returns:
        The counts, the progress of the latest run and the measured error.
    """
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
        error=MeasuredError.load(dataset.folder),
    )


def datasets_in(location: Location) -> list[Folder]:
    """List a campaign's datasets, with its test set and its checks, or else the folder itself."""
    folder = Folder.at(location)
    checks = [f"checks/{name}" for name in (folder / "checks").names()]
    inner = [folder / name for name in ("dataset", "draft", "test", *checks)]
    return [place for place in inner if place.has(METADATA)] or [folder]


def last_run(folder: Folder) -> Progress | None:
    """Read how far the latest command on a dataset came, and whether it is still running."""
    if not folder.has(PROGRESS):
        return None
    progress = Progress(**folder.read_json(PROGRESS))
    progress.running &= time.time() < progress.updated + SILENT_SECONDS
    return progress
