"""Downlinks, which are the messages that a gateway sends to a device. docs/downlinks.md specifies them."""

import struct
from dataclasses import astuple, dataclass
from itertools import chain
from typing import NamedTuple, Self, TypeAlias

from bitfleet._edge.errors import FrameError

HEADER_BYTES = 3
START_HEADER_BYTES = HEADER_BYTES + 3
UNIT_BYTES = 8
"""Flash is written in units of this size, so a fragment holds a whole number of them."""
RANGE_BYTES = 4
MAX_RANGES = 12
SENDS = "bits", "compact", "features", "label", "raw"
"""The kinds of frame, in the order of their numbers."""

_VERSION_1 = 0x10
_HEADER = struct.Struct("<BH")
_SETTINGS = struct.Struct("<IHBB")


class DeviceSettings(NamedTuple):
    """When a device measures, and what it sends."""

    period_ms: int = 0
    """The time between frames. With 0, every window is measured."""
    heartbeat_s: int = 0
    """If not 0, the device sends only when its label or its fault changes, and at least this often."""
    per_frame: int = 1
    send: str = "bits"
    """One of SENDS. While a device's model has no codebook, `compact` sends plain codes."""

    def pack(self) -> bytes:
        return _SETTINGS.pack(*self[:-1], SENDS.index(self.send))

    @classmethod
    def parse(cls, data: bytes) -> Self:
        period_ms, heartbeat_s, per_frame, kind = _SETTINGS.unpack(data)
        if kind >= len(SENDS):
            raise FrameError(f"the settings name frames of kind {kind}, which this release does not know")
        return cls(period_ms, heartbeat_s, per_frame, SENDS[kind])


@dataclass(frozen=True)
class Describe:
    """Asks for the device's description."""


@dataclass(frozen=True)
class Start:
    """Starts a transfer of `length` bytes, with the first of them."""

    length: int
    data: bytes


@dataclass(frozen=True)
class Fragment:
    """The bytes of a transfer that follow those which the device had at the quoted generation."""

    data: bytes


@dataclass(frozen=True)
class Confirm:
    """Ends a trial, and keeps its model."""


@dataclass(frozen=True)
class Cancel:
    """Abandons a transfer, or rolls a trial back."""


@dataclass(frozen=True)
class Revert:
    """Changes to the spare model, with no trial."""


@dataclass(frozen=True)
class Set:
    settings: DeviceSettings


@dataclass(frozen=True)
class Sample:
    """Asks for the next 1 to 255 windows, or as many of them as the device's buffer holds."""

    windows: int


@dataclass(frozen=True)
class Resend:
    """Asks again for parts of the samples, each as a start and a stop in bytes. With none, it ends the sampling."""

    ranges: tuple[tuple[int, int], ...] = ()


Command: TypeAlias = Describe | Start | Fragment | Confirm | Cancel | Revert | Set | Sample | Resend
COMMANDS = Describe, Start, Fragment, Confirm, Cancel, Revert, Set, Sample, Resend
"""In the order of their numbers."""


def fragment_bytes(max_bytes: int, header_bytes: int = HEADER_BYTES) -> int:
    """How many bytes of a transfer fit a downlink of this size."""
    return (max_bytes - header_bytes) // UNIT_BYTES * UNIT_BYTES


def transfer_downlinks(length: int, max_bytes: int) -> int:
    """How many downlinks a transfer takes if none is lost, with the confirmation."""
    rest = max(0, length - fragment_bytes(max_bytes, START_HEADER_BYTES))
    return 2 + -(-rest // fragment_bytes(max_bytes))


def is_downlink(data: bytes) -> bool:
    """Whether these bytes have a downlink's header, of any version. No frame has."""
    return len(data) >= HEADER_BYTES and data[0] < 0x80


def quoted_generation(data: bytes) -> int:
    return int.from_bytes(data[1:HEADER_BYTES], "little")


def command_type(data: bytes) -> type[Command] | None:
    """The type of a downlink's command, or None if that is of another version or unknown."""
    number = data[0] - _VERSION_1
    return COMMANDS[number] if 0 <= number < len(COMMANDS) else None


def pack_downlink(generation: int, command: Command) -> bytes:
    """`generation` is that of the device's latest report."""
    match command:
        case Start(length, data):
            body = length.to_bytes(START_HEADER_BYTES - HEADER_BYTES, "little") + data
        case Fragment(data):
            body = data
        case Set(settings):
            body = settings.pack()
        case Resend(ranges):
            body = b"".join((bound // 2).to_bytes(2, "little") for bound in chain(*ranges))
        case _:
            body = bytes(astuple(command))
    return _HEADER.pack(_VERSION_1 + COMMANDS.index(type(command)), generation) + body


def parse_downlink(data: bytes) -> tuple[int, Command]:
    """The quoted generation, and the command."""
    if not is_downlink(data) or (kind := command_type(data)) is None:
        raise FrameError("this is not a downlink that this release knows")
    if (command := _parse_body(kind, data[HEADER_BYTES:])) is None:
        raise FrameError(f"{len(data)} bytes are not a sound {kind.__name__.lower()} downlink")
    return quoted_generation(data), command


def _parse_body(kind: type[Command], body: bytes) -> Command | None:
    size, length_bytes = len(body), START_HEADER_BYTES - HEADER_BYTES
    if kind is Start and size % UNIT_BYTES == length_bytes:
        return Start(int.from_bytes(body[:length_bytes], "little"), body[length_bytes:])
    if kind is Fragment and not size % UNIT_BYTES:
        return Fragment(body)
    if kind is Set and size == _SETTINGS.size:
        return Set(DeviceSettings.parse(body))
    if kind is Sample and size == 1 and body[0]:
        return Sample(body[0])
    if kind is Resend and not size % RANGE_BYTES and size <= RANGE_BYTES * MAX_RANGES:
        return Resend(tuple((2 * start, 2 * stop) for start, stop in struct.iter_unpack("<HH", body)))
    bare = Describe(), Confirm(), Cancel(), Revert()
    return next((command for command in bare if type(command) is kind and not size), None)
