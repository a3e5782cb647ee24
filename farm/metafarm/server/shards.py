"""A dataset as one request sees it. Shards never change, so what is read from them is cached."""

import hashlib
import sys
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from cachetools import LRUCache
from pyarrow import fs

from metafarm.common.storage import Folder
from metafarm.dataset import Dataset
from metafarm.dataset.reader import SHARD, corrupt, require_own_rows, shards_at, snapshots
from metafarm.dataset.schema import METADATA, Header
from metafarm.objectives.vocabulary import Vocabulary
from metafarm.server.catalog import ConfinedFolder, reporting_damage

BATCH_VALUES = 1 << 20  # decoded at once
CHUNK_BYTES = 1 << 20  # read at once for a download
CACHE_BYTES = 48 << 20  # of each of the two caches
ENTRY_BYTES = 1024  # what an entry's key is taken to cost


def _size(value: Any) -> int:
    return ENTRY_BYTES + getattr(value, "nbytes", sys.getsizeof(value))


# Hashes and row counts have their own cache, so that a scan of many columns cannot push them out.
_facts: LRUCache[Hashable, Any] = LRUCache(CACHE_BYTES, _size)
_arrays: LRUCache[Hashable, Any] = LRUCache(CACHE_BYTES, _size)
_lock = threading.Lock()


@dataclass(frozen=True)
class ServedShard:
    """One Parquet file. Its size and time are in its cache keys, so a changed file is read anew."""

    folder: Folder
    name: str
    size: int
    modified: int
    schema: pa.Schema = field(compare=False)
    header: Header = field(compare=False)

    @cached_property
    def rows(self) -> int:
        def count() -> int:
            with self._parquet() as file:
                require_own_rows(self.header, file, self.folder / self.name)
                return file.metadata.num_rows

        return self._remembered(_facts, "rows", count)

    def sha256(self) -> str:
        """Return the hash of the file's content. It must agree with the one in the file's name."""

        def compute() -> str:
            content = hashlib.sha256()
            for chunk in read_chunks(self.folder, self.name, 0, self.size):
                content.update(chunk)
            return content.hexdigest()

        found = self._remembered(_facts, "sha256", compute)
        if not self.name.endswith(f"-{found[:16]}.parquet"):
            raise corrupt(self.folder / self.name)
        return found

    def remember[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return this shard's cached value for `key`, and compute it first if there is none."""
        return self._remembered(_arrays, key, compute)

    def batches(self, columns: Sequence[str], stop: int | None = None) -> Iterator[pa.RecordBatch]:
        """Yield the rows before `stop`, a few megabytes at a time, and verify their checksums."""
        size = max(1, BATCH_VALUES // row_values(self.schema, columns))
        wanted = pa.schema(self.schema.field(name) for name in columns)
        left = self.rows if stop is None else stop
        with self._parquet() as file:
            for batch in file.iter_batches(min(size, max(1, left)), columns=list(columns)):
                yield batch if batch.schema == wanted else batch.cast(wanted)
                if (left := left - len(batch)) <= 0:
                    break

    def _remembered[T](self, cache: LRUCache, key: Hashable, compute: Callable[[], T]) -> T:
        key = (self.folder.uri, self.name, self.size, self.modified, key)
        with _lock:
            value: Any = cache.get(key)
        if value is None and _size(value := compute()) <= CACHE_BYTES:
            with _lock:
                cache[key] = value
        return value

    @contextmanager
    def _parquet(self) -> Iterator[pq.ParquetFile]:
        with self.folder.open(self.name) as file:
            try:
                yield pq.ParquetFile(
                    file, buffer_size=1 << 18, pre_buffer=False, page_checksum_verification=True
                )
            except (OSError, pa.ArrowException, UnicodeError) as error:
                raise corrupt(self.folder / self.name, str(error).strip().rstrip(".")) from None


class DatasetView:
    """A dataset's study and its shards: those that exist now, or those of a given `snapshot`."""

    def __init__(self, folder: ConfinedFolder, snapshot: str | None = None) -> None:
        self.folder, self._pinned, stored = folder, snapshot, folder.entry(METADATA)
        with reporting_damage(folder):
            dataset, self.schema = _described(folder, stored.size, stored.mtime_ns)
        self.metadata, self.header, self.study = dataset.metadata, dataset.header, dataset.study
        self.vocabulary = Vocabulary(self.study, self.schema)

    @cached_property
    def shards(self) -> list[ServedShard]:
        found = {e.base_name: e for e in self.folder.entries() if SHARD.fullmatch(e.base_name)}
        names = shards_at(list(found), self._pinned, self.folder) if self._pinned else found
        return [self.shard(name, found[name]) for name in names]

    def shard(self, name: str, entry: fs.FileInfo) -> ServedShard:
        return ServedShard(
            self.folder, name, entry.size or 0, entry.mtime_ns or 0, self.schema, self.header
        )

    @property
    def snapshot(self) -> str:
        return snapshots([shard.name for shard in self.shards])[-1]

    @cached_property
    def starts(self) -> list[int]:
        """The index of each shard's first row, and then the number of rows."""
        return np.cumsum([0, *(shard.rows for shard in self.shards)]).tolist()

    @property
    def rows(self) -> int:
        return self.starts[-1]

    @property
    def size(self) -> int:
        return sum(shard.size for shard in self.shards)


@lru_cache(maxsize=256)
def _described(folder: Folder, _size: int, _modified: int) -> tuple[Dataset, pa.Schema]:
    dataset = Dataset(folder)
    return dataset, dataset.header.table([]).schema


def row_values(schema: pa.Schema, columns: Sequence[str]) -> int:
    """Count the values that these columns hold in one row."""
    return max(1, sum(getattr(schema.field(name).type, "list_size", 1) for name in columns))


def read_chunks(folder: Folder, name: str, start: int, stop: int) -> Iterator[bytes]:
    step = CHUNK_BYTES if folder.is_local else 8 * CHUNK_BYTES  # each read of S3 is a request
    with folder.open(name) as file:
        for at in range(start, stop, step):
            yield file.read_at(min(step, stop - at), at)
