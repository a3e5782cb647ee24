"""Encodes rows as JSON, or as a stream in Arrow, Parquet or CSV."""

import io
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from fastapi import Response
from pydantic_core import to_json

from metafarm.dataset.schema import PARQUET, matrix
from metafarm.errors import InputError
from metafarm.study import Study

Format = Literal["json", "arrow", "parquet", "csv"]
Chunk = bytes | memoryview
END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
MEDIA_TYPES = {
    "arrow": "application/vnd.apache.arrow.stream",
    "parquet": "application/vnd.apache.parquet",
    "csv": "text/csv; charset=utf-8",
}
MAX_JSON_ROWS, MAX_JSON_VALUES, MAX_CSV_COLUMNS = 10_000, 2_000_000, 16_384


def json_response(content: Any) -> Response:
    """Encode an answer with pydantic, which is far faster on spectra than FastAPI's encoder."""
    return Response(to_json(content, inf_nan_mode="null"), media_type="application/json")


def json_rows(row_values: int) -> int:
    """Return the most rows that one JSON answer may hold, if each has so many values."""
    return max(1, min(MAX_JSON_ROWS, MAX_JSON_VALUES // row_values))


def require_rows(count: int, limit: int, remedy: str) -> None:
    if count > limit:
        raise InputError(f"{count:,} rows are too many: the limit here is {limit:,}. {remedy}")


def records(table: pa.Table) -> list[dict[str, Any]]:
    columns = [
        matrix(column).tolist() if is_list(column.type) else column.to_pylist()
        for column in table.columns
    ]
    names = table.column_names
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def features(schema: pa.Schema) -> list[dict[str, Any]]:
    """Describe the columns as the Hugging Face dataset viewer does."""

    def describe(kind: pa.DataType) -> dict[str, Any]:
        if is_list(kind):
            return {"_type": "List", "feature": describe(kind.value_type), "length": kind.list_size}
        names = {"float": "float32", "double": "float64"}
        return {"_type": "Value", "dtype": names.get(str(kind), str(kind))}

    return [
        {"feature_idx": at, "name": field.name, "type": describe(field.type)}
        for at, field in enumerate(schema)
    ]


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_fixed_size_list(kind)


def encode(
    form: Format, study: Study, schema: pa.Schema, batches: Iterable[pa.RecordBatch]
) -> Iterator[Chunk]:
    if form == "arrow":  # Sending each message as it is saves copying it through a file.
        messages = (memoryview(batch.serialize()) for batch in batches)
        yield schema.serialize().to_pybytes() + next(messages, b"")
        yield from messages
        yield END_OF_STREAM
        return
    sink = io.BytesIO()
    if form == "csv":
        schema = _flat_schema(study, schema)
        batches = (_flattened(batch, schema) for batch in batches)
        writer = pyarrow.csv.CSVWriter(sink, schema)
    else:
        writer = pq.ParquetWriter(sink, schema, **PARQUET)
    with writer:
        for batch in batches:
            writer.write(batch)
            yield sink.getvalue()
            sink.seek(0)
            sink.truncate()
    yield sink.getvalue()


def _flat_schema(study: Study, schema: pa.Schema) -> pa.Schema:
    """Return the schema for CSV, in which each list has a column for each wavelength or site."""
    axis, _, unit = study.axis
    fields = []
    for field in schema:
        if not is_list(field.type):
            fields.append((field.name, field.type))
        elif field.name in study.outputs and field.type.list_size == len(axis):
            fields += [(f"{field.name}[{x:.7g} {unit}]", field.type.value_type) for x in axis]
        else:
            sites = range(field.type.list_size)
            fields += [(f"{field.name}[{at}]", field.type.value_type) for at in sites]
    if len(fields) > MAX_CSV_COLUMNS:
        raise InputError(
            f"That is {len(fields):,} columns, and a spreadsheet holds {MAX_CSV_COLUMNS:,}. "
            "Ask for fewer `columns`, or for format=parquet."
        )
    names, types = zip(*fields, strict=True)
    return pa.schema(zip(_as_plain_text(pa.array(names)).to_pylist(), types, strict=True))


def _flattened(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    columns = []
    for column in batch.columns:
        if is_list(column.type):
            columns += [*matrix(pa.chunked_array([column])).T]
        else:
            columns.append(_as_plain_text(column) if column.type == pa.string() else column)
    return pa.record_batch(columns, schema=schema)


def _as_plain_text(texts: pa.Array) -> pa.Array:
    """Put an apostrophe before any text that a spreadsheet would run as a formula."""
    return pc.replace_substring_regex(texts, r"^(\s*[=+\-@]|[\t\r])", r"'\1")
