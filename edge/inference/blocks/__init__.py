"""Feature blocks. Each takes one kind of measurement of a window, and a `FeatureConfig` lists those of a model.

CONTRIBUTING.md says how to add a kind.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from bitfleet._edge.arrays import Flags, Ints, Samples
from bitfleet._edge.inference.blocks.bands import Bands
from bitfleet._edge.inference.blocks.block import Block, BlockInput, Norm, Stage, Work
from bitfleet._edge.inference.blocks.envelopes import Envelopes
from bitfleet._edge.inference.blocks.filters import Filters
from bitfleet._edge.inference.blocks.octaves import Octaves
from bitfleet._edge.inference.blocks.pairs import Pairs
from bitfleet._edge.inference.blocks.program import BLOCK_TYPES, run_blocks
from bitfleet._edge.inference.blocks.segments import Segments
from bitfleet._edge.inference.blocks.statistics import Statistics, norm_instructions

__all__ = [
    "Bands",
    "Block",
    "BlockInput",
    "Envelopes",
    "FeatureConfig",
    "Filters",
    "Octaves",
    "Pairs",
    "Segments",
    "Stage",
    "Statistics",
    "Work",
]

B = TypeVar("B", bound=Block)


@dataclass(frozen=True)
class FeatureConfig:
    """The blocks of a front end. Make one with `of`.

    The filter bank's measurements come first, and those across channels last. Between them, measurements are numbered
    channel by channel, and within a channel block by block.
    """

    blocks: tuple[Block, ...]
    _programs: dict[int, tuple[Ints, Ints, int]] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def of(cls, *blocks: Block) -> "FeatureConfig":
        """At most one block of each type. Empty ones are dropped, and the mean is always measured."""
        by_type = {Statistics: Statistics()} | {type(block): block for block in blocks if block != type(block)()}
        return cls(tuple(by_type[block_type] for block_type in BLOCK_TYPES if block_type in by_type))

    def block(self, block_type: type[B]) -> B:
        """The block of this type, or an empty one."""
        return next((block for block in self.blocks if isinstance(block, block_type)), block_type())

    def count(self, n_channels: int) -> int:
        """How many measurements a window gives."""
        return sum(block.count(n_channels) for block in self.blocks)

    def indices(self, n_channels: int) -> Iterator[tuple[Block, Ints]]:
        """Each block with the numbers of its measurements, shaped as `Block.shape` says."""
        per_channel = sum(len(block.names) for block in self.blocks if block.stage is Stage.EACH_CHANNEL)
        column = self.block(Octaves).count(n_channels)
        next_number = {Stage.STREAMING: 0, Stage.ACROSS_CHANNELS: column + n_channels * per_channel}
        for block in self.blocks:
            if block.stage is Stage.EACH_CHANNEL:
                yield block, per_channel * np.arange(n_channels)[:, None] + column + np.arange(len(block.names))
                column += len(block.names)
            else:
                count = block.count(n_channels)
                yield block, next_number[block.stage] + np.arange(count).reshape(block.shape(n_channels))
                next_number[block.stage] += count

    def channels(self, n_channels: int) -> Flags:
        """Which channels each measurement reads, shaped (measurements, channels)."""
        used = np.empty((self.count(n_channels), n_channels), np.bool_)
        for block, indices in self.indices(n_channels):
            used[indices.ravel()] = block.channels(n_channels)
        return used

    def work(self, window: int, n_channels: int, hop: int | None = None) -> Iterator[Work]:
        """All that a device may have to compute or store for these blocks. By default windows do not overlap."""
        channels, octaves = self.channels(n_channels), self.block(Octaves)
        length, norms = octaves.remaining(window), np.empty(len(channels), np.int64)
        for block, indices in self.indices(n_channels):
            norms[indices], numbers = block.norms, indices.ravel()
            for each in block.work(length, n_channels):
                yield Work(each.instructions, each.flash_bytes, numbers[each.measurements])
        shared = {norm: norm_instructions(norm, length) for norm in Norm if norm}
        if octaves.levels:  # every block reads what the filter bank leaves
            shared[Norm.NOTHING] = octaves.channel_instructions(window, hop or window)
        for norm, instructions in shared.items():
            needs = channels.T & (norms >= norm)
            yield from (Work(instructions, 0, np.flatnonzero(each)) for each in needs[needs.any(axis=1)])

    def pruned(self, kept: Flags, n_channels: int) -> tuple["FeatureConfig", Flags]:
        """The least blocks that give the `kept` measurements, and which of their own measurements those are."""
        blocks, stays = list[Block](), np.empty_like(kept)
        for block, indices in self.indices(n_channels):
            if isinstance(block, Octaves):
                least, stays[indices] = block.only(self.channels(n_channels)[kept].any(axis=0)), True
                blocks.append(least)
            else:
                smaller, stays[indices] = block.pruned(kept[indices])
                blocks.append(smaller)
        return FeatureConfig.of(*blocks), kept[stays]

    def names(self, n_channels: int) -> list[str]:
        """What each measurement is."""
        names = np.empty(self.count(n_channels), object)
        for block, indices in self.indices(n_channels):
            names[indices] = block.names
        return list(names)

    def measure(self, samples: Samples) -> Ints:
        """Every measurement, shaped (measurements, windows)."""
        n_channels = samples.shape[2]
        if n_channels not in self._programs:
            self._programs[n_channels] = self._program(n_channels)
        samples, (program, order, count) = np.ascontiguousarray(samples), self._programs[n_channels]
        measured, first, last = np.empty((count, len(samples)), np.int32), self.blocks[0], self.blocks[-1]
        if isinstance(first, Octaves):
            measured[: first.count(n_channels)], samples = first.split(samples)
        run_blocks(samples, program, order, measured)
        if isinstance(last, Filters):
            last.measure(samples, measured[-last.count(n_channels) :])
        return measured

    def _program(self, n_channels: int) -> tuple[Ints, Ints, int]:
        """The blocks that the kernel runs, the number of each measurement that they write, and the count of all.

        A block is its type, its count of measurements, its count of parameters, and those parameters.
        """
        buffered = {block: each for block, each in self.indices(n_channels) if not isinstance(block, Octaves | Filters)}
        program = [
            (BLOCK_TYPES.index(type(block)), block.count(n_channels), len(block.parameters), *block.parameters)
            for block in buffered
        ]
        order = np.concatenate([indices.ravel() for indices in buffered.values()]).astype(np.uint32)
        return np.concatenate(program, dtype=np.int64), order, self.count(n_channels)
