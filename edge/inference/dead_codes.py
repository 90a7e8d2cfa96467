"""Recognising a dead sensor by its codes, for a model that has no sensor check, such as one from release 0.1.0.

The gateway encodes constant windows itself, and keeps the bits that they agree on as a pattern. A pattern is used only
if no exemplar comes near it, so a still sensor that training has seen stays healthy.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bitfleet._edge.arrays import Array, Codes, Ints
from bitfleet._edge.inference.encoder import Encoder
from bitfleet._edge.kernels.jit import kernel

_MIN_DIFFERENCES, _MIN_DIFFERING_SHARE = 3, 0.1  # of a pattern's bits, in the nearest exemplar
_STUCK_WINDOWS = 64
_TYPICAL_LEVEL = 8192  # in counts; the training data's peak is between this and twice this

TEXTS = {
    1: "its readings seem to be all zero; check that the sensor is connected and powered",
    2: "its readings seem to be at the top of their range; check its wiring and its scale",
    3: "its readings seem to be at the bottom of their range; check its wiring and its scale",
    4: "its readings seem to be stuck; check that the sensor is connected and powered",
}
ZEROS = 1


@dataclass(frozen=True, eq=False)
class DeadCodes:
    patterns: dict[int, tuple[Codes, Codes]]
    """For each fault number that can be recognised, a code and the mask of its bits that must match."""

    @classmethod
    def of(cls, encoder: Encoder, exemplars: Codes) -> "DeadCodes":
        signal = encoder.signal
        stuck = np.random.default_rng(0).uniform(-_TYPICAL_LEVEL, _TYPICAL_LEVEL, (_STUCK_WINDOWS, signal.n_channels))
        counts: list[Array] = [
            -signal.offsets[None],
            *np.full((2, 1, signal.n_channels), [[[32767]], [[-32768]]]),
            stuck,
        ]
        patterns = {}
        for fault, levels in zip(TEXTS, counts, strict=True):
            samples = np.repeat(levels.clip(-32768, 32767).astype(np.int16)[:, None], signal.window, axis=1)
            codes = encoder.codes(encoder.features(samples))
            mask = ~np.bitwise_or.reduce(codes ^ codes[0])
            nearest = np.unpackbits((exemplars ^ codes[0]) & mask, axis=1).sum(axis=1).min()
            if nearest >= max(_MIN_DIFFERENCES, _MIN_DIFFERING_SHARE * min(np.unpackbits(mask).sum(), 64)):
                patterns[fault] = codes[0], mask
        return cls(patterns)

    @cached_property
    def _stacked(self) -> tuple[Ints, Codes]:
        return np.array(list(self.patterns), np.int16), np.array(list(self.patterns.values()))

    def faults(self, codes: Codes) -> Ints:
        faults = np.zeros(len(codes), np.int16)
        if self.patterns:
            _match(codes, *self._stacked, faults)
        return faults


@kernel
def _match(codes: Codes, numbers: Ints, patterns: Codes, faults: Ints) -> None:
    """Give each code the number of the first pattern that it matches."""
    for row in range(len(codes)):
        for index in range(len(numbers)):
            at = 0
            while at < codes.shape[1] and not (codes[row, at] ^ patterns[index, 0, at]) & patterns[index, 1, at]:
                at += 1
            if at == codes.shape[1]:
                faults[row] = numbers[index]
                break
