"""Home Assistant's MQTT discovery: an enum sensor for each device and model, and sensors for what it reports."""

import hashlib
import json
import re
from collections.abc import Mapping

from bitfleet._edge.inference.model import UNFAMILIAR
from bitfleet._edge.link.topics import Topics
from bitfleet._gateway.routing.records import DeviceStatus, StateDeclared

# Home Assistant takes the first three words for "no value", so a class with one of these names is shown in brackets.
_RESERVED = ["None", "unknown", "unavailable", UNFAMILIAR]
_LABEL_TEMPLATE = (
    f"{{{{ 'None' if value_json is not defined or value_json.get('lapsed') "
    f"else {UNFAMILIAR!r} if value_json.unfamiliar "
    f"else '(' ~ value_json.label ~ ')' if value_json.label in {_RESERVED} else value_json.label }}}}"
)
# A device whose frames no model reads keeps a state that can no longer change.
_AVAILABILITY_TEMPLATE = "{{ value_json.status if value_json is defined and value_json.models else 'offline' }}"
_ATTRIBUTES_TEMPLATE = "{{ {'problem': value_json.problem if value_json is defined else none} | tojson }}"

# The sensors for fields of the status. Their ids have no hash, so they differ from every model's.
_DIAGNOSTICS = {
    "battery": {"name": "Battery", "device_class": "battery", "unit_of_measurement": "%", "state_class": "measurement"},
    "firmware": {"name": "Firmware"},
    "model_version": {"name": "Model version"},
}


def config_topic(topics: Topics, device: str, model: str) -> str:
    return topics.discovery_config(_identifier(topics, device), _identifier(topics, model))


def config_payload(topics: Topics, gateway_id: str, declared: StateDeclared) -> bytes:
    """The sensor's configuration. It is available while the gateway is online, and can read the device."""
    device, model, classes = declared
    node_id = _identifier(topics, device)
    sensor = {
        "name": model,
        "unique_id": f"{node_id}_{_identifier(topics, model)}",
        "state_topic": topics.state(device, model),
        "value_template": _LABEL_TEMPLATE,
        "device_class": "enum",
        "options": [
            *dict.fromkeys(f"({label})" if label in _RESERVED else str(label) for label in classes),
            UNFAMILIAR,
        ],
        "json_attributes_topic": topics.status(device),
        "json_attributes_template": _ATTRIBUTES_TEMPLATE,
        "availability_mode": "all",
        "availability": [
            {"topic": topics.gateway_status(gateway_id)},
            {"topic": topics.status(device), "value_template": _AVAILABILITY_TEMPLATE},
        ],
    }
    return _with_device(sensor, node_id, device)


class Diagnostics:
    """Declares a device's battery and versions when its status first has them."""

    def __init__(self, topics: Topics, gateway_id: str) -> None:
        self._topics, self._gateway_id = topics, gateway_id
        self._declared: dict[str, tuple[str, ...]] = {}  # the fields, by device

    def declare(self, status: DeviceStatus) -> list[tuple[str, bytes]]:
        """The topic and the configuration of each sensor that is new."""
        known = self._declared.get(status.device, ())
        present = ("battery",) * (status.battery is not None) + ("firmware", "model_version") * bool(status.reported)
        if new := tuple(field for field in present if field not in known):
            self._declared[status.device] = known + new
        return [(self._topic(status.device, field), self._payload(status.device, field)) for field in new]

    def repeat(self, device: str) -> None:
        """Declare the device's sensors again with its next status."""
        if device in self._declared:
            self._declared[device] = ()

    def remove(self, device: str) -> list[str]:
        """The topics to clear."""
        was_declared = self._declared.pop(device, None) is not None
        return [self._topic(device, field) for field in _DIAGNOSTICS if was_declared]

    def _topic(self, device: str, field: str) -> str:
        return self._topics.discovery_config(_identifier(self._topics, device), field)

    def _payload(self, device: str, field: str) -> bytes:
        node_id, value = _identifier(self._topics, device), f"value_json.get({field!r})"
        sensor = _DIAGNOSTICS[field] | {
            "unique_id": f"{node_id}_{field}",
            "entity_category": "diagnostic",
            "state_topic": self._topics.status(device),
            "value_template": f"{{{{ {value} if value_json is defined and {value} != '' else none }}}}",
            "availability_topic": self._topics.gateway_status(self._gateway_id),
        }
        return _with_device(sensor, node_id, device)


def _with_device(sensor: Mapping[str, object], node_id: str, device: str) -> bytes:
    shared = {"device": {"identifiers": [f"bitfleet_{node_id}"], "name": device}, "origin": {"name": "bitfleet"}}
    return json.dumps({**sensor, **shared}).encode()


def _identifier(topics: Topics, name: str) -> str:
    """A name in the characters that Home Assistant allows, with a hash that keeps it unique across fleets."""
    digest = hashlib.blake2s(f"{topics.prefix}\0{name}".encode(), digest_size=6).hexdigest()
    return f"{re.sub('[^A-Za-z0-9_-]', '_', name)[:40]}_{digest}"
