"""Parses the JSON uplinks and battery levels of The Things Stack v3 and ChirpStack v4.

Both omit a field that is zero or empty. An uplink's timestamp comes from another machine's clock, so it is certain only
if it agrees with the arrival.
"""

import base64
import json
import math
from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple, TypeAlias

from paho.mqtt.client import topic_matches_sub

from bitfleet._edge.errors import FrameError
from bitfleet._gateway.config import LoRaWANSettings, normalise_eui
from bitfleet._gateway.traffic import LinkInfo, SkippedError, Uplink

_MAX_LEAD_S, _MAX_LAG_S = 5, 30  # how far a timestamp may be after or before the arrival, and still agree with it
_MAX_WAIT_S = 30 * 86_400  # an older timestamp comes from a clock that was never set
_CHIRPSTACK_UP, _CHIRPSTACK_STATUS = "/event/up", "/event/status"  # the ends of its topics
_MALFORMED = ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError

NoteBattery: TypeAlias = Callable[[str, float | None], None]
"""Called with a device's name and its battery level in percent, or None if it reports that it has no level."""


class _UplinkFields(NamedTuple):
    """The fields that both servers' uplinks have."""

    eui: str
    name: str
    f_port: int
    data: str
    server_time: str | None
    radio_time: str | None  # from the clock of a radio gateway, which is often wrong
    receptions: list[dict[str, Any]]
    spreading_factor: int | None
    battery: object = None


def _parse_things_stack(message: Any) -> _UplinkFields:
    ids, uplink = message["end_device_ids"], message["uplink_message"]
    return _UplinkFields(
        ids.get("dev_eui", ""),
        ids.get("device_id", ""),
        uplink.get("f_port", 0),
        uplink.get("frm_payload", ""),
        uplink.get("received_at") or message.get("received_at"),
        None,
        uplink.get("rx_metadata", []),
        uplink.get("settings", {}).get("data_rate", {}).get("lora", {}).get("spreading_factor"),
        uplink.get("last_battery_percentage", {}).get("value"),
    )


def _parse_chirpstack(message: Any) -> _UplinkFields:
    receptions = message.get("rxInfo", [])
    # ChirpStack's device names need not be unique, so a device is identified by its DevEUI.
    return _UplinkFields(
        message["deviceInfo"]["devEui"],
        "",
        message.get("fPort", 0),
        message.get("data", ""),
        next((entry["nsTime"] for entry in receptions if "nsTime" in entry), None),
        message.get("time"),
        receptions,
        message.get("txInfo", {}).get("modulation", {}).get("lora", {}).get("spreadingFactor"),
    )


# Each server's default topic filter, and its parser.
_SERVERS: dict[str, tuple[str, Callable[[Any], _UplinkFields]]] = {
    "the-things-stack": ("v3/+/devices/+/up", _parse_things_stack),
    "chirpstack": ("application/+/device/+/event/up", _parse_chirpstack),
}


class NetworkServer:
    def __init__(self, settings: LoRaWANSettings, note_battery: NoteBattery) -> None:
        self._settings, self._note_battery = settings, note_battery
        topic, self._parse = _SERVERS[settings.server]
        self.topic = settings.topic or topic
        self._names = {normalise_eui(eui): name for eui, name in settings.names.items()}
        self.status_topic: str | None = None
        """The filter for the events in which ChirpStack reports battery levels."""
        if settings.server == "chirpstack" and self.topic.endswith(_CHIRPSTACK_UP):
            self.status_topic = self.topic.removesuffix(_CHIRPSTACK_UP) + _CHIRPSTACK_STATUS

    def read_status(self, topic: str, payload: bytes) -> bool:
        """Take the battery level from a status event, and return whether the message is one."""
        if self._settings.server != "chirpstack" or not topic.endswith(_CHIRPSTACK_STATUS):
            return False
        try:
            event = json.loads(payload)
            device = self._device_name(event["deviceInfo"]["devEui"], "")
            has_level = not (event.get("externalPowerSource") or event.get("batteryLevelUnavailable"))
        except _MALFORMED as error:
            raise FrameError(f"not a JSON status event of chirpstack: {error!r}") from None
        self._note_battery(device, _valid_percent(event.get("batteryLevel", 0)) if has_level else None)
        return True

    def uplink(self, topic: str, payload: bytes, now: float, max_wait_s: float) -> Uplink:
        """The frame in one message, which may have waited in the broker for up to `max_wait_s`."""
        if not topic_matches_sub(self.topic, topic):  # a persistent session keeps the filters of earlier settings
            raise SkippedError(f"{topic!r} does not match lorawan.topic")
        try:
            fields = self._parse(json.loads(payload))
            device = self._device_name(fields.eui, fields.name)
            frame = base64.b64decode(fields.data, validate=True)
            timestamp = fields.server_time or fields.radio_time
            lag_s = now - datetime.fromisoformat(timestamp).timestamp() if timestamp else math.inf
            rssi, snr = _strongest_signal(fields.receptions)
            link = LinkInfo(self._settings.server, rssi, snr, _valid_spreading_factor(fields.spreading_factor))
        except _MALFORMED as error:
            raise FrameError(f"not a JSON uplink of {self._settings.server}: {error!r}") from None
        if fields.battery is not None:
            self._note_battery(device, _valid_percent(fields.battery))
        if not frame:
            raise SkippedError(f"{device!r} sent no payload")
        if self._settings.f_port and fields.f_port not in self._settings.f_port:
            raise SkippedError(f"{device!r} used fPort {fields.f_port}")
        # A lag that the broker's queue cannot explain is either a delay before the broker, or a wrong clock.
        is_explained = lag_s <= max_wait_s + _MAX_LAG_S
        if not -_MAX_LEAD_S <= lag_s <= _MAX_WAIT_S or not (fields.server_time or is_explained):
            return Uplink(device, frame, now, link, time_uncertain=True)
        is_certain = is_explained if fields.server_time else lag_s <= _MAX_LAG_S
        return Uplink(device, frame, now - max(lag_s, 0), link, time_uncertain=not is_certain)

    def _device_name(self, eui: str, servers_name: str) -> str:
        eui = normalise_eui(eui)
        name = self._names.get(eui) or servers_name or eui
        name.encode()  # raises an error for a lone surrogate, which JSON allows
        return name


def _strongest_signal(receptions: list[dict[str, Any]]) -> tuple[float | None, float | None]:
    """The RSSI and SNR at the radio gateway that received the strongest signal."""
    signals = [(float(entry["rssi"]), float(entry.get("snr", 0))) for entry in receptions if "rssi" in entry]
    return max((pair for pair in signals if math.isfinite(sum(pair))), default=(None, None))


def _valid_spreading_factor(value: object) -> int | None:
    return value if isinstance(value, int) and 5 <= value <= 12 else None


def _valid_percent(value: object) -> float | None:
    return round(float(value), 1) if isinstance(value, int | float) and 0 <= value <= 100 else None
