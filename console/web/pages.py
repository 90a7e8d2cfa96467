"""The pages. A browser asks for each again twice a second, and gets 304 unless something may have changed.

Such a refresh is marked as quick, except now and then. Its answer leaves out the parts that are slow to make, and the
browser keeps those that it has.
"""

from collections.abc import Callable
from datetime import date
from functools import wraps
from typing import Any

from starlette.responses import Response

from bitfleet._console.fleet import Series
from bitfleet._console.history import usual
from bitfleet._console.history.days import DAY, END_OF_TIME
from bitfleet._console.history.reader import Day, History
from bitfleet._console.samples import stored
from bitfleet._console.teaching.annotations import MAX_LABEL_LENGTH
from bitfleet._console.teaching.episodes import MAX_LISTED
from bitfleet._console.web import order_list, queries
from bitfleet._console.web.fleet_list import alarms_by_device, describe, list_fleet
from bitfleet._console.web.rendering import render
from bitfleet._console.web.requests import Call, Route
from bitfleet._edge.errors import BitfleetError

PER_PAGE = 50
_LISTED, _DEVICE_ORDERS = 10, 4
_CHART_DAYS = 14
_STALE_S = 2  # times such as "5 s ago" change by themselves


def live(page: Callable[[Call], Response]) -> Callable[[Call], Response]:
    @wraps(page)
    def answer(call: Call) -> Response:
        is_teaching = (progress := call.site.models.progress) and not progress.error
        revision = call.site.writes.revision + call.site.orders.revision
        tag = f'"{revision}-{call.now if is_teaching else call.now // _STALE_S}"'
        response = Response(status_code=304) if call.request.headers.get("if-none-match") == tag else page(call)
        response.headers["ETag"] = tag
        return response

    return answer


def _fleet(call: Call) -> Response:
    page = call.page()
    fleet = list_fleet(call, (page - 1) * PER_PAGE, PER_PAGE)
    with call.site.lock:
        gateways = dict(call.site.fleet.gateways)
    return render(call, "fleet.html", fleet=fleet, gateways=gateways, page=page, per_page=PER_PAGE)


def _device(call: Call) -> Response:
    site = call.site
    with site.lock:
        device = call.device()
        series = device.series_of(call.text("model")) if device.series else None
        described = describe(site.fleet, device, alarms_by_device(site).get(device.name, ()))
    return render(
        call,
        "device.html",
        device=described,
        series=series,
        events=queries.events(site, device, call.number("before", END_OF_TIME), _LISTED),
        annotations=queries.annotations(site, _LISTED, series.id) if series else [],
        days=_days(call, series) if series and not call.is_quick else None,
        orders=order_list.of_device(site, device.name, _DEVICE_ORDERS),
        samples=stored.count(site.database, device.name),
        is_in_episode=device.is_in_episode,
        listed=_LISTED,
        max_label_length=MAX_LABEL_LENGTH,
    )


def _days(call: Call, series: Series) -> dict[str, Any]:
    """The chosen day against the usual, and the fortnight that it lies in. By default it is the last whole day."""
    history = History(call.site.database, [series.id])
    calendar = history.calendar
    today = calendar.day_of(call.now)
    try:
        chosen = min(max(date.fromisoformat(call.text("day") or str(today - DAY)), date(1971, 1, 1)), today)
    except ValueError:
        raise BitfleetError("day must be a date, such as 2027-03-01") from None
    last = today - (today - chosen).days // _CHART_DAYS * _CHART_DAYS * DAY
    shown = [last - number * DAY for number in reversed(range(_CHART_DAYS))]
    days = history.days(series.id, calendar.start_of(shown[0] - usual.PAST), calendar.start_of(last + DAY))
    by_date = {day: Day(day, calendar.length_s(day)) for day in shown} | {day.date: day for day in days}
    if not call.text("day") and not by_date[chosen].seconds:
        chosen = today
    return {
        "shown": [by_date[day] for day in shown],
        "chosen": by_date[chosen],
        "today": today,
        "usual": {day: usual.compare(by_date[day], days) if day < today else {} for day in shown},
        "earlier": chosen - _CHART_DAYS * DAY,
        "later": chosen + _CHART_DAYS * DAY if last < today else None,
        "label": history.label,
        "min_days": usual.MIN_DAYS,
    }


def _alarms(call: Call) -> Response:
    site, page = call.site, call.page()
    alarms, closed, rules = queries.open_alarms(site), queries.closed_alarms(site, _LISTED), queries.rules(site)
    with site.lock:
        labels = sorted({*site.fleet.labels, *site.models.classes})[:MAX_LISTED]
    return render(
        call, "alarms.html", alarms=alarms, closed=closed, rules=rules, labels=labels, page=page, per_page=PER_PAGE
    )


def _episodes(call: Call) -> Response:
    return render(
        call,
        "episodes.html",
        groups=None if call.is_quick else queries.episode_groups(call.site),
        annotations=queries.annotations(call.site, PER_PAGE),
        max_listed=MAX_LISTED,
        max_label_length=MAX_LABEL_LENGTH,
    )


def _models(call: Call) -> Response:
    return render(call, "models.html", models=queries.models(call.site))


def _access(call: Call) -> Response:
    return render(call, "access.html", logins=call.logins.all() if call.who.is_admin else [])


ROUTES = [
    Route("GET", "/", live(_fleet)),
    Route("GET", "/device", live(_device)),
    Route("GET", "/alarms", live(_alarms)),
    Route("GET", "/episodes", live(_episodes)),
    Route("GET", "/models", live(_models)),
    Route("GET", "/access", live(_access)),
]
