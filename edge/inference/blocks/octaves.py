"""A Haar filter bank, which a device runs as the samples arrive.

Each level sums the magnitudes of the differences between pairs of samples, which measures one octave, and passes on
their sums at half the rate. The other blocks see only what is left, so a device keeps that and not the window.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from bitfleet._edge.arrays import Ints, Samples
from bitfleet._edge.fields import Key, Reader, Writer
from bitfleet._edge.inference.blocks.block import LOG_INSTRUCTIONS, Block, BlockInput, Stage, Work, work_of_each
from bitfleet._edge.inference.blocks.fixed_point import log2
from bitfleet._edge.kernels.jit import kernel

_STREAMED = Key("the streamed channels")

# Instructions on a Cortex-M0+, for each channel that is streamed.
_PER_VALUE, _PER_PAIR = 19.6, 13.1
# And for every channel.
_CHANNEL_INSTRUCTIONS, _LEVEL_INSTRUCTIONS = 93, 12.8


@dataclass(frozen=True)
class Octaves(Block):
    stage: ClassVar[Stage] = Stage.STREAMING

    levels: int = 0
    streamed: Sequence[bool] = ()
    """For each channel, whether it is used. One that is not counts as all zeros."""
    stride: int = 1
    """The bank takes one in so many samples, and ends with the window's last. A stride of 2 halves its cost."""

    @property
    def names(self) -> tuple[str, ...]:
        return ("octave",) * self.levels

    @property
    def c_fields(self) -> dict[str, int | Key]:
        return {"levels": self.levels, "stride": self.stride, "streamed": _STREAMED}

    def write(self, writer: Writer) -> None:
        writer.uint(self.levels)
        writer.uint(self.stride)
        writer.array(self.streamed)

    @classmethod
    def read(cls, reader: Reader, given: BlockInput) -> Self:
        levels = reader.uint("the number of octaves", 1, given.window.bit_length() - 1)
        stride = reader.uint("the filter bank's stride", 1, given.window >> levels)
        return cls(levels, tuple(reader.array(_STREAMED, given.n_channels, 0, 1, np.bool_).tolist()), stride)

    def remaining(self, window: int) -> int:
        """The length of the window that is left for the other blocks."""
        return window // self.stride >> self.levels

    def taken(self, window: int) -> range:
        """The samples that it takes. The earliest are left out if they do not fill a pair at every level."""
        return range(window - 1 - ((self.remaining(window) << self.levels) - 1) * self.stride, window, self.stride)

    def banks(self, window: int, hop: int) -> int:
        """How many copies of it a device runs: one for each of the windows that overlap."""
        return -(-window // hop) if self.levels else 1

    def steps(self, window: int, hop: int) -> int:
        """How many samples all the copies take, from a gap to the end of the first window."""
        first = self.taken(window).start
        return sum(len(range(start, window, self.stride)) for start in range(first, window, hop))

    def channel_instructions(self, window: int, hop: int) -> float:
        """What each streamed channel costs on a Cortex-M0+."""
        return self.steps(window, hop) * (_PER_VALUE + _PER_PAIR * (1 - 0.5**self.levels))

    def fixed_instructions(self, n_channels: int) -> float:
        return n_channels * (_CHANNEL_INSTRUCTIONS + _LEVEL_INSTRUCTIONS * self.levels)

    def work(self, window: int, n_channels: int) -> Iterator[Work]:
        return work_of_each(LOG_INSTRUCTIONS, np.arange(self.count(n_channels)))

    def only(self, channels: ArrayLike) -> Self:
        return replace(self, streamed=tuple(np.asarray(channels).tolist()))

    def split(self, samples: Samples) -> tuple[Ints, Samples]:
        """The measurements, shaped (measurements, windows), and the shorter windows that are left."""
        taken = self.taken(samples.shape[1])
        return _split(samples, taken.start, len(taken), self.stride, self.levels, np.array(self.streamed, np.int32))


@kernel
def _split(samples: Samples, start: int, length: int, stride: int, levels: int, streamed: Ints) -> tuple[Ints, Samples]:
    n_windows, _, n_channels = samples.shape
    measured = np.empty((n_channels * levels, n_windows), np.int32)
    rest, series = np.empty((n_windows, length >> levels, n_channels), np.int16), np.empty((2, length), np.int32)
    for row in range(n_windows):
        for channel in range(n_channels):
            for t in range(length):
                series[0, t] = samples[row, np.uint64(start + t * stride), channel] * streamed[channel]
            for level in range(levels):
                finer, coarser, total = series[level & 1], series[~level & 1], np.int32(length)
                for t in range(np.uint64(length >> level + 1)):
                    first, second = finer[t + t], finer[t + t + np.uint64(1)]
                    coarser[t], total = first + second, np.int32(total + abs(first - second))
                measured[channel * levels + level, row] = log2(int(total))
            for t in range(length >> levels):
                rest[row, t, channel] = series[levels & 1, t] >> levels
    return measured, rest
