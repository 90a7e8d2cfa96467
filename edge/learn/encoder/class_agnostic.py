"""Class-agnostic hyperplanes, whose signs describe the input so that codes can separate classes unseen in training.

They serve models of tables, whose classifiers tap them too, and models of one class. Others have `projections` instead.

A useful direction is one along which each class varies little and a new class would differ. So, much as in linear
discriminant analysis, the features are whitened by the within-class covariance, and random directions are drawn in that
space. The draw favours a prior on where a new class lies: partly along the differences between the known classes, and
partly along any feature, the more so if that feature separates them.

With one class, a hyperplane through the middle of the data would give only noise. The hyperplanes then get one-class
thresholds instead, at or beyond the edge of the data, as in anomaly detection.
"""

import numpy as np

from bitfleet._edge.arrays import Features, Floats, Ints
from bitfleet._edge.inference.hyperplanes import Hyperplanes

_MAX_ROWS = 20_000
_MAX_WEIGHT = 7
# The ridge is a fraction of the mean variance. More is added when rows are few, as they underestimate small variances.
_BASE_RIDGE = 0.2
_DIAGONAL_PRIOR_WEIGHT = 1.5  # relative to the between-class covariance, in the prior on where a new class lies
_LOWEST_QUANTILE = 0.35  # thresholds lie between this quantile of the projections and its complement

# A small ridge detects a subtle change in how features are correlated, and a large one a gross change in any feature.
_ONE_CLASS_RIDGES = (0.05, 1.0, 30.0)
_ONE_CLASS_QUANTILE = 0.01
# The range of the thresholds, in multiples of the distance from the median to that quantile. With near thresholds
# alone, a mild anomaly and a gross one would get the same code.
_ONE_CLASS_MARGINS = (1.0, 3.0)


def agnostic_hyperplanes(features: Features, labels: Ints, count: int, seed: int) -> Hyperplanes:
    """`count` class-agnostic hyperplanes with 4-bit weights. Labels are class indices."""
    rng = np.random.default_rng(seed)
    rows = rng.permutation(len(features))[:_MAX_ROWS]
    values = features[rows].astype(np.float64)
    within, between = scatter_matrices(values, labels[rows])
    if between.any():
        ridge = _BASE_RIDGE + len(within) / len(values)
        weights = _random_weights(within, between, ridge, count, count, rng)
        quantiles = rng.permutation(np.linspace(_LOWEST_QUANTILE, 1 - _LOWEST_QUANTILE, count))
        thresholds = _column_quantiles(values @ weights.T, quantiles)
    else:
        per_ridge = -(-count // len(_ONE_CLASS_RIDGES))
        parts = [_random_weights(within, between, ridge, len(within), per_ridge, rng) for ridge in _ONE_CLASS_RIDGES]
        weights = np.vstack(parts)[:count]
        edges, medians = np.quantile(values @ weights.T, [_ONE_CLASS_QUANTILE, 0.5], axis=0)
        thresholds = medians - (medians - edges) * rng.permutation(np.geomspace(*_ONE_CLASS_MARGINS, count))
    return Hyperplanes(weights, thresholds.astype(np.int32))


def _column_quantiles(values: Floats, quantiles: Floats) -> Floats:
    """The value of column i at `quantiles[i]`, for each column."""
    picked: Floats = np.sort(values, axis=0)[(quantiles * len(values)).astype(np.int64), np.arange(len(quantiles))]
    return picked


def scatter_matrices(values: Floats, labels: Ints) -> tuple[Floats, Floats]:
    """The within-class covariance, and the between-class scatter."""
    classes, class_indices = np.unique(labels, return_inverse=True)
    means = np.array([values[labels == label].mean(axis=0) for label in classes])
    residuals, centred_means = values - means[class_indices], means - means.mean(axis=0)
    return residuals.T @ residuals / len(residuals), centred_means.T @ centred_means


def _random_weights(
    within: Floats, between: Floats, ridge: float, n_directions: int, count: int, rng: np.random.Generator
) -> Ints:
    """Integer weights for `count` hyperplanes: random rotations of the first `n_directions` of the whitened basis."""
    within = within + (ridge * within.diagonal().mean() + 1) * np.eye(len(within))
    basis = _whitened_basis(within, between)[:, :n_directions]
    shape = basis.shape[1], min(basis.shape[1], count)
    rotations = [
        np.linalg.qr(rng.normal(size=shape))[0] * rng.choice([-1, 1], shape[1]) for _ in range(0, count, shape[1])
    ]
    directions = (basis @ np.hstack(rotations)[:, :count]).T
    return quantised_weights(directions, np.abs(directions).max(axis=1), within)


def feature_prior(within: Floats, between: Floats) -> Floats:
    """A diagonal covariance of trace 1. It expects a new class to differ most in the features that separate others."""
    fisher_scores = between.diagonal() / within.diagonal() if between.any() else np.ones(len(within))
    relevance = fisher_scores + fisher_scores.mean()  # a feature that separates no known class may separate a new one
    return np.diag(relevance / relevance.sum())


def _whitened_basis(within: Floats, between: Floats) -> Floats:
    """The prior's principal directions after whitening, as columns. The strongest come first, and are the longest."""
    variances, axes = np.linalg.eigh(within)
    whitening = axes / np.sqrt(variances)
    prior = between / max(np.trace(between), 1) + _DIAGONAL_PRIOR_WEIGHT * feature_prior(within, between)
    eigenvalues, directions = np.linalg.eigh(whitening.T @ prior @ whitening)
    basis: Floats = (whitening @ directions * eigenvalues**0.25)[:, ::-1]
    return basis


def quantised_weights(directions: Floats, peaks: Floats, within: Floats) -> Ints:
    """Round one feature's weights at a time, and compensate for the error in the rest (Babai's nearest plane).

    Plain rounding would undo the whitening, by letting the directions of high variance back in. Each direction is
    first scaled so that its entry of `peaks` becomes the largest weight.
    """
    weights = directions * _MAX_WEIGHT / peaks[:, None]
    cholesky = np.linalg.cholesky(np.linalg.inv(within))
    for i in range(len(within)):
        error = weights[:, i] - np.rint(weights[:, i]).clip(-_MAX_WEIGHT, _MAX_WEIGHT)
        weights[:, i:] -= np.outer(error, cholesky[i:, i] / cholesky[i, i])
    rounded: Ints = np.rint(weights).astype(np.int32)
    return rounded
