"""Membership tables (Molitor et al., Algorithm 2), which form an n-tuple (WiSARD) network.

Each table reads a few bits of the code, called its taps. Their sign pattern selects a row, which holds a score, or
cell, for each class. The selected rows are summed, and the class with the largest sum wins. Counted and tuned tables
differ only in how their cells were trained.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bitfleet._edge.arrays import Codes, Floats, Ints
from bitfleet._edge.kernels.dense_tables import DenseTables, fuse
from bitfleet._edge.kernels.jit import kernel
from bitfleet._edge.kernels.parallel import in_chunks
from bitfleet._edge.kernels.sparse_tables import SparseTables, lay_out

MAX_CLASSES = 256
MAX_TABLES = 1 << 16
MAX_WIDTH = 30
MAX_CELL = 1 << 14  # so that a sum over MAX_TABLES tables, plus the bias, fits 32 bits
MAX_CELLS = 1 << 28
MAX_BIAS = 1 << 20

_CHUNK_LOOKUPS = 1 << 20
_MIN_CHUNK_CODES = 4096


@dataclass(frozen=True, eq=False)
class Tables:
    widths: Ints
    """How many taps each table has."""
    taps: Ints
    """Indices of bits in the code, table after table. A table's first tap is the lowest bit of its sign pattern."""
    cells: Ints
    """Shaped (rows, classes), table after table."""
    bias: Ints
    """Each class's initial score."""
    scale: float
    """Probabilities are the softmax of scores * scale."""
    rows: Ints | None = None
    """For sparse tables, how many rows each stores. None for dense tables, which store all 2 ** width."""
    patterns: Ints | None = None
    """For sparse tables, each row's sign pattern, ascending within a table. A pattern with no row adds nothing."""

    def __len__(self) -> int:
        return len(self.widths)

    @property
    def n_classes(self) -> int:
        return len(self.bias)

    @property
    def row_counts(self) -> Ints:
        return 1 << self.widths.astype(np.int64) if self.rows is None else self.rows

    @cached_property
    def _dense(self) -> DenseTables | None:
        return fuse(self.widths, self.taps, self.cells, self.bias, self._chunk_size) if self.rows is None else None

    @cached_property
    def _sparse(self) -> SparseTables:
        return lay_out(self.widths, self.taps, self.row_counts, self.patterns, self.cells, self.bias)

    @cached_property
    def classify(self) -> Callable[[Codes], Ints]:
        """A function that gives each code the class with the largest score. The lowest class wins a tie.

        The codes must be contiguous, and long enough for every tap.
        """
        return self._classify_by_scores if self._dense is None else self._dense.classify

    def _classify_by_scores(self, codes: Codes) -> Ints:
        winners: Ints = self.scores(codes).argmax(axis=1)
        return winners

    def scores(self, codes: Codes) -> Ints:
        """Each class's sum, shaped (codes, classes)."""
        scores = np.empty((len(codes), self.n_classes), np.int32)
        layout = self._dense or self._sparse
        if len(codes) <= _MIN_CHUNK_CODES:
            layout.score(codes, scores)
        else:
            in_chunks(lambda rows: layout.score(codes[rows], scores[rows]), len(codes), self._chunk_size)
        return scores

    def decide(self, codes: Codes) -> tuple[Ints, Floats]:
        """Each code's class, and its probability."""
        return _winners(self.scores(codes), self.scale)

    def probabilities(self, codes: Codes) -> Floats:
        return _softmax(self.scores(codes), self.scale)

    @property
    def _chunk_size(self) -> int:
        return max(_MIN_CHUNK_CODES, _CHUNK_LOOKUPS // (len(self) + 8))


@kernel
def _winners(scores: Ints, scale: float) -> tuple[Ints, Floats]:
    winners, confidences = np.zeros(len(scores), np.int64), np.empty(len(scores))
    for i in range(len(scores)):
        for c in range(scores.shape[1]):
            if scores[i, c] > scores[i, winners[i]]:
                winners[i] = c
        normaliser = 0.0
        for c in range(scores.shape[1]):
            normaliser += np.exp((scores[i, c] - scores[i, winners[i]]) * scale)
        confidences[i] = 1 / normaliser
    return winners, confidences


@kernel
def _softmax(scores: Ints, scale: float) -> Floats:
    probabilities = np.empty(scores.shape)
    for i in range(len(scores)):
        largest, normaliser = scores[i, 0], 0.0
        for c in range(scores.shape[1]):
            largest = max(largest, scores[i, c])
        for c in range(scores.shape[1]):
            probabilities[i, c] = np.exp((scores[i, c] - largest) * scale)
            normaliser += probabilities[i, c]
        for c in range(scores.shape[1]):
            probabilities[i, c] /= normaliser
    return probabilities
