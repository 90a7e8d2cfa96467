"""The fields of a device's status that say what it runs, and how it can be reached. docs/topics.md specifies them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

_MAX_LOSS = 0.5  # more than this has come from an outage, and says nothing of the link


class LinkLimits(NamedTuple):
    """What a device's link allows."""

    max_bytes: int
    per_day: int | None = None
    """The daily allowance, if there is one."""
    radio_gateway: str | None = None
    duty_s: float = 0.0
    """How long the duty cycle keeps that radio gateway from sending again after the largest downlink."""
    used_today: int = 0
    """How much of the allowance the last 24 hours have taken."""
    table_bytes: int = 0
    """The size of its sensor table, for a model that changes each of its conversions."""
    window_s: float = 0.0
    """The uplink airtime of one raw window on LoRaWAN."""
    sample_s_per_day: float | None = None
    """The airtime that samples may take in a day, if there is a limit."""


class DeviceFacts(NamedTuple):
    """All but `battery`, `models` and `interval_s` are None or empty until the device has reported."""

    battery: float | None
    firmware: str | None
    model_version: str | None
    """The version whose image the device runs. It is None too if the gateway has no such version."""
    settings: dict[str, Any]
    wanted: dict[str, Any]
    """The settings, and the `model_version`, that orders want of it and that it has not confirmed."""
    needs_cable: bool
    downlinks: LinkLimits | None
    models: tuple[str, ...]
    interval_s: float | None
    bounds: Mapping[str, Any] = {}
    """The least and the greatest of each number among the settings, and the kinds of frame that `send` may be."""
    loss: float = 0.0
    """The share of its frames that were lost."""


def loss_share(frames: int, lost: int) -> float:
    return min(lost / (frames + lost), _MAX_LOSS) if frames > 0 and lost > 0 else 0.0


def read_facts(status: Mapping[str, Any]) -> DeviceFacts:
    """Read a status of any release. A malformed one raises one of `serialisation.MALFORMED`."""

    def optional(kind: Any, fields: Mapping[str, Any], key: str) -> Any:
        return None if fields.get(key) is None else kind(fields[key])

    link, settings = status.get("downlinks"), dict(status.get("settings") or {})
    intervals_s = optional(float, status, "interval_s"), optional(float, settings, "period_s")
    downlinks = link and LinkLimits(
        int(link["max_bytes"]),
        optional(int, link, "per_day"),
        optional(str, link, "radio_gateway"),
        float(link["duty_s"]),
        int(link.get("used_today", 0)),
        int(link.get("table_bytes", 0)),
        float(link.get("window_s", 0)),
        optional(float, link, "sample_s_per_day"),
    )
    return DeviceFacts(
        optional(float, status, "battery"),
        optional(str, status, "firmware"),
        optional(str, status, "model_version"),
        settings,
        dict(status.get("wanted") or {}),
        bool(status.get("needs_cable")),
        downlinks or None,
        tuple(map(str, status.get("models") or ())),
        optional(float, status, "heartbeat_s") or max(filter(None, intervals_s), default=None),
        dict(status.get("bounds") or {}),
        loss_share(int(status.get("frames", 0)), int(status.get("lost", 0))),
    )
