"""The web server: it signs requests in, runs their handlers on a few threads, and turns errors into answers."""

import asyncio
import logging
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import orjson
import uvicorn
from starlette import routing
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.sessions import SessionMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.staticfiles import StaticFiles
from xstatic.pkg import roboto_fontface

from bitfleet._console.fleet import NotFoundError
from bitfleet._console.orders.desk import BrokerError
from bitfleet._console.site import Site
from bitfleet._console.store.database import StoreError
from bitfleet._console.web import api, pages, samples, sign_in, updates
from bitfleet._console.web.guard import SAFE_METHODS, UPLOAD_PATH, Guard
from bitfleet._console.web.logins import FAILURE_PERIOD_S, Logins, TooManyAttemptsError
from bitfleet._console.web.rendering import STATIC_FOLDER, STATIC_URL, render
from bitfleet._console.web.requests import Call, Route
from bitfleet._edge.errors import BitfleetError

_THREADS = 3  # each may hold several megabytes of windows
_SESSION_S = 30 * 86_400
_STATUSES = {NotFoundError: 404, TooManyAttemptsError: 429, StoreError: 503, BrokerError: 503}

ROUTES = [*pages.ROUTES, *api.ROUTES, *updates.ROUTES, *samples.ROUTES]
"""All that need a login."""


class WebServer:
    def __init__(self, site: Site, logins: Logins) -> None:
        self._site, self._logins, config = site, logins, site.config
        self._pool = ThreadPoolExecutor(_THREADS, "web")
        routes = [*sign_in.ROUTES, *ROUTES]
        app = Starlette(
            routes=[
                *(routing.Route(each.path, partial(self._serve, each), methods=[each.method]) for each in routes),
                routing.Mount(
                    f"{STATIC_URL}/fonts", StaticFiles(directory=Path(roboto_fontface.BASE_DIR, "fonts/roboto"))
                ),
                routing.Mount(STATIC_URL, StaticFiles(directory=STATIC_FOLDER)),
            ],
            middleware=[
                Middleware(
                    SessionMiddleware,
                    secret_key=site.database.random_setting("session_key", 32),
                    session_cookie=f"bitfleet-{site.id}",  # cookies do not tell ports apart
                    max_age=_SESSION_S,
                    https_only=bool(config.cert_file) or str(config.url).startswith("https:"),
                )
            ],
            exception_handlers={404: self._not_found},
        )
        # There is no access log, since a link's token is in its address.
        settings = uvicorn.Config(
            Guard(app, config), http="h11", ws="none", loop="asyncio", lifespan="off", interface="asgi3",
            log_config=None, access_log=False, server_header=False, proxy_headers=bool(config.url),
            limit_concurrency=500, timeout_graceful_shutdown=3,
            ssl_certfile=config.cert_file, ssl_keyfile=config.key_file,
        )  # fmt: skip
        logging.getLogger("uvicorn").setLevel(logging.ERROR)
        try:
            settings.load()
        except OSError as error:
            raise BitfleetError(f"cannot load the certificate {config.cert_file} and its key: {error}") from None
        self._server = uvicorn.Server(settings)

    def run(self, listener: socket.socket) -> None:
        with self._pool:
            self._server.run([listener])

    def stop(self) -> None:
        self._server.should_exit = True

    async def _serve(self, route: Route, request: Request) -> Response:
        call = Call(request, b"", self._site, self._logins, time.time())
        if route.path == UPLOAD_PATH:  # so large a body is read only from a login that may send it
            check = await self._on_pool(route._replace(handler=lambda _: None), call)
            if check.status_code != 200:
                return check
        try:
            call.body = await request.body()
        except ClientDisconnect:
            return Response(status_code=400)
        return await self._on_pool(route, call)

    async def _on_pool(self, route: Route, call: Call) -> Response:
        return await asyncio.get_running_loop().run_in_executor(self._pool, _answer, route, call)

    async def _not_found(self, request: Request, _error: Exception) -> Response:
        def refuse(_call: Call) -> None:
            raise NotFoundError("there is no such page")

        return await self._serve(Route("GET", "", refuse), request)


def _answer(route: Route, call: Call) -> Response:
    try:
        if route.access != "public":
            call.login = sign_in.login_of(call)
            if call.login is None:
                raise HTTPException(401, "sign in, or send a token as `Authorization: Bearer TOKEN`")
            if (route.access == "admin" or route.method not in SAFE_METHODS) and not call.login.is_admin:
                raise HTTPException(403, "this login is read-only")
        answer = route.handler(call)
        if route.access != "public" and route.method not in SAFE_METHODS:
            call.site.writes.commit()
        return answer if isinstance(answer, Response) else _json(answer or {})
    except HTTPException as error:
        return _error(call, error.status_code, error.detail)
    except BitfleetError as error:
        return _error(call, _STATUSES.get(type(error), 400), str(error))


def _json(value: object, status: int = 200) -> Response:
    return Response(orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY), status, media_type="application/json")


def _error(call: Call, status: int, text: str) -> Response:
    if call.request.scope["path"].startswith("/api/"):
        response = _json({"error": text}, status)
    elif call.login:
        response = render(call, "error.html", status, message=text)
    else:
        response = render(call, "login.html", status, message=None if status == 401 else text)
    if status == 429:
        response.headers["Retry-After"] = str(FAILURE_PERIOD_S)
    return response
