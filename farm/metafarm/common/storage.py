"""A folder on disk or on S3-compatible storage.

Its files appear whole or not at all, and only files that metafarm wrote are replaced or deleted.
"""

import io
import json
import os
import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
from pyarrow import fs

from metafarm.common import ownership
from metafarm.errors import DatasetError, ForeignFile

S3 = "s3://"
ENDS_BYTES = 8 << 20  # enough for the footer of a Parquet file with billions of rows
# Attempts at one request to S3. A wrong address or key is reported within seconds. Once the server
# has answered, a failure is more likely to pass, and the pauses add up to about a minute.
FIRST_ATTEMPTS, LATER_ATTEMPTS = 3, 9
_answering: set[str | None] = set()  # the S3 endpoints whose last request succeeded

type Content = bytes | pa.Buffer


@dataclass(frozen=True)
class Folder:
    """A folder whose files can be listed, read and written, on disk or on S3 alike.

    Attributes:
        uri: An absolute path or s3://bucket/prefix, so it means the same in any process.
    """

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
        endpoint = os.environ.get("AWS_ENDPOINT_URL")
        attempts = LATER_ATTEMPTS if endpoint in _answering else FIRST_ATTEMPTS
        return _s3(endpoint, os.environ.get("AWS_ACCESS_KEY_ID"), attempts)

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
        """Read a whole file, even if a running command replaces it meanwhile."""
        while True:
            with self.open(name) as file, self._explained("read", name):
                data = file.read()
                # On S3, Arrow asks for the size and then for that many bytes. A file that has
                # grown in between is cut short. Parquet shards are never replaced.
                if self.is_local or name.endswith(".parquet"):
                    return data
                if self.filesystem.get_file_info(self.path(name)).size in (len(data), None):
                    return data

    def read_json(self, name: str, version: int | None = None) -> Any:
        """Read a JSON file. `version` is the newest format version that this release can read."""
        if not (text := self.read(name)):
            raise DatasetError(
                f"{self / name} is empty, as an interrupted copy or upload leaves it. Restore it "
                "from a copy, or delete it and run the command that made it again."
            )
        try:
            data = json.loads(text)
        except ValueError as error:
            raise DatasetError(
                f"{self / name} is not valid JSON ({error}), so it is damaged or was not written "
                "by metafarm. Restore it from a copy, or choose another folder."
            ) from None
        if version is None:
            return data
        found = data.get("format_version") if isinstance(data, dict) else None
        if isinstance(found, int) and found > version:
            raise DatasetError(
                f"{self / name} has format version {found}, and this release reads {version}. "
                "Upgrade metafarm."
            )
        known = found in range(1, version + 1)
        if known and len(data) == 1:
            raise DatasetError(
                f"{self / name} holds only a format version, so it is damaged or its command did "
                "not finish. Restore it from a copy, or run that command again."
            )
        if not known or (name in ownership.KEYS and not ownership.has_keys(name, text)):
            keys = ownership.KEYS.get(name, "format_version").replace(" ", ", ")
            raise ForeignFile(
                f"{self / name} was not written by metafarm, whose {name} has the keys {keys}. "
                "Choose another folder."
            )
        return data

    def read_if_present(self, name: str) -> bytes:
        return self.read(name) if self.has(name) else b""

    def _evidence(self, name: str) -> bytes:
        """Read what shows whose a file is. Of a huge layout, that is only its two ends."""
        if not (name.startswith("layout.") and self.has(name)):
            return self.read_if_present(name)
        with self.open(name) as file, self._explained("read", name):
            head = file.read(ENDS_BYTES)
            file.seek(max(len(head), file.size() - ENDS_BYTES))
            return head + file.read()

    def owns(self, name: str) -> bool:
        """Say whether this file exists and metafarm wrote it."""
        return self.has(name) and ownership.is_own(name, self._evidence)

    def own_names(self, *patterns: str) -> list[str]:
        """List the files that metafarm wrote and that match a pattern, such as `*.png`."""
        return [name for name in self.names() if _matches(name, patterns) and self.owns(name)]

    def require_own(self, *names: str) -> None:
        """Raise an error if one of these files exists and metafarm did not write it."""
        for name in names:
            if self.has(name) and not ownership.is_own(name, self._evidence):
                raise ForeignFile(
                    f"{self / name} would be replaced, but metafarm does not recognise it as a "
                    "file of its own. Move or delete it, or choose another folder."
                )

    def require_empty(self, kind: str, besides: Sequence[str] = ()) -> None:
        """Raise an error if the folder holds files, other than those that match `besides`.

        `kind` says what the folder should have been, such as "a dataset".
        """
        for name in self.names():
            if not _matches(name, [".*", *besides]) and not ownership.LEASE.fullmatch(name):
                raise DatasetError(
                    f"{self} holds other files ({name}) and is not {kind}. Choose a new folder."
                )

    def write(self, name: str, data: Content) -> None:
        """Write one of metafarm's files. A user's file of that name is not replaced."""
        self.commit({name: data})

    def write_json(self, name: str, data: Any) -> None:
        self.write(name, as_json(data))

    def commit(self, files: Mapping[str, Content], obsolete: Sequence[str] = ()) -> None:
        """Write several files in their order, and then delete the `obsolete` ones.

        Ctrl-C cannot stop this half way. On disk, no file is replaced until all are written out.
        """
        self.require_own(*files, *obsolete)
        with uninterrupted():
            with ExitStack() as stack:  # it renames the files in reverse order as it closes
                for name, data in reversed(list(files.items())):
                    file = stack.enter_context(self.create(name))
                    file.write(data)
                    file.flush()
            for name in obsolete:
                self._delete(name)

    @contextmanager
    def replacing(self, *names: str, stale: Sequence[str] = ()) -> Iterator[dict[str, Content]]:
        """Collect a result's files in a dictionary, and commit them if the block completes.

        Args:
            names: Files that the result will have. A user's file of such a name is refused at
                once, before any work is done.
            stale: Patterns. Files of an earlier result that match one, and that this result
                lacks, are deleted.
        """
        self.require_own(*names)
        files: dict[str, Content] = {}
        yield files
        self.commit(files, [name for name in self.own_names(*stale) if name not in files])

    @contextmanager
    def create(self, name: str) -> Iterator[BinaryIO]:
        """Open a file for writing. Once complete, it replaces even a user's file of that name."""
        with self._explained("write", name):
            if not self.is_local:
                yield (buffer := io.BytesIO())
                # Closing the stream commits whatever it holds, so it must never be left early.
                with (
                    uninterrupted(),
                    self.filesystem.open_output_stream(self.path(name), None) as stream,
                ):
                    stream.write(buffer.getbuffer())
                return
            partial = Path(self.path(ownership.partial_name(name, os.getpid())))
            partial.parent.mkdir(parents=True, exist_ok=True)
            try:
                with partial.open("w+b") as file:
                    yield file
                    file.flush()
                    os.fsync(file.fileno())
                partial.replace(self.path(name))
            finally:
                partial.unlink(missing_ok=True)

    def rename(self, name: str, new_name: str) -> None:
        self.require_own(name)
        with self._explained("rename", name):
            self.filesystem.move(self.path(name), self.path(new_name))

    def remove(self, name: str) -> None:
        """Delete one of metafarm's files, if it is there."""
        self.require_own(name)
        self._delete(name)

    def _delete(self, name: str) -> None:
        with self._explained("remove", name), suppress(FileNotFoundError):
            self.filesystem.delete_file(self.path(name))

    @contextmanager
    def _explained(self, verb: str, name: str) -> Iterator[None]:
        """Turn a failure of the storage into an error that names the file and the action."""
        answering, endpoint = set() if self.is_local else _answering, os.getenv("AWS_ENDPOINT_URL")
        try:
            yield
        except OSError as error:
            answering.discard(endpoint)
            cause = os.strerror(error.errno) if error.errno and self.is_local else error
            raise DatasetError(f"Cannot {verb} {self / name}: {cause}.") from error
        answering.add(endpoint)


Location = Folder | str | os.PathLike[str]


def as_json(data: Any) -> bytes:
    return json.dumps(data, indent=1, ensure_ascii=False).encode()


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C and a request to terminate until the block has ended."""
    received: list[int] = []
    # Python runs its signal handlers in the main thread only.
    in_main = threading.current_thread() is threading.main_thread()

    def deliver() -> None:
        if received:
            signal.raise_signal(received[0])

    with ExitStack() as stack:
        stack.callback(deliver)
        for number in (signal.SIGINT, signal.SIGTERM) if in_main else ():
            if (usual := signal.getsignal(number)) is not None:  # None: set outside Python
                stack.callback(signal.signal, number, usual)
                signal.signal(number, lambda number, _: received.append(number))
        yield


@cache
def _s3(endpoint: str | None, _key: str | None, attempts: int) -> fs.S3FileSystem:
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
    return fs.S3FileSystem(
        endpoint_override=endpoint,
        region=region,
        retry_strategy=fs.AwsStandardS3RetryStrategy(attempts),
        allow_delayed_open=True,  # a small file is then one request, which is safe to repeat
    )
