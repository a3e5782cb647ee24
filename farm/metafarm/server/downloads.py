"""Sends a dataset's files from disk or from a bucket, either whole or as a range of bytes."""

import re

from fastapi import Request, Response
from fastapi.responses import StreamingResponse

from metafarm.dataset.reader import SHARD
from metafarm.dataset.schema import FAILURES, METADATA, PROGRESS
from metafarm.formats.measured_error import ERROR
from metafarm.server.catalog import NotFound
from metafarm.server.encoding import MEDIA_TYPES
from metafarm.server.shards import DatasetView, read_chunks

SIDE_FILES = {
    ERROR: "application/json",
    METADATA: "application/json",
    PROGRESS: "application/json",
    FAILURES: "text/plain",
}
_RANGE = re.compile(r"bytes=(\d{1,18})-(\d{0,18})|bytes=-(\d{1,18})")


def download(view: DatasetView, name: str, request: Request) -> Response:
    if not ((name in SIDE_FILES or SHARD.fullmatch(name)) and view.folder.has(name)):
        raise NotFound(f"{view.folder} has no file {name!r:.200}. Its /files lists them.")
    if name in SIDE_FILES:
        return Response(view.folder.read(name), media_type=SIDE_FILES[name])
    shard = view.shard(name, view.folder.entry(name))
    tag, asked = f'"{shard.sha256()}"', request.headers
    headers = {
        "ETag": tag,
        "Accept-Ranges": "bytes",
        "Cache-Control": "private, max-age=31536000, immutable",
    }
    known = [
        entry.strip().removeprefix("W/") for entry in asked.get("if-none-match", "").split(",")
    ]
    if tag in known or "*" in known:
        return Response(status_code=304, headers=headers)
    wanted = (
        _range(asked.get("range", ""), shard.size) if asked.get("if-range", tag) == tag else None
    )
    start, stop = wanted or (0, shard.size)
    if start >= stop:
        return Response(status_code=416, headers={"Content-Range": f"bytes */{shard.size}"})
    headers["Content-Length"] = str(stop - start)
    if wanted:
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{shard.size}"
    body = read_chunks(view.folder, name, start, stop) if request.method == "GET" else ()
    return StreamingResponse(body, 206 if wanted else 200, headers, MEDIA_TYPES["parquet"])


def _range(header: str, size: int) -> tuple[int, int] | None:
    """Return the start and stop of a Range header's one range, or None for any other header.

    HTTP lets a server answer those others, such as several ranges, with the whole file.
    """
    if not (match := _RANGE.fullmatch(header)):
        return None
    first, last, suffix = match.groups()
    if suffix:
        return max(0, size - int(suffix)), size
    return int(first), min(size, int(last) + 1) if last else size
