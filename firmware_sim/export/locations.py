"""Where each field lies in a device image. The blob's own readers find them, so the format is defined once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from bitfleet._edge.arrays import Array
from bitfleet._edge.blob.container import CRC_BYTES, Section, split
from bitfleet._edge.fields import MAX_UINT, Key, Name, Reader


class Scalar(NamedTuple):
    value: int
    end: int
    """The offset of the byte that follows it."""


class PackedArray(NamedTuple):
    start: int
    """The offset of its first value."""
    base: int
    width: int


class Locations(Reader):
    """A reader that records the fields that have a `Key`. Asking for one that was not read raises `KeyError`."""

    def __init__(self, image: bytes, section: Section, read: Callable[..., object], *context: object) -> None:
        sections = split(memoryview(image))[0]
        end = len(image) - CRC_BYTES - sum(len(data) for other, data in sections.items() if other > section)
        super().__init__(image[:end])
        self.scalars: dict[Key, Scalar] = {}
        self.arrays: dict[Key, PackedArray] = {}
        self.at = end - len(sections[section])
        read(self, *context)

    def uint(self, name: Name, low: int = 0, high: int = MAX_UINT) -> int:
        value = super().uint(name, low, high)
        if isinstance(name, Key):
            self.scalars[name] = Scalar(value, self.at)
        return value

    def array(self, name: Name, count: int, low: int, high: int, dtype: DTypeLike = np.int32) -> Array:
        if isinstance(name, Key):
            header = Reader(self._data)
            header.at = self.at
            base, width = header.sint(name), header.uint(name)
            self.arrays[name] = PackedArray(header.at, base, width)
        return super().array(name, count, low, high, dtype)
