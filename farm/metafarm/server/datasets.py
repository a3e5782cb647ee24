"""The routes under /api/datasets."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterator
from typing import Annotated, Any
from urllib.parse import quote, urlencode

import numpy as np
import pyarrow as pa
from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from metafarm.common.arrays import Integers
from metafarm.dataset.schema import points_of
from metafarm.errors import InputError
from metafarm.objectives.grammar import parse_columns, parse_orderby, parse_where
from metafarm.server import encoding, query
from metafarm.server.catalog import Catalog, ConfinedFolder, NotFound, reporting_damage
from metafarm.server.croissant import croissant
from metafarm.server.describe import (
    describe_error,
    describe_run,
    describe_structure,
    describe_study,
)
from metafarm.server.downloads import SIDE_FILES, download
from metafarm.server.encoding import Chunk, Format, json_response, records, require_rows
from metafarm.server.nearest import NearestRequest, nearest
from metafarm.server.shards import DatasetView
from metafarm.server.statistics import statistics

PAGE_ROWS = 100
MAX_ORDERED_VALUES = 16_000_000  # in one sorted answer, which must be held in memory
router = APIRouter(prefix="/api/datasets", tags=["datasets"])


def _catalog(request: Request) -> Catalog:
    return request.app.state.catalog


ServedCatalog = Annotated[Catalog, Depends(_catalog)]
Snapshot = Annotated[str | None, Query(description="A snapshot's id. Later shards are left out.")]


def _view(catalog: ServedCatalog, name: str, snapshot: Snapshot = None) -> DatasetView:
    return DatasetView(catalog.find("dataset", name), snapshot)


RequestedDataset = Annotated[DatasetView, Depends(_view)]


def _size(view: DatasetView) -> dict[str, Any]:
    return {
        "num_rows": view.rows,
        "num_bytes": view.size,
        "num_shards": len(view.shards),
        "snapshot": view.snapshot,
    }


@router.get("")
def list_datasets(catalog: ServedCatalog) -> dict[str, Any]:
    """List the datasets, each named by its folder. One that cannot be read has an `error`."""

    def summary(folder: ConfinedFolder) -> dict[str, Any]:
        view, run = DatasetView(folder), describe_run(folder)
        return {"study": view.study.name, "running": bool(run and run["running"])} | _size(view)

    return {"datasets": catalog.describe("dataset", summary)}


@router.get("/{name:path}/rows")
def rows(
    view: RequestedDataset,
    request: Request,
    offset: Annotated[int, Query(ge=0, le=2**53)] = 0,
    length: Annotated[
        int | None, Query(ge=0, le=2**53, description="Default: 100 in JSON, else all.")
    ] = None,
    columns: Annotated[
        list[str] | None, Query(description="Columns or figures, as in `id,max(t_xx_re)`.")
    ] = None,
    where: Annotated[str | None, Query(description="A filter, as in `status = 'ok'`.")] = None,
    orderby: Annotated[
        str | None, Query(description="Sort keys, as in `cpu_seconds DESC`.")
    ] = None,
    spread: Annotated[bool, Query(description="Space the rows evenly over all matches.")] = False,
    format: Annotated[Format | None, Query(description="Default: by `Accept`, else JSON.")] = None,
) -> Response:
    """Return a page of rows as JSON, or any number of rows as an Arrow, Parquet or CSV stream."""
    accepted = encoding.MEDIA_TYPES["arrow"] in request.headers.get("accept", "")
    form = format or ("arrow" if accepted else "json")
    chosen = parse_columns(view.vocabulary, ",".join(columns or ()))
    asked, keys = (
        query.Query(view, chosen, parse_where(view.vocabulary, where)),
        parse_orderby(view.vocabulary, orderby),
    )
    if form == "json":
        most = encoding.json_rows(asked.row_values)
        length = min(PAGE_ROWS, most) if length is None else length
        require_rows(length, most, "Ask for fewer rows or `columns`, or for format=arrow.")
    left = max(0, asked.total - offset)
    length = left if length is None else min(length, left)
    parts: Iterator[tuple[Integers, pa.RecordBatch]]
    if keys:
        if spread:
            raise InputError("`spread` and `orderby` do not go together. Leave one out.")
        most = max(1, MAX_ORDERED_VALUES // asked.row_values)
        require_rows(length, most, "Ask for fewer rows or `columns`, or leave out `orderby`.")
        indices = asked.ordered(keys, offset, length)["row"].to_numpy()
        parts = zip([indices], asked.take(indices).combine_chunks().to_batches(), strict=False)
    else:
        parts = asked.read(asked.window(offset, length, left / length if spread and length else 1))
    if form != "json":
        return _streamed(asked, form, (part for _, part in parts))
    found = [
        {"row_idx": index, "row": row, "truncated_cells": []}
        for indices, part in parts
        for index, row in zip(indices.tolist(), records(pa.table(part)), strict=True)
    ]
    return json_response(
        {
            "features": encoding.features(asked.schema),
            "rows": found,
            "num_rows_total": asked.total,
            "num_rows_per_page": PAGE_ROWS,
            "partial": False,
            "snapshot": view.snapshot,
        }
    )


def _streamed(asked: query.Query, form: Format, parts: Iterator[pa.RecordBatch]) -> Response:
    view = asked.view
    chunks = encoding.encode(form, view.study, asked.schema, parts)
    name = re.sub(r"[^A-Za-z0-9]+", "-", str(view.folder)).strip("-") or "rows"
    headers = {
        "Content-Disposition": f'attachment; filename="{name}.{form}"',
        "X-Num-Rows-Total": str(asked.total),
        "X-Snapshot": view.snapshot,
    }
    # The first chunk is made before the headers are sent, so that an error can still be a refusal.
    return StreamingResponse(
        _prefetched(next(chunks), chunks), 200, headers, encoding.MEDIA_TYPES[form]
    )


async def _prefetched(chunk: Chunk | None, rest: Iterator[Chunk]) -> AsyncIterator[Chunk]:
    """Make each chunk while the one before it is being sent."""
    while chunk is not None:
        coming = asyncio.ensure_future(run_in_threadpool(next, rest, None))
        await asyncio.sleep(0)  # This lets the next chunk's thread start.
        yield chunk
        chunk = await coming


@router.get("/{name:path}/statistics")
def column_statistics(view: RequestedDataset) -> Response:
    """Give each column's range, mean, median, standard deviation and histogram."""
    return json_response(statistics(view))


@router.post("/{name:path}/nearest")
def nearest_rows(view: RequestedDataset, search: NearestRequest) -> Response:
    """Find the `k` rows nearest to a target spectrum, or to target phases at a wavelength."""
    return json_response(nearest(view, search))


@router.get("/{name:path}/structure")
def structure(view: RequestedDataset, row: Annotated[int, Query(ge=0)]) -> Response:
    """Give the layers and outlines of the row whose `row_idx` is `row`."""
    if row >= view.rows:
        raise NotFound(f"There is no row {row}: {view.folder} has {view.rows:,}.")
    columns = {name: view.vocabulary.term(name) for name in ("id", *view.study.spec.parameters)}
    point = points_of(view.study.space, query.Query(view, columns).take(np.array([row])))[0]
    return json_response(describe_structure(view.study, point))


@router.get("/{name:path}/parquet")
def parquet(view: RequestedDataset, request: Request) -> dict[str, Any]:
    """List the dataset's Parquet files (its shards), with their URLs and hashes."""
    files = [
        {
            "dataset": str(view.folder),
            "filename": shard.name,
            "url": _url(view, request, f"files/{shard.name}"),
            "size": shard.size,
            "num_rows": shard.rows,
            "sha256": shard.sha256(),
        }
        for shard in view.shards
    ]
    return {"parquet_files": files, "partial": False, "snapshot": view.snapshot}


@router.get("/{name:path}/croissant")
def croissant_metadata(view: RequestedDataset, request: Request) -> dict[str, Any]:
    """Describe the dataset in the Croissant 1.0 format."""
    home = f"{request.base_url}#{urlencode({'dataset': view.folder})}"
    content = _url(view, request, "rows", snapshot=view.snapshot, format="parquet")
    with reporting_damage(view.folder):
        return croissant(view, home, content)


@router.get("/{name:path}/files")
def files(view: RequestedDataset) -> dict[str, Any]:
    """List the files that can be downloaded. `metafarm.open_dataset` starts from this list."""
    found = [{"name": name, "num_rows": 0} for name in SIDE_FILES if view.folder.has(name)]
    return {"files": found + [{"name": s.name, "num_rows": s.rows} for s in view.shards]}


@router.head("/{name:path}/files/{filename}", include_in_schema=False)
@router.get("/{name:path}/files/{filename}")
def file(view: RequestedDataset, filename: str, request: Request) -> Response:
    """Download one file. Shards support Range, If-Range, ETag and HEAD."""
    return download(view, filename, request)


@router.get("/{name:path}")
def dataset(view: RequestedDataset) -> Response:
    """Describe a dataset: its study, columns, units, conventions and size, and its last run."""
    with reporting_damage(view.folder):
        about = describe_study(view.study, view.metadata) | {"progress": describe_run(view.folder)}
        about["measured_error"] = describe_error(view.folder)
    schema = {"features": encoding.features(view.schema)}
    return json_response({"name": str(view.folder)} | _size(view) | about | schema)


def _url(view: DatasetView, request: Request, route: str, **given: str) -> str:
    """Return a route's full URL. It keeps the request's token, as pandas cannot send a header."""
    if token := request.query_params.get("token"):
        given["token"] = token
    path = f"api/datasets/{quote(str(view.folder))}/{route}?{urlencode(given)}"
    return f"{request.base_url}{path}".removesuffix("?")
