"""What the inputs hand to the router: uplinks, in batches that are confirmed together."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, TypeAlias

from bitfleet._edge.errors import FrameError
from bitfleet._edge.link.frames import FrameKind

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


class Order(IntEnum):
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
    order: Order | None = None  # set once its sequence number has been counted


class Delivery(NamedTuple):
    """A batch of uplinks. Calling `confirm` tells their source that it may discard its copies."""

    uplinks: list[Uplink]
    confirm: Callable[[], None] | None = None
