"""Smooths the windows of many frames in one call for each model, and puts their events in order among the records.

Routing queues each frame here, and a device's state does not move until `finish`. So whatever reads or replaces a state
in the middle of a batch calls `finish_with` first.
"""

from itertools import groupby
from operator import itemgetter
from typing import TypeAlias

from bitfleet._edge.evaluation.smoothing import Smoother
from bitfleet._edge.link.frames import Frame
from bitfleet._gateway.event_log import EventLog
from bitfleet._gateway.routing.device import TrackedDevice
from bitfleet._gateway.routing.records import FrameResult, RoutingRecord, StateDeclared, StateEvent
from bitfleet._gateway.routing.state import StateTracker
from bitfleet._gateway.routing.window_batch import WindowBatch

# A device's share of the work is 1,000 events or 50,000 windows a second, and it may run a second ahead of that.
_SHARE_S_PER_EVENT, SHARE_S_PER_WINDOW, _MAX_AHEAD_S = 1e-3, 2e-5, 1.0
# Many devices may burst at once. So in a batch that has grown this large, one heavy frame defers its device.
_CROWDED_RECORDS, _HEAVY_FRAME_S = 2000, 0.015

_ChangedFrame: TypeAlias = tuple[int, int, TrackedDevice, StateTracker, FrameResult, list[StateEvent]]


class _Queue:
    """The frames that wait for one smoother."""

    __slots__ = ("frames", "origins", "rows", "windows")

    def __init__(self, windows: WindowBatch) -> None:
        self.windows = windows
        self.rows: dict[StateTracker, int] = {}
        self.frames: list[int] = []  # as the kernel takes them
        # For each result: its frame's index in `ends`, a number that orders it among all the results, and whose it is.
        self.origins: list[tuple[int, int, TrackedDevice, StateTracker, FrameResult]] = []


class StateBatch:
    """`deferred` holds the devices whose frames must wait, and more are added to it. With None, no device waits."""

    def __init__(
        self, records: list[RoutingRecord], deferred: set[str] | None, now: float, event_log: EventLog
    ) -> None:
        self.records = records
        self.windows = 0  # how many are queued
        self.ends: list[int] = []  # for each frame that has been served, where its results end among the records
        self._deferred, self._now, self._event_log = deferred, now, event_log
        self._queues: dict[Smoother, _Queue] = {}

    def add(
        self,
        device: TrackedDevice,
        tracker: StateTracker,
        frame: Frame,
        result: FrameResult,
        windows: WindowBatch,
        rows: slice,
        believed: int,
    ) -> None:
        """Queue a result, whose windows are these rows of a batch. Only the first `believed` of them are sound."""
        smoother, count = tracker.smoother, len(result.labels)
        assert smoother
        if (queue := self._queues.get(smoother)) is None:
            queue = self._queues[smoother] = _Queue(windows)
        if device.sensor and frame.heartbeat_s:
            device.sensor.results[result.model] = result
        tracker.restored, tracker.last_seen = False, result.uplink.time
        queue.frames += queue.rows.setdefault(tracker, len(queue.rows)), rows.start, count, believed, frame.heartbeat_s
        queue.origins.append((len(self.ends), self.windows, device, tracker, result))
        self.windows += count

    def charge(self, device: TrackedDevice, share_s: float) -> None:
        """Count work against a device's share, and defer the device if it has taken too much."""
        if self._deferred is not None:
            device.busy_until = max(device.busy_until, self._now) + share_s
            is_crowding = share_s > _HEAVY_FRAME_S and len(self.records) > _CROWDED_RECORDS
            if is_crowding or device.busy_until > self._now + _MAX_AHEAD_S:
                self._deferred.add(device.name)

    def finish_with(self, tracker: StateTracker) -> None:
        """Bring this tracker's state up to date."""
        if any(tracker in queue.rows for queue in self._queues.values()):
            self.finish()

    def finish(self) -> None:
        """Smooth the queued frames, and insert their events and states after their results."""
        changed: list[_ChangedFrame] = []
        for smoother, queue in self._queues.items():
            memories, changes = smoother.update(
                [tracker.memory for tracker in queue.rows], queue.frames, queue.windows.times, queue.windows.scores
            )
            for tracker, memory in zip(queue.rows, memories, strict=True):
                tracker.memory = memory
            for frame, rows in groupby(changes.tolist(), itemgetter(0)) if changes.size else ():
                *_, tracker, result = origin = queue.origins[int(frame)]
                events = [tracker.change_state(result, int(at), int(state), since) for _, at, state, since in rows]
                changed.append((*origin, events))
        if changed:
            self._insert(sorted(changed, key=itemgetter(1)))
        self._queues.clear()
        self.ends.clear()
        self.windows = 0

    def _insert(self, changed: list[_ChangedFrame]) -> None:
        records, ends = self.records, [*self.ends, len(self.records)]  # a frame may be served only in part
        first = ends[changed[0][0]]
        later, taken = records[first:], 0
        del records[first:]
        for frame, results in groupby(changed, itemgetter(0)):
            records += later[taken : (taken := ends[frame] - first)]
            # A published state tells the next process that its frame's results and events are out, so states go last.
            states: list[RoutingRecord] = []
            for _, _, device, tracker, result, events in results:
                if result.duplicate:  # another gateway publishes this model's events
                    tracker.withheld = events[-1]
                else:
                    records += events
                    count_events(events, self._event_log)
                    if events[0].previous is None and tracker.route:
                        states.append(StateDeclared(result.device, result.model, tracker.route.classes))
                    states.append(events[-1].state)
                if len(result.labels) > 1:
                    self.charge(device, len(events) * _SHARE_S_PER_EVENT)
            records += states
        records += later[taken:]


def count_events(events: list[StateEvent], event_log: EventLog) -> None:
    for event in events:
        event_log.events[event.state.model, str(event.state.label)] += 1
