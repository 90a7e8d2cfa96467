"""Choosing a model's exemplars, and its novelty threshold: the distance beyond which a window is unfamiliar."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bitfleet._edge.arrays import Array, Codes, Flags, Floats, Ints
from bitfleet._edge.choices import DEFAULT_FALSE_ALARMS
from bitfleet._edge.inference.encoder import Encoder
from bitfleet._edge.inference.novelty import RADIUS_STEP, Exemplars
from bitfleet._edge.learn.validation import balanced_sample, ranks

_MAX_CODES = 4096
_MIN_CODES = 512
_MAX_BYTES = 1 << 17
_FOLDS = 5
_MAX_HELD_OUT = 5000
_RADIUS_QUANTILE, _FLOOR_QUANTILE = 0.97, 0.9  # of a class's held-out distances, and of all classes'
_MIN_RADIUS_WINDOWS = 50

# The cap on the novelty threshold.
_CAP_FRACTION = 0.8  # of the way from the distance of a typical code, which is 1, to that of a random code
_MAX_FALSE_ALARMS = 0.1  # the cap never raises the rate above this
_MIN_CAP = 2.5  # random codes are nearer than this only if the classes fill the space of codes
_RANDOM_CODES = 512


class FoldResult(NamedTuple):
    """One fold of cross-validation: its encoder's codes for all rows, and which rows it trained on and held out."""

    codes: Codes
    trained: Flags
    held_out: Flags


def choose_exemplars(
    encoder: Encoder,
    codes: Codes,
    labels: Ints,
    groups: Array | None,
    *,
    false_alarms: float = DEFAULT_FALSE_ALARMS,
    seed: int = 0,
    class_bits: int = 0,
    fold_results: Sequence[FoldResult] = (),
) -> Exemplars:
    """A balanced sample of the codes, with a novelty threshold that flags `false_alarms` of held-out windows.

    Labels are class indices. An encoder gives its own training rows much more similar codes than it gives new ones, so
    if it was trained on these rows, pass `fold_results`. Without them, rows are held out of the exemplars only.
    """
    rng, of_features = np.random.default_rng(seed), encoder.hyperplanes is None
    class_bits = class_bits if encoder.projections is None else encoder.sign_bits

    def sampled(source_codes: Codes, source_labels: Ints) -> Exemplars:
        rows = balanced_sample(source_labels, max_exemplars(encoder), seed)
        examples = source_codes[rows], source_labels[rows]
        return Exemplars(*examples, 1.0, false_alarms, of_features, class_bits, projections=encoder.projections)

    if not fold_results:
        folds = assign_folds(labels, groups, _FOLDS)
        fold_results = [FoldResult(codes, folds != fold, folds == fold) for fold in np.unique(folds)]
    exemplars = sampled(codes, labels)
    tests = []
    for fold_codes, trained, held_out in fold_results:
        if trained.any():
            queries = rng.permutation(np.flatnonzero(held_out))[:_MAX_HELD_OUT]
            tests.append((sampled(fold_codes[trained], labels[trained]), fold_codes[queries], labels[queries]))
    if encoder.projections is not None and labels.any() and tests:
        exemplars = replace(exemplars, radii=_radii(tests, labels.max() + 1))
    distances = [replace(fold, radii=exemplars.radii).distances(queries) for fold, queries, _ in tests]
    held_out_distances = np.concatenate([np.ones(1), *distances])
    threshold = _threshold(held_out_distances, false_alarms)
    # A user who asks for fewer false alarms than the default gets them, with no cap on the threshold.
    if labels.any() and not exemplars.of_features and false_alarms >= DEFAULT_FALSE_ALARMS:
        cap = _threshold_cap(exemplars, encoder.bits, held_out_distances, rng)
        if cap < threshold:
            threshold, false_alarms = cap, max(false_alarms, round(float(np.mean(held_out_distances > cap)), 3))
    return replace(exemplars, threshold=threshold, false_alarms=false_alarms)


def _radii(tests: Sequence[tuple[Exemplars, Codes, Ints]], n_classes: int) -> Floats:
    """How far each class's held-out windows reach, relative to all of them.

    Some classes vary far more between wearers or machines than others. With one threshold for all, they would set it.
    """
    distances = np.concatenate([fold.distances(queries) for fold, queries, _ in tests])
    labels = np.concatenate([truth for *_, truth in tests])
    if len(distances) < _MIN_RADIUS_WINDOWS:
        return np.ones(n_classes)
    floor, usual = np.quantile(distances, [_FLOOR_QUANTILE, _RADIUS_QUANTILE])
    by_class = [distances[labels == label] for label in range(n_classes)]
    reaches = [np.quantile(each, _RADIUS_QUANTILE) if len(each) >= _MIN_RADIUS_WINDOWS else usual for each in by_class]
    radii: Floats = np.rint((np.maximum(reaches, floor) / usual).clip(0.25, 4) / RADIUS_STEP) * RADIUS_STEP
    return radii


def _threshold_cap(exemplars: Exemplars, bits: int, held_out_distances: Floats, rng: np.random.Generator) -> float:
    """A cap below the typical distance of a random code. With a threshold above that, nothing would be flagged."""
    random_codes = np.packbits(rng.random((_RANDOM_CODES, bits)) < 0.5, axis=1, bitorder="little")
    cap = 1 + _CAP_FRACTION * (float(np.median(exemplars.distances(random_codes))) - 1)
    return max(round(cap, 3), _MIN_CAP, _threshold(held_out_distances, _MAX_FALSE_ALARMS))


def max_exemplars(encoder: Encoder) -> int:
    """The largest number of exemplars that a model with this encoder keeps."""
    return min(max(_MAX_BYTES // encoder.code_bytes, _MIN_CODES), _MAX_CODES)


def assign_folds(labels: Ints, groups: Array | None, count: int) -> Ints:
    """Assign rows to folds by group. A class that would fall into one fold is cut into consecutive runs instead."""
    folds = ranks(labels) * count // np.bincount(labels)[labels]
    if groups is None:
        return folds
    by_group = np.unique(groups, return_inverse=True)[1] % count
    class_in_fold = np.zeros((labels.max() + 1, count), np.bool_)
    class_in_fold[labels, by_group] = True
    return np.where(class_in_fold.sum(axis=1)[labels] > 1, by_group, folds)


def _threshold(distances: Floats, false_alarms: float) -> float:
    """The threshold that `false_alarms` of the distances exceed, aiming one standard error low to be safe."""
    expected = false_alarms * len(distances)
    rank = len(distances) - int(max(expected - np.sqrt(expected), 0))
    # The margin keeps a tied distance below the threshold once that is rounded for storage.
    return float(f"{max(np.sort(distances)[rank - 1], 1) * 1.0001:.6g}")
