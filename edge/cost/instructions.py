"""An estimate of the instructions that the C runtime takes for one window on a Cortex-M0+.

The number of operations follows from the model's shape. The cost of each was fitted to an emulator's counts, with GCC
at -Os. The window follows a gap, so it shares no work with the one before. `benchmarks.cortex.profile` gives the
emulator's count of each stage, to which the tests hold the estimate.
"""

import math

import numpy as np

from bitfleet._edge.arrays import Ints
from bitfleet._edge.blob.encoder import WeightsForm, stored_form, thresholds_shift
from bitfleet._edge.inference.blocks import Octaves
from bitfleet._edge.inference.borders import Partitions
from bitfleet._edge.inference.encoder import Encoder
from bitfleet._edge.inference.model import Model
from bitfleet._edge.inference.tables import Tables
from bitfleet._edge.inference.tree import Tree

MARGIN = 1.04
"""For any input, the true count is at most this many times the estimate, which is what a budget allows for."""

_READ_BITS, _WORD_BITS = 25, 32  # how many bits of an array the runtime reads at once, and of dense weights

# Instructions for each operation: on samples,
_PER_WINDOW = 350
_PER_SAMPLE, _PER_VALUE, _PER_LONE_VALUE = 36, 31, 52
_PER_PUSH, _PER_BANK_STEP, _PER_STEP_AND_CHANNEL, _PER_MEANS, _PER_MEAN = 10.5, 45, 8.9, 22.2, 11.3
_PER_OVERLAPPED_PUSH, _PER_BANK, _PER_OVERLAPPED_STEP = 26.9, 16.7, 17.3
# on features,
PER_FEATURE = 103
_PER_PASS, _PER_CHANNEL, _PER_POOLED = 110, 13.4, 46
_PER_LANDMARK, _PER_COORDINATE = 250, 47
_PER_FEATURE_BYTES = 32
# on hyperplanes,
_PER_PART, _PER_BIT = 126, 58
_PER_DENSE_ROW, _PER_DENSE_INPUT, _PER_GROUP, _PER_WORD, _PER_FOUR_WEIGHTS = 15.3, 19.7, 68, 36, 18.5
_PER_MASKED_ROW, _PER_MASK_READ, _PER_FLAGGED_READ, _PER_STORED_WEIGHT, _PER_STORED_BIT = 10.8, 42, 15.8, 24, 0.7
_PER_CLIPPED_INPUT = 11.7
_PER_SEEDED_WEIGHT, _PER_SEEDED_BIT = 46, 73
# on quantised projections and the sensor check,
_PER_PROJECTIONS, _PER_PROJECTED_VALUE, _PER_EDGE, _PER_APPENDED_BIT = 40, 25, 45, 24
_PER_CHECK, _PER_CHECKED_CHANNEL, _PER_SKIPPED_CHANNEL, _PER_CHECKED_SAMPLE, _PER_TERM = 150, 190, 55, 7.5, 90
# on classifiers,
_PER_TABLE_SET, _PER_CLASS = 116, 53
_PER_TABLE, _PER_TAP_READ, _PER_TAP, _PER_CELL_READ, _PER_CELL = 65, 54, 18.3, 45, 8.8
_PER_SEARCH, _PER_SEARCH_STEP = 45, 41
_PER_TABLE_NODE, _PER_PARSED_TABLE, _PER_BORDER_NODE, _PER_PARSED_BORDER = 1050, 80, 400, 680
_PER_POINT, _PER_BORDER_WEIGHT, _PER_BORDER_WEIGHT_BIT, _PER_SIGN = 100, 19.5, 0.9, 18.5
# and on frames.
_PER_CODE_BYTE, _PER_PRIOR = 30, 40
_PER_LONG_READ, _PER_LONGER_READ = 31, 20  # more for a value of over 17 bits, and for one of over 25


def instructions(model: Model, send: str = "label", *, labelling: bool = False) -> float:
    """Estimate one window's cost for this kind of frame. With `labelling`, the device also classifies every window."""
    encoder, labelling = model.encoder, labelling or send == "label"
    count = sampling_instructions(encoder)
    if labelling or send != "raw":
        count += feature_instructions(encoder)
    if labelling or send in ("bits", "compact"):
        count += code_instructions(encoder)
    if model.codebook is not None and send == "compact":
        count += _PER_PRIOR * (model.codebook.priors.size + 2 * model.bits)
    return count + (classifier_instructions(model.tree) if labelling else 0)


def stages(model: Model) -> dict[str, float]:
    """The parts of `instructions(model)`. The front end's includes taking the samples."""
    encoder = model.encoder
    return {
        "front end": sampling_instructions(encoder) + feature_instructions(encoder),
        "code": code_instructions(encoder),
        "classifier": classifier_instructions(model.tree),
    }


def sampling_instructions(encoder: Encoder) -> float:
    """The cost of taking a window's samples, and of its frame. A filter bank's streamed channels count as features."""
    signal, octaves = encoder.signal, encoder.front_end.config.block(Octaves)
    window, n_channels = signal.window, signal.n_channels
    if not octaves.levels:
        return _PER_WINDOW + window * (_PER_SAMPLE + _PER_VALUE * n_channels if n_channels > 1 else _PER_LONE_VALUE)
    banks, steps = octaves.banks(window, signal.hop), octaves.steps(window, signal.hop)
    per_means = _PER_MEANS + _PER_MEAN * n_channels
    per_step = _PER_BANK_STEP + _PER_STEP_AND_CHANNEL * n_channels + per_means / (1 << octaves.levels)
    pushes = window - octaves.taken(window).start
    overlapping = pushes * (_PER_OVERLAPPED_PUSH + _PER_BANK * banks) + _PER_OVERLAPPED_STEP * steps
    overlapping += (banks - 1) * octaves.fixed_instructions(n_channels) / 2  # each bank is cleared
    return _PER_WINDOW + _PER_PUSH * window + per_step * steps + overlapping * (banks > 1)


def feature_instructions(encoder: Encoder) -> float:
    signal, front_end, landmarks = encoder.signal, encoder.front_end, encoder.landmarks
    config, kept = front_end.config, front_end.kept
    count = _PER_PASS + _PER_CHANNEL * signal.n_channels + PER_FEATURE * len(front_end)
    count += _long_reads(front_end.centres) * len(front_end) + _PER_POOLED * int(kept.sum()) * front_end.is_pooled
    if landmarks is not None:
        count += _PER_LANDMARK * len(landmarks) + _PER_COORDINATE * landmarks.points.size
    work = config.work(signal.window, signal.n_channels, signal.hop)
    measuring = sum(each.instructions for each in work if np.count_nonzero(kept[each.measurements]))
    if (octaves := config.block(Octaves)).levels:  # the work charges for the channels that are read
        unread = sum(octaves.streamed) - int(encoder.channels_read.sum())
        measuring += unread * octaves.channel_instructions(signal.window, signal.hop)
    if (check := encoder.sensor_check) is not None:
        length = octaves.remaining(signal.window)
        count += sensor_check_instructions(
            signal.n_channels, int(np.count_nonzero(check.highs)), length, check.inputs.size
        )
    return count + measuring + sum(block.fixed_instructions(signal.n_channels) for block in config.blocks)


def sensor_check_instructions(n_channels: int, n_checked: int, length: int, n_terms: int) -> float:
    """The cost of checking channels of `length` stored values, with so many terms in all the detectors together."""
    channels = _PER_SKIPPED_CHANNEL * (n_channels - n_checked)
    return (
        _PER_CHECK + channels + n_checked * (_PER_CHECKED_CHANNEL + _PER_CHECKED_SAMPLE * length) + _PER_TERM * n_terms
    )


def fault_instructions(bits: int) -> float:
    """The cost of adding a fault number of this width to a code, which may make that a byte longer."""
    return _PER_APPENDED_BIT * bits + _PER_CODE_BYTE


def code_instructions(encoder: Encoder) -> float:
    """The cost of a code, and of copying it into a frame."""
    count: float = _PER_CODE_BYTE * encoder.code_bytes
    if (planes := encoder.hyperplanes) is None:
        return count + _PER_FEATURE_BYTES * encoder.n_features
    if planes.seed is not None:
        return count + _PER_SEEDED_BIT * len(planes) + _PER_SEEDED_WEIGHT * planes.weights.size
    count += _long_reads(planes.thresholds >> thresholds_shift(planes)) * len(planes)
    weights, form = planes.weights, stored_form(planes)
    (bits, n_features), odd = weights.shape, int(WeightsForm.ODD in form)
    if WeightsForm.MASKED in form:
        flagged = np.count_nonzero(np.add.reduceat(weights != 0, np.arange(0, n_features, _READ_BITS), axis=1))
        stored = weights[weights != 0] >> odd
        count += _masked_instructions(bits, n_features, int(flagged), len(stored), _width(stored))
        count += _PER_CLIPPED_INPUT * n_features * (WeightsForm.CLIPPED in form)
    else:
        count += _dense_instructions(bits, n_features, _width(weights >> odd))
    if (values := encoder.projections) is not None:
        rows, n_inputs = values.weights.shape
        count += _PER_PROJECTIONS + _dense_instructions(rows, n_inputs, _width(values.weights))
        count += _long_reads(values.centres) * len(values.centres) + _PER_APPENDED_BIT * values.bits
        count += (_PER_EDGE + _long_reads(values.edges)) * values.edges.size + _PER_PROJECTED_VALUE * len(values)
    return count + (0 if encoder.sensor_check is None else fault_instructions(encoder.sensor_check.bits))


def hyperplanes_instructions(bits: int, n_features: int, density: float, weight_bits: int = 4) -> float:
    """At least the `code_instructions` of such hyperplanes, whose stored weights have at most `weight_bits` bits.

    `density` is the share of the weights that are not 0. Under 1, the blob may store them with a mask or without.
    """
    if not bits:
        return 0
    count = max(_dense_instructions(bits, n_features, width) for width in range(weight_bits + (density < 1) + 1))
    if density < 1:
        stored, reads = density * bits * n_features, bits * math.ceil(n_features / _READ_BITS)
        masked = _masked_instructions(bits, n_features, min(reads, stored), stored, weight_bits)
        count = max(count, masked + _PER_CLIPPED_INPUT * n_features)
    return count + _PER_CODE_BYTE * math.ceil(bits / 8)


def _dense_instructions(bits: int, n_features: int, width: int) -> float:
    group = _WORD_BITS // max(width, 1)
    whole, rest = divmod(n_features, group)
    words = whole + bool(rest)
    fours = whole * math.ceil(group / 4) + math.ceil(rest / 4) if width else words
    per_row = _PER_BIT + _PER_DENSE_ROW + _PER_WORD * words + _PER_FOUR_WEIGHTS * fours
    return _PER_PART + _PER_DENSE_INPUT * n_features + _PER_GROUP * words + bits * per_row


def _masked_instructions(bits: int, n_features: int, flagged_reads: float, n_stored: float, width: int) -> float:
    per_row = _PER_BIT + _PER_MASKED_ROW + _PER_MASK_READ * math.ceil(n_features / _READ_BITS)
    weights = n_stored * (_PER_STORED_WEIGHT + _PER_STORED_BIT * width)
    return _PER_PART + bits * per_row + _PER_FLAGGED_READ * flagged_reads + weights


def tables_instructions(n_tables: int, n_taps: int, n_classes: int, bits: int = 64, cell_bits: int = 8) -> float:
    """At least the cost of dense tables of one width, on a code of so many bits. `n_taps` counts all their taps."""
    widths = np.full(n_tables, math.ceil(n_taps / max(n_tables, 1)))
    return _lookup_instructions(widths, (bits - 1).bit_length(), n_classes, n_classes, cell_bits)


def _lookup_instructions(widths: Ints, tap_bits: int, n_classes: int, n_columns: int, cell_bits: int) -> float:
    def reads(counts: Ints | int, width: int) -> int:
        return int(np.ceil(np.divide(counts, _READ_BITS // max(width, 1))).sum())

    per_table = _PER_TABLE + _PER_CELL_READ * reads(n_columns, cell_bits) + _PER_CELL * n_columns
    taps = _PER_TAP_READ * reads(widths, tap_bits) + _PER_TAP * int(widths.sum())
    return _PER_TABLE_SET + _PER_CLASS * n_classes + per_table * len(widths) + taps


def max_classifier_instructions(size_bytes: int, n_inputs: int) -> float:
    """A bound for the smallest classifiers of any method, which spend most of their time on their fields' headers."""
    return _PER_TABLE_SET + _PER_PARSED_TABLE * size_bytes + (_PER_SIGN + _PER_BORDER_WEIGHT) * n_inputs


def classifier_instructions(tree: Tree) -> float:
    """The cost of the dearest path. A device reads every node up to the path's last, and scores those on the path."""
    if tree.flat is not None:
        return _scoring_instructions(tree.flat, features=False)
    reading, scoring, dearest = 0.0, {0: 0.0}, 0.0
    for index, node in enumerate(tree.nodes):
        if isinstance(split := node.split, Tables):
            reading += _PER_TABLE_NODE + _PER_PARSED_TABLE * len(split)
        else:
            reading += _PER_BORDER_NODE + _PER_PARSED_BORDER * len(split.borders)
        path = scoring.get(index, 0) + _scoring_instructions(split, features=tree.features)
        for child in (target - tree.n_classes for target in node.branches if target >= tree.n_classes):
            scoring[child] = max(scoring.get(child, 0), path)
        dearest = max(dearest, reading + path)
    return dearest


def _scoring_instructions(split: Tables | Partitions, *, features: bool) -> float:
    if not isinstance(split, Tables):
        count = _PER_SIGN * split.n_inputs * (not features)
        for borders in split.borders:
            for rows, n_read in (borders.selectors, len(borders)), (borders.planes, 1):
                per_weight = _PER_BORDER_WEIGHT + _PER_BORDER_WEIGHT_BIT * _width(rows[:, :-1])
                count += n_read * (_PER_POINT + _long_reads(rows[:, -1]) + per_weight * split.n_inputs)
        return count
    cells = split.cells if split.cells[:, 0].any() else split.cells[:, 1:]
    count = _lookup_instructions(split.widths, _width(split.taps), split.n_classes, cells.shape[1], _width(cells))
    if split.rows is not None and split.patterns is not None:
        steps = sum(rows.bit_length() for rows in split.rows.tolist())
        count += _PER_SEARCH * len(split) + (_PER_SEARCH_STEP + _long_reads(split.patterns)) * steps
    return count + _long_reads(split.bias) * split.n_classes


def _long_reads(values: Ints) -> float:
    """The extra cost of reading one of these values by itself."""
    return _PER_LONG_READ * (_width(values) > _READ_BITS - 8) + _PER_LONGER_READ * (_width(values) > _READ_BITS)


def _width(values: Ints) -> int:
    """The bits that a blob's array spends on each of these values."""
    return (int(values.max()) - int(values.min())).bit_length() if values.size else 0
