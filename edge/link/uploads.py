"""Uploads, in which a device sends its description or its samples in fragments. docs/downlinks.md specifies them."""

import re
import struct
from typing import NamedTuple

from bitfleet._edge.errors import FrameError
from bitfleet._edge.link import downlinks

HEADER_BYTES = 5
MAX_UPLOAD_BYTES = 2 * 0xFFFF  # offsets are sent in 16 bits, and count pairs of bytes

_FIRST_BYTE = 0b10_110_000  # a frame of version 1 and kind 6
_SAMPLES, _LAST = 1, 2
_HEADER = struct.Struct("<BHH")


class UploadFragment(NamedTuple):
    of_samples: bool
    """Otherwise it is of the description."""
    tag: int
    """For samples, the generation that their request quoted. For a description, the low 16 bits of its CRC."""
    offset: int
    data: bytes
    is_last: bool


def is_upload(frame: bytes) -> bool:
    return bool(frame) and frame[0] & ~7 == _FIRST_BYTE


def pack_upload(fragment: UploadFragment) -> bytes:
    first = _FIRST_BYTE | _SAMPLES * fragment.of_samples | _LAST * fragment.is_last
    return _HEADER.pack(first, fragment.tag, fragment.offset // 2) + fragment.data


def parse_upload(frame: bytes) -> UploadFragment:
    data = frame[HEADER_BYTES:]
    if not is_upload(frame) or not data or len(data) % 2:
        raise FrameError(f"{len(frame)} bytes are not a fragment of an upload")
    first, tag, pairs = _HEADER.unpack_from(frame)
    if 2 * pairs + len(data) > MAX_UPLOAD_BYTES:
        raise FrameError(f"an upload takes at most {MAX_UPLOAD_BYTES} bytes")
    return UploadFragment(bool(first & _SAMPLES), tag, 2 * pairs, data, bool(first & _LAST))


def cut_fragment(content: bytes | bytearray, start: int, stop: int, limit: int, *, of_samples: bool, tag: int) -> bytes:
    """The frame that holds as much of `content[start:stop]` as fits `limit` bytes."""
    stop = min(stop, start + (limit - HEADER_BYTES & ~1))
    return pack_upload(UploadFragment(of_samples, tag, start, bytes(content[start:stop]), stop == len(content)))


class UploadJoiner:
    """Joins the fragments of one upload, which may come in any order and more than once."""

    def __init__(self, tag: int) -> None:
        self.tag = tag
        self.started_at = 0.0
        """When the latest copy of the first fragment arrived."""
        self.length: int | None = None
        """It is known once the last fragment has come."""
        self._content, self._present = bytearray(), bytearray()

    def add(self, fragment: UploadFragment, time: float = 0.0) -> bytes | None:
        """Take a fragment, unless it has another tag. Return the content if that is now whole."""
        if fragment.tag != self.tag:
            return None
        start, stop = fragment.offset, fragment.offset + len(fragment.data)
        for buffer, data in (self._content, fragment.data), (self._present, b"\1" * len(fragment.data)):
            buffer.extend(bytes(max(0, stop - len(buffer))))
            buffer[start:stop] = data
        if not start:
            self.started_at = time
        if fragment.is_last:
            self.length = stop
        return None if self.length is None or 0 in self._present[: self.length] else bytes(self._content[: self.length])

    @property
    def received(self) -> int:
        return self._present.count(1)

    def resend(self, max_bytes: int) -> downlinks.Resend:
        """The one downlink that asks for all that is missing. If gaps are too many, the nearest ones are merged."""
        present = self._present[: self.length] if self.length else self._present.ljust(MAX_UPLOAD_BYTES, b"\0")
        gaps = [match.span() for match in re.finditer(b"\0+", present)]
        if not gaps:
            return downlinks.Resend()
        room = min((max_bytes - downlinks.HEADER_BYTES) // downlinks.RANGE_BYTES, downlinks.MAX_RANGES)
        widest_first = sorted(range(1, len(gaps)), key=lambda index: gaps[index - 1][1] - gaps[index][0])
        cuts = sorted(widest_first[: room - 1])
        runs = zip([0, *cuts], [*cuts, len(gaps)], strict=True)
        return downlinks.Resend(tuple((gaps[first][0], gaps[stop - 1][1]) for first, stop in runs))
