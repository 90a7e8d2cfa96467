"""The fixed-point constants with which `bf_convert` turns a sensor's counts into the model's."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from bitfleet._edge.arrays import Ints
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.fields import Writer
from bitfleet._edge.inference.signal import Signal

_FRACTION_BITS = 46
_BIAS = 1 << 16
_OUT_OF_RANGE = 1 << 16  # any count that int16 cannot hold
_MIN_INT32, _MAX_INT32 = 1 - (1 << 31), (1 << 31) - 1  # C has no literal for INT32_MIN


@dataclass(frozen=True)
class Sensor:
    """One channel's conversion, where physical = count * scale + offset. The other fields are a `bf_sensor`'s."""

    scale: float
    offset: float
    start: int
    step: int
    low: int
    high: int
    below: int

    def convert(self, counts: Ints) -> Ints:
        """Convert counts between `low` and `high` exactly as a device does, but without saturating them."""
        exact = (counts - self.low).astype(np.uint64) * np.uint64(self.step) + np.uint64(self.start)
        rounded = (exact + np.uint64(1 << 24) >> np.uint64(25)) / (1 << _FRACTION_BITS - 25)
        return np.rint(rounded).astype(np.int64) - _BIAS


def sensors_for(signal: Signal, scales: Sequence[float], offsets: Sequence[float]) -> tuple[Sensor, ...]:
    """A sensor for each channel, or none if no scale is given. Each option has one value, or one for each channel."""
    if not len(scales):
        if len(offsets):
            raise BitfleetError("--sensor-offset needs --sensor-scale, the sensor's units per count")
        return ()
    count = signal.n_channels
    pairs = zip(_per_channel("scale", scales, count), _per_channel("offset", offsets or [0], count), strict=True)
    return tuple(_sensor(signal, channel, scale, offset) for channel, (scale, offset) in enumerate(pairs))


def sensor_table(image: bytes, sensors: Sequence[Sensor]) -> bytes:
    """The table that `bf_load_sensors` reads after an image. docs/firmware.md gives its fields."""
    writer = Writer()
    for sensor in sensors:
        for value in sensor.start, sensor.step:
            writer.uint(value & 0xFFFFFFFF)
            writer.uint(value >> 32)
        writer.sint(sensor.low)
        writer.sint(sensor.high)
        writer.uint(sensor.below > 0)
    return bytes(writer.data) + zlib.crc32(image[-4:] + writer.data).to_bytes(4, "little") if sensors else b""


def _per_channel(option: str, values: Sequence[float], count: int) -> list[float]:
    if len(values) not in (1, count):
        raise BitfleetError(
            f"--sensor-{option} takes one value, or one for each of {count} channels, not {len(values)}"
        )
    if not all(map(math.isfinite, values)):
        raise BitfleetError(f"--sensor-{option} must be finite")
    return list(map(float, values)) * (count // len(values))


def _sensor(signal: Signal, channel: int, scale: float, offset: float) -> Sensor:
    if not scale:
        raise BitfleetError("--sensor-scale is the sensor's units per count, and cannot be 0")
    unit, origin = Fraction(float(signal.scales[channel])), int(signal.offsets[channel])
    step, at_zero = Fraction(scale) / unit, Fraction(offset) / unit - origin
    exact_low, exact_high = sorted((count - at_zero) / step for count in (-32769, 32768))
    low, high = max(math.ceil(exact_low), _MIN_INT32), min(math.floor(exact_high), _MAX_INT32)
    if low > high:
        name = signal.channels[channel] if signal.channels else channel
        first, last = (float((count + origin) * unit) for count in (-32768, 32767))
        raise BitfleetError(
            f"channel {name} takes {first:g} to {last:g}, and no count times {scale:g} plus {offset:g} lies there; "
            "give --sensor-scale and --sensor-offset in the units of the training data"
        )
    start = round((at_zero + low * step + _BIAS) * (1 << _FRACTION_BITS))
    below = -_OUT_OF_RANGE if scale > 0 else _OUT_OF_RANGE
    return Sensor(scale, offset, start, round(step * (1 << _FRACTION_BITS)) % (1 << 64), low, high, below)
