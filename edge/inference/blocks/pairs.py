"""For each pair of channels, their correlation and how far the first leads the second."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from bitfleet._edge.arrays import Flags, Ints
from bitfleet._edge.fields import Reader
from bitfleet._edge.inference.blocks.block import (
    ENERGY,
    RATIO_INSTRUCTIONS,
    Batch,
    Block,
    BlockInput,
    Norm,
    Stage,
    Work,
    work_of_each,
)
from bitfleet._edge.inference.blocks.fixed_point import ratio
from bitfleet._edge.kernels.jit import kernel
from bitfleet._edge.kernels.simd import LANES, load, store, zeros

# Instructions on a Cortex-M0+.
_SKIP_INSTRUCTIONS, _PAIR_INSTRUCTIONS = 49, 83  # for every pair, and for one that is kept
_PRODUCT_PER_SAMPLE, _LEAD_PER_SAMPLE, _LEAD_PER_LAG = 15.3, 15.3, 37


@dataclass(frozen=True)
class Pairs(Block):
    stage: ClassVar[Stage] = Stage.ACROSS_CHANNELS

    lag: int = 0
    """The delay, in samples, at which the lead is measured. 0 measures no pairs."""

    @property
    def names(self) -> tuple[str, ...]:
        return ("correlation", "lead") if self.lag else ()

    def shape(self, n_channels: int) -> tuple[int, int]:
        return n_channels * (n_channels - 1) // 2, len(self.names)

    @classmethod
    def read(cls, reader: Reader, given: BlockInput) -> Self:
        return cls(reader.uint("the lag", 0, given.window - 1 if given.scaled else 0))

    @property
    def norms(self) -> Norm:
        return Norm.ENERGY_ROOT

    def fixed_instructions(self, n_channels: int) -> float:
        return _SKIP_INSTRUCTIONS * self.shape(n_channels)[0]

    def channels(self, n_channels: int) -> Flags:
        first, second = np.eye(n_channels, dtype=np.bool_)[np.array(np.triu_indices(n_channels, 1))]
        return np.repeat(first | second, len(self.names), axis=0)

    def work(self, window: int, n_channels: int) -> Iterator[Work]:
        pairs = np.arange(self.count(n_channels)).reshape(self.shape(n_channels))
        yield from (Work(_PAIR_INSTRUCTIONS + _PRODUCT_PER_SAMPLE * window, 0, pair) for pair in pairs)
        yield from work_of_each(RATIO_INSTRUCTIONS, pairs[:, 0])
        yield from work_of_each(RATIO_INSTRUCTIONS + _LEAD_PER_SAMPLE * window + _LEAD_PER_LAG * self.lag, pairs[:, 1])


@kernel
def measure_pairs(parameters: Ints, batch: Batch, out: Ints) -> None:
    (lag,) = parameters
    n_channels = len(batch.scaled)
    roots, row = np.empty((n_channels, LANES), np.int32), 0
    for a in range(n_channels):
        for lane in range(LANES):
            roots[a, lane] = int(np.sqrt(np.float64(batch.norms[a, ENERGY, lane])))
    for a in range(n_channels):
        for b in range(a + 1, n_channels):
            first, second = batch.scaled[a], batch.scaled[b]
            product = lead = zeros()
            for now in range(0, first.size, LANES):
                then = now - lag * LANES if now >= lag * LANES else now
                p, q = load(first, now), load(second, now)
                product, lead = product + p * q, lead + (load(first, then) * q - p * load(second, then) >> 1)
            store(out, row * LANES, product)
            store(out, (row + 1) * LANES, lead)
            for lane in range(LANES):
                whole = roots[a, lane] * roots[b, lane]
                out[row, lane], out[row + 1, lane] = ratio(out[row, lane], whole), ratio(out[row + 1, lane], whole >> 2)
            row += 2
