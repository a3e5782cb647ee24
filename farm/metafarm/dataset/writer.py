"""Adds rows to a dataset. Only the driver writes, so a job that runs twice still makes one row."""

import json
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

from metafarm.common.locks import exclusive
from metafarm.common.storage import Folder
from metafarm.dataset.reader import SHARD, CorruptShard, Dataset
from metafarm.dataset.schema import (
    FAILURES,
    METADATA,
    Failure,
    Header,
    Row,
    digest,
    encode,
)
from metafarm.errors import DatasetError

COMMIT_SECONDS = 20.0  # the most finished work that a crash can cost
COMMIT_BYTES, COMMIT_ROWS = 64 << 20, 20_000

log = logging.getLogger(__name__)


@contextmanager
def open_writer(folder: Folder, header: Header) -> Iterator[Writer]:
    """Create or continue a dataset. Finished rows are committed however the block ends."""
    if not folder.has(METADATA):
        folder.require_empty("a dataset")
    with exclusive(folder) as check_hold:
        if not folder.has(METADATA):
            folder.write_json(METADATA, header.to_json())
        writer = Writer(Dataset(folder), header.revision, check_hold)
        require_same(writer.header, header, folder)
        writer.recover()
        try:
            yield writer
        finally:
            writer.commit()


def require_same(stored: Header, wanted: Header, folder: Folder) -> None:
    """Refuse to join rows of different studies, solvers or settings."""
    if found := stored.conflicts(wanted):
        raise DatasetError(
            f"{folder} was made with other physics or settings: {'; '.join(found[:4])}. "
            "Choose another folder."
        )


def mixing_note(dataset: Dataset, rows: pa.Table) -> str:
    """Return a warning if some of these rows come from another revision, or an empty string."""
    header = dataset.header
    if not (labels := set(rows["solver"].unique().to_pylist()) - {header.solver.name}):
        return ""
    return (
        f"{dataset.folder} was begun with revision {header.revision} of {header.solver.name}, and "
        f"now also has rows of another revision, whose `solver` column says "
        f"{' or '.join(sorted(labels))}. The revisions' answers differ. `metafarm audit "
        f"{dataset.folder} --solver {header.solver.name}` measures by how much, and `simulate "
        f"--points {dataset.folder}` with a new --out makes every row anew."
    )


class Writer:
    """Collects rows and failures, and commits them to a dataset's folder every few seconds.

    Attributes:
        header: The stored header. Every later row must use its materials and its grid.
        revision: The revision of the solver that makes the new rows.
        existing: The status and parameters of the rows that were there at the start.
    """

    def __init__(self, dataset: Dataset, revision: int, check_hold: Callable[[], None]) -> None:
        self.dataset, self.folder, self.header = dataset, dataset.folder, dataset.header
        self.revision, self._check_hold = revision, check_hold
        self._has_warned = False
        self._rows: list[Row] = []
        self._failures: list[str] = []
        self._committed = time.monotonic()
        study = self.header.study
        row_bytes = 4 * study.output_count
        self._most_rows = int(np.clip(COMMIT_BYTES // row_bytes, 1, COMMIT_ROWS))
        numbers = [int(match[1]) for name in dataset.shards if (match := SHARD.fullmatch(name))]
        self._next = max(numbers, default=-1) + 1
        self.existing = self.header.table([]).select(["status", *study.spec.parameters])

    def recover(self) -> None:
        """Read the rows that exist, and set corrupt shards aside so theirs are made again."""
        tables = [self.existing]
        for name in list(self.dataset.shards):
            try:
                shard = self.dataset.read_shard(name, self.existing.column_names)
                tables.append(shard.cast(self.existing.schema))
            except CorruptShard:
                log.warning("%s is corrupt, and was set aside.", self.folder / name)
                self.folder.rename(name, f"_corrupt-{name}.bad")
                self.dataset.shards.remove(name)
        self.existing = pa.concat_tables(tables)
        if not self.dataset.shards:
            self._write_shard([])  # so that readers find the columns from the first moment

    def add(self, record: Row | Failure | None) -> None:
        """Add a row or a failure, and commit if it is time to. None only checks the time."""
        if isinstance(record, Row):
            self._rows.append(record)
        elif record is not None:
            self._failures.append(self._describe(record))
        if (
            len(self._rows) >= self._most_rows
            or time.monotonic() > self._committed + COMMIT_SECONDS
        ):
            self.commit()

    def commit(self) -> None:
        # The lists are emptied first, so an interrupt may lose these rows but never repeats them.
        rows, failures, self._rows, self._failures = self._rows, self._failures, [], []
        self._committed = time.monotonic()
        if rows or failures:
            self._check_hold()
        if rows:
            self._write_shard(rows)
        if failures:
            earlier = self.folder.read_if_present(FAILURES)
            self.folder.write(FAILURES, earlier + "".join(failures).encode())

    def _write_shard(self, rows: list[Row]) -> None:
        table = self.header.table(rows, self.revision)
        self._warn_of_mixing(table)
        data = encode(table)
        name = f"part-{self._next:06d}-{digest(data)}.parquet"
        self._next += 1
        self.folder.write(name, data)

    def _warn_of_mixing(self, table: pa.Table) -> None:
        if not self._has_warned and (note := mixing_note(self.dataset, table)):
            self._has_warned = True
            log.warning("%s", note)

    def _describe(self, failure: Failure) -> str:
        entry = {
            "id": self.header.row_id(failure.point),
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "cause": failure.cause,
            "message": failure.message,
            "attempts": failure.attempts,
            "parameters": self.header.study.space.named(failure.point),
        }
        return json.dumps(entry) + "\n"
