"""The `.bfr` file: an append-only log, which stays readable however the recorder is stopped.

docs/recording.md specifies the format.
"""

import math
import os
import struct
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from io import FileIO
from pathlib import Path
from typing import NamedTuple

from bitfleet._edge import blob
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.inference.model import Model
from bitfleet._edge.link.fetched import FetchedSample
from bitfleet._edge.link.frames import Frame, pack_frame, parse_frame

SUFFIX = ".bfr"
MAGIC = b"BFR"
VERSION = 1
MAX_BYTES = 1 << 30
MAX_FRAMES = 2_000_000
_LIMITS = f"a recording holds at most 1 GiB and {MAX_FRAMES:,} frames"

_HEADER = struct.Struct("<II")  # the CRC of the rest of the entry, and the length of its type and body
_START = struct.Struct("<Bd")
_FRAME = struct.Struct("<Bd?H")
_FETCHED = struct.Struct("<BH")
_SPAN = struct.Struct("<BddH")


class _EntryType(IntEnum):
    START = 1
    FRAME = 2
    SPAN = 3
    MODEL = 4
    FETCHED_FRAME = 5


class RecordingStart(NamedTuple):
    """When the recorder began, in Unix seconds, and the label that it was given, if any."""

    time: float
    label: str = ""


class ReceivedFrame(NamedTuple):
    """A received frame, and its time of arrival in Unix seconds."""

    device: str
    arrival: float
    time_uncertain: bool
    frame: Frame
    board: bytes = b""
    """For a window that `sample` fetched, the device's description."""

    @property
    def time(self) -> float:
        """The time at which the frame's newest window ended."""
        return self.arrival - self.frame.age_ms / 1000


def as_received(sample: FetchedSample) -> ReceivedFrame:
    """Raises FrameError if the sample's frame is malformed."""
    return ReceivedFrame(sample.device, sample.time, sample.time_uncertain, parse_frame(sample.frame), sample.board)


class Span(NamedTuple):
    """What a device, or every device if that is "*", was doing between two times in Unix seconds."""

    device: str
    start: float
    end: float
    label: str


@dataclass(eq=False)
class Recording:
    path: Path
    start: RecordingStart = field(default=RecordingStart(0.0))
    received: list[ReceivedFrame] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    model: Model | None = None
    """A device image, which gives raw frames their units."""
    unread_bytes: int = 0
    """The number of bytes from the first truncated or damaged entry to the end of the file."""

    @property
    def notes(self) -> list[str]:
        note = f"{self.path}: left out its last {self.unread_bytes:,} bytes, which are cut short or damaged"
        return [note] if self.unread_bytes else []


class RecordingWriter:
    """Appends entries without buffering, so they survive a crash of the process."""

    def __init__(self, file: FileIO) -> None:
        self._file, self._frames = file, 0

    def add(self, items: Sequence[RecordingStart | ReceivedFrame | Span | Model]) -> None:
        data = memoryview(
            b"".join([MAGIC + bytes([VERSION]) if not self._file.tell() else b"", *map(_pack_entry, items)])
        )
        self._frames += sum(isinstance(item, ReceivedFrame) for item in items)
        if self._file.tell() + len(data) > MAX_BYTES or self._frames > MAX_FRAMES:
            raise BitfleetError(f"{self._file.name}: {_LIMITS}; what came before is saved")
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            raise BitfleetError(f"{self._file.name}: {error.strerror}; what came before is saved") from None

    def sync(self) -> None:
        """Flush the entries to disk, so they also survive a power cut."""
        os.fsync(self._file.fileno())


def check_new(path: str | Path) -> None:
    """Refuse an existing file. `create` would too, but only after the recorder has connected."""
    if os.path.lexists(path):
        raise BitfleetError(f"{path}: it exists already, and a recording is never overwritten; choose another name")


@contextmanager
def create(path: str | Path) -> Iterator[RecordingWriter]:
    try:
        file = FileIO(path, "x")
    except OSError as error:
        raise BitfleetError(f"{path}: cannot write: {error.strerror}") from None
    with file:
        writer = RecordingWriter(file)
        yield writer
        writer.sync()


def _pack_entry(item: RecordingStart | ReceivedFrame | Span | Model) -> bytes:
    if isinstance(item, ReceivedFrame):
        name = item.device.encode()
        body = (
            _FRAME.pack(_EntryType.FRAME, item.arrival, item.time_uncertain, len(name)) + name + pack_frame(item.frame)
        )
        if item.board:
            body = _FETCHED.pack(_EntryType.FETCHED_FRAME, len(item.board)) + item.board + body
    elif isinstance(item, Span):
        name = item.device.encode()
        body = _SPAN.pack(_EntryType.SPAN, item.start, item.end, len(name)) + name + item.label.encode()
    elif isinstance(item, RecordingStart):
        body = _START.pack(_EntryType.START, item.time) + item.label.encode()
    else:
        body = bytes([_EntryType.MODEL]) + blob.image(item)
    checked = len(body).to_bytes(4, "little") + body
    return zlib.crc32(checked).to_bytes(4, "little") + checked


def read_recording(path: str | Path) -> Recording:
    """Read a `.bfr` file, even one that is still being written."""
    try:
        with Path(path).open("rb") as file:
            start = file.read(len(MAGIC) + 1)
            if start[:-1] != MAGIC:
                raise BitfleetError(f"{path}: it is not a recording from `bitfleet record`")
            if start[-1] != VERSION:
                raise BitfleetError(f"{path}: it has format version {start[-1]}, and this release reads {VERSION}")
            if Path(path).stat().st_size > MAX_BYTES:
                raise BitfleetError(f"{path}: {_LIMITS}")
            data = file.read()
    except OSError as error:
        raise BitfleetError(f"{path}: {error.strerror}") from None
    recording, offset = Recording(Path(path)), 0
    while offset + _HEADER.size < len(data):
        crc, length = _HEADER.unpack_from(data, offset)
        end = offset + _HEADER.size + length
        if end > len(data) or zlib.crc32(data[offset + 4 : end]) != crc:
            break
        try:
            _apply_entry(recording, data[offset + _HEADER.size : end])
        except (ValueError, IndexError, struct.error) as error:
            raise BitfleetError(f"{path}: the entry at byte {offset + len(start)} cannot be read: {error}") from None
        if len(recording.received) > MAX_FRAMES:
            raise BitfleetError(f"{path}: {_LIMITS}")
        offset = end
    recording.unread_bytes = len(data) - offset
    return recording


def _read_frame(body: bytes) -> ReceivedFrame:
    _, arrival, uncertain, size = _FRAME.unpack_from(body)
    if not 0 <= arrival < math.inf:
        raise ValueError(f"{arrival} is not a valid time")
    end = _FRAME.size + size
    return ReceivedFrame(sys.intern(body[_FRAME.size : end].decode()), arrival, uncertain, parse_frame(body[end:]))


def _apply_entry(recording: Recording, body: bytes) -> None:
    if body[0] == _EntryType.FRAME:
        recording.received.append(_read_frame(body))
    elif body[0] == _EntryType.FETCHED_FRAME:
        end = _FETCHED.size + _FETCHED.unpack_from(body)[1]
        recording.received.append(_read_frame(body[end:])._replace(board=body[_FETCHED.size : end]))
    elif body[0] == _EntryType.SPAN:
        _, start, stop, size = _SPAN.unpack_from(body)
        end = _SPAN.size + size
        recording.spans.append(Span(body[_SPAN.size : end].decode(), start, stop, body[end:].decode()))
    elif body[0] == _EntryType.START:
        recording.start = RecordingStart(_START.unpack_from(body)[1], body[_START.size :].decode())
    elif body[0] == _EntryType.MODEL:
        recording.model = blob.unpack(body[1:])
    else:
        raise ValueError(f"its type, {body[0]}, is unknown to this release; upgrade bitfleet")
