"""`predict`: from a model and a table of points to a file of spectra."""

from collections.abc import Iterator
from itertools import chain
from os import PathLike
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from metafarm.common.errors import InputError
from metafarm.common.progress import progress_bar
from metafarm.common.storage import Location
from metafarm.dataset.exchange.exporting import export_folder
from metafarm.dataset.points import Points
from metafarm.dataset.schema import PARQUET
from metafarm_training.models.loading import load_surrogate
from metafarm_training.models.model_folder import Model


def predict(
    model: Location | Model,
    points: Points,
    out: str | PathLike[str],
    *,
    extrapolate: bool = False,
) -> int:
    """Write a model's predictions to a Parquet file, and return the number of rows.

    The points are read, predicted and written a part at a time, so memory does not grow with them.

    Args:
        model: A model, its folder, or its campaign's folder.
        points: A table, a Parquet file, a dataset, a DataFrame or a dictionary of columns.
        out: The .parquet file to write. It appears only once it is whole.
        extrapolate: Allow points outside the ranges that the model was trained on.
    """
    parts = load_surrogate(model).predict_in_parts(points, extrapolate=extrapolate)
    return write_parquet(parts, Path(out), points)


def write_parquet(parts: Iterator[pa.Table], out: Path, source: object) -> int:
    if out.suffix != ".parquet":
        raise InputError(f"Results are written as Parquet. Name the file {out.stem}.parquet.")
    if isinstance(source, str | PathLike) and out.resolve() == Path(source).resolve():
        raise InputError(f"{out} holds the points. Write the results to another file.")
    folder = export_folder(out)
    first, rows = next(parts), 0
    with (
        progress_bar() as bar,
        folder.create(out.name) as file,
        pq.ParquetWriter(file, first.schema, **PARQUET) as writer,
    ):
        for part in chain([first], parts):
            writer.write_table(part)
            bar.show("writing", detail=f"{(rows := rows + len(part)):,} rows")
    return rows
