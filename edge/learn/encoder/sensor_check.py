"""Fitting a sensor check. No training window gets a fault, and every bound lies well beyond the most extreme one.

How far is "well beyond" depends on how much the folds' extremes differ, since that shows how far a new wearer or
machine may go. The detectors are trained against copies of the training windows to which each fault has been applied.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bitfleet._edge.arrays import Features, Flags, Floats, Ints, Samples
from bitfleet._edge.blob.sizes import DETECTOR_WEIGHT_BITS
from bitfleet._edge.inference.blocks import Octaves
from bitfleet._edge.inference.encoder import Encoder
from bitfleet._edge.inference.sensor_check import (
    ACTIVITY_OCTAVE,
    DETECTED,
    MAX_OCTAVES,
    SensorCheck,
    max_fault,
    measure,
)
from bitfleet._edge.learn.class_balance import balanced_sample
from bitfleet._edge.learn.encoder.simulated_faults import with_fault, with_other_vigour

_QUIET_OCTAVES, _LOUD_OCTAVES = 3, 2  # the least margins
_MIN_CHANGES, _MIN_CHANGING_SHARE = 4, 1 / 8  # of a window's pairs of samples; with fewer, a sound one may have none
_CHUNK_VALUES = 1 << 22

_MIN_WINDOWS = 100  # fewer say too little about the extremes of sound windows
_SOUND_WINDOWS, _SIMULATED_WINDOWS = 1500, 600
_SOUND_WEIGHT, _RIDGE = 5.0, 0.003
_MIN_MARGIN = 0.25  # as a share of the distance from the median sound window to the most extreme
_GAP_SHARE = 0.75  # of the way from the sound windows to the faulty ones, since a false alarm is the worse error
_MIN_DETECTED = 0.7  # a detector that finds less of its fault is not worth its risk


@dataclass(frozen=True)
class CheckPlan:
    """What a budget allows a sensor check."""

    n_channels: int
    terms: int
    """Of each detector. 0 for no detectors."""
    names_causes: bool

    @property
    def bits(self) -> int:
        return max_fault(self.n_channels, names_causes=self.names_causes).bit_length()


class _Sound(NamedTuple):
    """The detectors' inputs for sound windows: the real ones with their folds, and some of other vigour."""

    real: Floats
    folds: Ints
    varied: Floats


def fit_sensor_check(
    encoder: Encoder, samples: Samples, features: Features, labels: Ints, folds: Ints, plan: CheckPlan, seed: int
) -> SensorCheck:
    """The check for an encoder that has none, from its training windows and their features."""
    octaves, n_channels = encoder.front_end.config.block(Octaves), encoder.signal.n_channels
    measured = measure(samples, octaves)
    activity = measured[:, :n_channels] / ACTIVITY_OCTAVE
    doubt = np.ptp(activity, axis=0) * 2 / np.sqrt(len(activity))  # few windows understate the range
    lows = np.floor(-_beyond(-activity, folds) - _QUIET_OCTAVES - doubt).clip(1) * _always_changes(samples, octaves)
    highs = np.floor(_beyond(activity, folds) + _LOUD_OCTAVES + doubt).clip(max=MAX_OCTAVES)
    is_checked = encoder.channels_read & (measured[:, n_channels:] >= 0).all(axis=0)
    bounds = (np.where(is_checked, each, 0).astype(np.int32) for each in (lows, highs))
    check = SensorCheck.without_detectors(*bounds, names_causes=plan.names_causes)
    if not plan.terms or len(samples) < _MIN_WINDOWS:
        return check

    def inputs(window_features: Features, window_measurements: Features) -> Floats:
        return np.hstack([window_features, window_measurements * np.tile(is_checked, 2)], dtype=np.float32)

    rng, some = np.random.default_rng(seed), balanced_sample(labels, _SIMULATED_WINDOWS, seed)
    some_windows, detectors = samples[some], []
    varied = with_other_vigour(some_windows, encoder.signal, rng)
    sound = _Sound(inputs(features, measured), folds, inputs(encoder.features(varied), measure(varied, octaves)))
    examples = np.vstack([sound.real[balanced_sample(labels, _SOUND_WINDOWS, seed)], sound.varied])
    for cause in DETECTED:
        windows = with_fault(cause, some_windows, encoder.signal, rng)
        parts = encoder.features(windows), measure(windows, octaves)
        is_missed = check.faults(*parts) == 0
        faulty = inputs(*parts)[is_missed if is_missed.sum() > plan.terms else slice(None)]
        detectors.append(_detector(*_sparse_classifier(examples, faulty, plan.terms), sound, faulty))
    columns, weights, thresholds = (np.array(each, np.int32) for each in zip(*detectors, strict=True))
    return replace(check, inputs=columns, weights=weights, thresholds=thresholds) if weights.any() else check


def _beyond(values: Floats, folds: Ints) -> Floats:
    """Each column's maximum, plus the spread of the folds' maxima."""
    maxima = np.array([values[folds == fold].max(axis=0) for fold in np.unique(folds)])
    beyond: Floats = 2 * maxima.max(axis=0) - np.median(maxima, axis=0)
    return beyond


def _always_changes(samples: Samples, octaves: Octaves) -> Flags:
    """For each channel, whether every window is far from flat. A still sensor with coarse steps is not."""
    taken = samples[:, octaves.taken(samples.shape[1]).start :: octaves.stride]
    n_pairs, chunks = taken.shape[1] // 2, np.array_split(taken, 1 + taken.size // _CHUNK_VALUES)
    fewest = [(chunk[:, : 2 * n_pairs : 2] != chunk[:, 1::2]).sum(axis=1).min(axis=0) for chunk in chunks]
    changes: Flags = np.min(fewest, axis=0) >= max(_MIN_CHANGES, _MIN_CHANGING_SHARE * n_pairs)
    return changes


def _detector(columns: Ints, slopes: Floats, sound: _Sound, faulty: Floats) -> tuple[Ints, Ints, int]:
    """A detector's inputs, weights and threshold. The weights are 0 if sound windows are too like the faulty ones."""
    weights = np.rint(slopes * ((1 << DETECTOR_WEIGHT_BITS - 1) - 1) / max(np.abs(slopes).max(), 1e-12))
    real_sums, varied_sums, faulty_sums = (each[:, columns] @ weights for each in (sound.real, sound.varied, faulty))
    highest = max(real_sums.max(), varied_sums.max())
    safe = max(_beyond(real_sums, sound.folds), highest) + _MIN_MARGIN * (real_sums.max() - np.median(real_sums))
    threshold = int(np.ceil(max(safe, highest + _GAP_SHARE * (np.quantile(faulty_sums, 0.01) - highest))))
    is_useful = np.mean(faulty_sums > threshold) >= _MIN_DETECTED
    return columns, weights.astype(np.int32) * is_useful, threshold * bool(is_useful)


def _sparse_classifier(sound: Floats, faulty: Floats, terms: int) -> tuple[Ints, Floats]:
    """Choose columns one at a time, each the one that most lowers the squared hinge loss, and fit their weights."""
    stds = sound.std(axis=0) + 1
    inputs = np.c_[np.vstack([sound, faulty]) - sound.mean(axis=0), np.ones(len(sound) + len(faulty))] / np.r_[stds, 1]
    targets = np.repeat([-1.0, 1.0], [len(sound), len(faulty)])
    roots = np.sqrt(np.where(targets < 0, _SOUND_WEIGHT / len(sound), 1 / len(faulty)))
    chosen, is_active = [len(stds)], np.ones(len(targets), np.bool_)
    for _ in range(terms):
        rows, goals = (inputs * roots[:, None])[is_active], (targets * roots)[is_active]
        basis = np.linalg.qr(rows[:, chosen])[0]
        rest = rows - basis @ (basis.T @ rows)
        gains = (goals @ rest) ** 2 / ((rest**2).sum(axis=0) + _RIDGE)
        gains[chosen] = -1
        chosen.append(int(gains[:-1].argmax()))
        for _ in range(4):  # Newton steps, on the rows that are within the margin
            rows, goals = (inputs[:, chosen] * roots[:, None])[is_active], (targets * roots)[is_active]
            slopes = np.linalg.solve(
                rows.T @ rows + _RIDGE * np.diag(np.r_[1e-6, np.ones(len(chosen) - 1)]), rows.T @ goals
            )
            within_margin = targets * (inputs[:, chosen] @ slopes) < 1
            is_active = within_margin if np.ptp(targets[within_margin] if within_margin.any() else 0) else is_active
    return np.array(chosen[1:]), slopes[1:] / stds[chosen[1:]]
