"""The content of an upload of samples, and the raw frames that it stands for. docs/downlinks.md specifies it."""

import struct

import numpy as np

from bitfleet._edge.arrays import Samples
from bitfleet._edge.errors import FrameError
from bitfleet._edge.inference.signal import MAX_COLUMNS, Signal
from bitfleet._edge.link.frames import Frame, FrameKind, write_raw

_HEADER = struct.Struct("<IfHHH")
CLOCK_BYTES = 4
"""The content starts with the device's clock, as it read when the fragment that holds it was sent."""
HEADER_BYTES = _HEADER.size


def window_bytes(window: int, n_channels: int) -> int:
    return CLOCK_BYTES + 2 * window * n_channels


def write_header(signal: Signal, encoder_id: int) -> bytes:
    return _HEADER.pack(0, signal.rate_hz, encoder_id, signal.window, signal.n_channels)


def write_window(samples: Samples, saturated: bool, end_ms: int) -> bytes:
    return (end_ms & 0xFFFFFFFE | saturated).to_bytes(CLOCK_BYTES, "little") + samples.astype("<i2").tobytes()


def raw_frames(content: bytes) -> list[Frame]:
    """A raw frame for each window, numbered from 0. Ages count back from when the first fragment was sent."""
    if len(content) <= HEADER_BYTES:
        raise FrameError(f"{len(content)} bytes are too few for an upload of samples")
    now_ms, rate_hz, encoder_id, window, n_channels = _HEADER.unpack_from(content)
    size = window_bytes(window, n_channels)
    if not (window and 0 < n_channels <= MAX_COLUMNS and 0 <= rate_hz <= 1e12) or (len(content) - HEADER_BYTES) % size:
        raise FrameError(f"{len(content)} bytes are not whole windows of {window} samples and {n_channels} channels")
    frames = []
    for seq, at in enumerate(range(HEADER_BYTES, len(content), size)):
        stamp = int.from_bytes(content[at : at + CLOCK_BYTES], "little")
        samples = np.frombuffer(content[at + CLOCK_BYTES : at + size], "<i2").reshape(window, n_channels)
        age_ms = (now_ms - (stamp & ~1)) & 0xFFFFFFFF
        body = write_raw(samples, rate_hz)
        frames.append(Frame(FrameKind.RAW, encoder_id, seq, body, saturated=bool(stamp & 1), age_ms=age_ms))
    return frames
