"""Checks every request before it is routed: its token or its Host header, and its size."""

import secrets
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from metafarm.dataset.remote import TOKEN, is_loopback

MAX_URL_BYTES, MAX_BODY_BYTES = 8192, 1 << 20
HEADERS = {"X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer"}


def refusal(status: int, message: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"error": message.encode(errors="replace").decode()}, status, headers)


class Guard:
    """ASGI middleware that refuses what is not allowed, and adds safety headers to answers."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self.app, self.token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        answer = None
        if scope["type"] == "http":
            request = Request(scope)
            answer = self._admit(request) or _limit(request)
        await (answer or self.app)(scope, receive, send_with_headers)

    def _admit(self, request: Request) -> Response | None:
        """Return None if the request may go on, or else the answer to send in its place."""
        if not self.token:
            # This stops DNS rebinding, where another site points its own name at this machine.
            if is_loopback(_host(request)):
                return None
            return refusal(400, "The Host header must name loopback. Any other host needs a token.")
        # Cookies are shared by all ports of a host, and each server has its own token.
        cookie = f"metafarm-{(request.scope.get('server') or ('', 0))[1]}"
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        offered = (
            bearer if scheme.lower() == "bearer" else "",
            request.query_params.get("token", ""),
            request.cookies.get(cookie, ""),
        )
        if not any(secrets.compare_digest(o.encode(), self.token.encode()) for o in offered):
            return refusal(
                401,
                f"This server needs its token. Set {TOKEN}, send `Authorization: Bearer TOKEN`, "
                "or add ?token=TOKEN to the URL.",
                {"WWW-Authenticate": "Bearer"},
            )
        if request.scope["path"] == "/" and "token" in request.query_params:
            page = RedirectResponse("./", 303)  # This takes the token out of the address bar.
            page.set_cookie(cookie, self.token, httponly=True, samesite="lax")
            return page
        return None


def _host(request: Request) -> str:
    try:
        address = urlsplit(f"//{(host := request.headers.get('host', ''))}")
        return (address.hostname or "") if address.netloc == host and "@" not in host else ""
    except ValueError:
        return ""


def _limit(request: Request) -> Response | None:
    if request.method not in ("GET", "HEAD", "POST"):
        return refusal(405, "This server is read-only.", {"Allow": "GET, HEAD, POST"})
    if len(request.scope["path"]) + len(request.scope["query_string"]) > MAX_URL_BYTES:
        return refusal(414, f"The URL is longer than {MAX_URL_BYTES:,} bytes. Shorten it.")
    if "transfer-encoding" in request.headers:
        return refusal(411, "Send the body whole, with a Content-Length.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        return refusal(413, f"The body is larger than {MAX_BODY_BYTES >> 20} MB. Send it in parts.")
    return None
