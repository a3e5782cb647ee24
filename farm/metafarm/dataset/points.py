"""Points that a user lists: in a text table, a Parquet file, a dataset, or in memory."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from metafarm.common.arrays import Real
from metafarm.common.storage import S3
from metafarm.common.tables import table_parts
from metafarm.dataset import open_dataset
from metafarm.dataset.remote import is_url
from metafarm.dataset.schema import points_of
from metafarm.errors import InputError
from metafarm.study import Study
from metafarm.study.listed import listed_points
from metafarm.study.sampling import require_room

# A path, a dataset's URL, a [point, parameter] array, a DataFrame, or a dictionary of columns.
Points = Any
PART_VALUES = 1 << 20
Part = tuple[
    Real, pa.Array | None
]  # [point, parameter] values, and the points' ids if they have any


def read_points(study: Study, source: Points) -> Part:
    """Return the points in their given order, and their `id` column if they have one."""
    parts, count = [], 0
    for part in points_in_parts(study, source):
        require_room(count := count + len(part[0]), study.space)
        parts.append(part)
    points, ids = zip(*parts, strict=True)
    return np.vstack(points), None if ids[0] is None else pa.concat_arrays(ids)


def points_in_parts(study: Study, source: Points) -> Iterator[Part]:
    """Yield the same as `read_points` in one or more parts, without holding a whole file."""
    space = study.space
    if isinstance(source, np.ndarray):
        if source.ndim != 2 or source.shape[1] != space.size:
            raise InputError(
                f"Points must have shape (n, {space.size}) for {', '.join(space.parameters)}; "
                f"these have shape {source.shape}."
            )
        if source.dtype.kind not in "iufb" or not np.isfinite(source).all():
            raise InputError("Points must be finite, real numbers.")
        yield source.astype(float), None
    elif _is_text(source):
        for text in table_parts(Path(source), list(space.parameters)):
            at = text.find("id")
            ids = None if at is None else pa.array(text.texts(at), pa.string())
            yield listed_points(study, text), ids
    else:
        for table in _tables(study, source):
            ids = table["id"].combine_chunks() if "id" in table.column_names else None
            yield points_of(space, table), ids


def _is_dataset(source: str | os.PathLike[str]) -> bool:
    return is_url(source) or str(source).startswith(S3) or Path(source).is_dir()


def _is_text(source: Points) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    return not _is_dataset(source) and Path(source).suffix.lower() != ".parquet"


def _tables(study: Study, source: Points) -> Iterator[pa.Table]:
    if not isinstance(source, str | os.PathLike):
        try:
            yield pa.table(source)
        except (TypeError, ValueError) as error:
            raise InputError(f"Cannot read the points as a table: {error}") from None
    elif _is_dataset(source):
        dataset = open_dataset(source)
        if (unit := dataset.study.spec.unit) != study.spec.unit:
            raise InputError(f"{dataset.folder} is in {unit}, not {study.spec.unit}.")
        columns = ["id", *dataset.study.spec.parameters]
        yield from [dataset.skim(columns)] if is_url(source) else dataset.tables(columns)
    else:
        try:
            with pq.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False) as file:
                schema = file.schema_arrow
                if not file.metadata.num_rows:
                    yield schema.empty_table()
                columns = [n for n in ("id", *study.spec.parameters) if n in schema.names]
                rows = max(1, PART_VALUES // max(16, study.space.size))
                yield from map(pa.table, file.iter_batches(rows, columns=columns))
        except (OSError, pa.ArrowInvalid) as error:
            raise InputError(f"Cannot read {source} as Parquet: {error}") from None
