"""The sensor tables that follow a device image in flash.

An image that is flashed by cable has the full table (docs/firmware.md). One that travels in downlinks has the short
table (docs/downlinks.md), which leaves out all that the device's linked model already holds.
"""

import zlib
from collections.abc import Sequence

from bitfleet._edge.blob.container import CRC_BYTES
from bitfleet._edge.board.sensors import Sensor
from bitfleet._edge.errors import BlobError
from bitfleet._edge.fields import Reader, Writer
from bitfleet._edge.link.description import ChannelCounts

_WORD = (1 << 32) - 1
_LINKED, _FIRST_CHANNEL = 32, 33  # a lower form is the shift of a conversion that is spelt out
_ENTRY_WORDS = 12
_USUAL_ENTRY_BYTES = 45


def sensor_table(image: bytes, sensors: Sequence[Sensor]) -> bytes:
    """The two tables that `bf_load_sensors` reads."""
    if not sensors:
        return b""
    exact, quick = Writer(), Writer()
    for channel, sensor in enumerate(sensors):
        for value in sensor.start, sensor.step:
            exact.uint(value & _WORD)
            exact.uint(value >> 32)
        exact.sint(sensor.low)
        exact.sint(sensor.high)
        exact.uint((sensor.below > 0) + 2 * (0 if sensor.source is None else sensor.source ^ channel))
        quick.sint(sensor.quick.first)
        for value in sensor.quick[1:]:
            quick.uint(value)
    first = _sealed(image, exact)
    return first + _sealed(first, quick)


def short_table(image: bytes, sensors: Sequence[Sensor | None]) -> bytes:
    """The table that `bf_load_slot` reads. None stands for the linked model's conversion of that channel."""
    if not sensors:
        return b""
    writer = Writer()
    for channel, sensor in enumerate(sensors):
        if sensor is None:
            writer.uint(_LINKED)
        elif (earlier := sensors.index(sensor)) < channel:
            writer.uint(_FIRST_CHANNEL + earlier)
        else:
            first, length, fine_step, fine_start, shift, coarse_step, coarse_start = sensor.quick
            quick = first, length, fine_step, fine_start, coarse_step, coarse_start
            exact = sensor.low, sensor.high, sensor.start, sensor.start >> 32, sensor.step, sensor.step >> 32
            writer.uint(shift)
            for word in *quick, *exact:
                writer.sint((word + (1 << 31) & _WORD) - (1 << 31))
    return _sealed(image, writer)


def usual_table_bytes(counts: Sequence[ChannelCounts]) -> int:
    """About the size of a short table that spells out each of a board's different conversions."""
    conversions = {each._replace(source=0) for each in counts}
    return len(counts) + _USUAL_ENTRY_BYTES * len(conversions) + CRC_BYTES if counts else 0


def short_table_end(data: bytes, start: int, n_channels: int) -> int:
    """Check the short table that starts here, after an image, and return where it ends."""
    reader = Reader(data)
    reader.take("the image", start)
    for channel in range(n_channels):
        if reader.uint("a channel's form", 0, _FIRST_CHANNEL + channel - 1) < _LINKED:
            for _ in range(_ENTRY_WORDS):
                reader.sint("a conversion")
    crc = zlib.crc32(data[start - CRC_BYTES : reader.at])
    if crc != int.from_bytes(reader.take("the table's CRC", CRC_BYTES), "little"):
        raise BlobError("the sensor table is damaged")
    return reader.at


def _sealed(before: bytes, table: Writer) -> bytes:
    """A table's CRC covers the CRC before it, so that one which an earlier model left in flash is rejected."""
    return bytes(table.data) + zlib.crc32(before[-CRC_BYTES:] + table.data).to_bytes(CRC_BYTES, "little")
