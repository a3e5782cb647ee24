"""Reads and writes a versioned JSON file, and upgrades one that an older release wrote."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import TypeAdapter, ValidationError

from metafarm.common.storage import Folder
from metafarm.errors import DatasetError

type Migration = Callable[[dict[str, Any]], dict[str, Any]]


@dataclass(frozen=True)
class Format[Content]:
    """One kind of JSON file that metafarm stores.

    A new key with a default needs no new version. For any other change, append a migration. That
    raises the version by one, so that older releases refuse the new files.

    Attributes:
        file: The file's name in its folder.
        content: The dataclass or `TypedDict` that describes the file.
        migrations: Functions that upgrade the file's JSON. The first takes version 1 to 2.
    """

    file: str
    content: type[Content]
    migrations: tuple[Migration, ...] = ()

    @property
    def version(self) -> int:
        return 1 + len(self.migrations)

    def read(self, folder: Folder) -> Content:
        """Read the file in `folder`. A damaged, foreign or newer file raises a `DatasetError`."""
        stored = folder.read_json(self.file, self.version)
        for migrate in self.migrations[stored["format_version"] - 1 :]:
            stored = migrate(stored)
        try:
            return self._adapter.validate_python(stored | self.stamp({}))
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            raise DatasetError(
                f"{folder / self.file} is damaged ({place:.80}: {first['msg']}). Restore it from "
                "a copy."
            ) from None

    def stamp(self, content: Mapping[str, Any]) -> dict[str, Any]:
        """Return `content` with this release's `format_version`, ready to be written."""
        return {"format_version": self.version, **content}

    @cached_property
    def _adapter(self) -> TypeAdapter[Content]:
        return TypeAdapter(self.content)
