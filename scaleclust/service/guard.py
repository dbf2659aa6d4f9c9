"""What every request passes first: the token, the origin, and the limit on its size."""

import base64
import binascii
import hmac
import ipaddress
from typing import Any
from urllib.parse import urlsplit

from fastapi import HTTPException, Request
from fastapi.responses import JSONResponse

MOST_BODY_BYTES = 65536
OPEN_PATHS = ("/healthz", "/readyz", "/metrics", "/openapi.json")
_READING = ("GET", "HEAD")
_TOO_LARGE = f"The request is over the limit of {MOST_BODY_BYTES:,} bytes."


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class Guard:
    def __init__(self, app: Any, tokens: list[bytes]) -> None:
        self._app, self._tokens = app, tokens

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "http" and (refusal := self._refusal(Request(scope))):
            await refusal(scope, receive, send)
            return
        received = 0

        async def receive_within_limit() -> Any:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MOST_BODY_BYTES:
                raise HTTPException(413, _TOO_LARGE)
            return message

        await self._app(scope, receive_within_limit, send)

    def _refusal(self, request: Request) -> JSONResponse | None:
        headers, is_reading = request.headers, request.method in _READING
        host = headers.get("host", "")
        # A foreign page can point its own name at loopback, and would then be of the same origin.
        if not self._tokens and not is_loopback(_parts(f"//{host}").hostname):
            return _refuse(403, "With no token, the service answers only to localhost.")
        if not is_reading and "origin" in headers and _parts(headers["origin"]).netloc != host:
            return _refuse(403, "A web page from another origin cannot change jobs.")
        is_open = not self._tokens or request.scope["path"] in OPEN_PATHS
        if not (is_open or self._is_authorised(headers.get("authorization", ""), is_reading)):
            is_browser = is_reading and "text/html" in headers.get("accept", "")
            challenge = 'Basic realm="Any name, and the token"' if is_browser else "Bearer"
            return _refuse(
                401,
                "A valid token is needed. Set SCALECLUST_TOKEN.",
                {"WWW-Authenticate": challenge},
            )
        length = headers.get("content-length", "")
        if length.isdecimal() and int(length) > MOST_BODY_BYTES:
            return _refuse(413, _TOO_LARGE)
        return None

    def _is_authorised(self, authorization: str, is_reading: bool) -> bool:
        """A browser sends the token as a password, unasked, so that form may only read."""
        scheme, _, credentials = authorization.partition(" ")
        given = credentials.strip().encode("latin-1")
        if scheme.lower() == "basic" and is_reading:
            try:
                given = base64.b64decode(given).partition(b":")[2]
            except binascii.Error:
                return False
        elif scheme.lower() != "bearer":
            return False
        return sum(hmac.compare_digest(given, token) for token in self._tokens) > 0


def _parts(url: str) -> Any:
    try:
        return urlsplit(url)
    except ValueError:
        return urlsplit("")


def _refuse(status: int, reason: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"detail": reason}, status, headers)
