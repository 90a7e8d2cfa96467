"""The HTTP API, as docs/console-reference.md specifies it. `updates` and `samples` have their own parts of it."""

from dataclasses import dataclass

from starlette.responses import Response, StreamingResponse

from bitfleet._console.alarms.rules import Rule
from bitfleet._console.fleet import NotFoundError
from bitfleet._console.history.days import DAY_S, END_OF_TIME
from bitfleet._console.history.export import Export
from bitfleet._console.history.reader import History
from bitfleet._console.history.timeline import timeline
from bitfleet._console.teaching.annotations import Stretch
from bitfleet._console.teaching.episodes import MAX_LISTED
from bitfleet._console.web import queries
from bitfleet._console.web.fleet_list import alarms_by_device, describe, list_fleet
from bitfleet._console.web.logins import Role
from bitfleet._console.web.requests import Call, Route
from bitfleet._edge.errors import BitfleetError

_MAX_COLUMNS = 2000


@dataclass(frozen=True)
class _Acknowledgement:
    ids: tuple[int, ...] = ()
    up_to: int = 0  # every alarm up to this id, so that "all" leaves out one that its sender has not seen


@dataclass(frozen=True)
class _Labelling:
    stretches: tuple[Stretch, ...] = ()
    label: str | None = None
    normal: bool = False


@dataclass(frozen=True)
class _ModelName:
    model: str


@dataclass(frozen=True)
class _ModelVersion:
    model: str
    version: str


@dataclass(frozen=True)
class _NewLogin:
    name: str
    role: Role = "viewer"


def _status(call: Call) -> object:
    site = call.site
    with site.lock:
        gateways = {name: "online" if status.online else "offline" for name, status in site.fleet.gateways.items()}
    problems = list(filter(None, site.problems.values()))
    return {"role": call.who.role, "time_zone": site.calendar.zone.key, "problems": problems, "gateways": gateways}


def _devices(call: Call) -> object:
    listed = list_fleet(call, call.offset(), call.limit())
    return {"total": listed.total, "devices": listed.devices}


def _device(call: Call) -> object:
    with call.site.lock:
        device = call.device()
        return describe(call.site.fleet, device, alarms_by_device(call.site).get(device.name, ()))


def _events(call: Call) -> object:
    return {"events": queries.events(call.site, call.device(), call.number("before", END_OF_TIME), call.limit())}


def _timeline(call: Call) -> object:
    with call.site.lock:
        series = call.device().series_of(call.text("model"))
    end = call.number("end", call.now)
    if (start := call.number("start", max(end - DAY_S, 0))) >= end:
        raise BitfleetError("start must be before end")
    columns = int(call.number("columns", 300, 1, _MAX_COLUMNS))
    return timeline(History(call.site.database, [series.id]), series.id, start, end, columns)


def _history(call: Call) -> Response:
    export = Export(call.site.database, call.text("device"), call.text("since"), call.text("until"))
    detail = call.text("detail") in ("1", "true")
    if call.text("format") in (None, "json"):
        return StreamingResponse(export.as_json(detail=detail), media_type="application/json")
    if call.text("format") != "csv":
        raise BitfleetError("format must be json or csv")
    headers = {"Content-Disposition": f'attachment; filename="{"windows" if detail else "daily-totals"}.csv"'}
    return StreamingResponse(export.as_csv(detail=detail), media_type="text/csv", headers=headers)


def _alarms(call: Call) -> object:
    return {"open": queries.open_alarms(call.site), "closed": queries.closed_alarms(call.site, call.limit())}


def _acknowledge(call: Call) -> object:
    wanted, alarms = call.json(_Acknowledgement), call.site.alarms
    with call.site.lock:
        chosen = [alarm for alarm in alarms.open if alarm.id <= wanted.up_to or alarm.id in wanted.ids]
        for alarm in chosen:
            alarms.acknowledge(alarm, call.who.name, call.now)
    if not chosen:
        raise NotFoundError("no such alarm is open")
    return {"acknowledged": len(chosen)}


def _set_rule(call: Call) -> object:
    rule, number = call.json(Rule), call.path_id() if call.request.path_params else None
    with call.site.lock:
        return {"id": call.site.alarms.set_rule(number, rule, call.now)}


def _delete_rule(call: Call) -> None:
    with call.site.lock:
        call.site.alarms.delete_rule(call.path_id(), call.now)


def _send_test_message(call: Call) -> None:
    if not call.site.delivery.targets:
        raise BitfleetError("the console's settings have no [[notify]], so there is nowhere to send it")
    with call.site.lock:
        call.site.delivery.send("A test from bitfleet", "Alarms will reach you here.", "info", call.now)


def _annotate(call: Call) -> object:
    wanted = call.json(_Labelling)
    if not 0 < len(wanted.stretches) <= MAX_LISTED:
        raise BitfleetError(f"choose 1 to {MAX_LISTED} stretches")
    if wanted.normal == (wanted.label is not None):
        raise BitfleetError("give a label, or mark the stretches as normal")
    return {"windows": call.site.annotations.add(wanted.stretches, wanted.label, call.site.models.classes)}


def _make_live(call: Call) -> None:
    wanted = call.json(_ModelVersion)
    call.site.models.make_live(wanted.model, wanted.version)


def _add_login(call: Call) -> object:
    wanted = call.json(_NewLogin)
    return {"token": call.logins.add(wanted.name, wanted.role)}


def _revoke_login(call: Call) -> None:
    if (login_id := call.request.path_params["id"]) == call.who.id:
        raise BitfleetError("you cannot revoke the login that you are using")
    call.logins.revoke(login_id)


ROUTES = [
    Route("GET", "/api/status", _status),
    Route("GET", "/api/devices", _devices),
    Route("GET", "/api/device", _device),
    Route("GET", "/api/events", _events),
    Route("GET", "/api/timeline", _timeline),
    Route("GET", "/api/history", _history),
    Route("GET", "/api/alarms", _alarms),
    Route("POST", "/api/alarms/acknowledge", _acknowledge),
    Route("POST", "/api/alarms/test", _send_test_message),
    Route("GET", "/api/rules", lambda call: {"rules": queries.rules(call.site)}),
    Route("POST", "/api/rules", _set_rule),
    Route("PUT", "/api/rules/{id:int}", _set_rule),
    Route("DELETE", "/api/rules/{id:int}", _delete_rule),
    Route("GET", "/api/episodes", lambda call: {"groups": queries.episode_groups(call.site)}),
    Route("GET", "/api/annotations", lambda call: {"annotations": queries.annotations(call.site, call.limit())}),
    Route("POST", "/api/annotations", _annotate),
    Route("DELETE", "/api/annotations/{id:int}", lambda call: call.site.annotations.remove(call.path_id())),
    Route("GET", "/api/models", lambda call: {"models": queries.models(call.site)}),
    Route("POST", "/api/models/teach", lambda call: call.site.models.teach(call.json(_ModelName).model)),
    Route("POST", "/api/models/discard", lambda call: call.site.models.discard(call.json(_ModelName).model)),
    Route("POST", "/api/models/use", _make_live),
    Route("GET", "/api/logins", lambda call: {"logins": call.logins.all()}, "admin"),
    Route("POST", "/api/logins", _add_login),
    Route("DELETE", "/api/logins/{id}", _revoke_login),
]
