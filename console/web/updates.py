"""The pages and the API for giving orders and following them."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from starlette.responses import Response

from bitfleet._console.orders import giving
from bitfleet._console.orders.drafts import DEFAULT_WINDOWS, Draft, common_bounds, draft, matching
from bitfleet._console.web import order_list
from bitfleet._console.web.fleet_list import versions_in_use
from bitfleet._console.web.guard import UPLOAD_PATH
from bitfleet._console.web.pages import PER_PAGE, live
from bitfleet._console.web.rendering import render
from bitfleet._console.web.requests import Call, Route
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.link.orders import MAX_SAMPLE_WINDOWS, OrderKind
from bitfleet._edge.service.settings import Between, from_table

_ORDERS_PER_PAGE = 10
_TEXT_FIELDS = "kind", "devices", "model", "version", "send", "signature"


@dataclass(frozen=True)
class _Audience:
    """The fields that every kind of order has."""

    kind: OrderKind
    devices: str


@dataclass(frozen=True)
class _Amendment:
    state: Literal["cancelled", "running", "reversed"]


@dataclass(frozen=True)
class _Wish:
    device: str
    windows: Annotated[int, Between(0, MAX_SAMPLE_WINDOWS)]


def _draft(call: Call, fields: dict[str, Any]) -> Draft:
    audience = from_table({key: fields.get(key) for key in ("kind", "devices")}, _Audience)
    wanted = {key: value for key, value in fields.items() if key not in ("kind", "devices")}
    return draft(call.site, audience.kind, audience.devices.strip(), wanted, call.now)


def _fields_in_address(call: Call) -> dict[str, Any]:
    fields: dict[str, Any] = {name: value for name, value in call.request.query_params.items() if value}
    for name in fields.keys() - _TEXT_FIELDS:
        with suppress(ValueError):  # text is left as it is, for the order's own check to name
            value = float(fields[name])
            fields[name] = int(value) if value.is_integer() else value
    return fields | {name: True for name in ("encoder_only", "renamed_channels") if fields.get(name) == "true"}


def _give(call: Call) -> object:
    call.site.models.refresh()
    placed = _draft(call, call.table()).placed
    giving.give(call.site, placed, call.now)
    return {"id": placed.order.id}


def _amend(call: Call) -> None:
    call.site.models.refresh()
    giving.amend(call.site, call.request.path_params["id"], call.json(_Amendment).state, call.now)


def _wish(call: Call) -> None:
    wanted = call.json(_Wish)
    giving.wish(call.site, call.site.fleet.find(wanted.device), wanted.windows, call.now)


def _upload(call: Call) -> object:
    return {"version": call.site.models.upload(call.text("model") or "", call.body)}


def _details(call: Call, offset: int, limit: int) -> dict[str, Any]:
    if (order_id := call.text("id")) is None:
        raise BitfleetError("name an order, as in ?id=7c01d9e2")
    return order_list.details(call.site, order_id, call.text("state"), offset, limit)


def _updates_page(call: Call) -> Response:
    page = call.page()
    orders = order_list.newest(call.site, (page - 1) * _ORDERS_PER_PAGE, _ORDERS_PER_PAGE)
    versions = versions_in_use(call.site)
    return render(call, "updates.html", **orders, versions=versions, page=page, per_page=_ORDERS_PER_PAGE)


def _order_page(call: Call) -> Response:
    order = _details(call, (call.page() - 1) * PER_PAGE, PER_PAGE)
    return render(call, "order.html", order=order, page=call.page(), per_page=PER_PAGE)


def _new_order_page(call: Call) -> Response:
    """The form keeps its fields in the address, so each refresh gives the cost of what it holds."""
    models, fields = call.site.models, {"kind": "rollout", "devices": "*"} | _fields_in_address(call)
    names, choices, cost, obstacle = [name for name in models.files if models.live_version(name)], [], None, None
    from_table({"kind": fields["kind"], "devices": fields["devices"]}, _Audience)
    if fields["kind"] == "rollout" and names:
        choices = models.choices(fields.setdefault("model", names[0]))
        fields.setdefault("version", choices[0]["version"] if choices else None)
    elif fields["kind"] == "samples":
        fields.setdefault("windows", DEFAULT_WINDOWS)
    try:
        cost = _draft(call, fields).cost
    except BitfleetError as error:
        obstacle = str(error)
    bounds = common_bounds(matching(call.site, fields["devices"].strip())) if fields["kind"] == "settings" else {}
    return render(
        call, "new_order.html", fields=fields, names=names, choices=choices, cost=cost, obstacle=obstacle, bounds=bounds
    )


ROUTES = [
    Route("GET", "/updates", live(_updates_page)),
    Route("GET", "/order", live(_order_page)),
    Route("GET", "/new-order", live(_new_order_page)),
    Route("GET", "/api/versions", lambda call: versions_in_use(call.site)),
    Route("GET", "/api/orders", lambda call: order_list.newest(call.site, call.offset(), call.limit())),
    Route("GET", "/api/order", lambda call: _details(call, call.offset(), call.limit())),
    Route("GET", "/api/cost", lambda call: _draft(call, _fields_in_address(call)).cost._asdict()),
    Route("POST", "/api/orders", _give),
    Route("PUT", "/api/orders/{id}", _amend),
    Route("POST", "/api/wishes", _wish),
    Route("POST", UPLOAD_PATH, _upload),
]
