"""The amplitude envelope: the log amplitude of each of a window's equal segments, relative to the whole window's."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from bitfleet._edge.arrays import Ints
from bitfleet._edge.fields import Reader
from bitfleet._edge.inference.blocks.block import ENERGY, LOG_INSTRUCTIONS, Batch, Block, BlockInput, Norm, Work
from bitfleet._edge.inference.blocks.fixed_point import log2, log_root
from bitfleet._edge.inference.blocks.segments import segment_lengths, stepping_instructions
from bitfleet._edge.kernels.jit import kernel
from bitfleet._edge.kernels.simd import LANES, load, store, zeros

_ENVELOPE_INSTRUCTIONS, _PER_SAMPLE = 48, 11.6  # on a Cortex-M0+


@dataclass(frozen=True)
class Envelopes(Block):
    segments: int = 0

    @property
    def names(self) -> tuple[str, ...]:
        return ("envelope",) * self.segments

    @classmethod
    def read(cls, reader: Reader, given: BlockInput) -> Self:
        return cls(reader.uint("the number of envelopes", 0, given.window if given.scaled else 0))

    @property
    def norms(self) -> Norm:
        return Norm.ENERGY

    def fixed_instructions(self, n_channels: int) -> float:
        return stepping_instructions(self.segments, n_channels)

    def work(self, window: int, n_channels: int) -> Iterator[Work]:
        costs = [_ENVELOPE_INSTRUCTIONS + _PER_SAMPLE * length for length in segment_lengths(window, self.segments)]
        for channel in np.arange(self.count(n_channels)).reshape(self.shape(n_channels)):
            yield Work(LOG_INSTRUCTIONS, 0, channel)
            yield from (Work(cost, 0, alone) for cost, alone in zip(costs, channel[:, None], strict=True))


@kernel
def measure_envelopes(parameters: Ints, batch: Batch, out: Ints) -> None:
    (segments,) = parameters
    for channel in range(len(batch.scaled)):
        scaled, energy = batch.scaled[channel], batch.norms[channel, ENERGY]
        for segment in range(segments):
            row, total = channel * segments + segment, zeros()
            for t in range(segment * len(scaled) // segments, (segment + 1) * len(scaled) // segments):
                value = load(scaled, t * LANES)
                total = total + max(value, zeros() - value) + 1
            store(out, row * LANES, total)
            for lane in range(LANES):
                out[row, lane] = log2(out[row, lane]) - log_root(energy[lane])
