"""`invert`: from a table of wanted responses to structures."""

from os import PathLike
from pathlib import Path

import numpy as np
import pyarrow as pa

from metafarm.arrays import Real
from metafarm.dataset import open_dataset
from metafarm.dataset.remote import is_url
from metafarm.dataset.schema import matrix, parameter_columns
from metafarm.errors import InputError
from metafarm.storage import S3, Location
from metafarm.tables import RADIANS, read_table
from metafarm_training.inverse import Inverse
from metafarm_training.loading import load_inverse
from metafarm_training.stored import Model
from metafarm_training.training import write_parquet


def invert(
    model: Location | Model, wanted: Location | Real, out: str | PathLike[str] | None = None
) -> pa.Table:
    """One structure for each wanted response, in their order.

    Args:
        wanted: A [row, name, sample] array, with phases in radians; a dataset, whose rows'
            responses are used; or a text table with columns such as `t_xx@632 (deg)`.
    """
    inverse = load_inverse(model)
    responses = wanted if isinstance(wanted, np.ndarray) else _read(inverse, wanted)
    table = pa.table(parameter_columns(inverse.study.space, inverse.propose(responses)))
    if out:
        write_parquet(iter([table]), Path(out), wanted)
    return table


def _read(model: Inverse, source: Location) -> Real:
    study, response = model.study, model.response
    if is_url(source) or str(source).startswith(S3) or Path(str(source)).is_dir():
        dataset = open_dataset(source)
        if dataset.study.light != study.light:
            raise InputError(f"{dataset.folder} has other light than the model's study.")
        columns = dataset.table(list(study.outputs)).columns
        return model.read(np.hstack([*map(matrix, columns)])).numpy()
    table, names = read_table(Path(str(source))), response.names(study)
    labels = [f"{study.spec.light.listed[at]:g}" for at in response.samples(study)]
    places, scales = [], []
    for name in names:
        for label in labels:
            at = table.find(f"{name}@{label}", *[name] * (len(labels) == 1))
            if at is None:
                raise InputError(f"{table.path} has no column named {name}@{label}.")
            if response.phases and table.unit(at) not in RADIANS:
                raise InputError(f"{table.path}: head the column `{name}@{label} (deg)`, or (rad).")
            places.append(at)
            scales.append(RADIANS[str(table.unit(at))] if response.phases else 1.0)
    return (table.numbers(places) * scales).reshape(-1, len(names), len(labels))
