"""`invert`: reads a table of wanted responses, and proposes a structure for each."""

from os import PathLike
from pathlib import Path

import numpy as np
import pyarrow as pa

from metafarm.common.arrays import Real
from metafarm.common.progress import progress_bar
from metafarm.common.storage import S3, Location
from metafarm.common.tables import read_table
from metafarm.common.units import require_passive, to_radians, to_ratio
from metafarm.dataset import open_dataset
from metafarm.dataset.remote import is_url
from metafarm.dataset.schema import matrix, parameter_columns
from metafarm.errors import InputError
from metafarm.study.outputs import POWERS
from metafarm_training.models.inverse import Inverse
from metafarm_training.models.loading import load_inverse
from metafarm_training.models.model_folder import Model
from metafarm_training.models.predict import write_parquet


@progress_bar("inverting")
def invert(
    model: Location | Model, wanted: Location | Real, out: str | PathLike[str] | None = None
) -> pa.Table:
    """Propose a structure for each wanted response, with an inverse model.

    Args:
        model: An inverse model's folder. From Python, also a loaded model.
        wanted: A text table with a column for each wanted value, such as `t_xx@632 (deg)`; or a
            dataset, whose rows' responses are used. From Python, also an array of shape (rows,
            quantities, wavelengths), with phases in radians.
        out: A .parquet file to write the structures to, which `simulate` takes as its points.

    Returns:
        A table with a row for each response, in their order, and a column for each parameter, in
        the study's units.
    """
    inverse = load_inverse(model)
    responses = wanted if isinstance(wanted, np.ndarray) else _read(inverse, wanted)
    table = pa.table(parameter_columns(inverse.study.space, inverse.propose(responses)))
    if out:
        write_parquet(iter([table]), Path(out), wanted)
    return table


def _read(model: Inverse, source: Location) -> Real:
    """Read the wanted responses from a dataset or a text table, as (rows, names, wavelengths)."""
    study, response = model.study, model.response
    if is_url(source) or str(source).startswith(S3) or Path(str(source)).is_dir():
        dataset = open_dataset(source)
        if dataset.study.light != study.light:
            raise InputError(f"{dataset.folder} has other light than the model's study.")
        columns = dataset.table(list(study.outputs)).columns
        return model.read(np.hstack([*map(matrix, columns)])).numpy()
    labels = [f"{study.spec.light.listed[at]:g}" for at in response.samples(study)]
    titles = {
        (name, label): [f"{name}@{label}", *[name] * (len(labels) == 1)]
        for name in response.names(study)
        for label in labels
    }
    table = read_table(Path(str(source)), [title for own in titles.values() for title in own])
    columns = []
    for (name, _), own in titles.items():
        if (column := table.column(*own)) is None:
            raise InputError(f"{table.path} has no column named {own[0]}.")
        values, where = table.numbers([column.at])[:, 0], f"{table.path}: the column {own[0]}"
        if response.phases:
            columns.append(to_radians(where, values, column.unit))
        else:
            is_power = study.outputs[name].quantity in POWERS
            columns.append(to_ratio(where, values, column.unit, power=is_power))
            require_passive(where, columns[-1], 0 if is_power else -1)
    return np.column_stack(columns).reshape(len(table.rows), -1, len(labels))
