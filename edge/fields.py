"""The field types of blobs and frames: varints, floats, text and bit-packed arrays.

Every read states the field's valid range, and a value outside it raises `BlobError`.
"""

import struct
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from bitfleet._edge.arrays import Array
from bitfleet._edge.errors import BlobError

MAX_UINT = (1 << 32) - 1
MAX_TEXT_BYTES = 255
_MAX_WIDTH = 31
# A longer array takes at least one bit per value, so that a small blob cannot ask for much memory.
_MAX_CONSTANT_LENGTH = 1 << 16
_CHUNK_VALUES = 1 << 20


@dataclass(frozen=True, eq=False)
class Key:
    """Names a field that other code must find in a blob. Keys compare by identity, so their text is free to change."""

    description: str

    def __str__(self) -> str:
        return self.description


Name: TypeAlias = str | Key
"""The name of a field in error messages."""


class Writer:
    def __init__(self) -> None:
        self.data = bytearray()

    def uint(self, value: int) -> None:
        """Write a varint (LEB128): seven bits per byte, lowest first, with the top bit set if another byte follows."""
        value = int(value)
        if not 0 <= value <= MAX_UINT:
            raise BlobError(f"{value} does not fit an unsigned field of 32 bits")
        while value > 127:
            self.data.append(value & 127 | 128)
            value >>= 7
        self.data.append(value)

    def sint(self, value: int) -> None:
        """Write a zigzag-encoded varint."""
        self.uint(2 * int(value) if value >= 0 else -2 * int(value) - 1)

    def f32(self, value: float) -> None:
        self.data += struct.pack("<f", value)

    def text(self, value: str) -> None:
        encoded = value.encode(errors="replace")
        if len(encoded) > MAX_TEXT_BYTES:
            raise BlobError(f'a name takes at most {MAX_TEXT_BYTES} bytes, and "{value[:40]}..." has {len(encoded)}')
        self.uint(len(encoded))
        self.data += encoded

    def array(self, values: ArrayLike) -> None:
        """Write a bit-packed array: its minimum, a bit width, then each value's offset from the minimum."""
        flat = np.asarray(values).ravel()
        base, maximum = (int(flat.min()), int(flat.max())) if len(flat) else (0, 0)
        width = max((maximum - base).bit_length(), int(len(flat) > _MAX_CONSTANT_LENGTH))
        if width > _MAX_WIDTH:
            raise BlobError(f"values from {base} to {maximum} do not fit {_MAX_WIDTH} bits")
        self.sint(base)
        self.uint(width)
        for start in range(0, len(flat) if width else 0, _CHUNK_VALUES):
            offsets = flat[start : start + _CHUNK_VALUES].astype(np.int64) - base
            words: Array = offsets.astype("<u4").view(np.uint8).reshape(-1, 4)
            if width % 8:
                words = np.packbits(np.unpackbits(words, axis=1, count=width, bitorder="little"), bitorder="little")
            else:
                words = words[:, : width // 8]
            self.data += words.tobytes()


class Reader:
    def __init__(self, data: bytes | memoryview) -> None:
        self._data = memoryview(data)
        self.at = 0

    def take(self, name: Name, count: int) -> memoryview:
        if count > len(self._data) - self.at:
            raise BlobError(f"the data ends inside {name}")
        self.at += count
        return self._data[self.at - count : self.at]

    def uint(self, name: Name, low: int = 0, high: int = MAX_UINT) -> int:
        value = 0
        for shift in range(0, 35, 7):
            byte = self.take(name, 1)[0]
            value |= (byte & 127) << shift
            if byte < 128:
                return _check_range(name, value, low, min(high, MAX_UINT))
        raise BlobError(f"{name} is longer than five bytes")

    def sint(self, name: Name, low: int = -(1 << 31), high: int = (1 << 31) - 1) -> int:
        zigzag = self.uint(name)
        return _check_range(name, ~(zigzag >> 1) if zigzag & 1 else zigzag >> 1, low, high)

    def f32(self, name: Name, low: float, high: float) -> float:
        """Read a float32 as the shortest decimal that rounds to it, so that 0.1 is read back as 0.1."""
        value = float(str(np.frombuffer(self.take(name, 4), "<f4")[0]))
        if not low <= value <= high:
            raise BlobError(f"{name} must be from {low:g} to {high:g}, not {value:g}")
        return value

    def text(self, name: Name) -> str:
        try:
            return str(self.take(name, self.uint(f"the length of {name}", 0, MAX_TEXT_BYTES)), "utf-8")
        except UnicodeDecodeError:
            raise BlobError(f"{name} is not UTF-8") from None

    def array(self, name: Name, count: int, low: int, high: int, dtype: DTypeLike = np.int32) -> Array:
        count = int(count)
        base = self.sint(name, low, high) if count else self.sint(name)
        width = self.uint(f"the width of {name}", int(count > _MAX_CONSTANT_LENGTH), _MAX_WIDTH)
        padded = bytes(self.take(name, (count * width + 7) // 8)) + bytes(8)
        values = np.empty(count, dtype)
        for phase in range(min(8, count)):  # every eighth value starts at the same bit of a byte
            byte, bit = divmod(phase * width, 8)
            words = np.ndarray(len(values[phase::8]), "<i8", padded, byte, (width,))
            part = (words >> bit & (1 << width) - 1) + base
            _check_range(name, int(part.max()), low, high)
            values[phase::8] = part
        return values

    @property
    def is_at_end(self) -> bool:
        return self.at == len(self._data)

    def end(self, name: Name) -> None:
        """Check that all the data has been read."""
        if not self.is_at_end:
            raise BlobError(f"{name} has {len(self._data) - self.at} bytes left over")


def _check_range(name: Name, value: int, low: int, high: int) -> int:
    if not low <= value <= high:
        raise BlobError(f"{name} must be from {low} to {high}, not {value}")
    return value
