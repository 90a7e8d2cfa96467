"""Turns uplinks into records. Every frame is classified, or waits in the spool, or is counted as an incident.

A frame of many windows can cause hundreds of events. So that a burst of those cannot delay the other devices, a device
that exceeds its share of the work is deferred: its frames wait in the spool, and are served when there is time.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from bitfleet._edge.errors import FrameError
from bitfleet._edge.inference.signal import MAX_WINDOWS
from bitfleet._edge.link.device_names import MAX_NAME_BYTES, is_valid_device_name
from bitfleet._edge.link.frames import Frame, FrameKind, parse_frame
from bitfleet._edge.link.reports import is_report
from bitfleet._edge.link.uploads import is_upload
from bitfleet._gateway.config import Config
from bitfleet._gateway.event_log import EventLog
from bitfleet._gateway.routing.catalog import Catalog, Route
from bitfleet._gateway.routing.device import TrackedDevice
from bitfleet._gateway.routing.device_table import DeviceTable
from bitfleet._gateway.routing.records import ForwardedFrame, RoutingRecord
from bitfleet._gateway.routing.state_batch import SHARE_S_PER_WINDOW, StateBatch
from bitfleet._gateway.routing.window_batch import WindowBatch, WindowBatches
from bitfleet._gateway.traffic import FrameOrder, Uplink, deferred_key, type_text

_MAX_QUEUED_WINDOWS = 2048  # events count against a device's share only once its windows have been smoothed
# Every frame is compared with these, and an enum's members are slow to look up.
_NEXT, _LATE, _REPEAT = FrameOrder.NEXT, FrameOrder.LATE, FrameOrder.REPEAT

_Reader: TypeAlias = tuple[Route, WindowBatch, slice]  # a model that reads a frame, and where its windows are
_DecodedFrame: TypeAlias = tuple[Uplink, Frame | FrameError, TrackedDevice, list[_Reader]]


class RoutedBatch(NamedTuple):
    records: list[RoutingRecord]  # in the order in which they must be published
    waiting: list[tuple[Uplink, str]]  # the frames for the spool, each with the key that it waits under


class Router:
    def __init__(self, config: Config, catalog: Catalog, event_log: EventLog) -> None:
        self.table = DeviceTable(config, catalog, event_log)
        self._config, self._event_log = config, event_log
        self._forwards_frames = config.output.forwards_frames

    def route(self, uplinks: Sequence[Uplink], now: float, deferred: set[str] | None = None) -> RoutedBatch:
        """Process a batch in order. All of a model's windows are classified in one call, and smoothed in another.

        `deferred` holds the devices whose frames must wait, and more are added to it. With None, no device waits.
        """
        routed = RoutedBatch([], [])
        decoded_frames: list[_DecodedFrame] = []
        batches = WindowBatches()
        for uplink in uplinks:
            self._event_log.frames += uplink.order is None
            if device := self._accept_sender(uplink):
                try:
                    frame = parse_frame(uplink.payload)
                    waits = deferred and device.name in deferred
                    readers = [] if waits else self._decode(uplink, frame, batches)
                    decoded_frames.append((uplink, frame, device, readers))
                except FrameError as error:
                    decoded_frames.append((uplink, error, device, []))
        batches.classify()
        batch = StateBatch(routed.records, deferred, now, self._event_log)
        for decoded in decoded_frames:
            self._process(decoded, batch, routed, deferred, now)
            if batch.windows > _MAX_QUEUED_WINDOWS:
                batch.finish()
        batch.finish()
        return routed

    def skip(self, uplinks: Sequence[Uplink]) -> None:
        """Note frames that an earlier process has counted, so that they do not count as lost."""
        for uplink in uplinks:
            if device := self.table.devices.get(uplink.device):
                frame = parse_frame(uplink.payload)
                device.sequence.skip(frame.boot, frame.seq)

    def _accept_sender(self, uplink: Uplink) -> TrackedDevice | None:
        """The known or new device that sent a frame, or None if the frame must be dropped."""
        name, limits = uplink.device, self._config.limits
        if device := self.table.devices.get(name):
            if uplink.order is not None or device.take_token(uplink.time, limits):
                return device
            text = f"dropped a frame of {name!r}, which sends more than limits.frames_per_s ({limits.frames_per_s:g})"
            self._event_log.incident("flooding", text)
            self.table.schedule_if_urgent(device)
        elif not is_valid_device_name(name):
            text = f"a device's name must be 1 to {MAX_NAME_BYTES} bytes long: {name[:40]!r}"
            self._event_log.incident("bad_frame", text)
        elif not self.table.serves(name):
            self._event_log.incident("other_device", f"{name!r} is not among this gateway's devices")
        else:
            return self.table.new_device(name)
        return None

    def _decode(self, uplink: Uplink, frame: Frame, batches: WindowBatches) -> list[_Reader]:
        """Add a frame's windows to the batch of each model that reads it."""
        readers: list[_Reader] = []
        for route in self.table.catalog.routes.get((frame.kind, frame.id), ()):
            if route.served.accepts(uplink.device):
                windows = batches.of(route)
                readers.append((route, windows, windows.add(frame, uplink.time)))
        return readers

    def _process(
        self,
        decoded: _DecodedFrame,
        batch: StateBatch,
        routed: RoutedBatch,
        deferred: set[str] | None,
        now: float,
    ) -> None:
        """Update the sender with one frame, and append the frame's records."""
        uplink, frame, device, readers = decoded
        table, records = self.table, routed.records
        # An earlier frame of this batch may have admitted the device, or evicted it.
        device = table.devices.get(device.name, device)
        if not (in_table := device.name in table.devices):
            if table.is_full:  # a device may be evicted
                batch.finish()
            in_table = table.admit(device, records)
        is_new = uplink.order is None  # otherwise it has been counted before, and has since waited in the spool
        if isinstance(frame, FrameError):
            if is_report(uplink.payload) or is_upload(uplink.payload):
                self._take_report(uplink, device if in_table else None, now)
                return
            self._event_log.incident("bad_frame", f"from {device.name!r}: {frame}")
            if device.record_bad_frame(str(frame)) and is_new:
                self._record_arrival(uplink, device, now)
        else:
            if is_new:
                self._count(uplink, frame, device, records, now)
            elif uplink.order is _NEXT and any(uplink.time < each.last_seen for each in device.trackers.values()):
                uplink.order = _LATE  # newer frames were served while this one waited for its model
            if deferred and device.name in deferred:
                routed.waiting.append((uplink, deferred_key(device.name)))
            elif not readers:
                self._handle_unreadable(uplink, frame, device, routed)
            else:
                route = readers[0][0]
                if route.frame_type is not device.frame_type or device.unreadable:
                    self._adopt_frame_type(uplink, device, route, batch)
                self._serve(uplink, frame, device if in_table else None, readers, batch)
        if in_table and device.status_is_urgent:
            records.append(table.report_status(device, now))

    def _take_report(self, uplink: Uplink, device: TrackedDevice | None, now: float) -> None:
        """Pass a report or an upload on. Only frames of windows keep a device online, once it has sent one."""
        self._event_log.frames -= 1
        self._event_log.reports += 1
        if device and self.table.listener:
            device.needs_cable = False
            try:
                self.table.listener.take(uplink, device, now)
            except FrameError as error:
                self._event_log.incident("bad_report", f"from {device.name!r}: {error}")
            if not device.frames:
                device.online, device.last_seen = True, now

    def _count(
        self, uplink: Uplink, frame: Frame, device: TrackedDevice, records: list[RoutingRecord], now: float
    ) -> None:
        uplink.order = device.sequence.observe(
            frame.boot, frame.seq, frame.body, uplink.time, redelivered=uplink.redelivered
        )
        uplink.time_uncertain |= now < self.table.uncertain_until
        device.heartbeat_s, device.frames, device.bad_frames = frame.heartbeat_s, device.frames + 1, 0
        self._record_arrival(uplink, device, now)
        if uplink.link.via != "mqtt" and (self._forwards_frames or not frame.id):
            records.append(ForwardedFrame(frame, round((now - uplink.time) * 1000), uplink))

    def _record_arrival(self, uplink: Uplink, device: TrackedDevice, now: float) -> None:
        device.record_arrival(min(uplink.time, now) if uplink.spooled else now, uplink.link)
        device.online = device.online or now - device.last_seen <= self.table.timeout_s(device)

    def _handle_unreadable(self, uplink: Uplink, frame: Frame, device: TrackedDevice, routed: RoutedBatch) -> None:
        """Note why no model reads a frame. It waits for one, unless it holds raw samples that name no model."""
        if frame.kind is FrameKind.RAW and not frame.id:
            device.frame_type = device.encoder_id = None
            device.unreadable = "it sends raw samples for no model, which only `record` takes"
            self._event_log.incident("raw_samples", f"{device.name!r}: {device.unreadable}")
            return
        device.frame_type, device.encoder_id, device.unreadable = (frame.kind, frame.id), frame.id, None
        self.table.check_models(device)
        self._event_log.incident("unknown_encoder", f"{device.name!r}: {device.unreadable}")
        routed.waiting.append((uplink, type_text(device.frame_type)))

    def _adopt_frame_type(self, uplink: Uplink, device: TrackedDevice, route: Route, batch: StateBatch) -> None:
        """Note what the device sends now. After a reflash, states under its old models would never change again."""
        if uplink.order is not _NEXT and device.frame_type is not None:
            return
        device.frame_type, device.encoder_id, device.unreadable = route.frame_type, route.served.encoder_id, None
        in_use = self.table.catalog.routes_for(device.name, (FrameKind.RAW, device.encoder_id))
        for model in [model for model in device.trackers if model not in in_use]:
            batch.finish_with(device.trackers[model])
            batch.records += self.table.remove_state(device, model)

    def _serve(
        self, uplink: Uplink, frame: Frame, device: TrackedDevice | None, readers: list[_Reader], batch: StateBatch
    ) -> None:
        """Append a frame's results, and queue its windows for smoothing."""
        records, believed, is_next = batch.records, MAX_WINDOWS, uplink.order is _NEXT
        if device and is_next:
            believed = _check_sensor(device, frame, readers)
            device.served = True
        for route, windows, rows in readers:
            served, order = route.served, uplink.order
            tracker = device.trackers.get(served.name) if device else None
            if device and is_next and not (tracker and tracker.route is route):
                if tracker and tracker.smoother is not self.table.smoother_for(route):
                    batch.finish_with(tracker)
                records += self.table.follow_route(device, route)
                tracker = device.trackers[served.name]
            if tracker and tracker.restored and tracker.was_smoothed_before_restart(uplink, frame):
                order = _REPEAT
            taken_over = bool(device and device.other_gateway and served.name in device.other_gateway.takes_over)
            result = windows.result(rows, uplink, frame, order, taken_over)
            self._event_log.windows[served.name] += (count := len(result.labels))
            if not self._config.output.events_only:
                records.append(result)
            if device and tracker and order is _NEXT:
                batch.add(device, tracker, frame, result, windows, rows, believed)
            if device and count > 1:
                batch.charge(device, count * SHARE_S_PER_WINDOW)
        batch.ends.append(len(records))


def _check_sensor(device: TrackedDevice, frame: Frame, readers: list[_Reader]) -> int:
    """Count a frame's faults, as the first model that finds any sees them. Returns how many windows to believe."""
    for _, windows, rows in readers:
        if windows.scores.faults is not None and any(faults := windows.faults(rows)):
            return device.check_sensor(frame, faults, windows.served)
    if device.sensor or frame.saturated:
        return device.check_sensor(frame, windows.faults(rows), windows.served)
    return MAX_WINDOWS
