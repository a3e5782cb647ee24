"""Tells the files that metafarm wrote from a user's own files of the same name.

`storage.Folder` asks here before it replaces or deletes anything. The proof is in each file's
content, or in a hash in its name, so it holds for folders that were copied or that an earlier
release wrote. A command that writes a new kind of file adds a line to one of the tables below.
"""

import json
import re
import struct
from collections.abc import Callable
from fnmatch import fnmatchcase

import pyarrow as pa
import pyarrow.parquet as pq

# Gives the content of a file in the same folder, and b"" if there is no such file.
Read = Callable[[str], bytes]

_HASH = "[0-9a-f]{16}"
LEASE = re.compile(r"_lease-[0-9a-f]{32}-\d+-[0-9a-f]{32}")
# Files with these names are always taken to be ours, as no user would choose such a name.
_GENERATED_NAME = re.compile(
    rf"part-\d+-{_HASH}\.parquet|(weights|_checkpoint)-{_HASH}\.safetensors"
    rf"|_full-wave-{_HASH}\.npy|\.doctor-[0-9a-f]{{32}}|{LEASE.pattern}"
)
_PARTIAL_NAME = re.compile(r"\.(.+)\.\d+\.tmp")

# The keys that each JSON file has, or that each entry has if the file is a list.
_SWEEP = "format_version output solver parameters curves"
KEYS = {
    "_dataset.json": "format_version solver study",
    "_error.json": "format_version summary rows budget",
    "_failures.jsonl": "id cause message attempts",
    "_origin.json": "file sha256 rows",
    "_progress.json": "wanted existing written running",
    "angles.json": _SWEEP,
    "campaign.json": "format_version strategy seed rounds",
    "comparison.json": "format_version training_rows runs",
    "design.json": "format_version model goal parameters study",
    "device.json": "format_version device",
    "evaluation.json": "format_version model trained_on tables",
    "history.json": "stage epoch training_loss validation_loss",
    "model.json": "format_version weights recipe bounds provenance data",
    "parts.json": _SWEEP,
    "summary.json": "format_version study output",
    "tolerance.json": _SWEEP,
    "trials.json": "format_version best trials",
}
PNG_SOFTWARE = "metafarm"
_RELEASED_PNG = b"pHYs" + struct.pack(">2I", 5118, 5118)  # 130 dots per inch, in dots per metre


def is_own(name: str, read: Read) -> bool:
    """Say whether a file is one that metafarm writes, or is empty and so has nothing to lose."""
    if _GENERATED_NAME.fullmatch(name) or is_partial(name):
        return True
    if name in KEYS:
        return has_keys(name, read(name))
    tests = [test for pattern, test in _CONTENT.items() if fnmatchcase(name, pattern)]
    return not (data := read(name)) or any(test(data, read) for test in tests)


def partial_name(name: str, process: int) -> str:
    """Return the name that a file has while it is being written, which Parquet readers skip."""
    return f".{name}.{process}.tmp"


def is_partial(name: str) -> bool:
    """Say whether this is the `partial_name` of one of metafarm's files."""
    if not (match := _PARTIAL_NAME.fullmatch(name)):
        return False
    return (
        match[1] in KEYS
        or bool(_GENERATED_NAME.fullmatch(match[1]))
        or any(fnmatchcase(match[1], pattern) for pattern in _CONTENT)
    )


def has_keys(name: str, data: bytes) -> bool:
    """Say whether `data` has the keys that `KEYS` lists for a file of this name."""
    try:
        first = data.partition(b"\n")[0] if name.endswith(".jsonl") else data
        content = json.loads(first) if data else {}
    except ValueError:
        return False
    # A command that has only just started marks its folder with a file that holds no result.
    if content in ([], {}, {"format_version": 1}):
        return True
    entry = content[0] if isinstance(content, list) else content
    return isinstance(entry, dict) and entry.keys() >= set(KEYS[name].split())


def _beside(read: Read, *records: str) -> bool:
    return any((data := read(name)) and has_keys(name, data) for name in records)


def _is_picture(data: bytes, read: Read) -> bool:
    signed = f"Software\0{PNG_SOFTWARE}".encode() in data[:256]
    return signed or (_is_unsigned_picture(data, read) and _beside(read, *KEYS))


def _is_unsigned_picture(data: bytes, _: Read) -> bool:
    """Recognise a picture of release 0.1, which has no signature, by its unusual resolution."""
    return b"Software\0Matplotlib" in data[:256] and _RELEASED_PNG in data[:256]


def _is_table(data: bytes, read: Read) -> bool:
    """Recognise our Parquet files by their compression, and by their lack of dictionaries."""
    try:
        column = pq.read_metadata(pa.BufferReader(data)).row_group(0).column(0)
    except pa.ArrowException, OSError, IndexError:
        return False
    plain = column.compression == "ZSTD" and not column.has_dictionary_page
    is_layout = column.path_in_schema == "site_x"
    return plain and (is_layout or _beside(read, "device.json", "evaluation.json"))


_CONTENT: dict[str, Callable[[bytes, Read], bool]] = {
    "*.png": _is_picture,
    "candidates-*.parquet": _is_table,
    "errors.parquet": _is_table,
    "fields-[eh].png": _is_unsigned_picture,  # these have no record beside them
    "layout.parquet": _is_table,
    "layout.gds": lambda data, _: b"\x02\x06metafarm" in data[:64],  # the library's name
    "layout.oas": lambda data, _: b"\x08metafarm" in data[:64],  # a property of the file
    "recipe.yaml": lambda _, read: _beside(read, "trials.json"),
    "report.html": lambda data, _: b": campaign report</title>" in data[:2048],
    "study.schema.json": lambda data, _: b'"LayerSpec"' in data,
}
