"""The mean of each of a window's equal segments: a piecewise aggregate approximation of its shape."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from bitfleet._edge.arrays import Ints
from bitfleet._edge.fields import Reader
from bitfleet._edge.inference.blocks.block import Batch, Block, BlockInput, Work, lane_rows, mean_instructions
from bitfleet._edge.inference.blocks.fixed_point import quotient
from bitfleet._edge.kernels.jit import kernel
from bitfleet._edge.kernels.simd import LANES, load, store, zeros

# Instructions on a Cortex-M0+.
_CHANNEL_INSTRUCTIONS, _SEGMENT_INSTRUCTIONS = 48, 72  # to step through the segments
_SUM_INSTRUCTIONS, _SUM_PER_SAMPLE = 4.7, 5


@dataclass(frozen=True)
class Segments(Block):
    segments: int = 0
    centred: bool = False
    """Whether the whole window's mean is subtracted."""

    @property
    def names(self) -> tuple[str, ...]:
        return ("segment",) * self.segments

    @classmethod
    def read(cls, reader: Reader, given: BlockInput) -> Self:
        return cls(reader.uint("the number of segments", 0, given.window), bool(reader.uint("the centring flag", 0, 1)))

    def fixed_instructions(self, n_channels: int) -> float:
        return stepping_instructions(self.segments, n_channels)

    def work(self, window: int, n_channels: int) -> Iterator[Work]:
        costs = [sum_instructions(length) for length in segment_lengths(window, self.segments)]
        for channel in np.arange(self.count(n_channels)).reshape(self.shape(n_channels)):
            yield from (Work(cost, 0, alone) for cost, alone in zip(costs, channel[:, None], strict=True))
            if self.centred and self.segments:
                yield Work(sum_instructions(window), 0, channel)


def segment_lengths(window: int, segments: int) -> list[int]:
    return [(index + 1) * window // segments - index * window // segments for index in range(segments)]


def stepping_instructions(segments: int, n_channels: int) -> float:
    return n_channels * (_CHANNEL_INSTRUCTIONS + _SEGMENT_INSTRUCTIONS * segments) if segments else 0


def sum_instructions(count: int) -> float:
    """The cost of the mean of this many samples."""
    return _SUM_INSTRUCTIONS + _SUM_PER_SAMPLE * count + mean_instructions(count)


@kernel
def measure_segments(parameters: Ints, batch: Batch, out: Ints) -> None:
    segments, centred = parameters
    mean = lane_rows(1)
    for channel in range(len(batch.samples)):
        rows = out[channel * segments :][:segments]
        segment_means(batch.samples[channel], rows)
        if centred:
            segment_means(batch.samples[channel], mean)
            for at in range(0, rows.size, LANES):
                store(rows, at, load(rows, at) - load(mean, 0))


@kernel
def segment_means(series: Ints, out: Ints) -> None:
    """Fill each row of `out` with eight times the mean of one segment."""
    for segment in range(len(out)):
        start, end = segment * len(series) // len(out), (segment + 1) * len(series) // len(out)
        total = zeros()
        for t in range(start, end):
            total = total + load(series, t * LANES)
        store(out, segment * LANES, total)
        for lane in range(LANES):
            out[segment, lane] = quotient(8 * out[segment, lane], end - start)
