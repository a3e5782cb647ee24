"""A dataset's folder on a `metafarm serve` server, and the cache that keeps its shards."""

import ipaddress
import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import parse_qs, quote, urlencode, urlsplit
from urllib.request import OpenerDirector, ProxyHandler, Request, build_opener

import pyarrow as pa
from filelock import FileLock
from platformdirs import user_cache_path

from metafarm.common.errors import DatasetError
from metafarm.common.storage import Folder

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
    """It can only be read. `uri` never holds the token, so messages and models do not either."""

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
        """Of every file, as they stood when first asked for. Only shards have rows."""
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
        """A shard's name holds its hash, so a copy that is intact is never out of date."""
        kept = Path(os.environ.get(CACHE) or user_cache_path("metafarm") / "shards").expanduser()
        try:
            # Of several workers on one machine that need a shard, only the first downloads it.
            with FileLock(kept / f".{name}.lock"):
                with suppress(FileNotFoundError, DatasetError):  # which a write cut short gives
                    return checked((kept / name).read_bytes())
                (kept / name).write_bytes(data := checked(self.read(name)))
                return data
        except OSError as error:
            raise DatasetError(
                f"Cannot keep shards in {kept}: {error.strerror}. Set {CACHE} to another folder."
            ) from None

    def columns(self, names: Sequence[str], snapshot: str) -> pa.Table:
        """Some columns of every row, without downloading the others."""
        listed = ",".join(f'"{name}"' for name in names)
        answer = self._get("rows", columns=listed, snapshot=snapshot, format="arrow")
        return pa.ipc.open_stream(answer).read_all().select(names)

    def _get(self, route: str, **query: str) -> bytes:
        try:
            request = Request(f"{quote(self.uri, safe='%/:[]')}/{route}?{urlencode(query)}")
            if self.token:  # a redirect must not carry it to another host
                request.add_unredirected_header("Authorization", f"Bearer {self.token}")
            direct = is_loopback(urlsplit(self.uri).hostname or "")
            with _opener(direct).open(request, timeout=TIMEOUT_SECONDS) as answer:
                return answer.read()
        except HTTPError as error:
            cause = f"the server answered {error.code} {error.reason}."
            with error, suppress(ValueError, KeyError, TypeError):
                cause = json.load(error)["error"]
            raise DatasetError(f"Cannot read {self}: {cause}") from None
        except (OSError, HTTPException, ValueError) as error:
            raise DatasetError(
                f"Cannot read {self}: {getattr(error, 'reason', error)}. Check that "
                "`metafarm serve` is running there, and that this machine can reach it."
            ) from None


@cache
def _opener(direct: bool) -> OpenerDirector:
    """A proxy could not reach this machine's loopback."""
    return build_opener(ProxyHandler({} if direct else None))
