"""The frame, which is the message that a device sends. docs/frames.md specifies it."""

import struct
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from bitfleet._edge.arrays import Samples
from bitfleet._edge.errors import BlobError, FrameError
from bitfleet._edge.fields import Reader, Writer

HEADER_BYTES = 5
MAX_BODY_BYTES = 1 << 17

_HEADER = struct.Struct("<BHH")
_VERSION_1 = 0b10  # no UTF-8 text starts with these bits, so frames and text cannot be confused
_EXTENDED = 7
_MAX_CHANNELS = 4096
_OPTIONS = ("age_ms", "spacing_ms", "heartbeat_s")


class FrameKind(IntEnum):
    BITS = 0
    COMPACT = 1
    FEATURES = 2
    LABEL = 3
    RAW = 4


_KINDS = tuple(FrameKind)


class Frame(NamedTuple):
    kind: FrameKind
    id: int
    """A hash of the model's sections that define the body. 0 in a raw frame from a device with no model."""
    seq: int
    """The sequence number, which wraps after 65,535."""
    body: bytes
    boot: int = 0
    """The number of restarts, modulo 4."""
    saturated: bool = False
    age_ms: int = 0
    """The time from the end of the newest window until the frame was sent."""
    spacing_ms: int = 0
    """The time from one window to the next. 0 means the model's hop."""
    heartbeat_s: int = 0
    """If not 0, the device sends only when its label changes, and at least this often."""


def pack_frame(frame: Frame) -> bytes:
    if not 0 < len(frame.body) <= MAX_BODY_BYTES:
        raise FrameError(f"a frame's body takes 1 to {MAX_BODY_BYTES} bytes, not {len(frame.body)}")
    options, extension = (frame.age_ms, frame.spacing_ms, frame.heartbeat_s), Writer()
    if any(options):
        extension.uint(frame.kind | sum(8 << index for index, value in enumerate(options) if value))
        for value in filter(None, options):
            extension.uint(value)
    kind = _EXTENDED if extension.data else frame.kind
    first = _VERSION_1 << 6 | kind << 3 | frame.saturated << 2 | frame.boot & 3
    return _HEADER.pack(first, frame.id, frame.seq & 0xFFFF) + extension.data + frame.body


def parse_frame(data: bytes) -> Frame:
    if len(data) <= HEADER_BYTES:
        raise FrameError(f"{len(data)} bytes are too few for a frame")
    first, frame_id, seq = _HEADER.unpack_from(data)
    if first >> 6 != _VERSION_1:
        raise FrameError("the frame is of a later version; upgrade bitfleet" if first >> 7 else "this is not a frame")
    kind, start, options = first >> 3 & 7, HEADER_BYTES, [0, 0, 0]
    if kind == _EXTENDED:
        reader = Reader(data)
        reader.take("the header", HEADER_BYTES)
        try:
            flags = reader.uint("the frame's options", 0, 63)
            options = [reader.uint(name) if flags & 8 << index else 0 for index, name in enumerate(_OPTIONS)]
        except BlobError as error:
            raise FrameError(str(error)) from None
        kind, start = flags & 7, reader.at
    if kind >= len(_KINDS):
        raise FrameError(f"the frame is of kind {kind}, which this release does not know")
    if not 0 < len(data) - start <= MAX_BODY_BYTES:
        raise FrameError(f"a frame's body takes 1 to {MAX_BODY_BYTES} bytes, and this one's is empty or longer")
    age_ms, spacing_ms, heartbeat_s = options
    return Frame(_KINDS[kind], frame_id, seq, data[start:], first & 3, first & 4 > 0, age_ms, spacing_ms, heartbeat_s)


def write_raw(samples: Samples, rate_hz: float) -> bytes:
    """The body of a raw frame, for counts whose last axis is the channels."""
    writer = Writer()
    writer.uint(samples.shape[-1])
    writer.f32(rate_hz)
    return bytes(writer.data) + samples.astype("<i2").tobytes()


def read_raw(body: bytes) -> tuple[Samples, float]:
    """A raw frame's counts, shaped (samples, channels), and their rate in Hz."""
    reader = Reader(body)
    try:
        channels = reader.uint("the number of channels", 1, _MAX_CHANNELS)
        rate_hz = reader.f32("the sample rate", 0, 1e12)
    except BlobError as error:
        raise FrameError(str(error)) from None
    counts = body[reader.at :]
    if not counts or len(counts) % (2 * channels):
        raise FrameError(f"{len(counts)} bytes are not a whole number of samples of {channels} channels")
    return np.frombuffer(counts, "<i2").astype(np.int16).reshape(-1, channels), rate_hz
