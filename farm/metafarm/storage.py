"""A folder, on disk or on S3-compatible storage, whose files appear whole or not at all."""

import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
from pyarrow import fs

from metafarm.errors import DatasetError

S3 = "s3://"


@dataclass(frozen=True)
class Folder:
    """`uri` is an absolute path or s3://bucket/prefix, so it means the same in any process."""

    uri: str

    @staticmethod
    def at(location: Location) -> Folder:
        if isinstance(location, Folder):
            return location
        text = os.fspath(location)
        if text.startswith(S3):
            return Folder(text.rstrip("/"))
        if "://" in text:
            raise DatasetError(
                f"{text} is not a place for data. Use a folder or s3://bucket/prefix."
            )
        return Folder(str(Path(text).expanduser().resolve()))

    def __str__(self) -> str:
        return self.uri

    def __truediv__(self, name: str) -> Folder:
        return Folder(f"{self.uri}/{name}")

    @property
    def is_local(self) -> bool:
        return not self.uri.startswith(S3)

    @property
    def filesystem(self) -> fs.FileSystem:
        if self.is_local:
            return fs.LocalFileSystem()
        return _s3(os.environ.get("AWS_ENDPOINT_URL"), os.environ.get("AWS_ACCESS_KEY_ID"))

    def path(self, name: str = "") -> str:
        return f"{self.uri.removeprefix(S3)}/{name}".removesuffix("/")

    def entries(self) -> list[fs.FileInfo]:
        with self._explained("list", ""):
            found = self.filesystem.get_file_info(
                fs.FileSelector(self.path(), allow_not_found=True)
            )
        return sorted(found, key=lambda entry: entry.base_name)

    def names(self) -> list[str]:
        return [entry.base_name for entry in self.entries()]

    def has(self, name: str) -> bool:
        with self._explained("look for", name):
            return self.filesystem.get_file_info(self.path(name)).is_file

    def open(self, name: str) -> pa.NativeFile:
        with self._explained("read", name):
            return self.filesystem.open_input_file(self.path(name))

    def read(self, name: str) -> bytes:
        with self.open(name) as file, self._explained("read", name):
            return file.read()

    def read_json(self, name: str, version: int | None = None) -> Any:
        """`version` is the newest format version that this release can read."""
        try:
            data = json.loads(self.read(name))
            found = data["format_version"] if version else None
        except (ValueError, KeyError, TypeError) as error:
            raise DatasetError(
                f"{self / name} is damaged ({error}). Restore it from a copy."
            ) from None
        if found != version:
            raise DatasetError(
                f"{self / name} has format version {found}, and this release reads {version}. "
                "Upgrade metafarm."
            )
        return data

    def read_if_present(self, name: str) -> bytes:
        return self.read(name) if self.has(name) else b""

    @contextmanager
    def create(self, name: str) -> Iterator[BinaryIO]:
        """A file that takes its name, and replaces any other of that name, once it is whole."""
        with self._explained("write", name):
            if not self.is_local:
                yield (buffer := io.BytesIO())
                with self.filesystem.open_output_stream(
                    self.path(name), compression=None
                ) as stream:
                    stream.write(buffer.getbuffer())
                return
            # Both Parquet readers pass over a name of this form.
            partial = Path(self.path(f".{name}.{os.getpid()}.tmp"))
            partial.parent.mkdir(parents=True, exist_ok=True)
            try:
                with partial.open("w+b") as file:
                    yield file
                    file.flush()
                    os.fsync(file.fileno())
                partial.replace(self.path(name))
            finally:
                partial.unlink(missing_ok=True)

    def write(self, name: str, data: bytes | pa.Buffer) -> None:
        with self.create(name) as file:
            file.write(data)

    def write_json(self, name: str, data: Any) -> None:
        self.write(name, json.dumps(data, indent=1, ensure_ascii=False).encode())

    def rename(self, name: str, new_name: str) -> None:
        with self._explained("rename", name):
            self.filesystem.move(self.path(name), self.path(new_name))

    def remove(self, name: str) -> None:
        with self._explained("remove", name), suppress(FileNotFoundError):
            self.filesystem.delete_file(self.path(name))

    def require_empty(self, kind: str) -> None:
        """Refuse to start something new among files that are not ours."""
        for name in self.names():
            if not name.startswith((".", "_lease-")):
                raise DatasetError(
                    f"{self} holds other files ({name}) and is not {kind}. Choose a new folder."
                )

    @contextmanager
    def _explained(self, verb: str, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            raise DatasetError(f"Cannot {verb} {self / name}: {cause}.") from error


Location = Folder | str | os.PathLike[str]


@cache
def _s3(endpoint: str | None, _key: str | None) -> fs.S3FileSystem:
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
    return fs.S3FileSystem(endpoint_override=endpoint, region=region)
