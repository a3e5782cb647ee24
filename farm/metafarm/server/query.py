"""Filters, orders and reads rows one shard at a time, so that memory does not grow with them."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metafarm.common.arrays import Integers
from metafarm.errors import InputError
from metafarm.objectives.terms import Term
from metafarm.server.expressions import ARROW_TYPES, evaluate, matches
from metafarm.server.shards import BATCH_VALUES, DatasetView, row_values

MAX_SORTED = 1_000_000  # the largest offset + length that a sorted query may have
Picks = Iterator[tuple[int, Integers]]  # a shard's number, and ascending rows within it


class Query:
    """Some columns or figures of the rows of a dataset that pass the filter `where`."""

    def __init__(
        self, view: DatasetView, columns: dict[str, Term], where: Term | None = None
    ) -> None:
        self.view, self.columns, self.where = view, columns, where
        self._stored = [term.stored for term in columns.values() if term.stored]
        self.schema = pa.schema(
            view.schema.field(name) if term.stored else (name, ARROW_TYPES[term.kind])
            for name, term in columns.items()
        )
        self.row_values = row_values(self.schema, self.schema.names)

    @cached_property
    def _counts(self) -> list[int]:
        shards, where = self.view.shards, self.where
        return [int(matches(where, s).sum()) if where and s.rows else s.rows for s in shards]

    @property
    def total(self) -> int:
        """The number of rows that pass the filter."""
        return sum(self._counts)

    def window(self, offset: int, length: int, step: float = 1) -> Picks:
        """Pick `length` of the matching rows, starting at `offset` and `step` rows apart."""
        first = -offset
        for at, count in enumerate(self._counts):
            low, high = (
                min(length, max(0, int(np.ceil(e / step)))) for e in (first, first + count)
            )
            if low < high:
                wanted = (np.arange(low, high) * step).astype(int) - first
                yield at, self._matches(at)[wanted.clip(0, count - 1)]
            first += count

    def ordered(self, keys: Sequence[tuple[Term, bool]], offset: int, length: int) -> pa.Table:
        """Sort the matching rows by `keys`, and return one page of them.

        The table has each row's index in the dataset as `row`, and its keys as `0`, `1` and so on.
        Ties keep the dataset's order.
        """
        if (keep := min(offset + length, self.total)) > MAX_SORTED:
            raise InputError(
                f"orderby reaches the first {MAX_SORTED:,} rows. Reverse it, or narrow `where`."
            )
        order = [
            (f"{at}", "descending" if down else "ascending") for at, (_, down) in enumerate(keys)
        ]
        order.append(("row", "ascending"))
        parts: list[pa.Table] = []

        def best() -> pa.Table:
            table = pa.concat_tables(parts)
            if len(table) > 8 * keep and not any(_has_nulls(key) for key in table.columns):
                return table.take(pc.select_k_unstable(table, keep, order))
            return table.take(pc.sort_indices(table, order)[:keep])

        for at, rows in self.window(0, self.total if keep > offset else 0):
            shard = self.view.shards[at]
            columns = {f"{n}": evaluate(term, shard).take(rows) for n, (term, _) in enumerate(keys)}
            parts.append(pa.table(columns | {"row": rows + self.view.starts[at]}))
            if sum(map(len, parts)) > 2 * keep + BATCH_VALUES // 16:
                parts = [best()]
        return best().slice(offset) if parts else pa.table({"0": [], "row": np.empty(0, int)})

    def read(self, picks: Picks) -> Iterator[tuple[Integers, pa.RecordBatch]]:
        """Yield the picked rows a few megabytes at a time, with their indices in the dataset."""
        for at, rows in picks:
            shard, first = self.view.shards[at], 0
            computed = {
                n: evaluate(term, shard) for n, term in self.columns.items() if not term.stored
            }
            for batch in shard.batches(self._stored or ["status"], int(rows[-1]) + 1):
                here = rows[slice(*rows.searchsorted([first, first + len(batch)]))]
                if len(here):
                    part = batch if len(here) == len(batch) else batch.take(here - first)
                    columns = [
                        part[name] if term.stored else computed[name].take(here)
                        for name, term in self.columns.items()
                    ]
                    yield here + self.view.starts[at], pa.record_batch(columns, schema=self.schema)
                first += len(batch)

    def take(self, rows: Integers) -> pa.Table:
        """Return the rows at these indices of the dataset, in the order given."""
        ascending, starts = np.sort(rows), self.view.starts
        parts = enumerate(np.split(ascending, ascending.searchsorted(starts[1:-1])))
        picks = ((at, part - starts[at]) for at, part in parts if len(part))
        table = pa.Table.from_batches([batch for _, batch in self.read(picks)], self.schema)
        return table.take(ascending.searchsorted(rows))

    def _matches(self, at: int) -> Integers:
        shard = self.view.shards[at]
        if not self.where:
            return np.arange(shard.rows)
        return np.flatnonzero(matches(self.where, shard))


def _has_nulls(key: pa.ChunkedArray) -> bool:
    """Tell whether a key has missing values, which only a full sort puts in a fixed place."""
    return pc.any(pc.is_null(key, nan_is_null=True)).as_py()
