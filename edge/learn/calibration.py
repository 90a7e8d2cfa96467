"""Temperature scaling: fitting the factor that turns scores into calibrated logits."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from bitfleet._edge.arrays import Codes, Floats, Ints
from bitfleet._edge.inference.model import Model
from bitfleet._edge.inference.tree import Tree
from bitfleet._edge.learn.validation import brier

_LOGIT_FACTORS = 0.2, 0.35, 0.5, 0.7, 1, 1.4, 2, 3  # the inverse temperatures at which a trial is scored
_BISECTION_STEPS = 14
_MIN_SCALE = 1e-9  # not 0, so that the largest score keeps the largest probability


def best_scale(scores: Floats | Ints, labels: Ints) -> float:
    """The scale that maximises the likelihood of the labels under softmax(scale * scores).

    As in Platt scaling, the labels are smoothed by about one part in the number of rows, so that scores with no errors
    still get a finite scale.
    """
    gaps = np.ascontiguousarray((scores - scores.max(axis=1, keepdims=True)).T, np.float64)
    mean_gap, smoothing = -gaps.mean(), 1 / (len(labels) + 2)
    if not mean_gap:
        return _MIN_SCALE
    # The likelihood peaks where the expected score under the softmax equals the mean score of the smoothed labels.
    target = (1 - smoothing) * gaps[labels, np.arange(len(labels))].mean() - smoothing * mean_gap
    low, high = 0.01 / mean_gap, 1e4 / mean_gap
    for _ in range(_BISECTION_STEPS):
        middle = np.sqrt(low * high)
        exps = np.exp(np.maximum(gaps * middle, -50))
        expected = ((exps * gaps).sum(axis=0) / exps.sum(axis=0)).mean()
        low, high = (middle, high) if expected < target else (low, middle)
    return float(f"{low:.3g}")


def best_logit_factor(held_out: Sequence[tuple[Tree, Codes]], labels: Ints) -> float:
    """The factor on the logits that best fits the labels of cross-validation models' held-out codes, in that order.

    It is 1 unless each classifier is a single node of tables.
    """
    logits = []
    for tree, codes in held_out:
        if tree.flat is None or not len(tree.flat):  # a model of one class has no tables
            return 1.0
        logits.append(tree.flat.scores(codes) * tree.flat.scale)
    return best_scale(np.vstack(logits), labels)


def with_logit_factor(model: Model, factor: float) -> Model:
    """The model with its tables' logits multiplied by `factor`. That changes the confidences, and no label."""
    if (tables := model.tree.flat) is None or factor == 1:
        return model
    scale = float(str(np.float32(min(tables.scale * factor, 1e5))))
    return replace(model, tree=Tree.from_tables(replace(tables, scale=scale)))


def brier_at_best_temperature(logits: Floats, labels: Ints, weights: Floats | float = 1.0) -> Floats:
    """Each row's weighted Brier score, after temperature scaling, so that poor calibration costs a trial nothing."""
    by_factor = (weights * brier(softmax(logits * factor, axis=1), labels) for factor in _LOGIT_FACTORS)
    return min(by_factor, key=lambda errors: errors.mean())
