"""Parses the JSON uplinks, battery levels and events of The Things Stack v3 and ChirpStack v4.

Both omit a field that is zero or empty. An uplink's timestamp comes from another machine's clock, so it is certain only
if it agrees with the arrival.
"""

import base64
import json
import math
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple, TypeAlias

from paho.mqtt.client import topic_matches_sub

from bitfleet._edge.errors import FrameError
from bitfleet._edge.link.regions import find_region
from bitfleet._edge.link.serialisation import MALFORMED
from bitfleet._gateway.config import LoRaWANSettings, normalise_eui
from bitfleet._gateway.outputs.lorawan import ENDINGS, sibling
from bitfleet._gateway.traffic import LinkInfo, RadioPath, SkippedError, Uplink

_MAX_LEAD_S, _MAX_LAG_S = 5, 30  # how far a timestamp may be after or before the arrival, and still agree with it
_MAX_WAIT_S = 30 * 86_400  # an older timestamp comes from a clock that was never set
_CHIRPSTACK_STATUS = "/event/status"  # the end of its topic
_DOWNLINK_ERRORS = "DOWNLINK_PAYLOAD_SIZE", "EXPIRED"  # the codes in ChirpStack's log for a downlink that it dropped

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
    frequency_hz: float
    region: str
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
        float(uplink.get("settings", {}).get("frequency", 0)),
        str(uplink.get("version_ids", {}).get("band_id", "")),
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
        float(message.get("txInfo", {}).get("frequency", 0)),
        str(message.get("regionConfigId", "")),
    )


# Each server's default topic filter, and its parser.
_SERVERS: dict[str, tuple[str, Callable[[Any], _UplinkFields]]] = {
    "the-things-stack": ("v3/+/devices/+/up", _parse_things_stack),
    "chirpstack": ("application/+/device/+/event/up", _parse_chirpstack),
}


class NetworkServer:
    def __init__(self, settings: LoRaWANSettings, note_battery: NoteBattery, index: int = 0) -> None:
        self._settings, self._note_battery, self._index = settings, note_battery, index
        topic, self._parse = _SERVERS[settings.server]
        self.topic = settings.topic or topic
        self._names = {normalise_eui(eui): name for eui, name in settings.names.items()}
        self._endings = endings = ENDINGS[settings.server]
        wanted = [endings.sent, endings.failed, *[_CHIRPSTACK_STATUS] * (settings.server == "chirpstack")]
        self.event_topics = [each for ending in wanted if (each := sibling(self.topic, settings.server, ending))]
        """The filters for the events about downlinks, and for ChirpStack's about battery levels."""
        self.downlink_events: list[tuple[str, bool]] = []
        """Each device whose downlink has left the server's queue, and whether it was sent."""

    def read_downlink_event(self, topic: str, payload: bytes) -> bool:
        """Note what has become of a downlink, and return whether the message is about one."""
        if not topic.endswith(self._endings[1:]):
            return False
        with suppress(*MALFORMED):  # the device's next uplinks will show it
            event, was_sent = json.loads(payload), topic.endswith(self._endings.sent)
            if ids := event.get("end_device_ids"):
                self.downlink_events.append((self._device_name(ids.get("dev_eui", ""), ids["device_id"]), was_sent))
            elif was_sent or event["code"] in _DOWNLINK_ERRORS:
                self.downlink_events.append((self._device_name(event["deviceInfo"]["devEui"], ""), was_sent))
        return True

    def read_status(self, topic: str, payload: bytes) -> bool:
        """Take the battery level from a status event, and return whether the message is one."""
        if self._settings.server != "chirpstack" or not topic.endswith(_CHIRPSTACK_STATUS):
            return False
        try:
            event = json.loads(payload)
            device = self._device_name(event["deviceInfo"]["devEui"], "")
            has_level = not (event.get("externalPowerSource") or event.get("batteryLevelUnavailable"))
        except MALFORMED as error:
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
            rssi, snr, radio_gateway = _strongest_signal(fields.receptions)
            link = LinkInfo(self._settings.server, rssi, snr, _valid_spreading_factor(fields.spreading_factor))
            path = self._path(topic, fields, link.spreading_factor, radio_gateway)
        except MALFORMED as error:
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
            return Uplink(device, frame, now, link, time_uncertain=True, path=path)
        is_certain = is_explained if fields.server_time else lag_s <= _MAX_LAG_S
        return Uplink(device, frame, now - max(lag_s, 0), link, time_uncertain=not is_certain, path=path)

    def _path(self, topic: str, fields: _UplinkFields, spreading_factor: int | None, radio_gateway: str) -> RadioPath:
        settings = self._settings
        return RadioPath(
            self._index,
            sibling(topic, settings.server, self._endings.downlink),
            fields.eui,
            int(fields.f_port) or 1,
            find_region(settings.region or fields.region, fields.frequency_hz),
            spreading_factor,
            radio_gateway,
            settings.allowance,
            settings.sample_allowance_s,
        )

    def _device_name(self, eui: str, servers_name: str) -> str:
        eui = normalise_eui(eui)
        name = self._names.get(eui) or servers_name or eui
        name.encode()  # raises an error for a lone surrogate, which JSON allows
        return name


def _strongest_signal(receptions: list[dict[str, Any]]) -> tuple[float | None, float | None, str]:
    """The RSSI and SNR at the radio gateway that received the strongest signal, and that gateway's id."""
    signals = [(float(each["rssi"]), float(each.get("snr", 0)), _id_of(each)) for each in receptions if "rssi" in each]
    return max((signal for signal in signals if math.isfinite(signal[0] + signal[1])), default=(None, None, ""))


def _id_of(reception: dict[str, Any]) -> str:
    name = reception.get("gatewayId") or reception.get("gateway_ids", {}).get("gateway_id", "")
    return str(name).encode(errors="replace")[:64].decode(errors="replace")


def _valid_spreading_factor(value: object) -> int | None:
    return value if isinstance(value, int) and 5 <= value <= 12 else None


def _valid_percent(value: object) -> float | None:
    return round(float(value), 1) if isinstance(value, int | float) and 0 <= value <= 100 else None
