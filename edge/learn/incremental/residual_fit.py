"""Training tables from few codes, as a residual fit on top of the model's earlier tables.

The residual is a softmax regression with a ridge penalty, on the one-hot rows of many tables, so it acts as a kernel
method and needs few examples. Signs are read in random n-tuples: the chance that two codes select the same row falls
with their Hamming distance. The values of projections are read in pairs, and those tables are kept smooth, which makes
their kernel a radial basis function on each pair.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse, special

from bitfleet._edge.arrays import Array, Codes, Floats, Ints
from bitfleet._edge.inference.encoder import Encoder
from bitfleet._edge.inference.projections import Projections
from bitfleet._edge.inference.tables import MAX_BIAS, Tables

_WIDTH = 4
_TABLES_PER_BIT = 2
_MIN_TABLES, _MAX_TABLES = 96, 512
# Earlier logits are scaled so that the top class's median lead over the mean is this, which a new class can overtake.
_EARLIER_MARGIN = 3.0
_RIDGE = 2e-4  # for each table, relative to the mean loss
_MAX_ITERATIONS = 30
_MAX_CELL = 63

# For codes with projections.
_SIGN_TABLES = 16
_PAIRED_WIDTH = 3  # a table reads only so many of a value's highest bits
_MAX_PAIRS = 48
_LENGTH_SCALE = 2.5  # in steps of a value
_SMOOTH_FUNCTIONS = 4  # of each value
_VALUES_GAIN = 1.5  # relative to the tables of signs


class _Design(NamedTuple):
    """The residual's tables. They depend only on the encoder, so later rounds reuse them and the model stays small."""

    taps: list[Ints]
    basis: sparse.csr_array
    """Turns the parameters, on which the penalty lies, into the tables' rows."""


def constant_tables(n_classes: int = 1) -> Tables:
    """A classifier that always gives the first class."""
    empty = np.empty(0, np.int32)
    return Tables(empty, empty, empty.reshape(0, n_classes), np.zeros(n_classes, np.int32), 1.0)


def fit_residual(
    earlier: Tables | None, codes: Codes, encoder: Encoder, labels: Ints, weights: Floats, n_classes: int
) -> Tables:
    """The earlier tables plus a residual that is fitted to the codes.

    The earlier classes must be the first of the `n_classes`. Sparse tables are too large to build on, and are ignored.
    """
    if earlier is None or earlier.rows is not None:
        earlier = constant_tables()

    earlier_scores = earlier.scores(codes)
    scale = _EARLIER_MARGIN / max(float(np.median(earlier_scores.max(axis=1) - earlier_scores.mean(axis=1))), 1)

    def logits(scores: Array) -> Array:
        """Scale and centre the earlier scores. A new class starts at 0, the mean of the old classes."""
        centred = scale * (scores - scores.mean(axis=1, keepdims=True))
        return np.pad(centred.astype(np.float32), ((0, 0), (0, n_classes - earlier.n_classes)))

    design = _design(encoder)
    base = Tables(earlier.widths, earlier.taps, logits(earlier.cells), logits(earlier.bias[None])[0], 1.0)
    rows = _one_hot_rows(codes, design.taps)
    return _combined(base, design.taps, _fit_cells(rows, design.basis, logits(earlier_scores), labels, weights))


def _design(encoder: Encoder) -> _Design:
    bits, values = encoder.sign_bits, encoder.projections
    count = min(max(_TABLES_PER_BIT * bits, _MIN_TABLES), _MAX_TABLES) if values is None else max(_SIGN_TABLES, bits)
    rng, width = np.random.default_rng(0), min(_WIDTH, bits)
    permutations = [rng.permutation(bits)[: bits // width * width] for _ in range(count // (bits // width) + 1)]
    taps = list(np.concatenate(permutations).reshape(-1, width)[:count])
    blocks = [sparse.eye_array(count << width)]
    for value_taps, block in [] if values is None else _value_tables(values, bits):
        taps.append(value_taps)
        blocks.append(_VALUES_GAIN * block)
    return _Design(taps, sparse.csr_array(sparse.block_diag(blocks), dtype=np.float32))


def _value_tables(values: Projections, first_bit: int) -> list[tuple[Ints, Floats]]:
    """The taps and the basis of a table for each value, and of one for each of the most useful pairs."""
    taps = first_bit + np.arange(values.bits).reshape(len(values), values.width)
    width = min(values.width, _PAIRED_WIDTH)  # the highest bits of a Gray code are the Gray code of a coarser value
    single, paired = _smooth_basis(values.width), np.kron(*[_smooth_basis(width)] * 2)
    pairs = sorted(combinations(range(len(values)), 2), key=sum)[:_MAX_PAIRS]  # the first values matter most
    return [(each, single) for each in taps] + [(taps[list(pair), -width:].ravel(), paired) for pair in pairs]


def _smooth_basis(width: int) -> Floats:
    """The leading eigenfunctions of a radial basis function kernel, with a row for each Gray code."""
    values = np.arange(1 << width)
    eigenvalues, vectors = np.linalg.eigh(np.exp(-((values[:, None] - values) ** 2) / (2 * _LENGTH_SCALE**2)))
    kept = slice(-(_SMOOTH_FUNCTIONS << max(width - _PAIRED_WIDTH, 0)), None)
    basis: Floats = (vectors * np.sqrt(eigenvalues.clip(0)))[np.argsort(values ^ values >> 1), kept]
    return basis


def _one_hot_rows(codes: Codes, taps: list[Ints]) -> sparse.csr_array:
    """The design matrix: for each code, a 1 for the row that it selects in each table."""
    bits = np.unpackbits(codes, axis=1, bitorder="little")
    firsts = np.cumsum([0, *(1 << len(each) for each in taps)], dtype=np.int32)
    patterns = np.column_stack([bits[:, each] @ (1 << np.arange(len(each), dtype=np.int32)) for each in taps])
    starts = np.arange(0, patterns.size + 1, len(taps), dtype=np.int32)
    entries = np.ones(patterns.size, np.float32), (patterns + firsts[:-1]).ravel(), starts
    return sparse.csr_array(entries, (len(bits), firsts[-1]))


def _fit_cells(
    rows: sparse.csr_array, basis: sparse.csr_array, offsets: Floats, labels: Ints, weights: Floats
) -> Floats:
    """Minimise the weighted cross-entropy of `offsets` plus the selected cells, by L-BFGS."""
    targets = np.eye(offsets.shape[1], dtype=np.float32)[labels]
    row_weights, ridge = weights.astype(np.float32)[:, None], _RIDGE * weights.mean() * rows.nnz

    def loss(flat: Floats) -> tuple[float, Floats]:
        parameters = flat.reshape(basis.shape[1], -1)
        log_probabilities = special.log_softmax(rows @ (basis @ parameters.astype(np.float32)) + offsets, axis=1)
        gradients = basis.T @ (rows.T @ (row_weights * (np.exp(log_probabilities) - targets))) + ridge * parameters
        return ridge / 2 * (flat @ flat) - float((row_weights * targets * log_probabilities).sum()), gradients.ravel()

    start = np.zeros(basis.shape[1] * offsets.shape[1])
    result = optimize.minimize(
        loss, start, jac=True, method="L-BFGS-B", options={"maxiter": _MAX_ITERATIONS, "maxcor": 5}
    )
    cells: Floats = basis @ result.x.reshape(basis.shape[1], -1)
    return cells


def _combined(earlier: Tables, tables: list[Ints], residual: Floats) -> Tables:
    """Add the residual to the earlier tables, whose cells are logits, and quantise the result."""
    widths, taps, cells = earlier.widths, earlier.taps, earlier.cells
    count, new_widths, new_taps = len(tables), list(map(len, tables)), np.concatenate(tables)
    if np.array_equal(taps[-new_taps.size :], new_taps) and np.array_equal(widths[-count:], new_widths):
        residual = residual + cells[-len(residual) :]
        widths, taps, cells = widths[:-count], taps[: -new_taps.size], cells[: -len(residual)]
    logits = np.vstack([cells, residual])
    scale = float(f"{max(np.abs(logits).max() / _MAX_CELL, 1e-6):.3g}")
    bias = np.rint(earlier.bias / scale).clip(-MAX_BIAS // 2, MAX_BIAS // 2).astype(np.int32)
    cells = np.rint(logits / scale).astype(np.int16)
    return Tables(np.r_[widths, new_widths], np.r_[taps, new_taps], cells, bias, scale)
