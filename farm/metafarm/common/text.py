"""Reads the lines of a text file that a user supplies."""

from collections.abc import Iterator
from pathlib import Path

import chardet

from metafarm.errors import InputError

ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
SAMPLE_BYTES = 1 << 20


def read_lines(path: Path, limit: int | None = None) -> Iterator[str]:
    """Yield a file's lines one at a time. A file of more than `limit` bytes is refused."""
    try:
        if limit and (size := path.stat().st_size) > limit:
            raise InputError(f"{path} is {size / 2**20:,.0f} MB; the limit is {limit >> 20} MB.")
        with path.open("rb") as file:
            sample = file.read(SAMPLE_BYTES)
        name = chardet.detect(sample, max_bytes=SAMPLE_BYTES, include_encodings=ENCODINGS)
        if name["encoding"] is None:
            raise InputError(f"{path} is not a text file. Save it as CSV or plain text.")
        with path.open(encoding=name["encoding"].replace("ascii", "utf-8")) as text:
            yield from text
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError as error:
        raise InputError(f"Cannot read {path}: {error}. Save it as UTF-8.") from None
