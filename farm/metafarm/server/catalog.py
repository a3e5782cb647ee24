"""Finds the datasets, models and campaigns in the served folder, and nothing outside it."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import fs

from metafarm.common.storage import Folder, Location
from metafarm.dataset.schema import METADATA
from metafarm.errors import DatasetError, MetafarmError
from metafarm.formats.campaign import RECORD
from metafarm.formats.model import MODEL

# The file by which each kind of folder is recognised.
MARKERS = {"dataset": METADATA, "model": MODEL, "campaign": RECORD}
MAX_DEPTH = 8  # levels of folders below the root that are served


class NotFound(MetafarmError):
    """A request names something that is not served."""


@dataclass(frozen=True)
class ConfinedFolder(Folder):
    """A folder that refuses any file outside `root`. Its name in messages is relative to `root`."""

    root: str

    def __str__(self) -> str:
        return self.uri.removeprefix(self.root).lstrip("/") or self.root.rpartition("/")[2]

    def __truediv__(self, name: str) -> ConfinedFolder:
        return ConfinedFolder(f"{self.uri}/{name}", self.root)

    def path(self, name: str = "") -> str:
        path = super().path(name)
        if not self.is_local:
            return path
        with suppress(OSError, RuntimeError):  # a loop of links
            if (target := Path(path).resolve()).is_relative_to(self.root):
                return str(target)
        raise DatasetError(f"{self / name} is a link that leads out of the served folder.")

    def entries(self) -> list[fs.FileInfo]:
        """List the folder. A file whose name is not UTF-8 is skipped, and the others are kept."""
        with self._explained("list", ""):
            selector, named = fs.FileSelector(self.path(), allow_not_found=True), {}
            for entry in self.filesystem.get_file_info(selector):
                with suppress(UnicodeError):
                    named[entry.base_name] = entry
        return [named[name] for name in sorted(named)]

    def entry(self, name: str) -> fs.FileInfo:
        with self._explained("look for", name):
            return self.filesystem.get_file_info(self.path(name))

    def open(self, name: str) -> pa.NativeFile:
        if self.is_local and not self.has(name):  # opening a pipe would wait for ever
            raise DatasetError(f"Cannot read {self / name}: there is no such file.")
        return super().open(name)


class Catalog:
    """The served folders, each named by its path under the root. Every call looks afresh."""

    def __init__(self, root: Location) -> None:
        uri = Folder.at(root).uri
        self.root = ConfinedFolder(uri, uri)
        if self.root.is_local and not Path(uri).is_dir():
            raise DatasetError(f"There is no folder {uri}. Name the one that holds your datasets.")
        self.root.names()  # This refuses a bucket that cannot be read, before serving begins.

    def find(self, kind: str, name: str) -> ConfinedFolder:
        """Return the folder of the dataset, model or campaign with this name."""
        parts = name.removesuffix("/").split("/")
        places = [self.root] if parts == [str(self.root)] else []
        if len(parts) <= MAX_DEPTH and all(map(_is_listed, parts)):
            places.append(self.root / "/".join(parts))
        for place in places:
            # On disk, an unusable name or link counts as absent. A bucket's errors are reported.
            with suppress(DatasetError) if place.is_local else nullcontext():
                if place.has(MARKERS[kind]):
                    return place
        raise NotFound(f"There is no {kind} named {name!r:.200}. /api/{kind}s lists them.")

    def describe(self, kind: str, one: Callable[[ConfinedFolder], dict[str, Any]]) -> list[Any]:
        """Describe each folder of a kind with `one`. A damaged one gets an `error` instead."""
        found = []
        for folder in sorted(self._walk(MARKERS[kind]), key=str):
            try:
                with reporting_damage(folder):
                    found.append({"name": str(folder)} | one(folder))
            except MetafarmError as error:
                found.append({"name": str(folder), "error": str(error)})
        return found

    def _walk(self, marker: str) -> Iterator[ConfinedFolder]:
        queue = deque([(self.root, 0)])
        while queue:
            folder, depth = queue.popleft()
            try:
                entries = {entry.base_name: entry.type for entry in folder.entries()}
            except DatasetError:
                continue
            if marker in entries:
                yield folder
            if METADATA in entries or depth == MAX_DEPTH:
                continue
            for name, kind in entries.items():
                inner = folder / name
                # Links are not followed: a target inside the root is found anyway.
                if kind == fs.FileType.Directory and _is_listed(name) and not _is_link(inner):
                    queue.append((inner, depth + 1))


@contextmanager
def reporting_damage(folder: Folder) -> Iterator[None]:
    """Report an error that malformed metadata causes in the block as damage to `folder`."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise DatasetError(
            f"The metadata of {folder} is damaged ({cause}). Restore it from a copy."
        ) from None


def _is_listed(name: str) -> bool:
    return bool(name) and name[0] not in "._" and name.isprintable() and "\\" not in name


def _is_link(folder: Folder) -> bool:
    return folder.is_local and Path(folder.uri).is_symlink()
