"""Home Assistant's MQTT discovery: one enum sensor for each device and model."""

import hashlib
import json
import re

from bitfleet._edge.inference.model import UNFAMILIAR
from bitfleet._edge.link.topics import Topics
from bitfleet._gateway.routing.records import StateDeclared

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
        "device": {"identifiers": [f"bitfleet_{node_id}"], "name": device},
        "origin": {"name": "bitfleet"},
    }
    return json.dumps(sensor).encode()


def _identifier(topics: Topics, name: str) -> str:
    """A name in the characters that Home Assistant allows, with a hash that keeps it unique across fleets."""
    digest = hashlib.blake2s(f"{topics.prefix}\0{name}".encode(), digest_size=6).hexdigest()
    return f"{re.sub('[^A-Za-z0-9_-]', '_', name)[:40]}_{digest}"
