"""The fixed-point constants with which a device turns a sensor's counts into the model's.

Every count has a conversion in 64 bits, which is slow on a small processor. A quick one in 32 bits is used for the
counts on which it was found to round as Python does.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bitfleet._edge.arrays import Floats, Ints
from bitfleet._edge.board.axes import identity
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.inference.signal import Signal

_FRACTION_BITS = 46
_BIAS = 1 << 16
_TIE = Fraction(1, 1 << 22)  # a value this near to a tie counts as one
_MIN_INT16, _MAX_INT16 = -32768, 32767
_WORD = (1 << 32) - 1
_SENSOR_COUNTS, _MAX_CHECKED = 1 << 16, 1 << 18
_MIN_INT32, _MAX_INT32 = 1 - (1 << 31), (1 << 31) - 1  # C has no literal for INT32_MIN


class Quick(NamedTuple):
    """The quick conversion of `length` counts from `first` on. bf_layout.h gives the formula."""

    first: int = 0
    length: int = 0
    fine_step: int = 0
    fine_start: int = 0
    shift: int = 0
    coarse_step: int = 0
    coarse_start: int = 0

    def convert(self, counts: Ints) -> Ints:
        indices = (counts - self.first).astype(np.uint32)
        fine = indices * self.fine_step + self.fine_start >> self.shift
        converted: Ints = (indices * self.coarse_step + self.coarse_start + fine).view(np.int32) >> 16
        return converted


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
    quick: Quick
    source: int | None = None
    """The index of its count in a sample, if an axis map reorders the channels."""

    @property
    def is_always_quick(self) -> bool:
        return self.quick.length > self.high - self.low

    @property
    def is_usually_quick(self) -> bool:
        """Whether all the counts of a 16-bit sensor are quick, and those could have made the training data."""
        return self.quick.length >= max(len(self.usual_counts), (self.high - self.low) // 8)

    @property
    def usual_counts(self) -> range:
        """The counts in the model's range that a 16-bit sensor gives: signed, or unsigned if that suits them better."""
        half = _SENSOR_COUNTS // 2
        middle = round((self.low + self.high) / 2 / half) * half
        return range(max(self.low, middle - half), min(self.high + 1, middle + half))

    def convert(self, counts: Ints) -> Ints:
        """Convert counts between `low` and `high` exactly as a device does, but without saturating them."""
        exact = (counts - self.low).astype(np.uint64) * np.uint64(self.step) + np.uint64(self.start)
        rounded = (exact + np.uint64(1 << 24) >> np.uint64(25)) / (1 << _FRACTION_BITS - 25)
        is_quick = (counts >= self.quick.first) & (counts < self.quick.first + self.quick.length)
        return np.where(is_quick, self.quick.convert(counts), np.rint(rounded).astype(np.int64) - _BIAS)


NO_SENSOR = Sensor(
    1, 0, 0, 0, _MIN_INT16, _MAX_INT16, _MIN_INT16, Quick(_MIN_INT16, 1 << 16, 0, 0, 0, 1 << 16, 1 << 31)
)
"""For samples that are already in the model's counts."""


def sensors_for(
    signal: Signal, scales: Sequence[float], offsets: Sequence[float], axes: Sequence[int] = ()
) -> tuple[Sensor, ...]:
    """A sensor for each of the model's channels, or none if neither a scale nor an axis map is given.

    The scales and offsets are in the board's order. An inverted axis gets the negative of both, and so costs nothing.
    """
    unmapped, (board_scales, board_offsets) = identity(signal.n_channels), scaling(signal, scales, offsets)
    axes = tuple(axes) or unmapped
    if not len(scales) and axes == unmapped:
        return ()
    sensors, is_reordered = [], tuple(map(abs, axes)) != unmapped
    for channel, axis in enumerate(axes):
        source, sign = abs(axis) - 1, 1 if axis > 0 else -1
        scale, offset = sign * float(board_scales[source]), sign * float(board_offsets[source])
        sensor = channel_sensor(signal, channel, scale, offset + 0)  # adding 0 turns -0.0 into 0.0
        sensors.append(replace(sensor, source=source) if is_reordered else sensor)
    return tuple(sensors)


def scaling(signal: Signal, scales: Sequence[float], offsets: Sequence[float]) -> tuple[Floats, Floats]:
    """Each channel's scale and offset, from one value or one for each. With no scale, those of the model's counts."""
    if not len(scales):
        if len(offsets):
            raise BitfleetError("--sensor-offset needs --sensor-scale, the sensor's units per count")
        return signal.scales, signal.offsets * signal.scales
    if not all(scales):
        raise BitfleetError("--sensor-scale is the sensor's units per count, and cannot be 0")
    return _per_channel("scale", scales, signal.n_channels), _per_channel("offset", offsets or [0], signal.n_channels)


def scale_without_ties(signal: Signal, channel: int, sensor: Sensor) -> float | None:
    """A scale that is a millionth larger, if that is quick. A decimal scale may be slow only for its exact ties."""
    scale = float(f"{sensor.scale * (1 + 1e-6):.8g}")
    return abs(scale) if channel_sensor(signal, channel, scale, sensor.offset).is_usually_quick else None


def _per_channel(option: str, values: Sequence[float], count: int) -> Floats:
    if len(values) not in (1, count):
        raise BitfleetError(
            f"--sensor-{option} takes one value, or one for each of {count} channels, not {len(values)}"
        )
    if not all(map(math.isfinite, values)):
        raise BitfleetError(f"--sensor-{option} must be finite")
    return np.resize(np.array(values, np.float64), count)


def channel_sensor(signal: Signal, channel: int, scale: float, offset: float) -> Sensor:
    unit, origin = Fraction(float(signal.scales[channel])), int(signal.offsets[channel])
    step, at_zero = Fraction(scale) / unit, Fraction(offset) / unit - origin
    if (sensor := _fitted(scale, offset, step, at_zero)) is None:
        name = signal.channel_name(channel)
        first, last = (float((count + origin) * unit) for count in (-32768, 32767))
        raise BitfleetError(
            f"channel {name} takes {first:g} to {last:g}, and no count times {scale:g} plus {offset:g} lies there; "
            "give --sensor-scale and --sensor-offset in the units of the training data"
        )
    return sensor


@lru_cache(maxsize=256)
def _fitted(scale: float, offset: float, step: Fraction, at_zero: Fraction) -> Sensor | None:
    """The sensor for which the model's count is round(at_zero + count * step), or None if no count is in range."""

    # Ties go to even, so the tie at the bottom of the range lies inside it, and the one at the top outside.
    bottom, top = ((count - Fraction(1, 2) - _TIE - at_zero) / step for count in (_MIN_INT16, _MAX_INT16 + 1))
    low, high = max(math.ceil(min(bottom, top)), _MIN_INT32), min(math.floor(max(bottom, top)), _MAX_INT32)
    if low > high:
        return None
    at_low, below = at_zero + low * step, _MIN_INT16 if step > 0 else _MAX_INT16
    start, fixed_step = (round(value * (1 << _FRACTION_BITS)) for value in (at_low + _BIAS, step))
    sensor = Sensor(scale, offset, start, fixed_step % (1 << 64), low, high, below, Quick())
    return replace(sensor, quick=_binary(sensor, step, at_low) or _widest(sensor, step, at_zero))


def _binary(sensor: Sensor, step: Fraction, start: Fraction) -> Quick | None:
    """If 16 binary places are exact, the fine term is free to be the lowest whole bit, which rounds ties to even."""
    if (step * (1 << 16)).denominator > 1 or (start * (1 << 16)).denominator > 1 or sensor.high - sensor.low >= _WORD:
        return None
    coarse_step, coarse_start = int(step * (1 << 16)), int(start * (1 << 16))
    fine = coarse_step << 15 & _WORD, coarse_start << 15 & _WORD, 31
    return Quick(sensor.low, sensor.high - sensor.low + 1, *fine, coarse_step & _WORD, coarse_start + 0x7FFF & _WORD)


def _widest(sensor: Sensor, step: Fraction, at_zero: Fraction) -> Quick:
    """The quick conversion of all the counts, or else of a 16-bit sensor's, or else of the middle of those."""
    every, usual = range(sensor.low, sensor.high + 1), sensor.usual_counts
    for counts in (every, usual) if len(every) <= _MAX_CHECKED else (usual,):
        if quick := _checked(step, at_zero, counts):
            return quick
    margins = range(1, len(usual) // 2)
    index = bisect_left(margins, True, key=lambda margin: bool(_checked(step, at_zero, usual[margin:-margin])))
    return _checked(step, at_zero, usual[index + 1 : -index - 1]) or Quick()


def _checked(step: Fraction, at_zero: Fraction, counts: range) -> Quick | None:
    """A quick conversion that rounds every one of these counts correctly, if there is one."""
    if not counts:
        return None
    shift, indices = min(32 - (len(counts) - 1).bit_length(), 24), np.arange(len(counts))
    values = float(at_zero + counts.start * step) + indices * float(step)
    exact = np.rint(values.round(9)).astype(np.int64)  # a step such as 0.1 misses its ties by less than 1e-9
    unit, mask = 1 << 16 + shift, (1 << shift) - 1
    if exact.min() < _MIN_INT16 or exact.max() > _MAX_INT16:
        return None
    nearest = round(step * unit) if len(counts) > 1 else 0
    for slope in nearest, nearest - 1, nearest + 1:
        residuals = exact * unit - slope * indices  # the line must start at most one unit above each of these
        if (start := int(residuals.max())) - residuals.min() < unit:
            coarse = slope >> shift & _WORD, start >> shift & _WORD
            return Quick(counts.start, len(counts), slope & mask, start & mask, shift, *coarse)
    return None
