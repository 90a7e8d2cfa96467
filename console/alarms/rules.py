"""The kinds of rule, and what each looks for. To add a kind, add it to `KINDS` and to `Rule.kind`."""

import glob
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal, NamedTuple

from bitfleet._console.fleet import Device
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.link.device_names import glob_matcher
from bitfleet._edge.service.settings import Between

LOW_BATTERY = 20.0
_BATTERY_HYSTERESIS = 5  # a battery's level rises and falls with its temperature
_MAX_TEXT = 200

Seconds = Annotated[float, Between(0, 30 * 86_400)]


@dataclass(frozen=True)
class Rule:
    """These fields are the keys of a rule in the API."""

    kind: Literal[
        "label", "unfamiliar", "problem", "silence", "battery", "totals", "codes", "rollout", "gateway", "console"
    ]
    devices: str = "*"
    label: str | None = None
    percent: Annotated[float, Between(0, 100)] = LOW_BATTERY
    after_s: Seconds = 0
    """How long the trouble must last before an alarm opens."""
    quiet_s: Seconds = 1800
    """If the trouble returns within this time, the same alarm opens again, and no message is sent."""
    enabled: bool = True

    def __post_init__(self) -> None:
        if (self.kind == "label") != (self.label is not None):
            raise BitfleetError("a rule of the kind label needs a label, and no other kind takes one")
        if max(len(self.devices), len(self.label or "")) > _MAX_TEXT:
            raise BitfleetError(f"a rule's label and its devices have at most {_MAX_TEXT} characters")

    @cached_property
    def matches(self) -> Callable[[str], object]:
        """Tests a name against `devices`: names or shell patterns, between commas."""
        patterns = [pattern.strip() for pattern in self.devices.split(",")]
        return glob_matcher([*patterns, *map(glob.escape, patterns)])


def _folded(label: str) -> str:
    """A phone adds a capital and a space to what is typed. Single letters keep their case, as in training."""
    label = unicodedata.normalize("NFC", label).strip()
    return label.casefold() if len(label) > 1 else label


class Kind(NamedTuple):
    title: str
    description: str
    find: Callable[[Rule, Device, bool], str | None] | None = None
    """The trouble that a device has, given whether its alarm is open. None if the kind is not about devices."""
    began: Callable[[Rule, Device], float | None] = lambda _rule, _device: None
    """When that trouble began, if the device's state shows it. A restart then does not begin a delay again."""
    gather_s: float = 3
    """A message waits until no other alarm of its rule has opened for this long."""
    interval_s: float = 120
    """The least time between two of a rule's messages."""
    latches: bool = False
    """Whether an alarm stays open until it is acknowledged, since its cause may last only a moment."""


def _label_began(rule: Rule, device: Device) -> float | None:
    """An offline device's last state says nothing of the present. But one that wakes has events before its status."""
    status, states = device.status, (series.state for series in device.series.values() if series.state)
    starts = (state.since for state in states if _folded(state.label) == _folded(rule.label or ""))
    return min((start for start in starts if status.online or start > status.last_seen), default=None)


def _label(rule: Rule, device: Device, _is_open: bool) -> str | None:
    return None if _label_began(rule, device) is None else f"Its state became {(rule.label or '').strip()}"


def _episode_began(_rule: Rule, device: Device) -> float | None:
    return min((series.episode for series in device.series.values() if series.episode is not None), default=None)


def _unfamiliar(rule: Rule, device: Device, _is_open: bool) -> str | None:
    return None if _episode_began(rule, device) is None else "Its model does not recognise what it is doing"


def _last_seen(_rule: Rule, device: Device) -> float:
    return device.status.last_seen


def _problem(_rule: Rule, device: Device, _is_open: bool) -> str | None:
    problem = device.status.problem
    return problem and problem[0].upper() + problem[1:]


def _silence(_rule: Rule, device: Device, _is_open: bool) -> str | None:
    return None if device.status.online else "It has stopped sending"


def _battery(rule: Rule, device: Device, is_open: bool) -> str | None:
    level = device.status.battery
    is_low = level is not None and level <= rule.percent + _BATTERY_HYSTERESIS * is_open
    return f"Its battery is at {level:.0f}%" if is_low else None


def _totals(_rule: Rule, device: Device, _is_open: bool) -> str | None:
    return next((series.odd_totals for series in device.series.values() if series.odd_totals), None)


def _codes(_rule: Rule, device: Device, _is_open: bool) -> str | None:
    return next((series.odd_codes for series in device.series.values() if series.odd_codes), None)


KINDS = {
    "label": Kind(
        "Label", "A device's state is this label.", _label, _label_began, gather_s=0.5, interval_s=10, latches=True
    ),
    "unfamiliar": Kind(
        "Unfamiliar state", "A device does something that its model does not know.", _unfamiliar, _episode_began
    ),
    "problem": Kind("Sensor problem", "The gateway cannot read a device, or cannot believe it.", _problem),
    "silence": Kind(
        "Silence", "A device stops sending while its gateway is listening.", _silence, _last_seen, gather_s=15
    ),
    "battery": Kind("Low battery", "A device's battery falls to this level.", _battery),
    "totals": Kind("Unusual day", "Yesterday's totals depart from the device's usual days.", _totals, gather_s=15),
    "codes": Kind("Unlike its past", "A device's codes depart from its own earlier ones.", _codes, gather_s=15),
    "rollout": Kind("Rollout stopped", "A rollout has stopped by itself, and waits for a decision."),
    "gateway": Kind("Gateway offline", "A gateway or its standby has stopped, or lost its broker."),
    "console": Kind("Console problem", "The console cannot reach its broker, or cannot use its store."),
}

DEFAULT_RULES = (
    Rule("unfamiliar", after_s=60),
    Rule("problem"),
    Rule("silence"),
    Rule("battery"),
    Rule("totals"),
    Rule("codes"),
    Rule("rollout"),
    Rule("gateway", after_s=30),
    Rule("console", after_s=30),
)
