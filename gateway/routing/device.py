"""What the gateway knows about one device.

The gateway stores none of this on disk. A new process restores it from the `DeviceStatus` and `DeviceState` records
that its predecessor published, so those records must hold everything that has to survive a restart.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from bitfleet._edge.link.device_facts import loss_share
from bitfleet._edge.link.frames import Frame
from bitfleet._edge.link.reports import REPORT_FRAMES
from bitfleet._gateway.config import Limits
from bitfleet._gateway.routing.catalog import NO_MODEL
from bitfleet._gateway.routing.records import DeviceStatus, Reported
from bitfleet._gateway.routing.sensor_health import SensorHealth
from bitfleet._gateway.routing.sequence import Checkpoint, SequenceTracker
from bitfleet._gateway.routing.served_model import ServedModel
from bitfleet._gateway.routing.state import StateTracker
from bitfleet._gateway.traffic import FrameType, LinkInfo

STATUS_REFRESH_S = 60  # the longest delay of a status in which only `last_seen` and `frames` have changed
_MAX_UNREPORTED = 64  # frames between two statuses
_MISSED_FRAMES = 3  # a device is offline once it has missed this many
_MIN_INTERVAL_S = 20
_DEFAULT_INTERVAL_S = 300  # assumed until a device has sent two frames
_MAX_INTERVAL_GROWTH = 4  # the factor by which one gap can raise the estimated interval
_FAULTY_FRAMES = 3  # fewer bad frames than this may be noise on the link
_FLOOD_OVER_S = 10  # a flood has ended once the token bucket holds this many seconds' worth
_BOOT_REPORTS = 3  # the description, the report and its first repeat
_MAX_DOUBT = 0.001  # a device needs a cable once it is this unlikely that all its reports were lost

_FLOODING = "it sends more than limits.frames_per_s, so some of its frames are dropped"
_SERVED_TWICE = "serves it too"


class OtherGateway(NamedTuple):
    """Another gateway that receives the same frames."""

    id: str
    takes_over: frozenset[str]  # the models whose events are left to it
    checkpoint: Checkpoint  # from its newest status
    heard_at: float


@dataclass(slots=True)
class TrackedDevice:
    name: str
    tokens: float  # the level of the rate limit's token bucket
    tokens_updated_at: float = 0.0
    busy_until: float = 0.0  # when the work that its frames have caused would be done, at its share of the gateway
    sequence: SequenceTracker = field(default_factory=SequenceTracker)
    trackers: dict[str, StateTracker] = field(default_factory=dict)  # by model
    online: bool = False
    heard: bool = False  # a frame has reached this process, so the times below are from this process's clock
    frames: int = 0
    last_seen: float = 0.0
    link: LinkInfo | None = None
    frame_type: FrameType | None = None
    encoder_id: int | None = None
    heartbeat_s: float = 0.0
    interval_s: float | None = None  # the longest recent gap between two frames
    interval_updated_at: float = 0.0

    unreadable: str | None = None  # why its frames get no result
    bad_frames: int = 0  # in a row
    served: bool = False  # a model has read one of its frames, in this process or an earlier one
    sensor: SensorHealth | None = None  # None unless it has lately sent saturated or faulty windows
    flooding: bool = False
    other_gateway: OtherGateway | None = None
    needs_cable: bool | None = None  # None until it has reported, or shown that it never does
    restored_frames: int = 0  # those that an earlier process counted, which may not have read reports

    reported_at: float = 0.0  # when the status was last reported
    reported_frames: int = 0  # `frames` in that status
    reported_faults: tuple[int, int, int] = (0, 0, 0)  # `sequence.faults` in that status
    reported_urgent_fields: tuple[object, ...] = ()
    max_unreported: int = 0  # that status promised another before more frames than this are served

    def take_token(self, time: float, limits: Limits) -> bool:
        """Whether a frame is within the rate limit. A token bucket admits a backlog, but not a sustained flood."""
        tokens = self.tokens
        if time > self.tokens_updated_at:
            tokens += (time - self.tokens_updated_at) * limits.frames_per_s
        tokens = min(limits.burst, tokens)
        self.tokens, self.tokens_updated_at = tokens - (tokens >= 1), time
        self.flooding = tokens < (min(limits.burst, _FLOOD_OVER_S * limits.frames_per_s) if self.flooding else 1)
        return tokens >= 1

    def record_arrival(self, time: float, link: LinkInfo) -> None:
        """Note that the device is alive, and update the estimate of its reporting interval."""
        gap_s, interval_s = time - self.last_seen, self.interval_s
        if interval_s is None:
            self.interval_s, self.interval_updated_at = max(gap_s, 0.0) if self.link else None, time
        elif gap_s > interval_s or time - self.interval_updated_at > _MAX_INTERVAL_GROWTH * interval_s:
            # The growth is capped, or one long pause would raise the offline timeout to days.
            max_interval_s = _MAX_INTERVAL_GROWTH * max(interval_s, _MIN_INTERVAL_S)
            self.interval_s, self.interval_updated_at = max(min(gap_s, max_interval_s), interval_s / 2), time
        self.link, self.heard = link, True
        if gap_s > 0:
            self.last_seen = time

    def record_bad_frame(self, cause: str) -> bool:
        """Count a frame that cannot be read, and return whether that is now the device's problem."""
        self.bad_frames += 1
        has_problem = self.unreadable is not None and not self.lacks_model
        if not has_problem and (self.bad_frames >= _FAULTY_FRAMES or self.frame_type is None):
            self.unreadable, has_problem = f"its frames cannot be read: {cause}", True
        return has_problem

    def check_sensor(self, frame: Frame, faults: Sequence[int], served: ServedModel) -> int:
        """Count a frame, given each window's fault. Returns how many of its first windows can be believed."""
        sensor = self.sensor or SensorHealth()
        believed = sensor.record(frame, faults, served, is_first=not self.served)
        self.sensor = sensor if sensor.level else None
        return believed

    def never_reports(self, listening_since: float) -> bool:
        """Whether reports would have come by now. Firmware sends them as it boots, and every REPORT_FRAMES frames."""
        missed = max(self.frames - self.restored_frames - 1, 0) // REPORT_FRAMES
        interval_s = _DEFAULT_INTERVAL_S if self.interval_s is None else self.interval_s
        if (started_at := self.sequence.started_at) and started_at - interval_s > listening_since:
            missed += _BOOT_REPORTS
        return missed > 0 and self.loss**missed <= _MAX_DOUBT

    @property
    def loss(self) -> float:
        return loss_share(self.frames, self.sequence.lost)

    def follow_clock(self, step_s: float) -> None:
        """Move the times with a clock that has been set."""
        self.last_seen += step_s
        self.reported_at += step_s
        self.interval_updated_at += step_s
        self.tokens_updated_at += step_s
        self.busy_until += step_s
        self.sequence.started_at += step_s
        for tracker in self.trackers.values():
            tracker.follow_clock(step_s)

    @property
    def timeout_s(self) -> float:
        """The length of silence after which the device is offline, unless the settings fix one."""
        interval_s = _DEFAULT_INTERVAL_S if self.interval_s is None else max(self.interval_s, _MIN_INTERVAL_S)
        return _MISSED_FRAMES * (self.heartbeat_s or interval_s)

    @property
    def lacks_model(self) -> bool:
        return self.unreadable is not None and self.unreadable.startswith(NO_MODEL)

    @property
    def problem(self) -> str | None:
        """Why the device gets no results, or why they cannot be believed."""
        other = self.other_gateway and f"the gateway {self.other_gateway.id!r} {_SERVED_TWICE}"
        return self.unreadable or (self.sensor and self.sensor.problem) or (_FLOODING if self.flooding else other)

    @property
    def status_is_urgent(self) -> bool:
        """Whether the status must be reported at once. Other changes wait for a sweep."""
        unreported = self.frames - self.reported_frames
        return unreported > self.max_unreported or self._urgent_fields() != self.reported_urgent_fields

    def report_status(
        self, models: Mapping[str, str], battery: float | None, reported: Reported | None, now: float, *, final: bool
    ) -> DeviceStatus:
        """The current status, which from now on counts as reported. No frame is served after a `final` one."""
        frames_per_s = (self.frames - self.reported_frames) / max(now - self.reported_at, 0.001)
        expected_frames = int(frames_per_s * STATUS_REFRESH_S) if self.reported_at else _MAX_UNREPORTED
        self.max_unreported = 0 if final or not self.online else min(expected_frames, _MAX_UNREPORTED)
        self._mark_reported(now)
        return DeviceStatus(
            device=self.name,
            online=self.online,
            last_seen=self.last_seen,
            frames=self.frames,
            lost=self.sequence.lost,
            duplicates=self.sequence.duplicates,
            reboots=self.sequence.reboots,
            checkpoint=self.sequence.checkpoint(self.max_unreported),
            frame_type=self.frame_type,
            encoder_id=self.encoder_id,
            models=models,
            link=self.link,
            problem=self.problem,
            interval_s=self.interval_s,
            heartbeat_s=self.heartbeat_s,
            battery=battery,
            reported=reported,
            needs_cable=self.needs_cable,
        )

    def restore_status(self, status: DeviceStatus, now: float) -> None:
        self.sequence = SequenceTracker(status.lost, status.duplicates, status.reboots, status.checkpoint)
        self.online, self.frames, self.last_seen = status.online, status.frames, status.last_seen
        self.needs_cable, self.restored_frames = status.needs_cable, status.frames
        self.frame_type, self.encoder_id, self.link = status.frame_type, status.encoder_id, status.link
        self.heartbeat_s, self.interval_s, self.interval_updated_at = status.heartbeat_s, status.interval_s, now
        self.unreadable, self.served = None if status.models else status.problem, bool(status.models)
        if self.served and status.problem and not status.problem.endswith((_FLOODING, _SERVED_TWICE)):
            self.sensor = SensorHealth.restore(status.problem)
        self._mark_reported(now)

    def _urgent_fields(self) -> tuple[object, ...]:
        problem = self.unreadable or (self.sensor and self.sensor.problem)
        return self.online, self.encoder_id, self.heartbeat_s, problem, self.flooding

    def _mark_reported(self, now: float) -> None:
        self.reported_at, self.reported_frames, self.reported_faults = now, self.frames, self.sequence.faults
        self.reported_urgent_fields = self._urgent_fields()
