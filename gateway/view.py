"""The fleet as any subscriber sees it, built from the messages that gateways publish. It has no socket."""

import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from bitfleet._edge.link import serialisation, statuses
from bitfleet._edge.link.device_facts import read_facts
from bitfleet._edge.link.device_names import glob_matcher
from bitfleet._edge.link.serialisation import MALFORMED
from bitfleet._edge.link.topics import DeviceTopic, Topics

if TYPE_CHECKING:  # importing the model would import numba, which a viewer does not need
    from bitfleet._edge.inference.model import Label

_MAX_DEVICES = 200_000


@dataclass(slots=True)
class ModelView:
    """A device's smoothed state and latest result under one model."""

    state: "Label | None" = None
    since: float | None = None
    unfamiliar: bool = False  # the state is no class: the device's windows are unlike them all, or cannot be believed
    version: str | None = None
    label: "Label | None" = None
    confidence: float | None = None
    novelty: float | None = None


@dataclass(slots=True)
class DeviceView:
    status: str | None = None
    last_seen: float | None = None
    lost: int | None = None
    problem: str | None = None
    gateway: str | None = None
    models: dict[str, ModelView] = field(default_factory=dict)
    battery: float | None = None
    firmware: str | None = None
    model_version: str | None = None  # that the device itself runs
    settings: dict[str, Any] = field(default_factory=dict)
    wanted: dict[str, Any] = field(default_factory=dict)
    needs_cable: bool = False


class FleetChange(NamedTuple):
    """A change in a gateway's status, or in a device's status, reports or state."""

    name: str  # of the gateway or the device
    topic: str  # "gateway", "status", "report" or "state"
    model: str | None  # for a state
    value: "Label"


def _reported_text(device: DeviceView) -> str:
    if device.needs_cable:
        return "needs a cable"
    battery = None if device.battery is None else f"{device.battery:g}%"
    fields = {"battery": battery, "firmware": device.firmware or None, "model": device.model_version, **device.settings}
    return ", ".join(f"{name} {value}" for name, value in fields.items() if value is not None)


class FleetView:
    """The gateways, and the devices whose names match a shell pattern."""

    def __init__(self, topics: Topics, pattern: str = "*") -> None:
        self.devices: dict[str, DeviceView] = {}
        self.gateways: dict[str, str] = {}  # the status of each gateway, by id
        self.results = 0
        self.filters = [topics.all_gateway_statuses, topics.all_statuses, topics.all_states, topics.all_results]
        self._topics, self._matches = topics, glob_matcher([pattern])

    def update(self, topic: str, payload: bytes) -> list[FleetChange]:
        """Apply one message. A message that no gateway could have published is ignored."""
        if parsed := self._topics.parse_device(topic):
            return self._update_device(parsed, payload)
        if (gateway_id := self._topics.parse_gateway_status(topic)) is None:
            return []
        previous, status = self.gateways.get(gateway_id), payload[:16].decode(errors="replace")
        self.gateways[gateway_id] = status
        return [FleetChange(gateway_id, "gateway", None, status)] if status != previous else []

    def status(self, device: DeviceView) -> str:
        """A device's status. While its gateway is offline, the retained status may be out of date."""
        stale = self.gateways.get(device.gateway or "") == "offline"
        return "no gateway" if stale else device.status or "online"

    def needs_attention(self, device: DeviceView) -> bool:
        """Whether a device is offline, has a problem, or is in a state that its model does not know."""
        is_unfamiliar = any(model.unfamiliar for model in device.models.values())
        return bool(device.problem or is_unfamiliar or self.status(device) != "online")

    def _update_device(self, topic: DeviceTopic, payload: bytes) -> list[FleetChange]:
        name = topic.device
        if not self._matches(name) or (name not in self.devices and len(self.devices) >= _MAX_DEVICES):
            return []
        device = self.devices.get(name) or DeviceView()
        if not payload:  # the device or its state has been removed
            if topic.kind == "status":
                self.devices.pop(name, None)
            else:
                device.models.pop(topic.model, None)
            return []
        apply = self._apply_status if topic.kind == "status" else self._apply_state_or_result
        try:
            changes = apply(device, topic, serialisation.unpack(payload))
        except MALFORMED:
            return []
        self.devices[name] = device
        return changes

    def _apply_status(self, device: DeviceView, topic: DeviceTopic, fields: dict[str, Any]) -> list[FleetChange]:
        stated, facts, was_reported = statuses.read_status(fields), read_facts(fields), _reported_text(device)
        status, problem = "online" if stated.online else "offline", stated.problem
        changed = (status, problem) != (device.status, device.problem)
        device.last_seen = max(device.last_seen or 0, stated.last_seen)
        device.lost, device.gateway = stated.lost, stated.gateway
        device.status, device.problem = status, problem
        device.battery, device.firmware, device.model_version = facts.battery, facts.firmware, facts.model_version
        device.settings, device.wanted, device.needs_cable = facts.settings, facts.wanted, facts.needs_cable
        changes = [FleetChange(topic.device, "status", None, f"{status}: {problem}" if problem else status)] * changed
        if (reported := _reported_text(device)) and reported != was_reported:
            changes.append(FleetChange(topic.device, "report", None, reported))
        return changes

    def _apply_state_or_result(
        self, device: DeviceView, topic: DeviceTopic, fields: dict[str, Any]
    ) -> list[FleetChange]:
        model, change = device.models.get(topic.model) or ModelView(), None
        if topic.kind == "state":
            state = statuses.read_state(fields)
            change = (
                FleetChange(topic.device, "state", topic.model, state.label) if state.label != model.state else None
            )
            model.state, model.unfamiliar, model.since = state
        else:
            label, scores = statuses.name(fields["label"]), (fields["confidence"], fields.get("novelty"))
            model.confidence, model.novelty = map(statuses.optional_number, scores)
            model.label, device.last_seen = label, time.time()
            self.results += 1
        if topic.kind == "class" or model.version is None:
            model.version = fields.get("version") and str(fields["version"])
        device.models[topic.model] = model
        return [change] if change else []
