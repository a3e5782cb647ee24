"""`export`: a dataset in the formats that other programs read."""

import json
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from metafarm.common.progress import progress_bar
from metafarm.common.storage import Folder, Location
from metafarm.dataset import Dataset, open_dataset
from metafarm.dataset.schema import METADATA, matrix
from metafarm.errors import InputError


@progress_bar("exporting")
def export_dataset(dataset: Location, out: str | PathLike[str]) -> None:
    """Write a dataset's converged rows in a format that other programs read.

    The dataset is read one shard at a time, so memory does not grow with its size.

    Args:
        dataset: The dataset's folder or URL.
        out: The file to write. Its ending chooses the format: .csv, .npz or .h5.
    """
    opened, out = open_dataset(dataset), Path(out)
    write = {".csv": _csv, ".npz": _npz, ".h5": _hdf5, ".hdf5": _hdf5}.get(out.suffix.lower())
    if write is None:
        raise InputError(f"A dataset is exported as .csv, .npz or .h5, not as {out.name}.")
    with export_folder(out).create(out.name) as file:
        write(opened, file)


def export_folder(out: Path) -> Folder:
    if (folder := Folder.at(out.parent)).has(METADATA):
        raise InputError(f"{folder} is a dataset, and {out.name} would be read as its rows.")
    return folder


def _parts(dataset: Dataset) -> Iterator[dict[str, Any]]:
    """Yield each shard's parameters and outputs as arrays, with the row as their first axis."""
    study = dataset.study
    for table in dataset.tables():
        table = table.filter(np.array(table["status"].to_pylist(), str) == "ok")
        columns = {
            n: matrix(table[n]) if p.shape else table[n].to_numpy()
            for n, p in study.spec.parameters.items()
        }
        columns |= {name: table[name].to_numpy() for name in study.resonance_columns}
        yield columns | {name: matrix(table[name]) for name in study.outputs}


def _axis(dataset: Dataset) -> tuple[str, str, Any]:
    spec = dataset.study.spec
    name, unit = (
        ("frequencies", "ghz") if spec.light.frequencies_ghz else ("wavelengths", spec.unit)
    )
    return name, unit, np.array(spec.light.listed)


def _csv(dataset: Dataset, file: BinaryIO) -> None:
    """Write one line for each structure and wavelength, which a spreadsheet can plot."""
    (name, unit, axis), study = _axis(dataset), dataset.study
    if study.spec.cell.array:
        raise InputError("A macrocell's rows do not fit a table. Export .npz or .h5.")
    for at, part in enumerate(_parts(dataset)):
        rows = len(part[next(iter(study.outputs))])
        columns = {n: part[n].repeat(len(axis)) for n in study.spec.parameters}
        columns[f"{name} ({unit})"] = np.tile(axis, rows)
        columns |= {n: part[n].ravel() for n in study.outputs}
        for line in study.resonance_columns:  # A missing line leaves its cells empty.
            columns[line] = pa.array(part[line].repeat(len(axis)), from_pandas=True)
        pyarrow.csv.write_csv(
            pa.table(columns),
            text := pa.BufferOutputStream(),
            pyarrow.csv.WriteOptions(include_header=not at),
        )
        file.write(text.getvalue())


def _npz(dataset: Dataset, file: BinaryIO) -> None:
    """Write an .npz archive. Its arrays lie end to end, so each is first gathered in a file."""
    (name, unit, axis), rows = _axis(dataset), 0
    with ExitStack() as stack, zipfile.ZipFile(file, "w") as archive:
        spools: dict[str, BinaryIO] = {}
        for part in _parts(dataset):
            rows += len(next(iter(part.values())))
            for key, array in part.items():
                if key not in spools:  # beside the archive, since /tmp may be held in memory
                    spools[key] = stack.enter_context(TemporaryFile(dir=Path(file.name).parent))
                spools[key].write(array.tobytes())
        for key, spool in spools.items():
            array = part[key]
            header = {
                "descr": array.dtype.str,
                "fortran_order": False,
                "shape": (rows, *array.shape[1:]),
            }
            with archive.open(f"{key}.npy", "w", force_zip64=True) as entry, spool:
                np.lib.format.write_array_header_1_0(entry, header)
                spool.seek(0)
                shutil.copyfileobj(spool, entry)
        for key, value in ((f"{name}_{unit}", axis), ("_metadata", json.dumps(dataset.metadata))):
            with archive.open(f"{key}.npy", "w") as entry:
                np.save(entry, value)


def _hdf5(dataset: Dataset, file: BinaryIO) -> None:
    import h5py

    name, unit, axis = _axis(dataset)
    with h5py.File(file, "w") as store:
        store[f"{name}_{unit}"], store["_metadata"] = axis, json.dumps(dataset.metadata)
        for part in _parts(dataset):
            for key, array in part.items():
                if key not in store:
                    store.create_dataset(key, data=array[:0], maxshape=(None, *array.shape[1:]))
                store[key].resize(len(store[key]) + len(array), axis=0)
                store[key][len(store[key]) - len(array) :] = array
