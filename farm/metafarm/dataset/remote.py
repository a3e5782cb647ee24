"""A dataset's folder on a `metafarm serve` server, and the cache that keeps its shards."""

import ipaddress
import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import parse_qs, quote

import pyarrow as pa
from filelock import FileLock
from platformdirs import user_cache_path

from metafarm.common.storage import Folder
from metafarm.errors import DatasetError

if TYPE_CHECKING:
    import httpx2

TOKEN, CACHE = "METAFARM_TOKEN", "METAFARM_CACHE"
TIMEOUT_SECONDS = 120


def is_url(location: object) -> bool:
    return isinstance(location, str) and location.startswith(("http://", "https://"))


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass(frozen=True)
class Served(Folder):
    """A served dataset's folder, which can only be read.

    The token is kept apart from `uri`, so that it appears in no message and in no model's record.
    """

    token: str | None = field(default=None, repr=False)
    snapshot: str | None = None

    @staticmethod
    def from_url(url: str) -> Served:
        address, _, query = url.partition("?")
        if "/api/datasets/" not in address.rstrip("/"):
            raise DatasetError(
                f"{address} is not a dataset's URL. Write it as http://HOST:PORT/api/datasets/NAME."
            )
        given = {name: values[-1] for name, values in parse_qs(query).items()}
        token = given.get("token") or os.environ.get(TOKEN)
        return Served(address.rstrip("/"), token, given.get("snapshot"))

    @property
    def is_local(self) -> bool:
        return False

    def path(self, name: str = "") -> str:
        raise DatasetError(f"{self} is served read-only. Use a folder or s3://bucket/prefix.")

    @cached_property
    def row_counts(self) -> dict[str, int]:
        """The number of rows in each file, as it was when first asked for. Only shards have any."""
        try:
            files = json.loads(self._get("files"))["files"]
            return {file["name"]: file["num_rows"] for file in files}
        except (ValueError, KeyError, TypeError) as error:
            raise DatasetError(
                f"{self} did not answer as `metafarm serve` does ({error!r}). Check the address."
            ) from None

    def names(self) -> list[str]:
        return sorted(self.row_counts)

    def has(self, name: str) -> bool:
        return name in self.row_counts

    def read(self, name: str) -> bytes:
        return self._get(f"files/{quote(name)}")

    def read_cached(self, name: str, checked: Callable[[bytes], bytes]) -> bytes:
        """Return a shard from the local cache, and download it first if it is missing or damaged.

        `checked` returns the bytes that it is given, or raises a `DatasetError`. A shard's name
        holds its hash, so a copy that is intact is never out of date.
        """
        kept = Path(os.environ.get(CACHE) or user_cache_path("metafarm") / "shards").expanduser()
        try:
            # Of several workers on one machine that need a shard, only the first downloads it.
            with FileLock(kept / f".{name}.lock"):
                with suppress(FileNotFoundError, DatasetError):  # a copy may be incomplete
                    return checked((kept / name).read_bytes())
                (kept / name).write_bytes(data := checked(self.read(name)))
                return data
        except OSError as error:
            raise DatasetError(
                f"Cannot keep shards in {kept}: {error.strerror}. Set {CACHE} to another folder."
            ) from None

    def columns(self, names: Sequence[str], snapshot: str) -> pa.Table:
        """Fetch some columns of every row, without downloading the others."""
        listed = ",".join(f'"{name}"' for name in names)
        answer = self._get("rows", columns=listed, snapshot=snapshot, format="arrow")
        return pa.ipc.open_stream(answer).read_all().select(names)

    def _get(self, route: str, **query: str) -> bytes:
        import httpx2  # only here, so that opening a local dataset does not wait for it

        # The client leaves this header out when a redirect leads to another host.
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        try:
            url = httpx2.URL(f"{quote(self.uri, safe='%/:[]')}/{route}", params=query)
            answer = _client(is_loopback(url.host), os.getpid()).get(url, headers=headers)
        except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
            raise DatasetError(
                f"Cannot read {self}: {str(error).rstrip('.')}. Check that `metafarm serve` is "
                "running there, and that this machine can reach it."
            ) from None
        if answer.is_success:
            return answer.content
        cause = f"the server answered {answer.status_code} {answer.reason_phrase}."
        with suppress(ValueError, KeyError, TypeError):
            cause = answer.json()["error"]
        raise DatasetError(f"Cannot read {self}: {cause}")


@cache
def _client(loopback: bool, _process: int) -> httpx2.Client:
    """Return this process's client. One for loopback uses no proxy, which could not reach it."""
    import httpx2

    return httpx2.Client(timeout=TIMEOUT_SECONDS, follow_redirects=True, trust_env=not loopback)
