"""Estimating each class's usual duration from the training recordings."""

import numpy as np

from bitfleet._edge.arrays import Floats, Ints
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.inference.durations import MAX_SHAPE, MIN_SHAPE, Duration, Durations
from bitfleet._edge.inference.model import Classes

_MIN_EPISODES = 5  # fewer say nothing about the spread


def fit_durations(dataset: Dataset, labels: Ints, classes: Classes) -> Durations:
    """An episode is a run of one label within one recording. Without recordings, the rows' order means nothing."""
    if dataset.recordings is None:
        return {}
    order = np.argsort(dataset.recordings, kind="stable")
    recordings, labels = dataset.recordings[order], labels[order]
    starts = np.flatnonzero(np.r_[True, (np.diff(recordings) != 0) | (np.diff(labels) != 0)])
    window = dataset.windows.shape[1]
    lengths = 1 + (np.diff(starts, append=len(labels)) - 1) * (dataset.hop or window) / window
    return {str(label): _log_logistic(lengths[labels[starts] == index]) for index, label in enumerate(classes)}


def _log_logistic(lengths: Floats) -> Duration:
    """Fit by quartiles, which in this distribution differ by a factor of 9 ** (1 / shape)."""
    lower, median, upper = np.quantile(lengths, [0.25, 0.5, 0.75])
    shape = np.log(9) / max(np.log(upper / lower), 1e-9) if len(lengths) >= _MIN_EPISODES else MIN_SHAPE
    return Duration(round(float(median), 2), round(float(np.clip(shape, MIN_SHAPE, MAX_SHAPE)), 2))
