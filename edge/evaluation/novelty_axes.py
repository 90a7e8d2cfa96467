"""Checking a board's axes for a model that has no profile, by which map makes its codes most familiar.

Codes keep much less of a window than a profile does, so this finds only maps that change the signal a lot.
"""

import numpy as np

from bitfleet._edge.arrays import Floats
from bitfleet._edge.evaluation.sensors import sensor_groups
from bitfleet._edge.evaluation.wiring import axis_maps
from bitfleet._edge.evaluation.wiring_check import ENOUGH_WINDOWS, Axes, Verdict
from bitfleet._edge.inference.model import Model

_MAX_WINDOWS = 24
_MIN_MOVEMENT = 0.025  # the RMS about the mean, as a share of the whole RMS
_MAX_NOVELTY, _FAMILIAR = 3.0, 0.85
_SEVERAL_CLASSES = 4
# How much a map must lower the mean novelty, if the recording has several classes and if not.
_MIN_GAIN_OF_SEVERAL, _MIN_GAIN = 0.2, 0.8


def axes_by_novelty(model: Model, windows: Floats) -> Axes | None:
    """None if the model has no exemplars, or if the windows are too few, still, or unfamiliar under every map."""
    if len(windows) < ENOUGH_WINDOWS:
        return None
    sample = windows[np.linspace(0, len(windows) - 1, min(len(windows), _MAX_WINDOWS)).astype(np.int64)]
    if np.mean(sample.var(axis=1).sum(axis=1) > _MIN_MOVEMENT**2 * np.mean(sample**2, axis=1).sum(axis=1)) < 0.4:
        return None
    n_channels = windows.shape[2]
    maps = axis_maps(tuple(map(tuple, sensor_groups(model.encoder.signal.channels, n_channels))))
    codes = [model.encoder.encode(sample[..., np.abs(each) - 1] * np.sign(each))[0] for each in maps]
    if (novelty := model.novelty(np.vstack(codes))) is None:
        return None
    scores = np.minimum(novelty, _MAX_NOVELTY).reshape(len(maps), -1).mean(axis=1)
    best, unmapped = int(scores.argmin()), int((maps == np.arange(1, n_channels + 1)).all(axis=1).argmax())
    if scores[best] > _FAMILIAR:
        return None
    threshold = _MIN_GAIN_OF_SEVERAL if len(set(model.classify(codes[best]))) >= _SEVERAL_CLASSES else _MIN_GAIN
    chosen = best if scores[unmapped] - scores[best] > threshold else unmapped
    rivals = [
        row
        for row in np.argsort(scores, kind="stable")
        if row != chosen and scores[row] < scores[chosen] + threshold / 2
    ]
    verdict: Verdict = "fault" if chosen != unmapped else "cannot tell" if rivals else "ok"
    return Axes(verdict, maps[[chosen, *rivals]], maps[:0], [])
