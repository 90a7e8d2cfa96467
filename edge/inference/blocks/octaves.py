"""A Haar filter bank, which a device runs as the samples arrive.

Each level sums the magnitudes of the differences between pairs of samples, which measures one octave, and passes on
their sums at half the rate. The other blocks see only what is left, so a device keeps that and not the window.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from bitfleet._edge.arrays import Ints, Samples
from bitfleet._edge.fields import Key, Reader, Writer
from bitfleet._edge.inference.blocks.block import Block, BlockInput, Stage
from bitfleet._edge.inference.blocks.fixed_point import log2
from bitfleet._edge.kernels.jit import kernel

_STREAMED = Key("the streamed channels")
_INSTRUCTIONS_PER_SAMPLE = 22


@dataclass(frozen=True)
class Octaves(Block):
    stage: ClassVar[Stage] = Stage.STREAMING

    levels: int = 0
    streamed: Sequence[bool] = ()
    """For each channel, whether it is used. One that is not counts as all zeros."""

    @property
    def names(self) -> tuple[str, ...]:
        return ("octave",) * self.levels

    @property
    def c_fields(self) -> dict[str, int | Key]:
        return {"levels": self.levels, "streamed": _STREAMED}

    def write(self, writer: Writer) -> None:
        writer.uint(self.levels)
        writer.array(self.streamed)

    @classmethod
    def read(cls, reader: Reader, given: BlockInput) -> Self:
        levels = reader.uint("the number of octaves", 1, given.window.bit_length() - 1)
        return cls(levels, tuple(reader.array(_STREAMED, given.n_channels, 0, 1, np.bool_).tolist()))

    def channel_instructions(self, window: int) -> float:
        return _INSTRUCTIONS_PER_SAMPLE * window

    def only(self, channels: ArrayLike) -> Self:
        return replace(self, streamed=tuple(np.asarray(channels).tolist()))

    def split(self, samples: Samples) -> tuple[Ints, Samples]:
        """The measurements, shaped (measurements, windows), and the shorter windows that are left."""
        return _split(samples, self.levels, np.array(self.streamed, np.int32))


@kernel
def _split(samples: Samples, levels: int, streamed: Ints) -> tuple[Ints, Samples]:
    n_windows, length, n_channels = samples.shape
    length = length >> levels << levels  # the samples that do not fill a last pair are left out
    measured = np.empty((n_channels * levels, n_windows), np.int32)
    rest, series = np.empty((n_windows, length >> levels, n_channels), np.int16), np.empty((2, length), np.int32)
    for row in range(n_windows):
        for channel in range(n_channels):
            for t in range(length):
                series[0, t] = samples[row, t, channel] * streamed[channel]
            for level in range(levels):
                finer, coarser, total = series[level & 1], series[~level & 1], np.int32(length)
                for t in range(np.uint64(length >> level + 1)):
                    first, second = finer[t + t], finer[t + t + np.uint64(1)]
                    coarser[t], total = first + second, np.int32(total + abs(first - second))
                measured[channel * levels + level, row] = log2(int(total))
            for t in range(length >> levels):
                rest[row, t, channel] = series[levels & 1, t] >> levels
    return measured, rest
