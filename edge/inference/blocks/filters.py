"""Small dilated filters, pooled over the window, which measure its shape wherever in the window that occurs.

As in MiniRocket (Dempster, Schmidt and Webb, 2021), a filter needs only additions, and most of its measurements are
sign counts: at how many positions its output exceeds a threshold.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from bitfleet._edge.arrays import Flags, Ints, Samples
from bitfleet._edge.errors import BlobError
from bitfleet._edge.fields import Key, Reader, Writer
from bitfleet._edge.inference.blocks.block import (
    LOG_INSTRUCTIONS,
    Block,
    BlockInput,
    Stage,
    Work,
    lane_rows,
    work_of_each,
)
from bitfleet._edge.inference.blocks.fixed_point import log2
from bitfleet._edge.kernels.jit import kernel
from bitfleet._edge.kernels.simd import LANES, largest, load, store, total, zeros

MAX_FILTERS = 2048
MAX_THRESHOLDS = 3  # of one filter
MAX_SHIFT = 15
NO_PEAK, DIFFERENCED = 3, 4  # in a filter's form
MAX_CODE = 127
THRESHOLD_SIZES = np.array([code if code < 8 else 8 + code % 8 << code // 8 - 1 for code in range(MAX_CODE + 1)])
"""The size of the threshold that each code stands for: a float with three bits of mantissa."""

_POOLINGS = ("filter magnitude", "filter maximum", "filter minimum")
_ALWAYS = len(_POOLINGS)
_SHIFTS, _THRESHOLDS = Key("a channel's shift"), Key("a filter's threshold")
_COLUMNS = {
    name: Key(f"a filter's {name}") for name in ("channel", "partner", "level", "form", "middle", "span", "count")
}

# Instructions on a Cortex-M0+.
_SKIP_INSTRUCTIONS, _FILTER_INSTRUCTIONS = 88, 262  # for every filter, and for one that is kept
_SERIES_INSTRUCTIONS, _PER_SAMPLE, _PER_SUMMED_SAMPLE, _PER_SUM, _PER_DIFFERENCE = 69, 12.6, 5, 14.3, 6
_MAGNITUDE_INSTRUCTIONS, _PEAKS_INSTRUCTIONS, _COUNT_INSTRUCTIONS = 39, 57, 74
_MAGNITUDE_PER_POSITION, _PEAKS_PER_POSITION, _COUNT_PER_POSITION = 13, 5.3, 13
_FILTER_BYTES, _THRESHOLD_BYTES = 4.0, 1.1


class Filter(NamedTuple):
    channel: int
    partner: int
    """0 for one channel. Otherwise channel |partner| - 1 is added, or subtracted if this is negative."""
    level: int
    """The filter runs on means of 2 ** level samples."""
    form: int
    """Which tap has the weight 2, where the others have -1, or NO_PEAK. DIFFERENCED may be added."""
    middle: int
    span: int
    """The taps lie at 0, `middle` and `span`."""
    thresholds: tuple[int, ...] = ()
    """Signed indices into THRESHOLD_SIZES."""

    def positions(self, window: int) -> int:
        return (window >> self.level) - self.span - (self.form >= DIFFERENCED)


@dataclass(frozen=True)
class Filters(Block):
    stage: ClassVar[Stage] = Stage.ACROSS_CHANNELS

    filters: Sequence[Filter] = ()
    """Filters of the same series are cheaper if they are next to each other."""
    shifts: Sequence[int] = ()
    """Each channel is shifted right by this much, so that a pair of channels is balanced."""

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(name for each in self.filters for name in (*_POOLINGS, *["sign count"] * len(each.thresholds)))

    def shape(self, n_channels: int) -> tuple[int, int]:
        return 1, len(self.names)

    @property
    def c_fields(self) -> dict[str, int | Key]:
        columns = {f"{name}s": key for name, key in _COLUMNS.items()}
        return {"filters": len(self.filters), "shifts": _SHIFTS, **columns, "thresholds": _THRESHOLDS}

    def write(self, writer: Writer) -> None:
        writer.uint(len(self.filters))
        for values in self.shifts, *self._columns, [code for each in self.filters for code in each.thresholds]:
            writer.array(values)

    @classmethod
    def read(cls, reader: Reader, given: BlockInput) -> Self:
        window, n_channels, _ = given
        count = reader.uint("the number of filters", 1, MAX_FILTERS)
        shifts = reader.array(_SHIFTS, n_channels, 0, MAX_SHIFT)
        lows = 0, -n_channels, 0, 0, 0, 0, 0
        highs = (
            n_channels - 1,
            n_channels,
            window.bit_length() - 1,
            NO_PEAK + DIFFERENCED,
            window,
            window,
            MAX_THRESHOLDS,
        )
        *columns, counts = (
            reader.array(*field) for field in zip(_COLUMNS.values(), [count] * 7, lows, highs, strict=True)
        )
        codes = np.split(reader.array(_THRESHOLDS, counts.sum(), -MAX_CODE, MAX_CODE), np.cumsum(counts)[:-1])
        filters = [
            Filter._make([*row, tuple(own.tolist())])
            for row, own in zip(np.transpose(columns).tolist(), codes, strict=True)
        ]
        if any(each.middle > each.span or each.positions(window) < 1 for each in filters):
            raise BlobError("a filter's taps must be in order, and fit into the window")
        return cls(tuple(filters), tuple(shifts.tolist()))

    def scratch_words(self, window: int) -> int:
        """The longest series."""
        return window >> int(self._columns[2].min())

    def channels(self, n_channels: int) -> Flags:
        channel, partner = self._columns[:2, self._owners, None]
        used: Flags = (np.arange(n_channels) == channel) | (np.arange(n_channels) == np.abs(partner) - 1)
        return used

    def fixed_instructions(self, n_channels: int) -> float:
        return _SKIP_INSTRUCTIONS * len(self.filters)

    def work(self, window: int, n_channels: int) -> Iterator[Work]:
        numbers, bounds = np.arange(len(self.names)), [0, *np.cumsum(_ALWAYS + self._columns[-1]).tolist()]
        for index, each in enumerate(self.filters):
            own, positions = numbers[bounds[index] : bounds[index + 1]], each.positions(window)
            yield Work(_FILTER_INSTRUCTIONS, _FILTER_BYTES, own)
            yield Work(_MAGNITUDE_INSTRUCTIONS + _MAGNITUDE_PER_POSITION * positions, 0, own[:_ALWAYS])
            yield Work(_PEAKS_INSTRUCTIONS + _PEAKS_PER_POSITION * positions, 0, own[1:_ALWAYS])
            yield from work_of_each(LOG_INSTRUCTIONS, own[:_ALWAYS])
            yield from work_of_each(
                _COUNT_INSTRUCTIONS + _COUNT_PER_POSITION * positions, own[_ALWAYS:], _THRESHOLD_BYTES
            )
        # Neighbours share a series until it changes, or is needed as it was before it was differenced in place.
        is_differenced = self._columns[3] >= DIFFERENCED
        changes = np.diff(self._columns[:3]).any(axis=0) | (is_differenced[:-1] > is_differenced[1:])
        for first, end in pairwise([0, *(np.flatnonzero(changes) + 1).tolist(), len(self.filters)]):
            each, n_plain = self.filters[first], end - first - int(is_differenced[first:end].sum())
            length = window >> each.level
            per_value = _PER_SUM + _PER_SUMMED_SAMPLE * (1 << each.level) if each.level else _PER_SAMPLE
            instructions = (_SERIES_INSTRUCTIONS + per_value * length) * (1 + bool(each.partner))
            yield Work(instructions, 0, numbers[bounds[first] : bounds[end]])
            if first + n_plain < end:
                yield Work(_PER_DIFFERENCE * length, 0, numbers[bounds[first + n_plain] : bounds[end]])

    def pruned(self, kept: Flags) -> tuple[Self, Flags]:
        is_count = np.array(self.names) == "sign count"
        stays = np.where(is_count, kept[0], np.bincount(self._owners, kept[0])[self._owners] > 0)
        masks = np.split(stays, np.cumsum(_ALWAYS + self._columns[-1])[:-1])
        filters = (
            each._replace(
                thresholds=tuple(code for code, used in zip(each.thresholds, mask[_ALWAYS:], strict=True) if used)
            )
            for each, mask in zip(self.filters, masks, strict=True)
            if mask[0]
        )
        return (replace(self, filters=tuple(filters)) if stays.any() else type(self)()), stays[None]

    def measure(self, samples: Samples, out: Ints) -> None:
        """Fill `out`, which is shaped (measurements, windows)."""
        _measure(samples, LANES if 2 * len(samples) > LANES else 1, *self._layout, out)

    def outputs(self, index: int, samples: Samples) -> Ints:
        """One filter's output at each position of these windows, shaped (positions, windows)."""
        outputs = np.empty((len(samples), self.filters[index].positions(samples.shape[1])), np.int32)
        _outputs(np.ascontiguousarray(samples, np.int16), *self._layout, index, outputs)
        return outputs.T

    @cached_property
    def _layout(self) -> tuple[Ints, Ints]:
        """The shifts, and a row for each filter: its columns in the blob, and then its thresholds' values."""
        rows = np.zeros((len(self.filters), len(_COLUMNS) + MAX_THRESHOLDS), np.int32)
        rows[:, : len(_COLUMNS)] = self._columns.T
        codes = np.array([code for each in self.filters for code in each.thresholds], np.int64)
        is_used = np.arange(MAX_THRESHOLDS) < self._columns[-1, :, None]
        rows[:, len(_COLUMNS) :][is_used] = np.sign(codes) * THRESHOLD_SIZES[np.abs(codes)]
        return np.array(self.shifts, np.int32), rows

    @cached_property
    def _columns(self) -> Ints:
        """The filters' fields as the blob stores them, shaped (columns, filters)."""
        rows = [(*each[:-1], len(each.thresholds)) for each in self.filters]
        return np.array(rows, np.int64).reshape(-1, len(_COLUMNS)).T

    @cached_property
    def _owners(self) -> Ints:
        """The filter of each measurement."""
        return np.repeat(np.arange(len(self.filters)), _ALWAYS + self._columns[-1])


# The kernels take `width` windows at once, which is 1 or LANES, and interleave them. A vector then holds one position
# of many windows, or many positions of one, so that a single window is quick too.


@kernel
def _measure(samples: Samples, width: int, shifts: Ints, filters: Ints, out: Ints) -> None:
    n_windows, length, _ = samples.shape
    channels, series = _buffers(samples, width)
    lanes, pooled = np.arange(LANES).astype(np.int32), lane_rows(_ALWAYS + MAX_THRESHOLDS)
    for start in range(0, n_windows, width):
        _interleave(samples[start : start + width], width, channels)
        row = 0
        for i in range(len(filters)):
            form, middle, span, n_thresholds = filters[i, 3], filters[i, 4], filters[i, 5], filters[i, 6]
            if not i or _series_of(filters, i) != _series_of(filters, i - 1):
                _fill_series(channels, length, width, shifts, _series_of(filters, i), series)
            count, taps = (length >> filters[i, 2]) - span - (form >= DIFFERENCED), _taps(form, middle, span, width)
            magnitude = highest = lowest = first = second = third = zeros()
            for at in range(0, count * width, LANES):
                is_inside = load(lanes, 0) + (at - count * width) >> 31  # -1, or 0 beyond the last position
                value = _output(series, at, taps) & is_inside
                negated = zeros() - value
                magnitude, highest, lowest = magnitude + max(value, negated), max(highest, value), max(lowest, negated)
                first = first - (negated + filters[i, 7] >> 31 & is_inside)
                second = second - (negated + filters[i, 8] >> 31 & is_inside)
                third = third - (negated + filters[i, 9] >> 31 & is_inside)
            if width == 1:
                magnitude, highest, lowest = (
                    zeros() + total(magnitude),
                    zeros() + largest(highest),
                    zeros() + largest(lowest),
                )
                first, second, third = zeros() + total(first), zeros() + total(second), zeros() + total(third)
            # The peaks' floor is near the mean magnitude, so that their logarithms do not magnify noise.
            floor = (magnitude >> (log2(count) >> 8) + 1) + 1
            for index, each in enumerate((magnitude + count, highest + floor, lowest + floor, first, second, third)):
                store(pooled, index * LANES, each)
            for index in range(_ALWAYS + n_thresholds):
                for lane in range(min(width, n_windows - start)):
                    summed = pooled[index, lane]
                    out[row, np.uint64(start + lane)] = log2(summed) if index < _ALWAYS else 8 * summed
                row += 1


@kernel
def _outputs(samples: Samples, shifts: Ints, filters: Ints, i: int, outputs: Ints) -> None:
    channels, series = _buffers(samples, 1)
    for window in range(len(samples)):
        _interleave(samples[window : window + 1], 1, channels)
        _fill_series(channels, samples.shape[1], 1, shifts, _series_of(filters, i), series)
        for at in range(0, outputs.shape[1], LANES):
            store(channels, at, _output(series, at, _taps(filters[i, 3], filters[i, 4], filters[i, 5], 1)))
        for at in range(outputs.shape[1]):
            outputs[window, at] = channels[0, at]


@kernel
def _buffers(samples: Samples, width: int) -> tuple[Ints, Ints]:
    """A row for each channel, and one for a series. Each has a spare vector, so that a loop may overrun its end."""
    _, length, n_channels = samples.shape
    rows = lane_rows((n_channels + 1) * (length * width // LANES + 2)).reshape(n_channels + 1, -1)
    return rows[:-1], rows[-1]


@kernel
def _interleave(windows: Samples, width: int, channels: Ints) -> None:
    for start in range(0, windows.shape[1], 64):  # a few samples at a time keep both sides in the processor's cache
        for lane in range(len(windows)):
            for channel in range(len(channels)):
                for t in range(start, min(start + 64, windows.shape[1])):
                    channels[channel, np.uint64(t * width + lane)] = windows[lane, np.uint64(t), channel]


@kernel
def _series_of(filters: Ints, i: int) -> tuple[int, int, int, bool]:
    return filters[i, 0], filters[i, 1], filters[i, 2], filters[i, 3] >= DIFFERENCED


@kernel
def _fill_series(
    channels: Ints, length: int, width: int, shifts: Ints, wanted: tuple[int, int, int, bool], series: Ints
) -> None:
    """A channel's means of 2 ** level samples, or half the sum or difference of two channels' means."""
    channel, partner, level, differenced = wanted
    other, sign, end = abs(partner) - 1 if partner else channel, -1 if partner < 0 else 1, (length >> level) * width
    own_start, other_start = channel * channels.shape[1], other * channels.shape[1]
    # One window's sums do not start at neighbouring samples, so of each vector only the first lane is then of use.
    for at in range(0, end, width if level else LANES):
        own = others = zeros()
        for sample in range(at << level, at + width << level, width):
            own, others = own + load(channels, own_start + sample), others + load(channels, other_start + sample)
        # Without a partner the channel is added to itself, which halving undoes.
        store(series, at, (own >> level + shifts[channel]) + (others >> level + shifts[other]) * sign >> 1)
    for at in range(0, (end - width) * differenced, LANES):  # a filter is linear, so its output is differenced too
        store(series, at, load(series, at + width) - load(series, at))


@kernel
def _taps(form: int, middle: int, span: int, width: int) -> tuple[int, int, int, int]:
    """The weight of one tap, its place, and the places of the two taps that are subtracted from it."""
    peak, middle, span = form & NO_PEAK, middle * width, span * width
    if peak == 1:
        return 2, middle, 0, span
    return (2, span, 0, middle) if peak == 2 else (-1 if peak == NO_PEAK else 2, 0, middle, span)


@kernel
def _output(series: Ints, at: int, taps: tuple[int, int, int, int]) -> Any:
    """A vector of a filter's output."""
    return load(series, at + taps[1]) * taps[0] - load(series, at + taps[2]) - load(series, at + taps[3])
