"""Reads the fields of a device's status and state that every subscriber needs. docs/topics.md specifies them.

Any client may have written a payload, so a bad value raises one of `serialisation.MALFORMED`. The fields that release
0.1.0 did not publish may be absent.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

_MAX_NUMBER = 9.999e10  # as a Unix time, this is over 3,000 years away


class StatusFields(NamedTuple):
    online: bool
    last_seen: float
    gateway: str
    problem: str | None
    battery: float | None
    frames: int
    lost: int
    reboots: int
    interval_s: float | None
    heartbeat_s: float


class StateFields(NamedTuple):
    label: str | int | float
    unfamiliar: bool
    since: float


def read_status(fields: Mapping[str, Any]) -> StatusFields:
    return StatusFields(
        online=fields["status"] == "online",
        last_seen=number(fields["last_seen"]),
        gateway=str(name(fields["gateway"])),
        problem=str(name(fields["problem"])) if fields.get("problem") else None,
        battery=optional_number(fields.get("battery"), 0, 100),
        frames=int(number(fields.get("frames", 0))),
        lost=int(number(fields.get("lost", 0))),
        reboots=int(number(fields.get("reboots", 0))),
        interval_s=optional_number(fields.get("interval_s")),
        heartbeat_s=number(fields.get("heartbeat_s") or 0),
    )


def read_state(fields: Mapping[str, Any]) -> StateFields:
    """The state in a state's payload, or in an event's. Release 0.1.0 marked an unfamiliar one by its label alone."""
    label = name(fields["label"])
    return StateFields(label, bool(fields.get("unfamiliar", label == "unknown")), number(fields["since"]))


def name(value: object) -> str | int | float:
    """A name or a label."""
    if not isinstance(value, str | int | float):
        raise TypeError("a name must be text or a number")
    return value


def number(value: Any, low: float = 0, high: float = _MAX_NUMBER) -> float:
    if not low <= value <= high:
        raise ValueError(f"{value} is out of range")
    return float(value)


def optional_number(value: Any, low: float = 0, high: float = _MAX_NUMBER) -> float | None:
    return None if value is None else number(value, low, high)
