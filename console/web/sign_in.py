"""Signing in and out. A browser keeps its token in a signed cookie, and a program sends its own with each request."""

from urllib.parse import parse_qs

from starlette.responses import RedirectResponse, Response

from bitfleet._console.web.logins import Login
from bitfleet._console.web.rendering import render
from bitfleet._console.web.requests import Call, Route


def login_of(call: Call) -> Login | None:
    scheme, _, token = call.request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return _with_token(call, token.strip())
    return call.logins.with_cookie(call.request.session.get("login", ""))


def _with_token(call: Call, token: str) -> Login | None:
    return call.logins.with_token(token, call.request.client.host if call.request.client else "")


def _sign_in(call: Call) -> Response:
    """Takes a token in the address, or a token or a whole link in the form."""
    given = call.text("token") or parse_qs(call.body.decode(errors="replace")).get("token", [""])[0]
    if not given:
        return render(call, "login.html")
    if _with_token(call, token := given.rpartition("token=")[2].strip()) is None:
        return render(call, "login.html", 401, message="that link or token is wrong, or has been revoked")
    call.request.session["login"] = token  # and not the login's id, which anyone who reads the store could sign
    return RedirectResponse("/", 303)


def _sign_out(call: Call) -> Response:
    call.request.session.clear()
    return RedirectResponse("/login", 303)


ROUTES = [
    Route("GET", "/login", _sign_in, "public"),
    Route("POST", "/login", _sign_in, "public"),
    Route("POST", "/logout", _sign_out, "public"),
]
