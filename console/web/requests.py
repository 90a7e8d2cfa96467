"""A request as the pages and the API see it: who asks, for what, and when."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

import orjson
from starlette.requests import Request
from starlette.responses import Response

from bitfleet._console.fleet import Device, NotFoundError
from bitfleet._console.history.days import END_OF_TIME
from bitfleet._console.payloads import text
from bitfleet._console.site import Site
from bitfleet._console.web.logins import Login, Logins
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.service.settings import from_table

T = TypeVar("T")

MAX_ITEMS = 1000


@dataclass
class Call:
    request: Request
    body: bytes
    site: Site
    logins: Logins
    now: float
    login: Login | None = None

    def text(self, name: str) -> str | None:
        """A parameter of the address, unless it is absent or empty."""
        return text(self.request.query_params.get(name, "")) or None

    def number(self, name: str, default: float, low: float = 0, high: float = END_OF_TIME) -> float:
        try:
            value = float(self.text(name) or default)
        except ValueError:
            value = math.nan
        if not low <= value <= high:
            raise BitfleetError(f"{name} must be a number from {low:.0f} to {high:.0f}")
        return value

    def limit(self) -> int:
        return int(self.number("limit", 100, 1, MAX_ITEMS))

    def offset(self) -> int:
        return int(self.number("offset", 0))

    def page(self) -> int:
        return int(self.number("page", 1, 1))

    @property
    def is_quick(self) -> bool:
        """Whether this is a page's refresh, which may leave out the slow parts."""
        return "x-quick" in self.request.headers

    def path_id(self) -> int:
        if (number := int(self.request.path_params["id"])) >= 1 << 31:
            raise NotFoundError(f"nothing has the id {number}")
        return number

    def device(self) -> Device:
        if (name := self.text("device")) is None:
            raise BitfleetError("name a device, as in ?device=pump-1")
        return self.site.fleet.find(name)

    def json(self, schema: type[T]) -> T:
        """The body, checked against a dataclass."""
        return from_table(self.table(), schema)

    def table(self) -> dict[str, Any]:
        try:
            table = orjson.loads(self.body or b"{}")
        except ValueError:
            table = None
        if not isinstance(table, dict):
            raise BitfleetError("the body must be a JSON object")
        return table

    @property
    def who(self) -> Login:
        assert self.login, "only a public route is called without a login"
        return self.login


class Route(NamedTuple):
    """A handler returns a response, or a value to send as JSON. Only an administrator may use a method but GET."""

    method: str
    path: str
    handler: Callable[[Call], Response | object]
    access: Literal["public", "viewer", "admin"] = "viewer"
