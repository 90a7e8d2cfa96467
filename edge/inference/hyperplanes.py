"""Hyperplanes: a code's bit is 1 where weights . features >= threshold, so sign(0) is +1 as in Molitor et al."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy import int32

from bitfleet._edge.arrays import Codes, Features, Ints
from bitfleet._edge.inference.features import FEATURE_LIMIT
from bitfleet._edge.kernels.jit import kernel

MAX_BITS = 4096
MAX_WEIGHT = 127  # with 16,384 features at their limit, a sum still fits 32 bits
MAX_WEIGHTS = 1 << 24
MAX_DITHER = 1 << 23


@dataclass(frozen=True, eq=False)
class Hyperplanes:
    weights: Ints
    """Shaped (bits, features), each within +-MAX_WEIGHT."""
    thresholds: Ints
    seed: int | None = None
    """Set if `seeded` generated the weights. A blob then stores only the seed and the dither."""
    dither: int = 0
    limit: int = FEATURE_LIMIT
    """The hyperplanes see each feature clipped to this magnitude, so that one outlier cannot decide a bit."""

    @classmethod
    def seeded(cls, bits: int, n_features: int, seed: int, dither: int = 0) -> "Hyperplanes":
        """Generate Gaussian weights from a seed, so that a device can regenerate them instead of storing them.

        Each threshold is `dither` times one more random number.
        """
        values = _gaussian_integers(seed, bits * (n_features + 1)).reshape(bits, n_features + 1)
        return cls(values[:, :-1], values[:, -1] * dither, seed, dither)

    def __len__(self) -> int:
        return len(self.thresholds)

    @cached_property
    def _layout(self) -> tuple[Ints, Ints]:
        """The weights and the thresholds, with added hyperplanes that fill the last byte and give the bit 0."""
        thresholds = np.pad(self.thresholds, (0, -len(self) % 8), constant_values=1)
        return transposed(self.weights), thresholds.astype(np.int32)

    def codes(self, features: Features, code_bytes: int = 0) -> Codes:
        """The signs. If they need fewer than `code_bytes`, zeros follow."""
        return _signs(np.ascontiguousarray(features), *self._layout, self.limit, max(code_bytes, (len(self) + 7) // 8))


def transposed(weights: Ints) -> Ints:
    """Weights as `project` takes them: padded with zeros for SIMD, to multiples of 4 features and 32 rows."""
    return np.ascontiguousarray(np.pad(weights, ((0, -len(weights) % 32), (0, -weights.shape[1] % 4))).T, np.int16)


def _gaussian_integers(seed: int, count: int) -> Ints:
    """Near-Gaussian integers with a standard deviation of 37, each from the sum of a hashed counter's four bytes."""
    state = np.arange(1, count + 1, dtype=np.uint32) * np.uint32(0x9E3779B9) + np.uint32(seed)
    state = (state ^ state >> 16) * np.uint32(0x85EBCA6B)
    state = (state ^ state >> 13) * np.uint32(0xC2B2AE35)
    sums = (state ^ state >> 16).view(np.uint8).reshape(-1, 4).sum(axis=1, dtype=np.int32) - 510
    values: Ints = np.trunc(sums / 4).astype(np.int32)
    return values


@kernel
def project(features: Features, limit: int, weights: Ints, inputs: Features, sums: Ints) -> None:
    """Fill the first `sums` with the projections of one window's features. `inputs` is working space."""
    for i in range(min(len(features), len(weights))):
        inputs[i] = min(max(features[i], -limit), limit)
    for bit in range(weights.shape[1]):
        sums[bit] = 0
    for i in range(0, len(weights), 4):
        a, b, c, d = inputs[i], inputs[i + 1], inputs[i + 2], inputs[i + 3]
        wa, wb, wc, wd = weights[i], weights[i + 1], weights[i + 2], weights[i + 3]
        for bit in range(weights.shape[1]):
            sums[bit] += int32(a * wa[bit] + b * wb[bit] + c * wc[bit] + d * wd[bit])


@kernel
def _signs(features: Features, weights: Ints, thresholds: Ints, limit: int, code_bytes: int) -> Codes:
    codes = np.zeros((len(features), code_bytes), np.uint8)
    sums, inputs = np.zeros(weights.shape[1], np.int32), np.zeros(len(weights), np.int16)
    for row in range(len(features)):
        project(features[row], limit, weights, inputs, sums)
        for at in range(len(thresholds) // 8):
            byte = 0
            for bit in range(8):
                byte |= int(sums[8 * at + bit] >= thresholds[8 * at + bit]) << bit
            codes[row, at] = byte
    return codes
