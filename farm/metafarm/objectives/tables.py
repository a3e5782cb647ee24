"""`figure_of_merit`: evaluates an expression on a dataset, or on a model's predictions."""

from typing import Any

import numpy as np
import pyarrow as pa

from metafarm.common.storage import Location
from metafarm.dataset import Dataset, open_dataset
from metafarm.errors import InputError
from metafarm.objectives.grammar import parse_expression
from metafarm.objectives.terms import TRUE
from metafarm.objectives.vocabulary import Vocabulary, rows_in
from metafarm.study import load_study
from metafarm.study.loading import StudySource


def figure_of_merit(
    rows: Location | Dataset | pa.Table, expression: str, study: StudySource | None = None
) -> Any:
    """Evaluate a figure of merit or a filter for each row of a dataset or of a table.

    Args:
        rows: A dataset, its folder or its URL; or an Arrow table, as from a model's `predict`.
        expression: A figure such as `mean(reflectance_x, 635, 685)`, or a condition such as
            `length > 200`. Wavelengths are in the study's unit, or in GHz if it lists frequencies.
        study: The study of a table's rows, such as `model.study`. A dataset has its own.

    Returns:
        An array of shape [row], in the rows' order: numbers, with NaN where a row has no value;
        flags for a condition; or text. An expression that is a spectrum gives [row, wavelength].
    """
    if isinstance(rows, pa.Table):
        if study is None:
            raise InputError("A table does not say what its wavelengths are. Pass its `study` too.")
        term = parse_expression(Vocabulary(load_study(study), rows.schema), expression)
        tables = iter([rows])
    else:
        dataset = rows if isinstance(rows, Dataset) else open_dataset(rows)
        empty = dataset.header.table([])
        term = parse_expression(Vocabulary(dataset.study, empty.schema), expression)
        tables = dataset.tables(sorted(term.columns))
    parts = [np.asarray(term.evaluate(rows_in(table.select(term.columns)))) for table in tables]
    values = np.concatenate(parts)
    return values == TRUE if term.kind == "condition" else values
