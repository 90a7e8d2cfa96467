"""Gateways that serve the same devices, of which one is active and the others stand by. There is no socket here.

A standby classifies and smooths every frame, but publishes only results, which it marks as duplicates. It holds each
event until the active gateway reports a later frame of that device, and publishes those that are left if it takes over.

The active gateway sends a heartbeat, since a will is lost if the broker's node dies with the gateway. Of two that are
active, the one that is listed later stands by.
"""

import math
from dataclasses import replace

from bitfleet._gateway.config import Config
from bitfleet._gateway.event_log import EventLog
from bitfleet._gateway.routing.device import STATUS_REFRESH_S
from bitfleet._gateway.routing.device_table import DeviceTable
from bitfleet._gateway.routing.records import (
    DeviceRemoved,
    DeviceState,
    DeviceStatus,
    FrameResult,
    RoutingRecord,
    StateEvent,
)
from bitfleet._gateway.routing.sequence import is_newer

_TIMEOUT_S = 10  # with no heartbeat
_GRACE_S = 2  # after a will, since the gateway may only be moving to another node
_STAGGER_S = 2  # each standby waits this much longer than the one before it
_MAX_HELD_EVENTS = 100  # for each device


class Failover:
    def __init__(self, config: Config, table: DeviceTable, event_log: EventLog) -> None:
        self.partners = [gateway for gateway in config.failover if gateway != config.id]
        self.is_active = not self.partners
        self.last_active: str | None = None  # the partner whose heartbeat was heard last
        self._id, self._order, self._table, self._event_log = config.id, config.failover, table, event_log
        self._max_devices = config.limits.devices
        self._heartbeat_at = math.inf  # when one was last sent or heard
        self._held: dict[str, list[StateEvent]] = {}  # by device
        self._progress: dict[str, tuple[int, int, float]] = {}  # a partner's newest boot, seq and arrival, by device

    def publishable(self, records: list[RoutingRecord]) -> list[RoutingRecord]:
        """What this gateway may publish of these records."""
        if self.is_active:
            return records
        for record in records:
            if isinstance(record, StateEvent) and self._is_unpublished(record.state):
                held = self._held.setdefault(record.state.device, [])
                held.append(record)
                del held[:-_MAX_HELD_EVENTS]
            elif isinstance(record, DeviceRemoved):
                self._held.pop(record.device, None)
                self._progress.pop(record.device, None)
        return [replace(record, duplicate=True) for record in records if isinstance(record, FrameResult)]

    def note_report(self, report: DeviceStatus | DeviceState, now: float, *, retained: bool) -> None:
        """Handle a partner's status or state. A retained one may be of a device that this gateway has never heard."""
        if retained:
            self._table.restore(report, now, inherited=True)
        if isinstance(report, DeviceStatus) and report.device in self._table.devices and self._table.listener:
            self._table.listener.inherit(report, now)
        frame = report if isinstance(report, DeviceState) else report.checkpoint
        name = report.device  # its report may come before its first frame
        if frame and (name in self._table.devices or len(self._progress) < self._max_devices):
            if name not in self._progress or is_newer((frame.boot, frame.seq), self._progress[name][:2]):
                self._progress[name] = frame.boot, frame.seq, report.last_seen
            if held := [event for event in self._held.pop(name, []) if self._is_unpublished(event.state)]:
                self._held[name] = held

    def note_heartbeat(self, partner: str, now: float) -> bool:
        """Returns whether this gateway has stood down. It must then send a last heartbeat, after its last report."""
        if self.is_active and self._order.index(self._id) < self._order.index(partner):
            self._table.schedule_all()  # the retained messages must name this gateway again
            return False
        was_active = self.is_active
        if partner != self.last_active:
            self._event_log.info(f"standing by for the gateway {partner!r}")
        self.is_active, self.last_active, self._heartbeat_at = False, partner, now
        return was_active

    def note_offline(self, gateway: str, now: float) -> None:
        if gateway == self.last_active:
            self._heartbeat_at = min(self._heartbeat_at, now - _TIMEOUT_S + _GRACE_S)

    def tick(self, now: float, *, online: bool) -> bool:
        """Returns whether it is time to take over. While this gateway is active and online, it sends a heartbeat."""
        silent_s = now - self._heartbeat_at
        if self.is_active and silent_s > _TIMEOUT_S:  # a partner may have taken over meanwhile
            self.is_active, self._heartbeat_at = False, math.inf
        elif self.is_active:
            self._heartbeat_at = now if online else self._heartbeat_at
        elif online:
            self._heartbeat_at = min(self._heartbeat_at, now)
            standbys = [gateway for gateway in self._order if gateway != self.last_active]
            return silent_s > _TIMEOUT_S + _STAGGER_S * standbys.index(self._id)
        else:
            self._heartbeat_at = math.inf
        return False

    def take_over(self, now: float) -> list[RoutingRecord]:
        """Become the active gateway. Returns the events that no partner is known to have published."""
        if self.last_active:
            self._event_log.incident("failover", f"took over from the gateway {self.last_active!r}")
        else:
            self._event_log.info("no other gateway is active, so this one is")
        held, self._held = self._held, {}
        self.is_active, self.last_active, self._heartbeat_at = True, None, now
        self._table.schedule_all()
        return [event for events in held.values() for event in events]

    def _is_unpublished(self, state: DeviceState) -> bool:
        if state.device not in self._progress:
            return True
        boot, seq, last_seen = self._progress[state.device]
        if boot != state.boot:  # boot counters have no order
            return state.last_seen > last_seen - STATUS_REFRESH_S
        return is_newer((state.boot, state.seq), (boot, seq))
