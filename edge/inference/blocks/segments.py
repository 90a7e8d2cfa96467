"""The mean of each of a window's equal segments: a piecewise aggregate approximation of its shape."""

from dataclasses import dataclass
from typing import Self

from bitfleet._edge.arrays import Ints
from bitfleet._edge.fields import Reader
from bitfleet._edge.inference.blocks.block import Batch, Block, BlockInput, lane_rows
from bitfleet._edge.inference.blocks.fixed_point import quotient
from bitfleet._edge.kernels.jit import kernel
from bitfleet._edge.kernels.simd import LANES, load, store, zeros

INSTRUCTIONS_PER_SAMPLE = 17
"""The cost of summing a channel by segments, which the mean and the envelopes do too."""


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

    def channel_instructions(self, window: int) -> float:
        return INSTRUCTIONS_PER_SAMPLE * window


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
