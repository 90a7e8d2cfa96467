"""The container format: a directory, its sections and a CRC.

A blob is one container for the device, optionally followed by a second that only a gateway reads.
"""

import zlib
from collections.abc import Mapping
from enum import IntEnum

from bitfleet._edge.errors import BlobError
from bitfleet._edge.fields import Reader, Writer

MAGIC = b"BFM"
VERSION = 2
"""The newest version. A container is written as the oldest one that can hold it."""
CRC_BYTES = 4


class Section(IntEnum):
    """The types of section, in the order in which they are stored."""

    SIGNAL = 1
    FRONT_END = 2
    LANDMARKS = 3
    HYPERPLANES = 4
    CODEBOOK = 5
    CLASSES = 6
    CLASSIFIER = 7
    CHANNELS = 8
    EXCUSED_CAUSES = 9
    AMPLITUDE_QUANTILES = 16
    EARLIER_CLASSES = 17
    EXEMPLARS = 18
    DURATIONS = 19
    PROFILE = 20

    @property
    def title(self) -> str:
        return self.name.lower().replace("_", " ")

    @property
    def on_device(self) -> bool:
        return self < Section.AMPLITUDE_QUANTILES


def join(sections: Mapping[Section, bytes], version: int = 1) -> bytes:
    """Build a container from its sections."""
    directory = Writer()
    directory.uint(len(sections))
    for section in sorted(sections):
        directory.uint(section)
        directory.uint(len(sections[section]))
    content = b"".join([MAGIC, bytes([version]), directory.data, *(sections[key] for key in sorted(sections))])
    return content + zlib.crc32(content).to_bytes(CRC_BYTES, "little")


def check_start(data: bytes | memoryview) -> None:
    """Check the magic number and the format version, which are the first four bytes."""
    if len(data) <= len(MAGIC) and MAGIC.startswith(data):
        raise BlobError(f"it is cut short: {len(data)} bytes")
    if data[: len(MAGIC)] != MAGIC:
        raise BlobError("it is not a bitfleet model")
    if not 1 <= (version := data[len(MAGIC)]) <= VERSION:
        advice = "; upgrade bitfleet" if version > VERSION else ""
        raise BlobError(f"it has format version {version}, and this release reads 1 to {VERSION}{advice}")


def split(data: memoryview) -> tuple[dict[Section, memoryview], memoryview]:
    """The sections of the container that `data` starts with, and what follows it."""
    check_start(data)
    reader = Reader(data)
    reader.take("the header", len(MAGIC) + 1)
    try:
        count = reader.uint("the number of sections", 1, 127)
        directory = [(reader.uint("the directory"), reader.uint("the directory")) for _ in range(count)]
    except BlobError as error:
        raise BlobError(f"it is cut short or damaged: {error}") from None
    end = reader.at + sum(length for _, length in directory)
    if end + CRC_BYTES > len(data):
        raise BlobError(f"it is cut short or damaged: its directory needs {end + CRC_BYTES} bytes, not {len(data)}")
    if zlib.crc32(data[:end]) != int.from_bytes(data[end : end + CRC_BYTES], "little"):
        raise BlobError("it is damaged: the CRC does not match")
    numbers = [number for number, _ in directory]
    if unknown := set(numbers) - set(Section):
        raise BlobError(f"it has a section of type {min(unknown)}, which this release does not know; upgrade bitfleet")
    if numbers != sorted(set(numbers)):
        raise BlobError("its sections are repeated or out of order")
    sections = {Section(number): reader.take("a section", length) for number, length in directory}
    return sections, data[end + CRC_BYTES :]
