"""Kernel ridge regression at full precision. It compares front ends, and is the teacher of tuned borders."""

from collections.abc import Iterable

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import softmax

from bitfleet._edge.arrays import Flags, Floats, Ints
from bitfleet._edge.learn.class_balance import class_weights
from bitfleet._edge.learn.validation import brier

Kernel = tuple[float, float]
"""(gamma, ridge): the RBF kernel is exp(-gamma * squared distance / mean squared distance), and ridge the penalty."""

MAX_ROWS = 2500
"""A data set with more rows is too large for the exact solution."""

# Beyond MAX_ROWS, a subsample is used, and distances are measured only to some of its rows, the centres.
_SUBSAMPLE_ROWS, _CENTRES = 8192, 1500
_LOGIT_SCALE = 6  # turns the outputs of a regression on one-hot targets into logits


def kernel_errors(inputs: Floats, labels: Ints, folds: Ints, kernels: Iterable[Kernel]) -> Floats:
    """The cross-validated Brier score of kernel ridge regression on each row, shaped (kernels, rows)."""
    distances, n_classes, errors = squared_distances(inputs, inputs), labels.max() + 1, []
    distances /= distances.mean() + np.float32(1e-9)
    for kernel in kernels:
        gram = np.exp(-np.float32(kernel[0]) * distances) + 1  # the constant acts as an intercept
        outputs = np.zeros((len(labels), n_classes))
        for held_out in _fold_masks(folds):
            to_training = gram[:, ~held_out]
            weights = _dual_weights(to_training[~held_out], labels[~held_out], n_classes, kernel)
            outputs[held_out] = to_training[held_out] @ weights
        errors.append(brier(softmax(_LOGIT_SCALE * outputs, axis=1), labels))
    return np.array(errors)


def _fold_masks(folds: Ints) -> list[Flags]:
    """The held-out rows of each fold that leaves some rows to train on."""
    return [held_out for fold in np.unique(folds[folds >= 0]) if not (held_out := folds == fold).all()]


def squared_distances(rows: Floats, others: Floats) -> Floats:
    squares: Floats = np.maximum((rows**2).sum(axis=1)[:, None] + (others**2).sum(axis=1) - 2 * rows @ others.T, 0)
    return squares


def _dual_weights(gram: Floats, labels: Ints, n_classes: int, kernel: Kernel) -> Floats:
    """Solve class-weighted kernel ridge regression for one-hot targets. It overwrites `gram`."""
    gamma, ridge = kernel
    gram[np.diag_indices_from(gram)] += ridge * min(gamma, 1) / class_weights(labels)
    targets = np.eye(n_classes)[labels]
    try:
        factor = cho_factor(gram.astype(np.float64), overwrite_a=True, check_finite=False)
        weights: Floats = cho_solve(factor, targets, check_finite=False)
    except np.linalg.LinAlgError:  # the rows are so alike that their distances are mostly rounding error
        weights = np.linalg.solve(gram, targets)
    return weights.astype(np.float32)


def kernel_probabilities(inputs: Floats, labels: Ints, n_classes: int, queries: Floats, kernel: Kernel) -> Floats:
    """Fit kernel ridge regression to the inputs, and return its class probabilities for the queries."""
    inputs, labels, n_centres = with_centres(inputs, labels)
    gamma, ridge = kernel
    distances = squared_distances(inputs, centres := inputs[:n_centres])
    scaled_gamma = np.float32(gamma / (distances.mean() + 1e-9))
    gram = np.exp(-scaled_gamma * distances) + 1
    if n_centres == len(inputs):
        weights = _dual_weights(gram, labels, n_classes, kernel)
    else:  # the Nyström approximation, solved by its normal equations
        design = gram.astype(np.float64)
        normal = design.T @ design + ridge * min(gamma, 1) * design[:n_centres] + 1e-5 * np.eye(n_centres)
        weights = np.linalg.solve(normal, design.T @ np.eye(n_classes)[labels]).astype(np.float32)
    chunks = np.array_split(queries, 1 + len(queries) * n_centres // (1 << 18))
    outputs = np.vstack([np.exp(-scaled_gamma * squared_distances(chunk, centres)) @ weights for chunk in chunks])
    probabilities: Floats = softmax(_LOGIT_SCALE * (outputs + weights.sum(axis=0)), axis=1)
    return probabilities


def with_centres(inputs: Floats, labels: Ints) -> tuple[Floats, Ints, int]:
    """The rows to fit, their labels, and how many of the first rows serve as centres."""
    if len(inputs) <= MAX_ROWS:
        return inputs, labels, len(inputs)
    rows = np.random.default_rng(0).permutation(len(inputs))[:_SUBSAMPLE_ROWS]
    return inputs[rows], labels[rows], _CENTRES
