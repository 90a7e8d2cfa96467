"""Reads the payloads of docs/topics.md. Any client may have written one, so a bad value raises an error.

That is one of `serialisation.MALFORMED`. The fields that release 0.1.0 did not publish may be absent.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import orjson

from bitfleet._console.history import windows
from bitfleet._edge.link import statuses
from bitfleet._edge.link.device_facts import DeviceFacts, read_facts
from bitfleet._edge.link.statuses import number, optional_number

Fields: TypeAlias = dict[str, Any]

_VERSION = re.compile("([0-9a-f]{8})?")
_MAX_TEXT = 500
_MAX_CODE_BYTES = 512  # a longer code is left out, since comparing such codes would take too much memory
_MAX_HEARTBEAT_S = 7 * 86_400
_MAX_SCORE = windows.NO_SCORE - 1
_SHARED_FACTS = "firmware", "model_version", "settings", "wanted", "bounds", "needs_cable", "downlinks", "models"


@dataclass(slots=True)
class Status:
    online: bool = True
    last_seen: float = 0.0
    gateway: str = ""
    problem: str | None = None
    battery: float | None = None
    via: str = ""
    rssi: float | None = None
    snr: float | None = None
    spreading_factor: float | None = None
    frames: int = 0
    lost: int = 0
    reboots: int = 0
    interval_s: float = 0.0
    heartbeat_s: int = 0
    facts: DeviceFacts = read_facts({})  # noqa: RUF009 (it is immutable)
    """Like devices share one object, so it has no battery, interval or loss of its own."""


@dataclass(frozen=True, slots=True)
class State:
    label: str
    unfamiliar: bool
    since: float


class Result(NamedTuple):
    """The result for one frame. `windows` has each one's time in ms, label, confidence, novelty and code."""

    version: str
    encoder: int
    seq: int
    boot: int
    flags: int
    windows: list[tuple[int, str, int, int, bytes]]


def text(value: object) -> str:
    """A name or a label as it is stored. PostgreSQL's text cannot hold NUL, so its symbol stands in."""
    return str(statuses.name(value))[:_MAX_TEXT].replace("\0", "\N{SYMBOL FOR NULL}")


def read_status(fields: Fields) -> Status:
    status, link = statuses.read_status(fields), dict(fields.get("link") or {})
    return Status(
        online=status.online,
        last_seen=status.last_seen,
        gateway=text(status.gateway),
        problem=status.problem and text(status.problem),
        battery=status.battery,
        via=text(link.get("via", "")),
        rssi=optional_number(link.get("rssi"), -1e9, 1e9),
        snr=optional_number(link.get("snr"), -1e9, 1e9),
        spreading_factor=optional_number(link.get("spreading_factor"), 0, 99),
        frames=status.frames,
        lost=status.lost,
        reboots=status.reboots,
        interval_s=status.interval_s or 0.0,
        heartbeat_s=min(int(status.heartbeat_s), _MAX_HEARTBEAT_S),
        facts=shared_facts(fields),
    )


def shared_facts(fields: Fields) -> DeviceFacts:
    return _read_shared(orjson.dumps({key: fields.get(key) for key in _SHARED_FACTS}))


@lru_cache(1024)
def _read_shared(serialised: bytes) -> DeviceFacts:
    facts = read_facts(orjson.loads(serialised))
    bounds = {
        name: [_setting(name, limit) for limit in (limits if name == "send" else (limits[0], limits[1]))]
        for name, limits in facts.bounds.items()
    }
    if link := facts.downlinks:
        for value in link.max_bytes, link.per_day or 0, link.duty_s:
            number(value)
    return facts._replace(
        firmware=facts.firmware and text(facts.firmware),
        model_version=facts.model_version and text(facts.model_version),
        settings={name: _setting(name, value) for name, value in facts.settings.items()},
        wanted={name: _setting(name, value) for name, value in facts.wanted.items()},
        bounds=bounds,
    )


def _setting(name: str, value: Any) -> str | float:
    if name in ("send", "model_version"):
        return text(value)
    return number(value) if name == "period_s" else int(number(value))


def status_fields(status: Status) -> Fields:
    """A status as the store keeps it and the API gives it."""
    facts = {key: getattr(status.facts, key) for key in _SHARED_FACTS}
    facts["downlinks"] = status.facts.downlinks and status.facts.downlinks._asdict()
    return {name: getattr(status, name) for name in Status.__slots__ if name != "facts"} | facts


def restore_status(fields: Fields) -> Status:
    """The inverse of `status_fields`."""
    return Status(**{name: fields[name] for name in fields.keys() - _SHARED_FACTS}, facts=shared_facts(fields))


def read_state(fields: Fields) -> State:
    label, unfamiliar, since = statuses.read_state(fields)
    return State(text(label), unfamiliar, since)


def read_version(fields: Fields) -> str:
    """A model's version, or "" if there is none."""
    version: str = fields.get("version") or ""
    if not _VERSION.fullmatch(version):
        raise ValueError("a version is eight hex digits")
    return version


def read_result(fields: Fields) -> Result:
    get = fields.get
    columns: Sequence[Sequence[Any]]
    if "labels" in fields:
        nothing = [None] * len(fields["labels"])
        columns = fields["times"], fields["labels"], get("confidences") or nothing, get("novelties") or nothing
    else:
        columns = (fields["time"],), (fields["label"],), (get("confidence"),), (get("novelty"),)
    codes, count = bytes.fromhex(get("codes", "")), len(columns[0])
    if not 0 < count < 256 or len(codes) % count:
        raise ValueError("a result has 1 to 255 windows, whose codes are of one length")
    size = len(codes) // count if len(codes) <= count * _MAX_CODE_BYTES else 0
    flags = (
        windows.UNCERTAIN * bool(get("time_uncertain"))
        | windows.DUPLICATE * bool(get("duplicate"))
        | windows.SATURATED * bool(get("saturated"))
    )
    rows = [
        (
            round(1000 * number(time)),
            text(label),
            windows.NO_SCORE if confidence is None else round(number(confidence, 0, 1) * windows.CONFIDENCE_UNITS),
            windows.NO_SCORE if novelty is None else min(round(number(novelty) * windows.NOVELTY_UNITS), _MAX_SCORE),
            codes[size * index : size * (index + 1)],
        )
        for index, (time, label, confidence, novelty) in enumerate(zip(*columns, strict=True))
    ]
    encoder, seq, boot = int(get("encoder", "0"), 16) & 0xFFFF, fields["seq"] & 0xFFFF, fields["boot"] & 0xFF
    return Result(read_version(fields), encoder, seq, boot, flags, rows)
