"""Reads a dataset, checking every shard against the hash in its name."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from metafarm.common.arrays import Complex, Real
from metafarm.common.storage import Folder, Location
from metafarm.dataset.remote import Served, is_url
from metafarm.dataset.schema import (
    FAILURES,
    FORMAT_VERSION,
    METADATA,
    Header,
    digest,
    matrix,
    points_of,
)
from metafarm.errors import DatasetError, InputError
from metafarm.study import Study

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

SHARD = re.compile(r"part-(\d+)-([0-9a-f]{16})\.parquet")
READERS = 4  # shards in flight, so that fetching, hashing and decoding overlap


class CorruptShard(DatasetError):
    pass


class UnknownSnapshot(DatasetError):
    pass


def open_dataset(location: Location, snapshot: str | None = None) -> Dataset:
    """Open a dataset for reading.

    Args:
        location: A folder, s3://bucket/prefix, or http://HOST:PORT/api/datasets/NAME.
        snapshot: An earlier value of `Dataset.snapshot`. The rows that were added since are left
            out. A URL may give it as `?snapshot=ID`.

    Returns:
        The dataset. Its rows are read when they are asked for.
    """
    if is_url(location):
        served = Served.from_url(str(location))
        return Dataset(served, snapshot or served.snapshot)
    return Dataset(Folder.at(location), snapshot)


def snapshots(shards: Sequence[str]) -> list[str]:
    """List the id of each state that a dataset has been in: with no shard, one shard, and so on."""
    names = hashlib.sha256()
    ids = [names.hexdigest()[:16]]
    for at, name in enumerate(shards):
        names.update((f"\n{name}" if at else name).encode())
        ids.append(names.hexdigest()[:16])
    return ids


def shards_at(shards: list[str], snapshot: str, dataset: object) -> list[str]:
    if snapshot not in (ids := snapshots(shards)):
        raise UnknownSnapshot(
            f"{dataset} has no snapshot {snapshot!r:.40}: it is of another dataset, or one of its "
            f"shards is gone. The present one is {ids[-1]}."
        )
    return shards[: ids.index(snapshot)]


def corrupt(shard: object, cause: object = "its content does not match its hash") -> CorruptShard:
    return CorruptShard(
        f"{shard} is corrupt: {cause}. Run the command that made this dataset again, and those "
        "rows will be simulated anew."
    )


def require_own_rows(header: Header, file: pq.ParquetFile, shard: object) -> None:
    """Refuse a shard that was copied in from another study, solver or accuracy.

    A row's id is a hash of its point and of all three, and a shard's rows share the three.
    """
    study, columns = header.study, file.schema_arrow.names
    keys = ["id", *study.spec.parameters]
    if {*keys, *study.outputs} <= set(columns):
        if not file.metadata.num_rows:
            return
        first = pa.table(next(file.iter_batches(1, columns=keys, use_threads=False)))
        with suppress(InputError):  # a parameter of the same name has another shape there
            if first["id"][0].as_py() == header.row_id(points_of(study.space, first)[0]):
                return
    raise DatasetError(
        f"{shard} does not belong to this dataset: its rows are of another study, solver or "
        "accuracy. Move it out of the folder."
    )


class Dataset:
    """The rows that a dataset had when it was opened. Open it again to see later ones."""

    def __init__(self, folder: Folder, snapshot: str | None = None) -> None:
        names = folder.names()
        if METADATA not in names:
            inner = f" Did you mean {folder / 'dataset'}?" if "dataset" in names else ""
            raise DatasetError(f"{folder} is not a dataset: it has no {METADATA}.{inner}")
        self.folder = folder
        self.metadata: dict[str, Any] = folder.read_json(METADATA, FORMAT_VERSION)
        self.shards = [name for name in names if SHARD.fullmatch(name)]
        if snapshot:
            self.shards = shards_at(self.shards, snapshot, folder)

    def __repr__(self) -> str:
        return f"<Dataset of {self.study.name}, in {self.folder}>"

    @cached_property
    def header(self) -> Header:
        return Header.from_json(self.metadata)

    @property
    def study(self) -> Study:
        """The study that describes the structures, the light and the columns."""
        return self.header.study

    @property
    def wavelengths(self) -> Real:
        """The vacuum wavelengths of every spectrum, in the study's unit."""
        return np.array(self.metadata["wavelengths"])

    @property
    def snapshot(self) -> str:
        """An id for exactly this set of rows, which `open_dataset` takes."""
        return snapshots(self.shards)[-1]

    def read_shard(self, name: str, columns: Sequence[str] | None = None) -> pa.Table:
        """Read one file, after checking its hash and that its rows belong to this dataset."""

        def checked(data: bytes) -> bytes:
            if not name.endswith(f"-{digest(data)}.parquet"):
                raise corrupt(self.folder / name)
            return data

        if isinstance(self.folder, Served):
            data = self.folder.read_cached(name, checked)
        else:
            data = checked(self.folder.read(name))
        # An Arrow thread that frees Python's bytes while Python exits aborts the process.
        copy = pa.BufferOutputStream()
        copy.write(data)
        file = pq.ParquetFile(pa.BufferReader(copy.getvalue()))
        require_own_rows(self.header, file, self.folder / name)
        return file.read(columns)

    def tables(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """Yield the rows as Arrow tables, one file at a time, so that memory stays small.

        Args:
            columns: The names of the columns to read. By default, all of them.
        """
        return (self.read_shard(name, columns) for name in self.shards)

    def table(self, columns: Sequence[str] | None = None) -> pa.Table:
        """Read every row into one Arrow table.

        Args:
            columns: The names of the columns to read. By default, all of them.
        """
        empty = self.header.table([])
        for name in set(columns or ()) - set(empty.column_names):
            raise DatasetError(f"{self.folder} has no column {name}; it has {empty.column_names}.")
        empty = empty if columns is None else empty.select(columns)
        with ThreadPoolExecutor(READERS) as pool:
            tables = pool.map(lambda name: self.read_shard(name, columns), self.shards)
            return pa.concat_tables([empty, *(table.cast(empty.schema) for table in tables)])

    def skim(self, columns: Sequence[str]) -> pa.Table:
        """Read some columns as `table` does. From a server, only those are downloaded."""
        if isinstance(self.folder, Served):
            return self.folder.columns(columns, self.snapshot)
        return self.table(columns)

    def to_pandas(self) -> pd.DataFrame:
        """Read every row into a DataFrame, in which each spectrum is an array in one cell."""
        return self.table().to_pandas()

    def to_xarray(self) -> xr.Dataset:
        """Read every row into labelled arrays with units. Amplitudes such as `t_xx` are complex."""
        from metafarm.dataset.labelled import to_xarray

        return to_xarray(self.header, self.table())

    def points(self) -> Real:
        """Read the parameters as a [row, parameter] array, in the study's order and unit."""
        return points_of(self.study.space, self.skim(["id", *self.study.spec.parameters]))

    def array(self, name: str) -> Complex:
        """Read one column as a [row, value] array. For a spectrum, the values are wavelengths.

        Args:
            name: The column's name. An amplitude such as `t_xx` gives complex numbers.
        """
        if f"{name}_re" not in self.study.outputs:
            return matrix(self.table([name])[name])
        real, imaginary = self.table([f"{name}_re", f"{name}_im"]).columns
        return matrix(real) + 1j * matrix(imaginary)

    def jones(self, kind: str = "t") -> Complex:
        """Read the complex Jones matrices, as [row, wavelength, output, input].

        Args:
            kind: `t` for transmission, or `r` for reflection.
        """
        parts = [[self.array(f"{kind}_{out}{source}") for source in "xy"] for out in "xy"]
        return np.moveaxis(np.array(parts), (0, 1), (2, 3))

    def failures(self) -> list[dict[str, Any]]:
        """List every logged failure, including those of points that have since been solved."""
        return [json.loads(line) for line in self.folder.read_if_present(FAILURES).splitlines()]
