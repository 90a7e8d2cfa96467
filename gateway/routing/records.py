"""What routing returns. Each record is a snapshot that never changes, and the outputs decide how to publish it.

Times are in Unix seconds. A record that holds an `uplink` was caused by that frame, which must be kept if the record
cannot be published.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from bitfleet._edge.inference.model import Label
from bitfleet._edge.link.device_facts import LinkLimits
from bitfleet._edge.link.frames import Frame
from bitfleet._gateway.routing.sequence import Checkpoint
from bitfleet._gateway.traffic import FrameType, LinkInfo, Uplink


@dataclass(slots=True)  # it is made and read faster than a tuple of this many fields
class FrameResult:
    """One model's classification of one frame. Each list has an entry for each window, oldest first."""

    device: str
    model: str
    version: str
    encoder: str  # its id in hex
    seq: int
    boot: int
    times: list[float]
    labels: list[Label]
    confidences: list[float] | None  # None if the device chose the labels
    novelties: list[float] | None  # None if the device chose the labels, or the model has no exemplars
    codes: str  # in hex, one after another; empty if the device chose the labels
    saturated: bool
    duplicate: bool
    late: bool
    time_uncertain: bool
    uplink: Uplink


class DeviceState(NamedTuple):
    """A device's smoothed state under one model. `version`, `seq` and `boot` are those of the result that set it."""

    device: str
    model: str
    version: str
    label: Label | None
    unfamiliar: bool  # the label is no class, since the device's windows are unlike them all or are unsound
    since: float  # when the label took the lead
    time_uncertain: bool
    seq: int
    boot: int
    last_seen: float
    encoder_id: int
    lapsed: bool  # the label is no class, since the device's windows agree on none


class StateEvent(NamedTuple):
    """A device's smoothed state has changed."""

    state: DeviceState
    previous: Label | None
    time: float  # when the label became the state, which is later than `state.since` by the hold time
    uplink: Uplink


class Reported(NamedTuple):
    """What a device's status has from its reports. The fields that need its description are None until it is known."""

    firmware: str | None
    runtime: str | None
    model_version: str | None
    settings: dict[str, Any]
    wanted: dict[str, Any]
    bounds: dict[str, Any] | None
    downlinks: LinkLimits | None
    report: bytes  # the latest, for the next process


class DeviceStatus(NamedTuple):
    """Whether a device is online, and the statistics of its link."""

    device: str
    online: bool
    last_seen: float
    frames: int
    lost: int
    duplicates: int
    reboots: int
    checkpoint: Checkpoint | None
    frame_type: FrameType | None
    encoder_id: int | None
    models: Mapping[str, str]  # the version of each model that gives it results
    link: LinkInfo | None
    problem: str | None  # why the device gets no results, or why they cannot be believed
    interval_s: float | None  # the longest recent gap between two frames
    heartbeat_s: float
    battery: float | None  # in percent
    reported: Reported | None = None
    needs_cable: bool | None = None  # None until it has reported, or shown that it never does


class StateDeclared(NamedTuple):
    """The classes of a state. It precedes a device's first state under a model, and each republication."""

    device: str
    model: str
    classes: tuple[Label, ...]


class StateCleared(NamedTuple):
    """A new version of the model lacks the state's label, so the device has no state until its windows give one."""

    device: str
    model: str


class StateRemoved(NamedTuple):
    """This model no longer serves the device."""

    device: str
    model: str


class DeviceRemoved(NamedTuple):
    """The gateway has forgotten a device."""

    device: str


class ForwardedFrame(NamedTuple):
    """A serial or LoRaWAN frame to pass on to subscribers that record frames."""

    frame: Frame
    delay_ms: int  # how long ago it arrived
    uplink: Uplink


RoutingRecord: TypeAlias = (
    FrameResult
    | StateEvent
    | DeviceState
    | DeviceStatus
    | StateDeclared
    | StateCleared
    | StateRemoved
    | DeviceRemoved
    | ForwardedFrame
)
