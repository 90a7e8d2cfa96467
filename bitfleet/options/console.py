"""The options of `console` and `history`."""

from collections.abc import Iterable
from datetime import date
from pathlib import Path
from typing import Annotated, TypedDict

from bitfleet._console.defaults import DEFAULT_LISTEN
from bitfleet._edge.link.topics import DEFAULT_PREFIX
from bitfleet.options.gateway import BROKER_HELP, CONFIG_HELP
from bitfleet.options.keywords import Help

_STORE_HELP = "A folder for SQLite, or a postgresql:// URL. Default: ~/.local/state/bitfleet/console."


class StoreKeywords(TypedDict, total=False):
    store: Annotated[str | Path | None, Help(None, "DIR|URL", _STORE_HELP)]
    config: Annotated[str | Path | None, CONFIG_HELP]


class ConsoleKeywords(StoreKeywords, total=False):
    broker: Annotated[str | None, BROKER_HELP]
    listen: Annotated[str | None, Help(None, "HOST:PORT", f"Where to serve the page. Default: {DEFAULT_LISTEN}.")]
    models: Annotated[str | Path | None, Help(None, "DIR", "The gateway's folder of models, to teach them.")]
    prefix: Annotated[
        str | Iterable[str] | None,
        Help(None, "TOPIC", f"The gateways' prefix. May be repeated. Default: {DEFAULT_PREFIX}.", repeated=True),
    ]


class HistoryKeywords(StoreKeywords, total=False):
    device: Annotated[str | None, Help(None, "NAME", "One device, or a pattern such as 'barn-*'. Default: all.")]
    since: Annotated[
        str | date | float | None,
        Help(None, "TIME", "The first day, as in 2027-03-01, or a time, as in 2027-03-01T14:05 or Unix seconds."),
    ]
    until: Annotated[str | date | float | None, Help(None, "TIME", "The last day, which is included, or a time.")]
    detail: Annotated[bool | None, Help(None, None, "Give every window that is still kept, with its code.")]
