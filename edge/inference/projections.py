"""Quantised projections: the part of a code that says how far a window lies along each of a few directions.

A sign says only on which side of a hyperplane a window is, so it cannot tell near from far. Here each projection is
quantised to a few bits instead. The last value is the residual energy, which is the summed magnitude of many further
projections, and so grows when a window is unusual in a direction that has no value of its own.

Values are Gray-coded. A small change then flips one bit, which the range coder exploits.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bitfleet._edge.arrays import Codes, Features, Ints
from bitfleet._edge.inference.features import FEATURE_LIMIT
from bitfleet._edge.inference.hyperplanes import project, transposed
from bitfleet._edge.kernels.jit import kernel

# Within these limits the residual energy fits 32 bits.
MAX_ROWS = 127
MAX_INPUTS = 512
MAX_WEIGHT = 15
MAX_CENTRE = 1 << 23
MAX_EDGE = (1 << 30) - 1
MAX_WIDTH = 6


@dataclass(frozen=True, eq=False)
class Projections:
    weights: Ints
    """Shaped (rows, inputs), where the inputs are the first features.

    There is a row for each value but the last, and the other rows make up the residual energy.
    """
    centres: Ints
    """For each of those other rows, the point from which its magnitude is measured."""
    edges: Ints
    """Shaped (values, 2 ** width - 1). A value is the number of its edges that its projection reaches."""
    limit: int = FEATURE_LIMIT
    """Each feature is first clipped to this."""

    def __len__(self) -> int:
        return len(self.edges)

    @property
    def width(self) -> int:
        """The bits of each value."""
        return int(self.edges.shape[1]).bit_length()

    @property
    def bits(self) -> int:
        return len(self) * self.width

    @cached_property
    def _layout(self) -> tuple[Ints, Ints, Ints]:
        return transposed(self.weights), self.centres.astype(np.int32), np.ascontiguousarray(self.edges, np.int32)

    def write(self, features: Features, codes: Codes, first_bit: int) -> None:
        """Put the values into the codes, whose bits from `first_bit` on must be 0."""
        _write(np.ascontiguousarray(features), self.limit, *self._layout, self.width, codes, first_bit)

    def values(self, codes: Codes, first_bit: int) -> Codes:
        """The values that `write` put into the codes, shaped (codes, values)."""
        return _read(codes, first_bit, len(self), self.width)


@kernel
def _write(
    features: Features, limit: int, weights: Ints, centres: Ints, edges: Ints, width: int, codes: Codes, first: int
) -> None:
    sums, inputs, last = np.zeros(weights.shape[1], np.int32), np.zeros(len(weights), np.int16), len(edges) - 1
    for row in range(len(features)):
        project(features[row], limit, weights, inputs, sums)
        energy = 0
        for i in range(len(centres)):
            energy += abs(sums[last + i] - centres[i])
        sums[last] = energy
        for i in range(len(edges)):
            value = 0
            for edge in range(edges.shape[1]):
                value += sums[i] >= edges[i, edge]
            for bit in range(width):
                at = first + i * width + bit
                codes[row, at >> 3] |= ((value ^ value >> 1) >> bit & 1) << (at & 7)


@kernel
def _read(codes: Codes, first: int, count: int, width: int) -> Codes:
    values = np.empty((len(codes), count), np.uint8)
    for i in range(count):
        start = first + i * width
        low, high = np.uint64(start >> 3), np.uint64(start + width - 1 >> 3)  # a value spans one byte or two
        for row in range(len(codes)):
            value = (codes[row, low] | codes[row, high] << 8) >> (start & 7) & (1 << width) - 1
            for shift in 1, 2, 4:
                value ^= value >> shift
            values[row, i] = value
    return values
