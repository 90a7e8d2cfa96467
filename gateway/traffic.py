"""Uplinks, which the inputs hand to the router in batches that are confirmed together, and downlinks."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, TypeAlias

from bitfleet._edge.errors import FrameError
from bitfleet._edge.link.frames import FrameKind
from bitfleet._edge.link.regions import Region

FrameType: TypeAlias = tuple[FrameKind, int]  # a frame's kind and id, which together give its body a meaning
DEFERRED = "turn of "


def type_text(frame_type: FrameType) -> str:
    """A type of frame as text, such as `bits 1a2b`. It is also the spool's key for frames that wait for a model."""
    return f"{frame_type[0].name.lower()} {frame_type[1]:04x}"


def deferred_key(device: str) -> str:
    """The spool's key for the frames of a device that has exceeded its share of the work."""
    return DEFERRED + device


class SkippedError(FrameError):
    """A well-formed message that is not a frame for this gateway."""


class FrameOrder(IntEnum):
    """A frame's position in its device's sequence. Only a NEXT frame may change a state."""

    NEXT = 0
    LATE = 1
    REPEAT = 2


class LinkInfo(NamedTuple):
    """The input that a frame arrived on and, for LoRaWAN, its signal quality."""

    via: str
    rssi: float | None = None
    snr: float | None = None
    spreading_factor: int | None = None


class RadioPath(NamedTuple):
    """How a downlink would answer an uplink from a LoRaWAN network server."""

    server: int  # the index of its input
    topic: str | None
    eui: str
    f_port: int
    region: Region
    spreading_factor: int | None
    radio_gateway: str  # the one with the strongest signal, which the server is likely to choose
    per_day: int | None
    sample_s_per_day: float | None = None

    @property
    def max_bytes(self) -> int:
        return self.region.max_bytes(self.spreading_factor)


@dataclass(slots=True, eq=False)
class SerialPath:
    """A serial line, and how long it will take to write the downlinks that it has been given."""

    baud: int
    _reserved_at: float = 0.0
    _backlog_s: float = 0.0

    def backlog_s(self, now: float) -> float:
        return max(self._backlog_s - abs(now - self._reserved_at), 0.0)

    def reserve(self, size: int, now: float) -> None:
        self._reserved_at, self._backlog_s = now, self.backlog_s(now) + 10 * size / self.baud  # 8N1


ReturnPath: TypeAlias = RadioPath | SerialPath


@dataclass(slots=True)
class Uplink:
    """One frame as it arrived. `time` is in Unix seconds."""

    device: str
    payload: bytes
    time: float
    link: LinkInfo
    time_uncertain: bool = False
    durable: bool = False  # a broker or the spool holds a copy until the gateway confirms it
    redelivered: bool = False  # the broker has sent it before, to this process or an earlier one
    spooled: bool = False  # it was read from the spool
    order: FrameOrder | None = None  # set once its sequence number has been counted
    path: ReturnPath | None = None  # None if it came over MQTT, or from the spool


class Downlink(NamedTuple):
    device: str
    payload: bytes
    path: ReturnPath | None


class Delivery(NamedTuple):
    """A batch of uplinks. Calling `confirm` tells their source that it may discard its copies."""

    uplinks: list[Uplink]
    confirm: Callable[[], None] | None = None
