"""Small dilated filters, pooled over the window, which measure its shape wherever in the window that occurs.

As in MiniRocket (Dempster, Schmidt and Webb, 2021), a filter needs only additions, and most of its measurements are
sign counts: at how many positions its output exceeds a threshold.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import ClassVar, NamedTuple, Self

import numpy as np

from bitfleet._edge.arrays import Flags, Ints
from bitfleet._edge.errors import BlobError
from bitfleet._edge.fields import Key, Reader, Writer
from bitfleet._edge.inference.blocks.block import (
    LOG_INSTRUCTIONS,
    Batch,
    Block,
    BlockInput,
    Stage,
    Work,
    lane_rows,
    work_of_each,
)
from bitfleet._edge.inference.blocks.fixed_point import log2
from bitfleet._edge.kernels.jit import kernel
from bitfleet._edge.kernels.simd import LANES, load, store, zeros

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
_SKIP_INSTRUCTIONS, _FILTER_INSTRUCTIONS = 88, 268  # for every filter, and for one that is kept
_SERIES_INSTRUCTIONS, _PER_SAMPLE, _PER_SUMMED_SAMPLE, _PER_SUM, _PER_DIFFERENCE = 60, 11.8, 5.6, 15, 7.7
_MAGNITUDE_INSTRUCTIONS, _PEAKS_INSTRUCTIONS, _COUNT_INSTRUCTIONS = 33, 56, 74
_MAGNITUDE_PER_POSITION, _PEAKS_PER_POSITION, _COUNT_PER_POSITION = 12.3, 5.8, 14.4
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

    @cached_property
    def parameters(self) -> tuple[int, ...]:
        """The shifts, and then a row of ten for each filter: its columns in the blob, and its thresholds' values."""
        rows = np.zeros((len(self.filters), len(_COLUMNS) + MAX_THRESHOLDS), np.int64)
        rows[:, : len(_COLUMNS)] = self._columns.T
        codes = np.array([code for each in self.filters for code in each.thresholds], np.int64)
        is_used = np.arange(MAX_THRESHOLDS) < self._columns[-1, :, None]
        rows[:, len(_COLUMNS) :][is_used] = np.sign(codes) * THRESHOLD_SIZES[np.abs(codes)]
        return *self.shifts, *rows.ravel().tolist()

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

    def outputs(self, index: int, samples: Ints) -> Ints:
        """One filter's output at each position of up to LANES windows, shaped (positions, windows)."""
        lanes = np.zeros((samples.shape[2], samples.shape[1], LANES), np.int32)
        lanes[..., : len(samples)] = samples.T
        each, series, outputs = self.filters[index], lane_rows(samples.shape[1]), lane_rows(samples.shape[1])
        _fill_series(lanes, np.array(self.shifts, np.int64), each.channel, each.partner, each.level, series)
        count = _convolve(series, samples.shape[1] >> each.level, each.form, each.middle, each.span, outputs)
        return outputs[:count, : len(samples)]

    @cached_property
    def _columns(self) -> Ints:
        """The filters' fields as the blob stores them, shaped (columns, filters)."""
        rows = [(*each[:-1], len(each.thresholds)) for each in self.filters]
        return np.array(rows, np.int64).reshape(-1, len(_COLUMNS)).T

    @cached_property
    def _owners(self) -> Ints:
        """The filter of each measurement."""
        return np.repeat(np.arange(len(self.filters)), _ALWAYS + self._columns[-1])


@kernel
def measure_filters(parameters: Ints, batch: Batch, out: Ints) -> None:
    n_channels, window, _ = batch.samples.shape
    series, outputs, row, previous = lane_rows(window), lane_rows(window), 0, (-1, 0, 0)
    for at in range(n_channels, len(parameters), 10):
        channel, partner, level, form, middle, span, n_thresholds, first, second, third = parameters[at : at + 10]
        if (channel, partner, level) != previous:
            _fill_series(batch.samples, parameters, channel, partner, level, series)
            previous = channel, partner, level
        count = _convolve(series, window >> level, form, middle, span, outputs)
        magnitude = highest = lowest = above_first = above_second = above_third = zeros()
        for t in range(0, count * LANES, LANES):
            value = load(outputs, t)
            negated = zeros() - value
            magnitude, highest, lowest = magnitude + max(value, negated), max(highest, value), max(lowest, negated)
            above_first = above_first - (negated + first >> 31)
            above_second = above_second - (negated + second >> 31)
            above_third = above_third - (negated + third >> 31)
        # The peaks' floor is near the mean magnitude, so that their logarithms do not magnify noise.
        floor = (magnitude >> (log2(count) >> 8) + 1) + 1
        for index, pooled in enumerate((magnitude + count, highest + floor, lowest + floor)):
            store(out, (row + index) * LANES, pooled)
            for lane in range(LANES):
                out[row + index, lane] = log2(out[row + index, lane])
        for index, above in enumerate((above_first, above_second, above_third)):
            if index < n_thresholds:
                store(out, (row + _ALWAYS + index) * LANES, above * 8)
        row += _ALWAYS + n_thresholds


@kernel
def _fill_series(samples: Ints, shifts: Ints, channel: int, partner: int, level: int, series: Ints) -> None:
    """The means of 2 ** level samples of a channel, or half the sum or difference of two channels' means."""
    size, other = LANES << level, abs(partner) - 1 if partner else channel
    for t in range(samples.shape[1] >> level):
        own = others = zeros()
        for at in range(t * size, (t + 1) * size, LANES):
            own, others = own + load(samples[channel], at), others + load(samples[other], at)
        # Without a partner the channel is added to itself, which halving undoes.
        own, others = own >> level + shifts[channel], others >> level + shifts[other]
        store(series, t * LANES, own + others * (-1 if partner < 0 else 1) >> 1)


@kernel
def _convolve(series: Ints, length: int, form: int, middle: int, span: int, outputs: Ints) -> int:
    """Fill `outputs` with the filter's output wherever its taps fit, and return the number of those positions."""
    peak, count = form & NO_PEAK, length - span
    peak_at, peak_weight = LANES * (0 if peak == 0 else middle if peak == 1 else span), 3 * (peak != NO_PEAK)
    for t in range(0, count * LANES, LANES):
        taps = load(series, t) + load(series, t + middle * LANES) + load(series, t + span * LANES)
        store(outputs, t, load(series, t + peak_at) * peak_weight - taps)
    if form >= DIFFERENCED:
        count -= 1
        for t in range(0, count * LANES, LANES):
            store(outputs, t, load(outputs, t + LANES) - load(outputs, t))
    return count
