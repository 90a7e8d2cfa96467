"""Applies the gateways' messages to the fleet, its history, alarms and orders. It has no socket and no clock.

After a crash the broker delivers some messages again, so applying one twice must do no harm.
"""

from collections.abc import Mapping

import numpy as np

from bitfleet._console import payloads
from bitfleet._console.alarms.tracker import Alarms
from bitfleet._console.fleet import Device, Fleet, Series
from bitfleet._console.history import windows
from bitfleet._console.orders.desk import OrderDesk
from bitfleet._console.payloads import Result, State, Status
from bitfleet._console.samples.stored import add_sample
from bitfleet._console.store import tables
from bitfleet._console.store.writes import Writes
from bitfleet._edge.link import serialisation
from bitfleet._edge.link.fetched import read_sample
from bitfleet._edge.link.serialisation import MALFORMED, unpack
from bitfleet._edge.link.topics import DeviceTopic, Topics
from bitfleet._edge.service.incidents import IncidentLog

_BATTERY_STEP = 5  # percent; a smaller change is not an event
_CONTRARY_WINDOWS = 5  # it takes this many more against than for, to change whether a device is excused


class Recorder:
    def __init__(
        self,
        prefixes: Mapping[str, Topics],
        writes: Writes,
        fleet: Fleet,
        alarms: Alarms,
        orders: OrderDesk,
        incidents: IncidentLog,
    ) -> None:
        """`prefixes` is as `Config.topics` gives it."""
        self._writes, self._fleet, self._alarms, self._incidents = writes, fleet, alarms, incidents
        self._prefixes, self._orders = prefixes, orders
        self.filters = list(orders.filters)
        for topics in prefixes.values():
            self.filters += topics.all_gateway_statuses, topics.all_gateway_heartbeats, topics.all_statuses
            self.filters += topics.all_states, topics.all_events, topics.all_results, topics.all_samples()

    def receive(self, topic: str, payload: bytes, now: float, *, retained: bool = False) -> None:
        try:
            for qualifier, topics in self._prefixes.items():
                if parsed := topics.parse_device(topic):
                    self._receive(payloads.text(qualifier + parsed.device), qualifier, parsed, payload, now, retained)
                    return
                if (gateway := topics.parse_gateway_status(topic)) is not None:
                    name = payloads.text(qualifier + gateway)
                    if payload:
                        self._fleet.set_gateway(name, payload != b"offline", now, retained=retained)
                    else:
                        self._fleet.remove_gateway(name)
                    return
                if (gateway := topics.parse_gateway_heartbeat(topic)) is not None:
                    partners = [payloads.text(qualifier + name) for name in serialisation.unpack(payload)["partners"]]
                    self._fleet.set_partners(payloads.text(qualifier + gateway), partners)
                    return
                if sample := read_sample(topics, topic, payload):
                    add_sample(self._writes, self._fleet, payloads.text(qualifier + sample.device), sample)
                    return
            self._orders.receive(topic, payload)
        except MALFORMED as error:
            self._incidents.incident("bad_message", f"ignored the message on {topic!r}: {error!r}")

    def review(self, device: Device, at: float, now: float) -> None:
        """Bring a device's episodes and alarms into line with a change that happened `at` this time."""
        is_sound = device.status.online and not (device.status.problem or device.is_removed)
        for series in device.series.values():
            is_unfamiliar = is_sound and series.state and series.state.unfamiliar and not series.is_excused
            if bool(is_unfamiliar) != (series.episode is not None):
                if series.episode is None:
                    start, end = max(at, series.state.since if series.state else at), None
                else:
                    start, end = series.episode, max(at, series.episode)
                series.episode = start if end is None else None
                self._writes.put(tables.episodes, series=series.id, start=start, end=end, due=now)
                self._fleet.save_series(device, series)
        self._alarms.check(device, at, now)

    def _receive(
        self, name: str, qualifier: str, topic: DeviceTopic, payload: bytes, now: float, retained: bool
    ) -> None:
        fleet, model = self._fleet, payloads.text(topic.model)
        if not payload:
            if device := fleet.devices.get(name):
                self._remove(device, topic.kind, model, now)
            return
        fields = unpack(payload)
        if topic.kind == "class":
            result = payloads.read_result(fields)
            device = fleet.device(name)
            self._add_result(device, fleet.series_for(device, model), result, now)
        elif topic.kind == "status":
            status = payloads.read_status(fields)
            status.gateway = qualifier + status.gateway
            self._set_status(fleet.device(name), status, now)
        else:
            state, version = payloads.read_state(fields), payloads.read_version(fields)
            device = fleet.device(name)
            series = fleet.series_for(device, model)
            series.version = series.version or version
            self._set_state(device, series, state, now, may_be_older=retained or bool(fields.get("time_uncertain")))

    def _add_result(self, device: Device, series: Series, result: Result, now: float) -> None:
        version, encoder, seq, boot, frame_flags, rows = result
        status, label_id, was_excused = device.status, self._fleet.label_id, series.is_excused
        if status.problem and series.state and series.state.unfamiliar:
            frame_flags |= windows.FAULTY
        for index, (time_ms, label, confidence, novelty, code) in enumerate(rows):
            flags = frame_flags
            if windows.NOVELTY_UNITS < novelty < windows.NO_SCORE:
                flags |= windows.UNFAMILIAR | windows.NORMAL * _resembles_normal(series, encoder, code)
            packed = windows.pack_fields(
                series.id, time_ms, 0, label_id(label), int(version or "0", 16), status.heartbeat_s,
                encoder, seq, confidence, novelty, len(code), index, boot, flags,
            )  # fmt: skip
            self._writes.add_windows(len(code), packed + code)
        series.version, series.newest = version, rows[-1][0] / 1000
        if status.online:  # otherwise a new status follows, and until then a rule must see when it fell silent
            status.last_seen = max(status.last_seen, min(series.newest, now))
        if series.is_excused != was_excused:
            self._fleet.save_series(device, series)
            self.review(device, series.newest, now)

    def _set_state(self, device: Device, series: Series, state: State, now: float, *, may_be_older: bool) -> None:
        current = series.state
        is_replayed = current is not None and state.since < current.since <= now and not may_be_older
        if is_replayed or not current or (state.label, state.unfamiliar) != (current.label, current.unfamiliar):
            self._add_event(device, state.since, "unfamiliar" if state.unfamiliar else "state", state.label, series.id)
        if not is_replayed and state != current:
            self._fleet.label_id(state.label)  # which gives it its colour
            series.state = state
            self._fleet.save_series(device, series)
            self.review(device, state.since, now)

    def _set_status(self, device: Device, status: Status, now: float) -> None:
        old = device.status
        if not status.online and old.gateway not in ("", status.gateway) and status.last_seen < old.last_seen:
            return  # it has moved to another gateway, and its former one has now missed it
        is_first = not old.gateway or device.is_removed
        changes = {
            "online" if status.online else "offline": (is_first or status.online != old.online, ""),
            "problem": (status.problem != old.problem, status.problem or ""),
            "battery": (_battery_step(status) not in (_battery_step(old), None), f"{status.battery or 0:g}"),
        }
        for kind, (has_changed, text) in changes.items():
            if has_changed:  # a device goes offline just after it was last seen
                self._add_event(device, status.last_seen + 0.001 * (kind == "offline"), kind, text)
        device.status, device.is_removed = status, False
        # Most statuses only refresh counters, which the broker retains, so they are not worth a write.
        if any(has_changed for has_changed, _ in changes.values()) or _setup(status) != _setup(old):
            self._fleet.save_device(device)
        self.review(device, status.last_seen, now)

    def _remove(self, device: Device, kind: str, model: str, now: float) -> None:
        if kind == "status":
            device.is_removed = True
            self._fleet.save_device(device)
        elif kind == "state" and (series := device.series.get(model)):
            series.state = None
            self._fleet.save_series(device, series)
        self.review(device, now, now)

    def _add_event(self, device: Device, time: float, kind: str, text: str, series: int = 0) -> None:
        self._writes.put(
            tables.events, device=device.id, time_ms=round(1000 * time), kind=kind, series=series, text=text
        )


def _battery_step(status: Status) -> float | None:
    return None if status.battery is None else status.battery // _BATTERY_STEP


def _setup(status: Status) -> tuple[object, ...]:
    return status.gateway, status.via, status.heartbeat_s, status.facts


def _resembles_normal(series: Series, encoder: int, code: bytes) -> bool:
    """Whether an unfamiliar window resembles what was marked as normal. It also counts towards `is_excused`."""
    if series.normal is None:
        return False
    resembles = not series.normal.departs(encoder, np.frombuffer(code, np.uint8)[None])[0]
    series.contrary_windows = max(series.contrary_windows + (-1 if resembles == series.is_excused else 1), 0)
    if series.contrary_windows >= _CONTRARY_WINDOWS:
        series.is_excused, series.contrary_windows = resembles, 0
    return resembles
