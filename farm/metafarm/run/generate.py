"""Plans which points are missing, has them simulated on any executor, and commits the rows."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, field

import numpy as np
import pyarrow.compute as pc

from metafarm.common.arrays import Real
from metafarm.common.progress import REDRAW_SECONDS, Bar, duration, progress_bar
from metafarm.common.storage import Folder
from metafarm.dataset import Dataset, Failure, Row, open_writer
from metafarm.dataset.schema import PROGRESS, Header, points_of, rows_of
from metafarm.jobs import Executor, Results, in_process
from metafarm.jobs.rows import Record, RowJob, Rows
from metafarm.solvers import SolverSpec
from metafarm.study import Study
from metafarm.study.sampling import distinct, find_rows
from metafarm.study.symmetric_copies import Twin, find_twins

GIVE_UP_AFTER = 100  # a run stops after so many failures, if not one point has a row
PROGRESS_SECONDS = 2.0  # between writes of the progress file


@dataclass
class Progress:
    """How far one command has come in filling a dataset.

    Attributes:
        wanted: The number of distinct points that were asked for.
        existing: How many of them had a row at the start.
        written: How many rows this command has added.
        derived: How many of those are symmetric copies, which were not simulated.
        unconverged: How many of the existing and the new rows have the status `unconverged`.
        failures: The number of points that failed, for each cause.
        last_failure: The message of the latest failure.
        cpu_seconds: The solver's CPU time for the new rows.
        started: When the command began, in seconds since 1970.
        updated: When these counts were last brought up to date.
        running: Whether the command is still at work.
    """

    wanted: int
    existing: int = 0
    written: int = 0
    derived: int = 0
    unconverged: int = 0
    failures: dict[str, int] = field(default_factory=dict)
    last_failure: str = ""
    cpu_seconds: float = 0.0
    started: float = field(default_factory=time.time)
    updated: float = field(default_factory=time.time)
    running: bool = True

    @property
    def done(self) -> int:
        """The number of wanted points that have a row."""
        return self.existing + self.written

    @property
    def failed(self) -> int:
        """The number of points that failed."""
        return sum(self.failures.values())

    def describe(self) -> str:
        """Give the rate, the failures and the time that is left, in a few words."""
        rate = self.written / max(self.updated - self.started, 1e-9)
        parts = [f"{rate:.3g} rows/s"] * bool(rate) + [f"{self.failed} failed"] * bool(self.failed)
        if self.running:
            left = self.wanted - self.done - self.failed
            parts.append(f"{duration(left / rate)} left" if rate else "starting")
        return ", ".join(parts)

    def count(self, record: Row | Failure) -> None:
        """Add one row or failure to the counts."""
        if isinstance(record, Failure):
            self.failures = dict(Counter(self.failures) + Counter([record.cause]))
            self.last_failure = record.message
            return
        self.written += 1
        self.derived += record.derived_from is not None
        self.unconverged += not record.converged
        self.cpu_seconds += record.cpu_seconds


def generate(
    study: Study,
    solver: SolverSpec,
    points: Real,
    folder: Folder,
    executor: Executor = in_process,
    watch: Callable[[Progress], None] | None = None,
    title: str = "simulating",
) -> Progress:
    """Simulate those of the points that have no row in a dataset, and add their rows to it.

    Args:
        study: The study. A dataset that exists must have the same physics.
        solver: The solver and its settings.
        points: The parameters, as [point, parameter]. A point that is repeated counts once.
        folder: The dataset, which is created if it does not exist.
        executor: Runs the jobs. It is not started if every point has a row.
        watch: A function that is called with the progress, many times during the run.
        title: What the progress line calls this work.
    """
    points = distinct(study.space.rounded(points))
    with open_writer(folder, Header(study, solver, solver.kind.revision)) as writer:
        study = writer.header.study
        plan = JobPlan(study, points, points_of(study.space, writer.existing))
        status = writer.existing["status"].take(plan.existing)
        unconverged = pc.sum(pc.equal(status, "unconverged")).as_py() or 0
        progress = Progress(len(points), len(plan.existing), unconverged=unconverged)
        if not plan.count:
            progress.running = False
            return progress
        jobs, saved = plan.jobs(writer.dataset), 0.0
        with (
            progress_bar() as bar,
            closing(executor(Rows(study), solver, jobs, plan.count)) as records,
        ):
            try:
                for record in counted(records, progress, bar, title):
                    writer.add(record)
                    if time.monotonic() > saved + PROGRESS_SECONDS:
                        saved = time.monotonic()
                        folder.write_json(PROGRESS, asdict(progress))
                    if watch:
                        watch(progress)
            finally:
                writer.commit()  # before the executor is shut down, which takes a while
                progress.running = False
                folder.write_json(PROGRESS, asdict(progress))
    return progress


def counted(records: Results[Record], progress: Progress, bar: Bar, title: str) -> Results[Record]:
    """Pass the records on, while keeping `progress` and the bar up to date.

    It stops early if many points have failed and none has a row, since the rest would fail too.
    """
    shown = 0.0
    bar.show(title, progress.done, progress.wanted, "starting")
    for record in records:
        if record is not None:
            progress.count(record)
        progress.updated = time.time()
        if progress.updated > shown + REDRAW_SECONDS:
            shown = progress.updated
            bar.show(title, progress.done, progress.wanted, progress.describe())
        yield record
        if progress.failed >= GIVE_UP_AFTER and not progress.done:
            return


class JobPlan:
    """Turns the `points` that are not among those `stored` into jobs.

    Of several points that are mirror images or rotations of each other, only the first is
    simulated. The others join its job as symmetric copies.

    Attributes:
        existing: The indices in `stored` of the points that already have a row.
        count: The number of jobs.
    """

    def __init__(self, study: Study, points: Real, stored: Real) -> None:
        found = find_rows(points, stored)
        self.study, self.existing, self.stored = study, found[found >= 0], len(stored)
        self.points = np.vstack([stored, points[found < 0]])
        everything = np.arange(len(self.points))
        # For each point: the point that it is a copy of, or itself, and by which symmetry.
        source, twin_of = everything.copy(), np.zeros(len(everything), int)
        self.twins: list[Twin] = find_twins(study) if len(everything) > max(1, self.stored) else []
        for at, twin in enumerate(self.twins):
            image = find_rows(twin.apply(study, self.points), self.points)
            earlier = (image >= self.stored) & (everything < source[image])
            source[image[earlier]], twin_of[image[earlier]] = everything[earlier], at
        # A point whose source is itself a copy has no job to join, and so is simulated.
        source = np.where(source[source] == source, source, everything)
        copies = np.flatnonzero(source != everything)
        self.copies = copies[np.argsort(source[copies], kind="stable")]
        self.sources, self.twin_of = source[self.copies], twin_of
        # The jobs: new points to simulate, and stored rows that only lack some of their copies.
        self.fresh = self.stored + np.flatnonzero((source == everything)[self.stored :])
        self.reused = np.unique(self.sources[self.sources < self.stored])
        self.count = len(self.fresh) + len(self.reused)

    def jobs(self, dataset: Dataset | None = None) -> Iterator[RowJob]:
        """Yield the jobs. `dataset` has the stored rows, and is read only if one lacks a copy."""
        for at, row in self._reused_rows(dataset) if dataset else ():
            yield RowJob(self.points[at], self._copies(at), row)
        for at in map(int, self.fresh):
            yield RowJob(self.points[at], self._copies(at))

    def _copies(self, at: int) -> tuple[tuple[Twin, Real], ...]:
        """List the symmetry and the point of each copy that comes from the point at `at`."""
        if not len(self.sources):
            return ()
        start, stop = self.sources.searchsorted([at, at + 1])
        return tuple((self.twins[self.twin_of[c]], self.points[c]) for c in self.copies[start:stop])

    def _reused_rows(self, dataset: Dataset) -> Iterator[tuple[int, Row]]:
        first = 0
        for table in dataset.tables() if len(self.reused) else ():
            wanted = self.reused[(self.reused >= first) & (self.reused < first + len(table))]
            yield from zip(wanted, rows_of(dataset.header, table.take(wanted - first)), strict=True)
            first += len(table)
