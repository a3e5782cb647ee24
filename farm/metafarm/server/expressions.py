"""Evaluates the language of `metafarm.objectives` on a served shard, a batch of rows at a time."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from metafarm.objectives.terms import TRUE, UNKNOWN, Rows, Term
from metafarm.objectives.vocabulary import rows_in, values_of
from metafarm.server.shards import ServedShard

ARROW_TYPES = {"number": pa.float64(), "condition": pa.bool_(), "text": pa.string()}


class ShardRows(Rows):
    """A shard's rows. Columns and figures are cached, so a second query need not read the file."""

    def __init__(self, shard: ServedShard) -> None:
        self._shard = shard

    def column(self, name: str) -> Any:
        return self._shard.remember(name, partial(self._read, name))

    def figure(self, term: Term) -> Any:
        if not term.text:  # the distance to a search's target, which is seldom asked for twice
            return self._reduce(term)
        return self._shard.remember(("figure", term.text), partial(self._reduce, term))

    def _read(self, name: str) -> Any:
        parts = [batch[0] for batch in self._shard.batches([name])]
        return values_of(pa.chunked_array(parts, self._shard.schema.field(name).type))

    def _reduce(self, term: Term) -> Any:
        parts = [term.compute(rows_in(b)) for b in self._shard.batches(sorted(term.columns))]
        return pa.concat_arrays(parts) if term.kind == "text" else np.concatenate(parts)


def evaluate(term: Term, shard: ServedShard) -> pa.Array:
    """Return the term's value for each row of a shard that has rows. A missing value is null."""
    values = term.evaluate(ShardRows(shard))
    if term.kind == "condition":
        return pa.array(values == TRUE, mask=values == UNKNOWN)
    return values if term.kind == "text" else pa.array(values, from_pandas=True)


def matches(where: Term, shard: ServedShard) -> Any:
    """Return a flag for each row of a shard that has rows, which is set if the condition holds."""
    return shard.remember(("where", where.text), lambda: where.evaluate(ShardRows(shard)) == TRUE)
