"""What every feature block provides, and the arrays that its kernel works on.

Kernels use arithmetic that a Cortex-M0+ can do, and docs/blob.md gives every step with its bound. No value needs more
than 32 bits, even for 4,096 samples at full scale. Sums are kept in 32 bits here too, so that an overflow would show.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from enum import IntEnum
from typing import ClassVar, NamedTuple, Self

import numpy as np

from bitfleet._edge.arrays import Flags, Ints
from bitfleet._edge.fields import Key, Reader, Writer
from bitfleet._edge.kernels.jit import kernel
from bitfleet._edge.kernels.simd import LANES

MEAN, GAIN, PEAK_BITS, ENERGY, NORM_ROWS = range(5)
"""The rows of a channel's norms, and how many there are."""
LOG_INSTRUCTIONS, RATIO_INSTRUCTIONS = 33, 88
"""What the C runtime takes for a logarithm and for a ratio."""
_MEAN_INSTRUCTIONS, _HALVING_INSTRUCTIONS, _DIVISION_INSTRUCTIONS = 19, 5, 122


class Norm(IntEnum):
    """How much a device must know about a channel's samples, beyond what a block itself computes."""

    NOTHING = 0
    RANGE = 1  # their mean and their peak
    ENERGY = 2
    ENERGY_ROOT = 3


class Stage(IntEnum):
    """When a block runs, which is also the order of the measurements."""

    STREAMING = 0  # as the samples arrive
    EACH_CHANNEL = 1
    ACROSS_CHANNELS = 2


class BlockInput(NamedTuple):
    """What a block is given, which bounds its fields."""

    window: int
    n_channels: int
    scaled: bool = False
    """Whether `Statistics` scales the samples, which some blocks need."""


class Work(NamedTuple):
    """Something that a device must compute or store if any of these measurements is kept."""

    instructions: float
    """On a Cortex-M0+, for each window."""
    flash_bytes: float
    measurements: Ints


def work_of_each(instructions: float, measurements: Ints, flash_bytes: float = 0) -> Iterator[Work]:
    """The same work for each of these measurements, which share none of it."""
    return (Work(instructions, flash_bytes, alone) for alone in measurements.reshape(-1, 1))


def mean_instructions(count: int) -> float:
    """The cost of dividing a sum by its count of samples. Factors of 2 are shifted out."""
    halvings = (count & -count).bit_length() - 1
    return _MEAN_INSTRUCTIONS + _HALVING_INSTRUCTIONS * halvings + _DIVISION_INSTRUCTIONS * (count >> halvings > 1)


@dataclass(frozen=True)
class Block(ABC):
    """One kind of measurement. With its default fields a block is empty, or as near to that as it can be.

    Its kernel takes `parameters`, a `Batch`, and `count` rows to fill; `Octaves` and `Filters` run their own. In C it
    is the struct `bf_NAME`, where NAME is the class's name in lower case.
    """

    stage: ClassVar[Stage] = Stage.EACH_CHANNEL

    @property
    @abstractmethod
    def names(self) -> tuple[str, ...]:
        """What it measures of one channel, or of one group of channels."""

    def shape(self, n_channels: int) -> tuple[int, int]:
        """The channels or groups of channels that it measures, and the measurements of each."""
        return n_channels, len(self.names)

    def count(self, n_channels: int) -> int:
        groups, per_group = self.shape(n_channels)
        return groups * per_group

    @property
    def parameters(self) -> tuple[int, ...]:
        """Its fields, as its kernel takes them."""
        return astuple(self)

    @property
    def c_function(self) -> str:
        return f"bf_measure_{type(self).__name__.lower()}"

    @property
    def c_fields(self) -> dict[str, int | Key]:
        """The fields of its C struct, in order. A key stands for that array in the blob."""
        return {name: int(value) for name, value in vars(self).items()}

    def write(self, writer: Writer) -> None:
        """Write its fields to the blob."""
        for value in self.parameters:
            writer.uint(value)

    @classmethod
    def read(cls, reader: Reader, given: BlockInput) -> Self:
        """Read and check its fields. The orders of `Statistics` are read with the front end's form instead."""
        raise NotImplementedError

    def scratch_words(self, window: int) -> int:
        """The 32-bit words of RAM that its C function needs while it runs."""
        return 0

    def channels(self, n_channels: int) -> Flags:
        """Which channels each measurement reads, shaped (measurements, channels)."""
        return np.repeat(np.eye(n_channels, dtype=np.bool_), len(self.names), axis=0)

    @property
    def norms(self) -> Norm | tuple[Norm, ...]:
        """What its measurements need of the channels that they read: one value, or one for each of `names`."""
        return Norm.NOTHING

    def fixed_instructions(self, n_channels: int) -> float:
        """What it costs on a Cortex-M0+ even if none of its measurements is kept."""
        return 0

    def work(self, window: int, n_channels: int) -> Iterator[Work]:
        """Its other costs, apart from those of its norms. The measurements are numbered within the block."""
        return iter(())

    def pruned(self, kept: Flags) -> tuple[Self, Flags]:
        """The least block that has the `kept` measurements, and which of this one's it has. Both masks have `shape`."""
        return self if kept.any() else type(self)(), np.full(kept.shape, kept.any())


class Batch(NamedTuple):
    """Sixteen windows. The last axis of each array has a lane for each window, so that a row is one SIMD vector."""

    samples: Ints
    """Shaped (channels, time, LANES)."""
    scaled: Ints
    """The samples less their mean, scaled to lie within +-512."""
    norms: Ints
    """Shaped (channels, NORM_ROWS, LANES): how each channel was scaled, and its energy afterwards."""


@kernel
def lane_rows(count: int) -> Ints:
    """Uninitialised rows of LANES values, each on a cache line of its own."""
    buffer = np.empty((count + 1) * LANES, np.int32)
    return buffer[-np.int64(buffer.ctypes.data) % 64 // 4 :][: count * LANES].reshape(count, LANES)
