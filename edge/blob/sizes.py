"""The sizes that the parts of a blob will have once trained. Every trainer plans its flash budget with these.

Each is an upper bound unless it says otherwise, so a model that is planned to fit does fit. Tables have three bounds
(uniform, narrow and sparse), because the more that is known of their form, the fewer header bytes must be allowed for.
"""

import math

import numpy as np

from bitfleet._edge.arrays import Ints
from bitfleet._edge.blob.encoder import write_front_end
from bitfleet._edge.blob.names import write_classes, write_names
from bitfleet._edge.blob.sections import encoder_sections, section_bytes
from bitfleet._edge.inference.borders import NodeKind, standard_form
from bitfleet._edge.inference.encoder import Encoder
from bitfleet._edge.inference.features import FEATURE_LIMIT, FrontEnd
from bitfleet._edge.inference.model import Classes
from bitfleet._edge.inference.sensor_check import DETECTED, MAX_OCTAVES
from bitfleet._edge.inference.tables import MAX_BIAS, MAX_WIDTH, Tables

THRESHOLD_BITS = 11
"""Learnt thresholds are quantised to this many bits."""
BIAS_BITS = 8
"""The biases of tuned tables are clipped to this many bits."""
DETECTOR_WEIGHT_BITS = 8
"""The weights of a sensor check's detectors are quantised to this many bits."""
MAX_NARROW_WIDTH = 8
"""The most taps that a narrow table has."""

# A header is a section's counts and flags, and the base, width and padding of each of its arrays.
_HYPERPLANES_HEADER, _UNIFORM_TABLES_HEADER = 16, 20
_NARROW_TABLES_HEADER, _SPARSE_TABLES_HEADER = 24, 48
_CODEBOOK_HEADER = 12  # with its entry in the directory
_PROJECTIONS_HEADER, _SENSOR_CHECK_HEADER = 20, 6
_DETECTORS_HEADER = 20  # with their thresholds
_EXCUSED_HEADER = 6  # with its entry in the directory
_CONTAINER_HEADER = 9  # the magic, the version, the count of sections and the CRC
_NODE_HEADER = 13  # with the node's share of the count of nodes
_WEIGHTS_HEADER, _CONSTANTS_HEADER = 4, 6  # the base and width of a border's arrays
_CONSTANT_EXTRA_BITS = 10  # a border's constant is about this much wider than its weights
_PRIOR_BITS = 4


def whole_bytes(bits: float) -> int:
    return math.ceil(bits / 8)


def bytes_without_classifier(encoder: Encoder, classes: Classes, flash_bytes: int | None) -> int:
    """The size of a device image without its classifier and codebook. `flash_bytes` bounds the directory's varints."""
    sections = [
        *encoder_sections(encoder).values(),
        section_bytes(write_classes, classes),
        section_bytes(write_names, encoder.signal.channels),
    ]
    entries = len(sections) + 2  # with those of the classifier and of hyperplanes that are yet to be learnt
    # An entry takes two bytes, and more for a section of over 127.
    long_entries = entries if flash_bytes is None else min(entries, flash_bytes >> 7)
    extra_bytes = 1 if (flash_bytes or 0) < 1 << 14 else 4
    return _CONTAINER_HEADER + 2 * entries + extra_bytes * long_entries + sum(map(len, sections))


def front_end_bytes(front_end: FrontEnd) -> int:
    return len(section_bytes(write_front_end, front_end))


def front_end_saving(front_end: FrontEnd, dropped: int) -> int:
    """A lower bound on the bytes that are saved by dropping this many features. It can be negative."""
    if not dropped:
        return 0
    scaling = front_end.gains, front_end.shifts, front_end.centres
    feature_bits = sum(int(np.ptp(values)).bit_length() for values in scaling)
    # The array of kept flags can widen from no bits to one, and each array's base can grow by a byte or two.
    return dropped * feature_bits // 8 - 6 - (whole_bytes(len(front_end.kept)) if front_end.kept.all() else 0)


def hyperplanes_bytes(bits: int, features: int, weight_bits: int, density: float, stumps: int) -> int:
    """The size of the hyperplanes section.

    `density` is the share of weights that are not 0, and `stumps` counts the hyperplanes that have a single weight.
    """
    mask = whole_bytes(bits * features) if density < 1 or stumps else 0
    weights = (bits - stumps) * features * density + stumps
    # A stump's threshold must be exact, and all thresholds are stored at one precision.
    threshold_bits = (2 * FEATURE_LIMIT * features).bit_length() + weight_bits + 1 if stumps else THRESHOLD_BITS
    return _HYPERPLANES_HEADER + mask + whole_bytes(weights * weight_bits) + whole_bytes(bits * threshold_bits)


def projections_bytes(rows: int, features: int, values: int, width: int) -> int:
    """The size of quantised projections with 4-bit weights."""
    range_bits = (2 * 8 * FEATURE_LIMIT * features).bit_length()
    arrays = 4 * rows * features, range_bits * (rows - values + 1), (range_bits + 7) * values * ((1 << width) - 1)
    return _PROJECTIONS_HEADER + sum(map(whole_bytes, arrays))


def sensor_check_bytes(channels: int, features: int, terms: int) -> int:
    """The size of a sensor check whose detectors have this many terms each, or which has none."""
    input_bits, n_terms = (features + 2 * channels - 1).bit_length(), len(DETECTED) * terms
    detectors = _DETECTORS_HEADER + whole_bytes(n_terms * input_bits) + whole_bytes(n_terms * DETECTOR_WEIGHT_BITS)
    return _SENSOR_CHECK_HEADER + 2 * whole_bytes(channels * MAX_OCTAVES.bit_length()) + detectors * bool(terms)


def excused_bytes(n_classes: int) -> int:
    return _EXCUSED_HEADER + n_classes


def codebook_bytes(rows: int, bits: int) -> int:
    return _CODEBOOK_HEADER + whole_bytes(rows * bits * _PRIOR_BITS)


def codebook_rows(max_bytes: int, bits: int) -> int:
    """The largest number of codebook rows that fit in `max_bytes`."""
    return 8 * (max_bytes - _CODEBOOK_HEADER) // (bits * _PRIOR_BITS)


def stores_relative_cells(n_classes: int) -> bool:
    """Whether to store cells relative to the first class's. That saves one column, but widens the others' range."""
    return n_classes <= 3


def _taps_bits(taps: int, code_bits: int) -> int:
    return taps * (code_bits - 1).bit_length()


def _cells_bits(rows: int, n_classes: int, cell_bits: int) -> int:
    return rows * (n_classes - stores_relative_cells(n_classes)) * cell_bits


def uniform_tables_bytes(count: int, width: int, code_bits: int, n_classes: int, cell_bits: int) -> int:
    """The size of dense tables that all have the same width, as tuned tables do."""
    arrays = (
        n_classes * BIAS_BITS,
        _taps_bits(count * width, code_bits),
        _cells_bits(count << width, n_classes, cell_bits),
    )
    return _UNIFORM_TABLES_HEADER + sum(map(whole_bytes, arrays))


def narrow_bias_bits(n_classes: int) -> int:
    return 2 * BIAS_BITS if stores_relative_cells(n_classes) else BIAS_BITS


def narrow_tables_header_bytes(n_classes: int) -> int:
    """The fixed size of dense tables of mixed widths. Each table adds `narrow_table_bits`."""
    return _NARROW_TABLES_HEADER + whole_bytes(n_classes * narrow_bias_bits(n_classes))


def narrow_table_bits(width: int, code_bits: int, n_classes: int, cell_bits: int) -> int:
    """The size of one narrow table. A table with no taps is not stored."""
    if not width:
        return 0
    width_bits = (MAX_NARROW_WIDTH - 1).bit_length()
    return width_bits + _taps_bits(width, code_bits) + _cells_bits(1 << width, n_classes, cell_bits)


def sparse_tables_header_bits(tables: Tables) -> int:
    """The fixed size of any subset of these tables. Each table adds `sparse_table_bits`, each row `sparse_row_bits`."""
    return 8 * _SPARSE_TABLES_HEADER + tables.n_classes * (2 * MAX_BIAS).bit_length() * bool(tables.bias.any())


def sparse_table_bits(tables: Tables, code_bits: int) -> Ints:
    """For each table, the size of its taps, its width and its number of rows."""
    counts_bits = MAX_WIDTH.bit_length() + int(tables.row_counts.max(initial=0)).bit_length()
    return tables.widths * _taps_bits(1, code_bits) + counts_bits


def sparse_row_bits(max_pattern: int, n_classes: int, cell_bits: int) -> int:
    return max_pattern.bit_length() + n_classes * cell_bits


def node_header_bytes(n_branches: int, n_classes: int, coding: Ints | None) -> int:
    """The size of a tree's node without its tables or borders. `coding` is None for a node of tables."""
    coding_bytes = 5 + coding.size // 4 if coding is not None and standard_form(coding)[0] == NodeKind.SOLVED else 0
    return _NODE_HEADER + whole_bytes(n_branches * (2 * n_classes).bit_length()) + coding_bytes


def min_table_node_bytes(n_branches: int) -> int:
    """A budget that is large enough for every method to fit a node's tables."""
    return 32 + 4 * n_branches


def borders_bytes(points: int, n_inputs: int, weight_bits: int) -> int:
    """The size of one set of borders. This is an upper bound for one point, and an estimate for more."""
    weights = _WEIGHTS_HEADER + whole_bytes(points * n_inputs * weight_bits)
    planes = weights + _CONSTANTS_HEADER
    if points == 1:  # its selector is all zeros, and its one constant is the array's base, so both take only headers
        return 1 + planes + _CONSTANTS_HEADER
    return 1 + 2 * planes + whole_bytes(2 * points * (weight_bits + _CONSTANT_EXTRA_BITS))
