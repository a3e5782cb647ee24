"""Builds the web application from the API's routes and the explorer's page, and serves it."""

import logging
import re
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

import anyio.to_thread
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from metafarm.common.storage import Location
from metafarm.common.threads import in_background
from metafarm.dataset.reader import UnknownSnapshot
from metafarm.dataset.remote import TOKEN, is_loopback
from metafarm.errors import DatasetError, InputError, MetafarmError, SetupError
from metafarm.server import campaigns, datasets, models
from metafarm.server.catalog import Catalog, NotFound
from metafarm.server.guard import Guard, refusal

PAGE = Path(__file__).parent / "page"
# This policy lets the page run no inline script and reach no other host. It allows inline styles
# because Plotly needs them.
POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
THREADS = 8  # requests that are worked on at once; with the limits on each, this bounds memory

log = logging.getLogger(__name__)


def serve(
    root: Location, *, host: str = "127.0.0.1", port: int = 8000, token: str | None = None
) -> None:
    """Serve a folder's datasets, models and campaigns, read-only, until interrupted.

    Args:
        root: The folder to serve, or s3://bucket/prefix.
        host: The address to listen on. Any but this machine's loopback needs a token.
        port: The port to listen on. With 0, a free one is chosen.
        token: A secret of 16 or more characters, which every request must then carry.
    """
    if not token and not is_loopback(host):
        raise InputError(
            f"Other machines could reach {host or 'that address'}, so it needs a token. Set "
            f"{TOKEN} to a secret, such as the output of `openssl rand -hex 16`."
        )
    app = create_app(root, token)
    ipv6 = ":" in host
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ipv6 else socket.AF_INET
        )
    except OSError as error:
        raise SetupError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another --port."
        ) from None
    # Small answers would otherwise wait 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    url = f"http://{f'[{host}]' if ipv6 else host}:{listener.getsockname()[1]}"
    log.info("Explorer: %s/%s  API: %s/docs", url, "?token=TOKEN" if token else "", url)
    # Requests are not logged, because a URL may hold the token.
    config = uvicorn.Config(
        app, log_level="warning", access_log=False, ws="none", timeout_graceful_shutdown=3
    )
    server = uvicorn.Server(config)
    with listener:
        # The server gets its own thread, since a notebook's thread already runs an event loop.
        running = in_background(lambda: server.run([listener]))
        with suppress(KeyboardInterrupt):
            running.result()
        server.should_exit = True
        running.result()


def create_app(root: Location, token: str | None = None) -> FastAPI:
    """Build the ASGI application that `serve` runs.

    Args:
        root: The folder to serve, or s3://bucket/prefix.
        token: A secret that every request must carry. Without one, only requests that are
            addressed to this machine's loopback are answered.
    """
    if token and not re.fullmatch(r"[\w.~-]{16,}", token, re.ASCII):
        raise InputError("A token must be 16 or more letters, digits, or any of _ . ~ -")
    app = FastAPIOffline(
        title="metafarm",
        summary="Metasurface datasets, models and campaigns, read-only.",
        version=version("metafarm"),
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        lifespan=_limit_threads,
    )
    app.state.catalog = Catalog(root)
    app.add_middleware(Guard, token=token)
    for module in (datasets, models, campaigns):
        app.include_router(module.router)
    for kind in (MetafarmError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _error_response)

    @app.get("/", include_in_schema=False)
    def explorer() -> Response:
        return FileResponse(PAGE / "index.html", headers={"Content-Security-Policy": POLICY})

    @app.get("/page/plotly.js", include_in_schema=False)
    def plotly() -> Response:
        bundle = files("plotly") / "package_data" / "plotly.min.js"
        return FileResponse(str(bundle), headers={"Cache-Control": "private, max-age=86400"})

    app.mount("/page", StaticFiles(directory=PAGE))
    return app


@asynccontextmanager
async def _limit_threads(_app: FastAPI) -> AsyncIterator[None]:
    anyio.to_thread.current_default_thread_limiter().total_tokens = THREADS
    yield


async def _error_response(_request: Request, error: Exception) -> Response:
    """Turn any expected error into the API's one form of refusal, with a fitting status."""
    if isinstance(error, HTTPException):
        return refusal(error.status_code, error.detail, dict(error.headers or {}))
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        return refusal(422, f"{place:.200}: {first['msg'].removeprefix('Value error, ')}.")
    if isinstance(error, NotFound | UnknownSnapshot):
        return refusal(404, str(error))
    return refusal(409 if isinstance(error, DatasetError) else 422, str(error))
