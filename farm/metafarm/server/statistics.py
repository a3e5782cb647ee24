"""Computes each column's statistics, in the form that the Hugging Face dataset viewer uses."""

from collections import Counter
from collections.abc import Iterator
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa

from metafarm.common.arrays import Real
from metafarm.dataset.schema import matrix
from metafarm.server.expressions import ShardRows
from metafarm.server.shards import DatasetView, ServedShard

BINS = 10  # of the histogram that is returned
FINE_BINS = 4096  # of the histogram that locates the median
LABELS = ("status", "solver")  # text columns whose values are counted; the others hold ids


def statistics(view: DatasetView) -> dict[str, Any]:
    """Summarise every column, reading one shard at a time."""
    found = []
    for name in view.schema.names if view.rows else ():
        term = view.vocabulary.term(name)
        if term.kind == "text":
            kind_name = "string_label" if name in LABELS else "string_text"
            values = _of_text(view, name)
        else:
            kind_name = "list" if term.size else "float"
            values = _of_numbers(view, name, scalar=not term.size)
        values["nan_proportion"] = values.setdefault("nan_count", 0) / view.rows
        found.append({"column_name": name, "column_type": kind_name, "column_statistics": values})
    return {
        "num_examples": view.rows,
        "statistics": found,
        "partial": False,
        "snapshot": view.snapshot,
    }


def _of_text(view: DatasetView, name: str) -> dict[str, Any]:
    missing, counts = 0, Counter[str]()
    for values in (ShardRows(shard).column(name) for shard in view.shards):
        missing += values.null_count
        for entry in values.drop_null().value_counts().to_pylist() if name in LABELS else ():
            counts[entry["values"]] += entry["counts"]
    labels = {"n_unique": len(counts), "frequencies": dict(counts)} if name in LABELS else {}
    return {"nan_count": missing} | labels


def _of_numbers(view: DatasetView, name: str, *, scalar: bool) -> dict[str, Any]:
    """Summarise a column of numbers or of lists. Missing values are counted, and then left out.

    A list column gets each statistic for each of its positions, so its mean is the mean spectrum.
    """
    each = (
        s.remember(("moments", name), partial(_moments, s, name)) for s in view.shards if s.rows
    )
    if not (parts := [moments for moments in each if moments.size]):
        return {"nan_count": view.rows}
    count, low, high, mean, squares = reduce(_merged, parts)
    std = np.sqrt(squares / np.maximum(count - 1, 1))
    found = {"min": low, "max": high, "mean": mean, "std": std}
    if not scalar:
        return {figure: values.tolist() for figure, values in found.items()}
    hist, edges = _histogram(view, name, BINS, low[0], high[0])
    return {figure: values.item() for figure, values in found.items()} | {
        "nan_count": view.rows - int(count[0]),
        "median": _median(view, name, low[0], high[0]),
        "histogram": {"hist": hist.tolist(), "bin_edges": edges.tolist()},
    }


def _moments(shard: ServedShard, name: str) -> Real:
    """Return [count, min, max, mean, sum of squared deviations], or nothing if all are missing."""

    def of_batch(column: pa.Array) -> Real:
        values = matrix(pa.chunked_array([column])).astype(float)
        count, squares = np.full(values.shape[1], len(values)), values.var(0) * len(values)
        return np.array([count, values.min(0), values.max(0), values.mean(0), squares])

    columns = (batch[0].drop_null() for batch in shard.batches([name]))
    parts = [of_batch(column) for column in columns if len(column)]
    return reduce(_merged, parts) if parts else np.empty(0)


def _merged(one: Real, other: Real) -> Real:
    """Merge two sets of moments by Chan's method, which stays accurate if the spread is tiny."""
    count, shift = one[0] + other[0], other[3] - one[3]
    squares = one[4] + other[4] + shift**2 * one[0] * other[0] / count
    low, high = np.minimum(one[1], other[1]), np.maximum(one[2], other[2])
    return np.array([count, low, high, one[3] + shift * other[0] / count, squares])


def _values(view: DatasetView, name: str) -> Iterator[Real]:
    return (ShardRows(shard).column(name) for shard in view.shards)


def _histogram(
    view: DatasetView, name: str, bins: int, low: float, high: float
) -> tuple[Real, Real]:
    edges = np.linspace(low, high, bins + 1)
    return np.sum([np.histogram(v, edges)[0] for v in _values(view, name)], axis=0), edges


def _median(view: DatasetView, name: str, low: float, high: float) -> float:
    """Return the exact median, while holding only the values in a fine histogram's middle bins."""
    hist, edges = _histogram(view, name, FINE_BINS, low, high)
    ends = np.cumsum(hist)
    ranks = np.array([ends[-1] - 1, ends[-1]]) // 2
    first, last = ends.searchsorted(ranks, "right")
    counts = Counter[float]()
    for values in _values(view, name):
        middle = values[(values >= edges[first]) & (values <= edges[last + 1])]
        counts.update(dict(zip(*np.unique(middle, return_counts=True), strict=True)))
    distinct = np.array(sorted(counts))
    reached = ends[first] - hist[first] + np.cumsum([counts[value] for value in distinct])
    return float(distinct[reached.searchsorted(ranks, "right")].mean())
