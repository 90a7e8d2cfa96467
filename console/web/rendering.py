"""Renders the templates. Every value is escaped, so names and labels stay text."""

import zlib
from functools import cache
from pathlib import Path
from typing import Any, get_args
from urllib.parse import urlencode

from heroicons.jinja import heroicon_outline
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from starlette.responses import HTMLResponse, Response

from bitfleet import __version__
from bitfleet._console.alarms.rules import KINDS, LOW_BATTERY
from bitfleet._console.history.days import DAY
from bitfleet._console.history.windows import RESERVED_LABELS
from bitfleet._console.orders.drafts import DEFAULT_WINDOWS, pattern_for
from bitfleet._console.phrases import duration
from bitfleet._console.web.requests import Call
from bitfleet._edge.link import orders

STATIC_FOLDER = Path(__file__).with_name("static")
STATIC_URL = f"/static/{zlib.crc32(b''.join(map(Path.read_bytes, sorted(STATIC_FOLDER.iterdir())))):08x}"
"""It changes with the files, so a browser may keep them for good."""

_COLOURS = 10  # as in console.css and plot.js


@cache
def _icon(name: str) -> str:
    return heroicon_outline(name, size=20, aria_hidden="true", **{"class": "icon"})


def _url(path: str, **parameters: object) -> str:
    query = urlencode({name: value for name, value in parameters.items() if value not in (None, "")})
    return f"{path}?{query}" if query else path


_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    auto_reload=False,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    extensions=["jinja2.ext.i18n"],  # for its plurals
)
_TEMPLATES.install_null_translations()  # type: ignore[attr-defined]
_TEMPLATES.globals.update(
    icon=_icon, url=_url, static=STATIC_URL, kinds=KINDS, low_battery=LOW_BATTERY, release=__version__
)
_TEMPLATES.globals.update(
    frame_kinds=get_args(orders.Send),
    default_windows=DEFAULT_WINDOWS,
    max_windows=orders.MAX_SAMPLE_WINDOWS,
    default_canaries=orders.DEFAULT_CANARIES,
    default_min_battery=orders.DEFAULT_MIN_BATTERY,
)
_TEMPLATES.filters.update(
    duration=lambda seconds: duration(seconds).replace(" ", "\N{NO-BREAK SPACE}"),
    number="{:,}".format,
    pattern=pattern_for,
    percent="{:.0%}".format,
    sentence=lambda text: text[:1].upper() + text[1:],
)


def render(call: Call, template: str, status: int = 200, **values: Any) -> Response:
    site, calendar = call.site, call.site.calendar
    today = calendar.day_of(call.now)

    def when(moment: float) -> str:
        local = calendar.local(moment)
        day = {today: "Today", today - DAY: "Yesterday"}.get(local.date(), f"{local:%a} {local.day} {local:%b}")
        return f"{day}{f' {local.year}' * (abs(today - local.date()) > 300 * DAY)}, {local:%H:%M}"

    def colour(label: str | int) -> str:
        """The CSS class of a label, or of its id."""
        number = label if isinstance(label, int) else site.fleet.labels.get(label)
        if number is None:
            return next((colour(each) for each, name in RESERVED_LABELS.items() if name == label), "")
        return f"reserved-{number}" if number in RESERVED_LABELS else f"colour-{number % _COLOURS}"

    shared: dict[str, Any] = {"now": call.now, "when": when, "colour": colour, "login": call.login, "message": None}
    if call.login:
        with site.lock:
            shared["unacknowledged"] = sum(alarm.acknowledged is None for alarm in site.alarms.open)
        shared |= {"site": site, "path": call.request.scope["path"], "query": dict(call.request.query_params)}
    return HTMLResponse(_TEMPLATES.get_template(template).render(shared | values), status)
