"""The bounded table of devices. It detects silent devices, and schedules the reports of statuses and states."""

import math
from itertools import islice
from typing import Protocol

from bitfleet._edge.evaluation.smoothing import Smoother
from bitfleet._edge.link.device_names import glob_matcher, is_valid_device_name
from bitfleet._gateway.config import Config
from bitfleet._gateway.event_log import EventLog
from bitfleet._gateway.routing import overlap
from bitfleet._gateway.routing.catalog import Catalog, Route
from bitfleet._gateway.routing.device import STATUS_REFRESH_S, TrackedDevice
from bitfleet._gateway.routing.records import (
    DeviceRemoved,
    DeviceState,
    DeviceStatus,
    Reported,
    RoutingRecord,
    StateCleared,
    StateDeclared,
    StateEvent,
    StateRemoved,
)
from bitfleet._gateway.routing.state import StateTracker
from bitfleet._gateway.routing.state_batch import count_events
from bitfleet._gateway.traffic import Uplink

_FAULT_REFRESH_S = 2  # the longest delay of a status in which `lost`, `duplicates` or `reboots` has changed
_SWEEP_DEVICES_PER_S = 3000  # a larger fleet is swept less often, which bounds the CPU use of an idle gateway
_MAX_UNCERTAIN_S = 3600  # how long times stay uncertain after the clock was set back
_NO_MODEL, _OVERLAP = "devices without a model", "devices with two gateways"  # components of the health check


class ReportListener(Protocol):
    """The part of the gateway that reads devices' reports and uploads."""

    def take(self, uplink: Uplink, device: TrackedDevice, now: float) -> None: ...
    def describe(self, device: TrackedDevice, now: float) -> Reported | None: ...
    def restore(self, name: str, reported: Reported) -> None: ...
    def inherit(self, status: DeviceStatus, now: float) -> None: ...
    def forget(self, name: str) -> None: ...


class DeviceTable:
    def __init__(self, config: Config, catalog: Catalog, event_log: EventLog) -> None:
        self.catalog = catalog
        self.devices: dict[str, TrackedDevice] = {}
        self.listener: ReportListener | None = None
        self.serves = glob_matcher(config.devices)
        self.uncertain_until = -math.inf  # the clock was set back, and has shown the times up to this one before
        self._config, self._event_log, self._smoothing = config, event_log, config.smoothing.resolve()
        self._due: dict[str, bool] = {}  # the devices whose status is due; True if their states are due too
        self._eviction_order: list[str] = []  # offline devices, with the next to be evicted at the end
        self._listening_since = self._swept_at = -math.inf
        self._withheld: dict[str, list[RoutingRecord]] = {}  # events that go out with their device's next report
        self._other_states: dict[tuple[str, str], DeviceState] = {}  # by device and model
        self.batteries: dict[str, float] = {}  # apart from `devices`, since a level may precede a device's first frame
        self._stopping = False

    # Which devices the table holds

    def new_device(self, name: str) -> TrackedDevice:
        """A device that is not in the table until it is admitted."""
        return TrackedDevice(name, tokens=self._config.limits.burst)

    def admit(self, device: TrackedDevice, records: list[RoutingRecord]) -> bool:
        """Add a device, and return whether there was room.

        A full table evicts an offline device, never an online one. The eviction's records are appended to `records`.
        """
        while self.is_full:
            if not self._eviction_order:
                text = f"{device.name!r} gets results but no state, since limits.devices is {len(self.devices)}"
                self._event_log.incident("too_many_devices", text)
                return False
            if removals := self.forget(name := self._eviction_order.pop()):
                text = f"{name!r} is offline, and was forgotten to make room for {device.name!r}"
                self._event_log.incident("device_evicted", text)
                records += removals
        self.devices[device.name] = device
        return True

    @property
    def is_full(self) -> bool:
        return len(self.devices) >= self._config.limits.devices

    def forget(self, name: str) -> list[RoutingRecord]:
        """Remove a device and its states, but only if it is offline."""
        if (device := self.devices.get(name)) is None or device.online:
            return []
        del self.devices[name]
        self._due.pop(name, None)
        self._withheld.pop(name, None)
        self.batteries.pop(name, None)
        if self.listener:
            self.listener.forget(name)
        models = dict.fromkeys([*device.trackers, *self.catalog.routes_for(name, device.frame_type)])
        return [*(StateRemoved(name, model) for model in models), DeviceRemoved(name)]

    def has_online_devices(self, via: str) -> bool:
        return any(device.online and device.link and device.link.via == via for device in self.devices.values())

    def may_restore(self, name: str) -> bool:
        return is_valid_device_name(name) and bool(self.serves(name))

    def restore(self, record: DeviceStatus | DeviceState, now: float, *, inherited: bool = False) -> None:
        """Adopt a status or a state that an earlier process reported, unless this process knows better already."""
        device = self.devices.get(record.device) or self.new_device(record.device)
        if device.name not in self.devices and not self.admit(device, []):
            return
        if isinstance(record, DeviceState):
            if (tracker := device.trackers.get(record.model)) and tracker.last_seen:
                return
            device.trackers[record.model] = StateTracker.restore(record, inherited=inherited)
            device.last_seen = device.last_seen or record.last_seen
        elif not device.reported_at:
            device.restore_status(record, now)
            if record.battery is not None:
                self.batteries.setdefault(device.name, record.battery)
            if record.reported and self.listener:
                self.listener.restore(device.name, record.reported)
                self.listener.inherit(record, now)
            self.check_models(device)
            if (self._versions(device), device.problem) != (record.models, record.problem):
                self._due.setdefault(device.name, False)
        routes = self.catalog.routes_for(device.name, device.frame_type)
        if self._config.output.home_assistant or any(
            model not in self.catalog.versions or (model in routes and not tracker.is_possible_on(routes[model]))
            for model, tracker in device.trackers.items()
        ):
            self._due[device.name] = True

    def note_battery(self, name: str, percent: float | None) -> None:
        """Take a report's or a network server's level. None means that the device has none, or cannot measure it."""
        previous = self.batteries.pop(name, None)
        has_room = name in self.devices or len(self.batteries) < self._config.limits.devices
        if percent is not None and has_room and self.may_restore(name):
            self.batteries[name] = percent
        if percent != previous:
            self.schedule_status(name)

    # Models

    def use_catalog(self, catalog: Catalog) -> None:
        self.catalog = catalog
        for device in self.devices.values():
            self.check_models(device)
        self.schedule_all()

    def check_models(self, device: TrackedDevice) -> None:
        """Set or clear the problem of a device whose frames no model reads."""
        if device.frame_type is None or (device.unreadable and not device.lacks_model):
            return
        has_model = self.catalog.routes_for(device.name, device.frame_type)
        device.unreadable = None if has_model else device.unreadable or self.catalog.describe_lack(device.frame_type)
        if not has_model and device.online:
            self._fail_health(_NO_MODEL, device)

    def follow_route(self, device: TrackedDevice, route: Route, *, declare: bool = False) -> list[RoutingRecord]:
        """Track a device's state under this route's version of a model. A state that it cannot have is cleared."""
        served = route.served
        if (tracker := device.trackers.get(served.name)) is None:
            inherited = self._other_states.pop((device.name, served.name), None)
            tracker = StateTracker.restore(inherited, inherited=True) if inherited else StateTracker()
            device.trackers[served.name] = tracker
            if inherited:  # its state must name this gateway, and so must its sensor in Home Assistant
                self._due[device.name] = True
        had_state, had_classes = tracker.state is not None, tracker.route.classes if tracker.route else route.classes
        tracker.follow(route, self.smoother_for(route))
        declaration = StateDeclared(device.name, served.name, route.classes)
        if had_state and not tracker.state:
            return [StateCleared(device.name, served.name), declaration]
        return [declaration] if had_state and (declare or had_classes != route.classes) else []

    def smoother_for(self, route: Route) -> Smoother:
        return route.served.smoother(self._smoothing, route.frame_type)

    def remove_state(self, device: TrackedDevice, model: str) -> list[RoutingRecord]:
        """Stop tracking a device under a model."""
        del device.trackers[model]
        return [StateRemoved(device.name, model)]

    # Other gateways

    def notice_other_gateway(self, gateway_id: str, status: DeviceStatus, now: float) -> None:
        """Handle a status that another gateway has just published."""
        device = self.devices.get(status.device)
        was_known = device and device.other_gateway
        if device and overlap.notice(device, self._config.id, gateway_id, status, now, self._event_log):
            self._fail_health(_OVERLAP, device)
            if not was_known or now - device.reported_at > _FAULT_REFRESH_S:  # so that the other gateway notices too
                self._due.setdefault(device.name, False)

    def note_other_state(self, state: DeviceState) -> None:
        """Remember a state that another gateway has left, in case this one gets the frames that led to it."""
        key = state.device, state.model
        if key in self._other_states or len(self._other_states) < self._config.limits.devices:
            self._other_states[key] = state

    def forget_other_gateway(self, gateway_id: str) -> None:
        """Take back the devices of a gateway that has gone offline."""
        for device in self.devices.values():
            if device.other_gateway and device.other_gateway.id == gateway_id:
                self._withheld[device.name], self._due[device.name] = overlap.take_back(device), True

    # Time

    def timeout_s(self, device: TrackedDevice) -> float:
        return self._config.offline_after_s or device.timeout_s

    def start_listening(self, now: float) -> None:
        """Frames could not be received until now, so give each device a grace period before it is marked offline."""
        self._listening_since = now

    def follow_clock(self, step_s: float, now: float) -> None:
        """The clock has just been set forward or back by this much."""
        self.start_listening(now)
        self.uncertain_until = now + min(-step_s, _MAX_UNCERTAIN_S) if step_s < 0 else self.uncertain_until
        for name, device in self.devices.items():
            if device.heard:
                device.follow_clock(step_s)
                self._due[name] = True

    def sweep(self, now: float) -> None:
        """Mark silent devices offline, schedule the statuses that are out of date, and update the health check."""
        if abs(now - self._swept_at) < len(self.devices) / _SWEEP_DEVICES_PER_S:
            return
        self._swept_at = now
        listened_s, due, fixed_timeout_s = now - self._listening_since, self._due, self._config.offline_after_s
        troubled: dict[str, TrackedDevice] = {}  # an online device that fails each component of the health check
        for name, device in self.devices.items():
            if not device.online:
                continue
            silent_s, timeout_s = now - device.last_seen, fixed_timeout_s or device.timeout_s
            if silent_s < 0:  # it was restored, and the clock is behind the earlier process's
                device.last_seen = device.reported_at = now
            elif silent_s > timeout_s and listened_s > min(timeout_s, STATUS_REFRESH_S):
                device.online, device.other_gateway = False, None
                due.setdefault(name, False)
                continue
            elif device.sensor and device.heartbeat_s and device.sensor.record_silence(silent_s):
                due[name] = True
            elif device.frames != device.reported_frames:
                has_new_faults = device.sequence.faults != device.reported_faults
                if now - device.reported_at >= (_FAULT_REFRESH_S if has_new_faults else STATUS_REFRESH_S):
                    due.setdefault(name, False)
            if device.needs_cable is None and device.never_reports(self._listening_since):
                device.needs_cable = True
                due.setdefault(name, False)
            if device.lacks_model:
                troubled[_NO_MODEL] = device
            if device.other_gateway and device.last_seen - device.other_gateway.heard_at > timeout_s + STATUS_REFRESH_S:
                self._withheld[name], due[name] = overlap.take_back(device), True
            elif device.other_gateway:
                troubled[_OVERLAP] = device
        for component in _NO_MODEL, _OVERLAP:
            if component in troubled:
                self._fail_health(component, troubled[component])
            else:
                self._event_log.clear_problem(component)
        if self.is_full:
            # A name that sent only one frame is probably not a real device, so it is evicted first.
            offline = [device for device in self.devices.values() if not device.online]
            offline.sort(key=lambda device: (device.frames > 1, device.last_seen), reverse=True)
            self._eviction_order = [device.name for device in offline]

    # Reports

    def report_status(self, device: TrackedDevice, now: float) -> DeviceStatus:
        battery, reported = (
            self.batteries.get(device.name),
            self.listener.describe(device, now) if self.listener else None,
        )
        return device.report_status(self._versions(device), battery, reported, now, final=self._stopping)

    def schedule_status(self, name: str) -> None:
        if name in self.devices:
            self._due.setdefault(name, False)

    def schedule_if_urgent(self, device: TrackedDevice) -> None:
        if device.status_is_urgent:
            self._due.setdefault(device.name, False)

    def schedule_all(self) -> None:
        """Schedule every status and state again, for a broker or a Home Assistant that may have lost them."""
        self._due = dict.fromkeys(self.devices, True)

    def schedule_final(self) -> None:
        """Schedule every status from which the next process could not restore exact counts."""
        self._stopping = True
        inexact = (name for name, device in self.devices.items() if device.heard and device.max_unreported)
        self._due = dict.fromkeys(inexact, False) | self._due

    @property
    def has_due(self) -> bool:
        return bool(self._due)

    def take_due(self, max_devices: int, now: float) -> list[RoutingRecord]:
        """The scheduled records of a few devices at a time, so that a large fleet never delays the frames."""
        records = []
        for name in list(islice(self._due, max_devices)):
            device, states_are_due = self.devices[name], self._due.pop(name)
            records += self._withheld.pop(name, [])
            records += self._disbelieve(device)
            routes = self.catalog.routes_for(name, device.frame_type)
            for model, tracker in list(device.trackers.items()) if states_are_due else ():
                if model not in self.catalog.versions:
                    records += self.remove_state(device, model)
                    continue
                if route := routes.get(model):
                    records += self.follow_route(device, route, declare=True)
                if tracker.state:
                    records.append(tracker.state)
            records.append(self.report_status(device, now))
        return records

    def _disbelieve(self, device: TrackedDevice) -> list[StateEvent]:
        """The events of a device whose sensor became a problem while it had no change to send."""
        events = []
        for model, result in device.sensor.results.items() if device.sensor and device.sensor.problem else ():
            if (tracker := device.trackers.get(model)) and (event := tracker.disbelieve(result)):
                if result.duplicate:  # another gateway publishes this model's events
                    tracker.withheld = event
                else:
                    events.append(event)
        count_events(events, self._event_log)
        return events

    def _versions(self, device: TrackedDevice) -> dict[str, str]:
        """The version of each model that gives the device results."""
        routes = {} if device.unreadable else self.catalog.routes_for(device.name, device.frame_type)
        return {name: route.served.version for name, route in routes.items()}

    def _fail_health(self, component: str, device: TrackedDevice) -> None:
        self._event_log.problems[component] = f"there are {component}, such as {device.name!r}: {device.problem}"
