"""The amplitude envelope: the log amplitude of each of a window's equal segments, relative to the whole window's."""

from dataclasses import dataclass
from typing import Self

from bitfleet._edge.arrays import Ints
from bitfleet._edge.fields import Reader
from bitfleet._edge.inference.blocks.block import ENERGY, Batch, Block, BlockInput
from bitfleet._edge.inference.blocks.fixed_point import log2, log_root
from bitfleet._edge.inference.blocks.segments import INSTRUCTIONS_PER_SAMPLE
from bitfleet._edge.kernels.jit import kernel
from bitfleet._edge.kernels.simd import LANES, load, store, zeros


@dataclass(frozen=True)
class Envelopes(Block):
    segments: int = 0

    @property
    def names(self) -> tuple[str, ...]:
        return ("envelope",) * self.segments

    @classmethod
    def read(cls, reader: Reader, given: BlockInput) -> Self:
        return cls(reader.uint("the number of envelopes", 0, given.window if given.scaled else 0))

    def channel_instructions(self, window: int) -> float:
        return INSTRUCTIONS_PER_SAMPLE * window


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
