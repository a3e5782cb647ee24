"""`predict`: from a model and a table of points to a file of spectra."""

from collections.abc import Iterator
from itertools import chain
from os import PathLike
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from metafarm.common.progress import progress_bar
from metafarm.common.storage import Location
from metafarm.dataset.exchange.exporting import export_folder
from metafarm.dataset.points import Points
from metafarm.dataset.schema import PARQUET
from metafarm.errors import InputError
from metafarm_training.models.loading import load_surrogate
from metafarm_training.models.model_folder import Model


def predict(
    model: Location | Model,
    points: Points,
    out: str | PathLike[str],
    *,
    extrapolate: bool = False,
) -> int:
    """Predict the spectra of listed structures, with their uncertainty, into a Parquet file.

    The rows keep their order. Each output `NAME` comes with its standard deviation, `NAME_std`, and
    the ends of its 90% interval, `NAME_low` and `NAME_high`. The points are read, predicted and
    written a part at a time, so a longer table needs no more memory.

    Args:
        model: A model's folder, or a campaign's. From Python, also a loaded model.
        points: A text table, a Parquet file or a dataset, with a column for each parameter, in the
            study's units. From Python, also a DataFrame, a dictionary of columns, or an array of
            shape (points, parameters).
        out: The .parquet file to write. It appears only once it is complete.
        extrapolate: Allow points outside the ranges that the model was trained on.

    Returns:
        The number of rows written.
    """
    parts = load_surrogate(model).predict_in_parts(points, extrapolate=extrapolate)
    return write_parquet(parts, Path(out), points)


def write_parquet(parts: Iterator[pa.Table], out: Path, source: object) -> int:
    """Write tables to one file, which must not be their `source`. Return the number of rows."""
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
