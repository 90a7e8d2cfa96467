"""Summary statistics of each channel, and of its first differences."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from bitfleet._edge.arrays import Flags, Ints
from bitfleet._edge.inference.blocks.block import (
    ENERGY,
    GAIN,
    LOG_INSTRUCTIONS,
    MEAN,
    PEAK_BITS,
    RATIO_INSTRUCTIONS,
    Batch,
    Block,
    Norm,
    Work,
    mean_instructions,
    work_of_each,
)
from bitfleet._edge.inference.blocks.fixed_point import OCTAVE, log2, log_root, quotient, ratio
from bitfleet._edge.inference.blocks.segments import segment_means, sum_instructions
from bitfleet._edge.kernels.jit import kernel
from bitfleet._edge.kernels.simd import LANES, load, store, zeros

_NAMES = ("mean", "minimum", "maximum", "log RMS", "flatness", "skew")
_MEAN, _MINIMUM, _MAXIMUM, _LOG_RMS, _FLATNESS, _SKEW, _ROWS = range(len(_NAMES) + 1)

# Instructions on a Cortex-M0+: for a channel, for a pass over it, and for each sample of a pass.
_CHANNEL_INSTRUCTIONS, _MEAN_CHANNEL_INSTRUCTIONS = 46, 52
_RANGE_INSTRUCTIONS, _MOMENTS_INSTRUCTIONS, _ROOT_INSTRUCTIONS = 125, 65, 151
_RANGE_PER_SAMPLE, _MOMENTS_PER_SAMPLE, _DIFFERENCE_PER_SAMPLE = 9.6, 18, 1.6


@dataclass(frozen=True)
class Statistics(Block):
    """Unless `orders` is 0, it also fills in a batch's scaled samples and norms, which later blocks read."""

    orders: int = 0
    """0 measures the mean alone, 1 six statistics of the samples, and 2 also those of their differences."""

    @property
    def names(self) -> tuple[str, ...]:
        return (*_NAMES, *(f"difference {name}" for name in _NAMES))[: max(1, _ROWS * self.orders)]

    @property
    def c_function(self) -> str:
        return super().c_function if self.orders else "bf_measure_mean"

    @property
    def norms(self) -> Norm | tuple[Norm, ...]:
        of_samples = [Norm.RANGE] * _LOG_RMS + [Norm.ENERGY] * (_ROWS - _LOG_RMS)
        of_differences = [Norm.ENERGY if row == _LOG_RMS else Norm.NOTHING for row in range(_ROWS)]
        return (*of_samples, *of_differences)[: len(self.names)] if self.orders else Norm.NOTHING

    def fixed_instructions(self, n_channels: int) -> float:
        return n_channels * (_CHANNEL_INSTRUCTIONS if self.orders else _MEAN_CHANNEL_INSTRUCTIONS)

    def work(self, window: int, n_channels: int) -> Iterator[Work]:
        if not self.orders:
            yield from work_of_each(sum_instructions(window), np.arange(n_channels))
            return
        numbers = np.arange(self.count(n_channels)).reshape(n_channels, self.orders, _ROWS)
        yield from work_of_each(RATIO_INSTRUCTIONS, numbers[..., _SKEW])
        yield from work_of_each(2 * LOG_INSTRUCTIONS, numbers[..., _FLATNESS])
        for order in range(self.orders):
            yield from work_of_each((1 + order) * LOG_INSTRUCTIONS, numbers[:, order, _LOG_RMS])
        for differences in numbers[:, 1:].reshape(-1, _ROWS):
            for norm, first in (Norm.RANGE, _MEAN), (Norm.ENERGY, _LOG_RMS):
                yield Work(norm_instructions(norm, window) + _DIFFERENCE_PER_SAMPLE * window, 0, differences[first:])

    def pruned(self, kept: Flags) -> tuple[Self, Flags]:
        """The samples' own statistics stay, since other blocks need them."""
        least = type(self)(min(self.orders, 1 + bool(kept[:, _ROWS:].any())))
        return least, np.broadcast_to(np.arange(kept.shape[1]) < len(least.names), kept.shape)


def norm_instructions(norm: Norm, window: int) -> float:
    """What it costs to learn this much about one channel, given the stage before."""
    if norm is Norm.RANGE:
        return _RANGE_INSTRUCTIONS + _RANGE_PER_SAMPLE * window + mean_instructions(window)
    return _MOMENTS_INSTRUCTIONS + _MOMENTS_PER_SAMPLE * window if norm is Norm.ENERGY else _ROOT_INSTRUCTIONS


@kernel
def measure_statistics(parameters: Ints, batch: Batch, out: Ints) -> None:
    (orders,) = parameters
    if not orders and batch.samples.shape[1] == 1:  # a table, which has too many columns to call a function for each
        for at in range(0, out.size, LANES):
            store(out, at, load(batch.samples, at) * 8)
        return
    for channel in range(len(batch.samples)):
        samples, scaled, norms = batch.samples[channel], batch.scaled[channel], batch.norms[channel]
        if not orders:
            segment_means(samples, out[channel : channel + 1])
            continue
        rows = out[channel * _ROWS * orders :]
        if orders == 2:  # the differences go first, since they use `scaled` and `norms` as scratch space
            store(scaled, 0, zeros())
            for at in range(LANES, samples.size, LANES):
                store(scaled, at, load(samples, at) - load(samples, at - LANES))
            _statistics(scaled, rows[_ROWS:], scaled, norms)
        _statistics(samples, rows, scaled, norms)
        if orders == 2:  # relative to the samples' log RMS, that of the differences measures roughness
            at = (_ROWS + _LOG_RMS) * LANES
            store(rows, at, load(rows, at) - load(rows, _LOG_RMS * LANES))


@kernel
def _statistics(series: Ints, out: Ints, scaled: Ints, norms: Ints) -> None:
    """Fill six rows of `out`. The series is first scaled so that its peak fills a fixed number of bits."""
    total, low, high = zeros(), load(series, 0), load(series, 0)
    for at in range(0, series.size, LANES):
        value = load(series, at)
        total, low, high = total + value, min(low, value), max(high, value)
    store(out, _MEAN * LANES, total)
    store(out, _MINIMUM * LANES, low)
    store(out, _MAXIMUM * LANES, high)
    for lane in range(LANES):
        out[_MEAN, lane] = quotient(8 * out[_MEAN, lane], len(series))
        middle = norms[MEAN, lane] = out[_MEAN, lane] + 4 >> 3
        norms[PEAK_BITS, lane] = log2(2 * max(out[_MAXIMUM, lane] - middle, middle - out[_MINIMUM, lane]) + 1) >> 8
        norms[GAIN, lane] = 1 << 26 - norms[PEAK_BITS, lane]
    mean, gain = load(norms, MEAN * LANES), load(norms, GAIN * LANES)
    energy = flatness = skew = zeros()
    for at in range(0, series.size, LANES):
        value = (load(series, at) - mean) * gain + (1 << 16) >> 17
        magnitude = max(value, zeros() - value)
        energy, flatness, skew = energy + value * value, flatness + magnitude, skew + value * magnitude
        store(scaled, at, value)
    store(norms, ENERGY * LANES, energy)
    store(out, _FLATNESS * LANES, flatness)
    store(out, _SKEW * LANES, skew)
    for lane in range(LANES):
        root = log_root(norms[ENERGY, lane])
        out[_LOG_RMS, lane] = root + OCTAVE * norms[PEAK_BITS, lane]
        out[_FLATNESS, lane] = log2(out[_FLATNESS, lane] + 256) - root
        out[_SKEW, lane] = ratio(out[_SKEW, lane], norms[ENERGY, lane])
