"""Choosing a model's exemplars, and its novelty threshold: the distance beyond which a window is unfamiliar."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bitfleet._edge.arrays import Array, Codes, Flags, Floats, Ints
from bitfleet._edge.choices import DEFAULT_FALSE_ALARMS
from bitfleet._edge.inference.encoder import Encoder
from bitfleet._edge.inference.novelty import Exemplars, SwappedCodes
from bitfleet._edge.learn.class_balance import balanced_sample, ranks

_MAX_CODES = 4096
_MIN_CODES = 512
_MAX_BYTES = 1 << 17
_FOLDS = 5
_MAX_HELD_OUT = 5000
_SWAP_RATIOS = 1.35, 1.4, 1.5, 1.6, 1.8, 2.2
_MAX_RISE = 1.4  # of the threshold, to make room for the sound windows that resemble swapped ones

# The cap on the novelty threshold.
_CAP_FRACTION = 0.8  # of the way from the distance of a typical code, which is 1, to that of a random code
_MAX_FALSE_ALARMS = 0.1  # the cap never raises the rate above this
_MIN_CAP = 2.5  # random codes are nearer than this only if the classes fill the space of codes
_RANDOM_CODES = 512


class Encoded(NamedTuple):
    """An encoder, its codes for all rows, and any codes of its training rows with swapped axes."""

    encoder: Encoder
    codes: Codes
    swapped: SwappedCodes | None = None


class FoldResult(NamedTuple):
    """One fold of cross-validation: what its encoder gave, and which rows it trained on and held out."""

    encoded: Encoded
    trained: Flags
    held_out: Flags


class _Test(NamedTuple):
    """A fold's exemplars, and the held-out rows to measure against them."""

    exemplars: Exemplars
    encoded: Encoded
    rows: Ints


def choose_exemplars(
    encoded: Encoded,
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
    rng = np.random.default_rng(seed)

    def sampled(source: Encoded, usable: Flags) -> Exemplars:
        encoder, codes, _ = source
        rows = np.flatnonzero(usable)[balanced_sample(labels[usable], max_exemplars(encoder), seed)]
        return Exemplars(
            codes[rows],
            labels[rows],
            1.0,
            of_features=encoder.hyperplanes is None,
            class_bits=class_bits if encoder.projections is None else encoder.sign_bits,
            projections=encoder.projections,
        )

    if not fold_results:
        folds = assign_folds(labels, groups, _FOLDS)
        fold_results = [FoldResult(encoded, folds != fold, folds == fold) for fold in np.unique(folds)]
    exemplars = sampled(encoded, labels >= 0)
    tests = [
        _Test(sampled(source, trained), source, rng.permutation(np.flatnonzero(held_out))[:_MAX_HELD_OUT])
        for source, trained, held_out in fold_results
        if trained.any()
    ]
    distances = _held_out_distances(tests)
    threshold = _threshold(distances, false_alarms)
    # A user who asks for fewer false alarms than the default gets them, with no cap on the threshold.
    if labels.any() and not exemplars.of_features and false_alarms >= DEFAULT_FALSE_ALARMS:
        cap = _threshold_cap(exemplars, encoded.encoder.bits, distances, rng)
        if cap < threshold:
            threshold, false_alarms = cap, max(false_alarms, round(float(np.mean(distances > cap)), 3))
    exemplars = replace(exemplars, threshold=threshold, false_alarms=false_alarms)
    return exemplars if encoded.swapped is None or not tests else _noticing_swaps(exemplars, encoded.swapped, tests)


def _held_out_distances(tests: Sequence[_Test], swap_ratio: float | None = None) -> Floats:
    """Those of every fold, and a 1 so that there always is one. They are magnified only if a ratio is given."""
    distances: list[Floats] = [np.ones(1)]
    for exemplars, (_, codes, swapped), rows in tests:
        used = swapped._replace(ratio=swap_ratio) if swapped and swap_ratio else None
        distances.append(replace(exemplars, swapped=used).distances(codes[rows]))
    return np.concatenate(distances)


def _noticing_swaps(exemplars: Exemplars, swapped: SwappedCodes, tests: Sequence[_Test]) -> Exemplars:
    """Add the swapped codes, with the lowest ratio at which the false alarms need only a little higher a threshold.

    There may be none, if some wearers or machines in training are themselves mounted another way round.
    """
    for ratio in _SWAP_RATIOS:
        threshold = _threshold(_held_out_distances(tests, ratio), exemplars.false_alarms)
        if threshold <= _MAX_RISE * exemplars.threshold:
            return replace(exemplars, threshold=threshold, swapped=swapped._replace(ratio=ratio))
    return exemplars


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
