"""Refuses requests from other sites, for other hosts or of too great a size. It also sets the safety headers."""

from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bitfleet._console.config import Config
from bitfleet._console.web.addresses import is_own_host

SAFE_METHODS = "GET", "HEAD"
UPLOAD_PATH = "/api/models/upload"
_MAX_BODY_BYTES, _MAX_UPLOAD_BYTES = 1 << 17, 1 << 22
_MAX_HEAD_BYTES = 1 << 15
_HEADERS = {
    # Bars take their lengths from style attributes. Nothing else may be inline, or come from elsewhere.
    "Content-Security-Policy": "default-src 'self'; style-src-attr 'unsafe-inline'; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Guard:
    def __init__(self, app: ASGIApp, config: Config) -> None:
        self._app, self._config = app, config

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                is_static = scope["path"].startswith("/static/") and message["status"] == 200
                headers["Cache-Control"] = "max-age=31536000, immutable" if is_static else "no-store"
            await send(message)

        refusal = self._refusal(scope)
        await (PlainTextResponse(*refusal) if refusal else self._app)(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> tuple[str, int] | None:
        headers = Headers(scope=scope)
        if not is_own_host(self._config, headers.get("host", "")):
            return "The console does not answer to this name. To use it, set `url` in the console's settings.", 400
        if len(scope["query_string"]) + sum(len(name) + len(value) for name, value in headers.raw) > _MAX_HEAD_BYTES:
            return "The request's address and headers are too long.", 431
        if "transfer-encoding" in headers:
            return "A request must state its length.", 411
        limit = _MAX_UPLOAD_BYTES if scope["path"] == UPLOAD_PATH else _MAX_BODY_BYTES
        if int(headers.get("content-length", 0)) > limit:
            return f"This request may hold at most {limit:,} bytes.", 413
        if scope["method"] not in SAFE_METHODS and not self._is_same_origin(headers):
            return "Another site may not make this request.", 403
        return None

    def _is_same_origin(self, headers: Headers) -> bool:
        """A browser always says where such a request comes from. Another program need not, unless it uses a cookie."""
        if headers.get("sec-fetch-site", "same-origin") != "same-origin":
            return False
        if "origin" not in headers:
            return "cookie" not in headers or "authorization" in headers
        return headers["origin"].partition("://")[2] in (headers["host"], urlsplit(self._config.url or "//-").netloc)
