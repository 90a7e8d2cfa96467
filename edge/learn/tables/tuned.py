"""Training tuned tables, and the hyperplanes that are learnt with them, by gradient descent.

This module initialises the parameters, sets the cosine schedule of the learning rates, applies gradual magnitude
pruning, and exports the result as integers. `descent.py` takes the steps.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from bitfleet._edge.arrays import Codes, Flags, Floats, Ints
from bitfleet._edge.blob.sizes import BIAS_BITS, THRESHOLD_BITS, stores_relative_cells
from bitfleet._edge.inference.features import FEATURE_LIMIT
from bitfleet._edge.inference.hyperplanes import Hyperplanes
from bitfleet._edge.inference.tables import Tables
from bitfleet._edge.kernels.simd import LANES, aligned
from bitfleet._edge.learn.class_balance import class_means, class_weights
from bitfleet._edge.learn.encoder.scaling import FEATURE_STD
from bitfleet._edge.learn.tables.descent import (
    HyperplaneState,
    Schedule,
    TableState,
    TrainingSet,
    descend,
    quantise_cells,
)
from bitfleet._edge.learn.tables.shape import Shape, tables_within

_ROUNDS = 50  # the schedule and the pruning are updated between rounds
_BATCH_SIZE = 128
# For each number of bits a weight, the quantisation range that best suits Gaussian weights, in multiples of their RMS.
_WEIGHT_RANGES = {1: 0.9, 2: 1.5, 3: 2.1, 4: 2.6, 5: 3.2, 6: 4.0}

# When things happen, as fractions of the whole training.
_PRUNING_STARTS = 0.1
_QUANTISATION_STARTS = 0.3
_PRUNING_REACHES_TARGET = 0.5
_MASK_FREEZES = 0.7  # until then, a pruned weight can come back
_WEIGHTS_FREEZE = 0.85
_OFFSETS_FREEZE = 0.94  # after this, only the tables are trained


@dataclass(frozen=True)
class Augmentation:
    """How training is regularised. These settings matter most, and vary most from one data set to the next."""

    noise: float = 0.2
    """The standard deviation of the Gaussian noise that is added to each standardised input."""
    within_class_noise: float = 0.0
    """Noise that varies as rows do within a class is also added, times this, so that such variation is ignored."""
    surrogate_width: float = 0.25
    """How near a sample must be to a hyperplane to move it, at the end of training. Less allows sharper boundaries."""


@dataclass(frozen=True, eq=False)
class TuningResult:
    tables: Tables
    hyperplanes: Hyperplanes | None
    """They have weights only for `used_features`. None if the encoder is fixed."""
    used_features: Flags
    """The features that survived pruning."""


def signs(codes: Codes, bits: int) -> Floats:
    """Unpack codes into 1 and -1, which is how `tune` takes them."""
    return 2 * np.unpackbits(codes, axis=1, count=bits, bitorder="little").astype(np.float32) - 1


def microseconds_per_sample(shape: Shape, n_inputs: int, n_classes: int) -> float:
    """An estimate of the time to train on one sample. It stands in for a clock, so that runs are reproducible."""
    look_up = shape.tables * -(-n_classes // LANES) * (0.003 + 0.00012 * (1 << shape.width))
    projection = 7e-5 * shape.bits * n_inputs if shape.features else 0
    return 0.08 + 0.002 * n_classes + 0.001 * n_inputs + projection + look_up


def max_useful_samples(n_rows: int) -> int:
    """How many samples to train on if time allows: a few hundred epochs, or fewer for a large data set."""
    return min(100_000 + 300 * n_rows, 6_000_000)


def tune_tables(
    codes: Codes, bits: int, labels: Ints, n_classes: int, *, max_bytes: int | None = None, seed: int = 0
) -> Tables:
    """Train tables alone, on the codes of a fixed encoder."""
    shape = tables_within(Shape(bits), n_classes, max_bytes)
    n_samples = min(max_useful_samples(len(codes)), int(4e6 / microseconds_per_sample(shape, bits, n_classes)))
    return tune(signs(codes, bits), labels, n_classes, shape, Augmentation(noise=0.3), n_samples, seed).tables


def tune(
    inputs: Floats,
    labels: Ints,
    n_classes: int,
    shape: Shape,
    augmentation: Augmentation,
    n_samples: int,
    seed: int,
    *,
    fixed: Hyperplanes | None = None,
    advance: Callable[[float], None] = lambda share: None,
) -> TuningResult:
    """Train tables, and hyperplanes too if the shape has features.

    The inputs are features divided by FEATURE_STD or, if the shape has no features, the `signs` of codes. `fixed`
    hyperplanes give the last of the shape's bits, and are not trained; with them, the shape must keep every feature.
    """
    rng = np.random.default_rng(seed)
    inputs, residuals = np.ascontiguousarray(inputs, np.float32), _within_class_noise(inputs, labels, augmentation, rng)
    noise_std = augmentation.noise * (1.0 if shape.features else 1.5)  # only noise beyond 1 flips an input of 1 or -1
    training_set = TrainingSet(inputs, labels.astype(np.int64), noise_std, residuals, _standard_normals(), n_classes)
    # The statistics of the features and projections are measured on this batch.
    n_features = inputs.shape[1] if shape.features else 0
    reference = (inputs[rng.integers(len(inputs), size=1024)] + residuals[:1024])[:, :n_features]
    reference += noise_std * rng.standard_normal(reference.shape, np.float32)
    planes = _initial_hyperplanes(shape.bits, reference, fixed, rng)
    tables = _initial_tables(shape, n_classes, rng)
    weights = class_weights(labels)
    # To sample rows in proportion to their weights, repeat each index accordingly and then draw uniformly.
    sampler = np.repeat(np.arange(len(labels)), np.ceil(weights / weights.mean() * 8 - 0.25).astype(int).clip(1))
    steps_per_round, used_features = max(1, n_samples // _BATCH_SIZE // _ROUNDS), np.ones(n_features, np.bool_)
    for rounds_done in range(_ROUNDS):
        progress = rounds_done / _ROUNDS
        if shape.features and progress < _MASK_FREEZES:
            _normalise(planes, reference)
            used_features = _prune(planes, reference, used_features, shape, progress)
        schedule = _schedule(planes, shape, augmentation, n_classes, progress)
        batches = sampler[rng.integers(len(sampler), size=(steps_per_round, _BATCH_SIZE))]
        descend(planes, tables, schedule, training_set, batches, rounds_done * steps_per_round)
        advance(1 / _ROUNDS)
    quantise_cells(tables, schedule)
    hyperplanes = stacked(_exported_hyperplanes(planes, used_features), fixed) if shape.features else None
    return TuningResult(_exported_tables(tables, n_classes), hyperplanes, used_features)


def stacked(*parts: Hyperplanes | None) -> Hyperplanes | None:
    """Concatenate sets of hyperplanes, skipping any that is None."""
    present = [part for part in parts if part is not None]
    if not present:
        return None
    return Hyperplanes(np.vstack([part.weights for part in present]), np.hstack([part.thresholds for part in present]))


@cache
def _standard_normals() -> Floats:
    return np.random.default_rng(0).standard_normal(1 << 16, np.float32)


def _aligned_zeros(*shape: int) -> Floats:
    """Zeros that start on a cache line, so that every padded row is aligned for SIMD."""
    return aligned([np.zeros(shape).ravel()], np.float32).reshape(shape)


def _within_class_noise(inputs: Floats, labels: Ints, augmentation: Augmentation, rng: np.random.Generator) -> Floats:
    """Rows of noise for descent to cycle through, each a random sum of three rows' deviations from their class means.

    Their number is odd, so the cycle does not line up with batches.
    """
    count, means = 4099 if augmentation.within_class_noise else 1031, class_means(inputs, labels)
    noise = np.zeros((count, inputs.shape[1]), np.float32)
    for rows in rng.integers(len(inputs), size=(3 * bool(augmentation.within_class_noise), count)):
        factors = augmentation.within_class_noise / np.sqrt(3) * rng.choice([-1, 1], (count, 1))
        noise += factors.astype(np.float32) * (inputs[rows] - means[labels[rows]])
    return noise


def _initial_hyperplanes(
    bits: int, reference: Floats, fixed: Hyperplanes | None, rng: np.random.Generator
) -> HyperplaneState:
    """Random hyperplanes that pass near the mean of the data, followed by the fixed ones."""
    n_learnt, n_features = bits - (0 if fixed is None else len(fixed)), reference.shape[1]
    planes = HyperplaneState(
        weights=_aligned_zeros(3, n_learnt, n_features),
        offsets=_aligned_zeros(3, bits),
        mask=_aligned_zeros(n_learnt, n_features) + 1,
        quantised=_aligned_zeros(bits, n_features),
        step_sizes=_aligned_zeros(n_learnt),
    )
    if reference.size:
        planes.weights[0] = rng.standard_normal((n_learnt, n_features))
        _normalise(planes, reference)
        planes.offsets[0, :n_learnt] = rng.normal(0, 0.4, n_learnt) - planes.weights[0] @ reference.mean(axis=0)
    if fixed is not None:
        stds = (reference @ fixed.weights.T).std(axis=0) + 1e-6
        planes.quantised[n_learnt:] = fixed.weights / stds[:, None]
        planes.offsets[0, n_learnt:] = (0.5 - fixed.thresholds) / stds / FEATURE_STD
    return planes


def _initial_tables(shape: Shape, n_classes: int, rng: np.random.Generator) -> TableState:
    """Tables of equal cells. Taps are taken from permutations of the bits, so that all bits are used about equally."""
    usable_bits = shape.bits // shape.width * shape.width
    n_permutations = shape.tables * shape.width // usable_bits + 1
    permutations = [rng.permutation(shape.bits)[:usable_bits] for _ in range(n_permutations)]
    n_rows, row_size = (shape.tables << shape.width) + 1, n_classes + -n_classes % LANES
    tables = TableState(
        cells=_aligned_zeros(3, n_rows, row_size),
        log_scale=_aligned_zeros(3, 1),
        taps=np.concatenate(permutations).reshape(-1, shape.width)[: shape.tables].astype(np.int32),
        quantised=_aligned_zeros(n_rows, row_size),
        gradients=_aligned_zeros(n_rows, row_size),
    )
    if not stores_relative_cells(n_classes):
        tables.cells[0, :-1, :n_classes] = -0.5  # the middle of a cell's range
    tables.log_scale[0] = np.log(8 / ((1 << shape.cell_bits) - 1) / np.sqrt(shape.tables))
    return tables


def _normalise(planes: HyperplaneState, reference: Floats) -> None:
    """Scale each projection to unit variance. No bit changes, and the schedule's rates and widths keep their units."""
    stds = (reference @ (planes.weights[0] * planes.mask).T).std(axis=0)
    stds[stds < 1e-6] = 1
    planes.weights[0] /= stds[:, None]
    planes.offsets[0, : len(stds)] /= stds


def _prune(planes: HyperplaneState, reference: Floats, used: Flags, shape: Shape, progress: float) -> Flags:
    """Update the mask by magnitude pruning, first of whole features and then of weights. Returns the features in use.

    Pruning is gradual, so that the remaining weights can take over. A weight's saliency is its magnitude times the
    standard deviation of its feature.
    """
    if not _PRUNING_STARTS < progress < _MASK_FREEZES or (shape.features >= len(used) and shape.density == 1):
        return used
    still_to_prune = (1 - min(1, (progress - _PRUNING_STARTS) / (_PRUNING_REACHES_TARGET - _PRUNING_STARTS))) ** 2
    saliency = np.abs(planes.weights[0]) * (reference.std(axis=0) + 1e-6)
    best_first = np.argsort(-np.where(used, (saliency**2).sum(axis=0), -1), kind="stable")
    used = np.argsort(best_first) < shape.features + int(still_to_prune * (len(used) - shape.features))
    saliency /= np.linalg.norm(saliency[:, used], axis=1, keepdims=True) + 1e-12
    n_kept = int(len(saliency) * used.sum() * (shape.density + still_to_prune * (1 - shape.density)))
    planes.mask[:] = 0
    planes.mask.flat[np.argpartition(np.where(used, -saliency, 1), n_kept - 1, axis=None)[:n_kept]] = 1
    return used


def _schedule(
    planes: HyperplaneState, shape: Shape, augmentation: Augmentation, n_classes: int, progress: float
) -> Schedule:
    """The settings for one round. Learning rates follow a cosine schedule, and the surrogate narrows geometrically."""

    def cosine_decay(end: float) -> float:
        return float(np.cos(np.pi / 2 * progress / end) ** 2 * (progress < end))

    weight_rms = np.sqrt((planes.weights[0] ** 2 * planes.mask).sum() / max(planes.mask.sum(), 1))
    quantising, max_cell = progress >= _QUANTISATION_STARTS, (1 << shape.cell_bits - 1) - 1
    final_width = augmentation.surrogate_width
    initial_width = min(1.5, 2 * np.sqrt(final_width) + 0.2)
    width = initial_width * (final_width / initial_width) ** progress
    schedule = Schedule(
        weight_rate=min(0.06, 0.3 * final_width + 0.002) * weight_rms * cosine_decay(_WEIGHTS_FREEZE),
        offset_rate=0.03 * width * cosine_decay(_OFFSETS_FREEZE) * bool(shape.features),
        cell_rate=0.025 * (max_cell + 0.5) * cosine_decay(1),
        scale_rate=0.01 * cosine_decay(1),
        surrogate_width=width,
        projection_noise=0.2 * bool(shape.features),
        max_weight=((1 << shape.weight_bits) - 1) * quantising,
        weight_range=_WEIGHT_RANGES[shape.weight_bits],
        min_cell=-max_cell - 1,
        max_cell=max_cell,
        quantise_cells=quantising,
        zero_first_class=stores_relative_cells(n_classes),
    )
    return Schedule._make(map(float, schedule))


def _exported_tables(tables: TableState, n_classes: int) -> Tables:
    cells, (n_tables, width) = tables.quantised[:, :n_classes].astype(np.int16), tables.taps.shape
    bias = np.maximum(cells[-1] - cells[-1].max(), 1 - (1 << BIAS_BITS))
    scale = float(str(np.exp(tables.log_scale[0, 0]).clip(1e-6, 1e3)))
    return Tables(np.full(n_tables, width), tables.taps.ravel(), cells[:-1], bias, scale)


def _exported_hyperplanes(planes: HyperplaneState, used_features: Flags) -> Hyperplanes:
    """The learnt hyperplanes, with integer weights and thresholds that apply to the integer features."""
    n_learnt = len(planes.step_sizes)
    weights = np.rint(planes.quantised[:n_learnt] / planes.step_sizes[:, None]).astype(np.int32)[:, used_features]
    limits = FEATURE_LIMIT * np.abs(weights).sum(axis=1) + 1  # just beyond any projection
    thresholds = -planes.offsets[0, :n_learnt].astype(np.float64) / planes.step_sizes * FEATURE_STD
    return Hyperplanes(weights, quantised_thresholds(np.clip(thresholds, -limits, limits)))


def quantised_thresholds(thresholds: Floats | Ints) -> Ints:
    """Round thresholds to multiples of a power of two, so that each packs into THRESHOLD_BITS."""
    step = 2 ** max(0, int(np.ceil(np.log2((np.ptp(thresholds) + 1) / ((1 << THRESHOLD_BITS) - 2)))))
    rounded: Ints = step * np.rint(thresholds / step).astype(np.int32)
    return rounded
