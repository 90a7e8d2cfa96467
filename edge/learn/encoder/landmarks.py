"""Choosing landmarks: a subset of the training rows, as in Molitor et al., section 4.3."""

from dataclasses import replace

import numpy as np

from bitfleet._edge.arrays import Features, Ints
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.inference.features import FEATURE_LIMIT
from bitfleet._edge.inference.landmarks import MAX_COORDINATES, MAX_GAIN, MAX_LANDMARKS, UNIT_GAIN, Landmarks
from bitfleet._edge.learn.class_balance import ranks

_GRID_STEPS = 15  # four bits a coordinate: a landmark need only lie near its row
_DISTANCE_STD = 64  # of the centred distances, once scaled
_SCALING_ROWS = 2048


def fit_landmarks(features: Features, labels: Ints | None, count: int, seed: int, *, centred: bool = True) -> Landmarks:
    """Take `count` rows as landmarks, or all if there are fewer, at random from each class in turn.

    With `centred`, the distances to each landmark are shifted to a mean of 0. Molitor et al. do not centre them.
    """
    max_count = min(MAX_LANDMARKS, MAX_COORDINATES // features.shape[1])
    if not 1 <= count <= max_count:
        raise BitfleetError(f"with {features.shape[1]} features, --landmarks takes 1 to {max_count}, not {count}")
    shuffled = np.random.default_rng(seed).permutation(len(features))
    rows = features[shuffled if labels is None else shuffled[ranks(labels[shuffled]).argsort(kind="stable")]][:count]
    low, high = np.quantile(rows, [0.002, 0.998])
    step = max(1, int(np.ceil((high - low) / _GRID_STEPS)))
    lowest, limit = round(low / step), FEATURE_LIMIT // step
    points = np.rint(rows / step).astype(np.int32).clip(lowest, lowest + _GRID_STEPS).clip(-limit, limit)
    unscaled = Landmarks(points, step, UNIT_GAIN, np.zeros(len(points), np.int32))
    distances = unscaled.measure(features[shuffled[:_SCALING_ROWS]])
    centres = np.rint(distances.mean(axis=0) * centred).astype(np.int32)
    rms = max(float(np.sqrt(np.mean(np.square(distances - centres, dtype=np.float64)))), 1)
    gain = UNIT_GAIN * (_DISTANCE_STD if centred else FEATURE_LIMIT / 3) / rms
    return replace(unscaled, gain=int(np.clip(round(gain), 1, MAX_GAIN)), centres=centres)
