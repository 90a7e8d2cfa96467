"""A device's description: all that is constant about its firmware. docs/downlinks.md specifies it."""

import math
import struct
import zlib
from dataclasses import astuple, dataclass, replace
from enum import IntFlag
from functools import cached_property
from typing import NamedTuple

from bitfleet._edge.errors import BitfleetError, BlobError, FrameError
from bitfleet._edge.fields import MAX_UINT, Reader, Writer
from bitfleet._edge.link.downlinks import SENDS, DeviceSettings

MAX_INTERVAL_S = 2_000_000  # a device compares times in 31 bits of milliseconds
MAX_SLOT_BYTES = 8 * 0xFFFF  # a report counts the units received in 16 bits
MIN_PAYLOAD_BYTES = 11
MAX_DESCRIPTION_BYTES = 1 << 14

_VERSION = 1
_MAX_VERSION_LENGTH = 40
_LIMITS = struct.Struct("<8I4H4B12s")
_NUMBER = struct.Struct("<d")
_NAMED, _COUNTED = 1, 2
_NEW_SCALE, _NEW_OFFSET, _MOVED = 1, 2, 4


class Traits(IntFlag):
    NEEDS_CLASSIFIER = 1
    """The program uses labels itself, so an encoder alone will not do."""
    NEEDS_SIGNATURE = 2
    HAS_FLOATS = 4
    """It can run a node of solved partitions, which the C runtime cannot."""


@dataclass(frozen=True)
class FirmwareLimits:
    """What a program has room for, and allows. It is C's `bf_limits`. The defaults are those of a Python device."""

    ram_bytes: int = MAX_UINT
    slot_bytes: int = 1 << 18
    """0 if it takes no models."""
    queue_bytes: int = MAX_UINT
    sample_bytes: int = 1 << 17
    """0 if it takes no requests for samples."""
    min_period_ms: int = 0
    max_period_ms: int = 86_400_000
    trial_s: int = 2 * 86_400
    """How long a model runs without a confirmation."""
    report_s: int = 6 * 3600
    """The longest time between reports."""
    retry_s: int = 30
    """The time until a report is first repeated."""
    max_heartbeat_s: int = 0xFFFF
    uplink_bytes: int = 0xFFFF
    """The payload that its link can always carry."""
    downlink_bytes: int = 1024
    max_per_frame: int = 255
    sends: int = (1 << len(SENDS)) - 1
    """A bit for each kind of frame that it can be set to send. 0 if it takes no settings."""
    trial_boots: int = 3
    """How many reboots a trial survives."""
    traits: Traits = Traits.NEEDS_CLASSIFIER | Traits.HAS_FLOATS
    firmware: str = ""
    """The program's own version, in up to 12 bytes."""

    @property
    def send_names(self) -> tuple[str, ...]:
        return tuple(name for kind, name in enumerate(SENDS) if self.sends >> kind & 1)

    @property
    def problem(self) -> str | None:
        """Why no device could keep to these limits."""
        if not all(1 <= seconds <= MAX_INTERVAL_S for seconds in (self.trial_s, self.report_s, self.retry_s)):
            return f"a trial, and the time between reports, must last 1 to {MAX_INTERVAL_S:,} s"
        if min(self.uplink_bytes, self.downlink_bytes) < MIN_PAYLOAD_BYTES:
            return f"a device must take frames and downlinks of {MIN_PAYLOAD_BYTES} bytes"
        return f"a slot holds at most {MAX_SLOT_BYTES:,} bytes" if self.slot_bytes > MAX_SLOT_BYTES else None

    def pack(self) -> bytes:
        if len(firmware := self.firmware.encode()) > 12:
            raise BitfleetError(f"a firmware's version takes at most 12 bytes, and {self.firmware!r} is longer")
        if problem := self.problem:
            raise BitfleetError(problem)
        try:
            return _LIMITS.pack(*astuple(self)[:-1], firmware)
        except struct.error as error:
            raise BitfleetError(f"a device's limit is out of range: {error}") from None

    def broken_bound(self, settings: DeviceSettings) -> str | None:
        """A sentence on the first bound that these settings break."""
        if settings.send not in self.send_names:
            sends = ", ".join(self.send_names)
            return f"its firmware sends {sends}, not {settings.send}" if sends else "its firmware takes no settings"
        if not self.min_period_ms <= settings.period_ms <= self.max_period_ms:
            return f"its firmware allows periods of {self.min_period_ms / 1000:g} to {self.max_period_ms / 1000:g} s"
        if not 1 <= settings.per_frame <= self.max_per_frame:
            return f"its firmware allows 1 to {self.max_per_frame} windows in a frame"
        if not 0 <= settings.heartbeat_s <= self.max_heartbeat_s:
            return f"its firmware allows a heartbeat of at most {self.max_heartbeat_s} s"
        if settings.heartbeat_s and settings.per_frame > 1:
            return "with a heartbeat a device sends one window in a frame"
        return None


class ChannelCounts(NamedTuple):
    """What a board's count means in one of the model's channels, with the sign of the axis map applied."""

    scale: float
    offset: float
    exponent: int
    """This and the origin are those of the linked model, whose conversion the device already has."""
    origin: int
    source: int
    """The place of its count in the board's samples, from 0."""


@dataclass(frozen=True)
class Description:
    runtime: str
    """The release of bitfleet that it was built with."""
    blob_version: int
    """The newest that it reads."""
    linked_crc: int
    """The CRC of the image in its firmware."""
    rate_hz: float
    n_channels: int
    channels: tuple[str, ...]
    """Empty if they have no names."""
    counts: tuple[ChannelCounts, ...]
    """Empty if the device takes physical values, and so needs no sensor table."""
    limits: FirmwareLimits = FirmwareLimits()

    @cached_property
    def crc(self) -> int:
        """What reports name it by."""
        return zlib.crc32(self.pack())

    @cached_property
    def linked_id(self) -> int:
        """Names the linked model and its conversions, on which a model in a slot depends. It outlasts an upgrade."""
        return zlib.crc32(replace(self, runtime="", blob_version=0).pack_exported())

    def pack(self) -> bytes:
        return self.pack_exported() + self.limits.pack()

    def pack_exported(self) -> bytes:
        """The part that `bitfleet pack` writes. A program adds its limits."""
        writer = Writer()
        writer.uint(_VERSION)
        writer.text(self.runtime)
        writer.uint(self.blob_version)
        writer.uint(self.linked_crc)
        writer.f32(self.rate_hz)
        writer.uint(self.n_channels)
        writer.uint(_NAMED * bool(self.channels) | _COUNTED * bool(self.counts))
        for name in self.channels:
            writer.text(name)
        last = ChannelCounts(1, 0, 0, 0, 0)
        for channel, counts in enumerate(self.counts):
            changes = {_NEW_SCALE: counts.scale, _NEW_OFFSET: counts.offset}
            changes = {flag: value for (flag, value), old in zip(changes.items(), last, strict=False) if value != old}
            writer.uint(sum(changes) | _MOVED * (counts.source != channel))
            writer.data += b"".join(map(_NUMBER.pack, changes.values()))
            writer.sint(counts.exponent)
            writer.sint(counts.origin)
            if counts.source != channel:
                writer.uint(counts.source)
            last = counts
        return bytes(writer.data) + bytes(len(writer.data) % 2)


def parse_description(data: bytes) -> Description:
    """Read a description. Its `crc` is that of these bytes, however they spell it."""
    if not _LIMITS.size < len(data) <= MAX_DESCRIPTION_BYTES:
        raise FrameError(
            f"a description takes {_LIMITS.size + 1} to {MAX_DESCRIPTION_BYTES:,} bytes, not {len(data):,}"
        )
    if data[0] != _VERSION:
        raise FrameError(f"the description has version {data[0]}; upgrade bitfleet")
    try:
        description = replace(_read_exported(Reader(data[1 : -_LIMITS.size])), limits=_read_limits(data))
    except BlobError as error:
        raise FrameError(f"the description is damaged: {error}") from None
    vars(description)["crc"] = zlib.crc32(data)
    return description


def _read_exported(reader: Reader) -> Description:
    runtime = _shown(reader.text("the release"))
    blob_version, linked_crc = reader.uint("a version"), reader.uint("a CRC")
    rate_hz, n_channels = reader.f32("the sample rate", 0, 1e12), reader.uint("the number of channels", 1, 4096)
    parts = reader.uint("the list of parts", 0, _NAMED | _COUNTED)
    names = tuple(reader.text("a channel's name") for _ in range(n_channels if parts & _NAMED else 0))
    counts, scale, offset = [], 1.0, 0.0
    for channel in range(n_channels if parts & _COUNTED else 0):
        changes = reader.uint("a channel's flags", 0, _NEW_SCALE | _NEW_OFFSET | _MOVED)
        scale, offset = (
            _NUMBER.unpack(reader.take("a channel", _NUMBER.size))[0] if changes & flag else old
            for flag, old in ((_NEW_SCALE, scale), (_NEW_OFFSET, offset))
        )
        if not (scale and math.isfinite(scale) and math.isfinite(offset)):
            raise BlobError(f"a count cannot mean {scale:g} units from {offset:g}")
        exponent, origin = reader.sint("an exponent"), reader.sint("an origin")
        source = reader.uint("a channel's place", 0, n_channels - 1) if changes & _MOVED else channel
        counts.append(ChannelCounts(scale, offset, exponent, origin, source))
    if len({each.source for each in counts}) < len(counts):
        raise BlobError("two channels have the same place in a sample")
    return Description(runtime, blob_version, linked_crc, rate_hz, n_channels, names, tuple(counts))


def _read_limits(data: bytes) -> FirmwareLimits:
    *numbers, traits, firmware = _LIMITS.unpack(data[-_LIMITS.size :])
    # The replacement character takes three bytes, so with it the version might not fit its field again.
    text = _shown(firmware.partition(b"\0")[0].decode(errors="replace").replace("\N{REPLACEMENT CHARACTER}", "?"))
    limits = replace(FirmwareLimits(*numbers), traits=Traits(traits), firmware=text)
    if problem := limits.problem:
        raise BlobError(problem)
    return limits


def _shown(version: str) -> str:
    """A version goes into statuses, metrics and terminals, so it is kept short and printable."""
    return "".join(each if each.isprintable() else "?" for each in version[:_MAX_VERSION_LENGTH])
