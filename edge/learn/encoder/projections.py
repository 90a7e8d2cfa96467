"""Fitting quantised projections, whose values describe a window whatever its class.

A useful direction is one along which a new class would differ by more than the noise. So, much as in linear
discriminant analysis, the directions maximise a prior on where a new class lies, relative to the noise. The prior is
partly the differences between the known classes, partly any feature that separates them, and mostly the variation
within them: a new class is often a variant of an old one. The noise is the variation within a class, with more weight
on the part that changes from one window to the next.
"""

import numpy as np
from scipy.linalg import eigh, null_space
from scipy.spatial.distance import cdist

from bitfleet._edge.arrays import Features, Floats, Ints
from bitfleet._edge.inference.features import FEATURE_LIMIT
from bitfleet._edge.inference.projections import Projections
from bitfleet._edge.learn.class_balance import balanced_sample, class_means
from bitfleet._edge.learn.encoder.class_agnostic import feature_prior, quantised_weights, scatter_matrices
from bitfleet._edge.learn.encoder.scaling import FEATURE_STD

ROWS = 22
"""The most projections: one for each value, and the rest for the residual energy."""

_MAX_WINDOWS = 6000
_LIMIT = round(4.5 * FEATURE_STD)  # so that one wild feature does not make a known class unfamiliar
_LAG = 2  # windows that are this far apart seldom share samples
_CHANGING_SHARE = 0.5
_FEATURE_PRIOR, _WITHIN_PRIOR = 1.5, 7.0  # relative to the differences between classes
_SWAP_PRIOR, _MAX_SWAP_PRIOR = 5 / 9, 5.0  # for each way of swapping axes, and for all
_RESIDUAL_SWAP_PRIOR = 30.0
_RIDGE, _RESIDUAL_RIDGE = 0.4, 0.1  # as fractions of the mean variance
_STEP = 1.1  # the least distance between edges, in standard deviations within a class
_ONE_CLASS_REACH = 48  # a fault may lie this many standard deviations from the only class
_ENERGY_CELLS_ABOVE = 2  # so many values of the energy lie beyond nearly all the training windows


def fit_projections(
    features: Features, labels: Ints, swapped: Features, n_swaps: int, n_values: int, width: int, seed: int
) -> Projections:
    """Rows must be in the order in which they were recorded, and labels are class indices.

    `swapped` has the features of some windows with two axes swapped in one of `n_swaps` ways, or no rows.
    """
    limit = _LIMIT if labels.any() else FEATURE_LIMIT
    features, swapped = features.clip(-limit, limit), swapped.clip(-limit, limit)
    rows = balanced_sample(labels, _MAX_WINDOWS, seed)
    inputs, classes = features[rows].astype(np.float64), labels[rows]
    within, between = scatter_matrices(inputs, classes)
    prior = between / max(np.trace(between), 1) + _WITHIN_PRIOR * within / max(np.trace(within), 1)
    prior += _FEATURE_PRIOR * feature_prior(_with_ridge(within, _RIDGE, len(rows)), between)
    metric = _with_ridge(within, _RESIDUAL_RIDGE, len(rows))
    swaps = _departures(swapped, class_means(inputs, classes)[np.unique(classes)], metric)
    noise = within + _CHANGING_SHARE * (_changes(features, labels, rows, within) - within)
    swap_prior = min(_SWAP_PRIOR * n_swaps, _MAX_SWAP_PRIOR) * swaps
    leading = eigh(prior + swap_prior, _with_ridge(noise, _RIDGE, len(rows)))[1][:, ::-1][:, : n_values - 1]

    # The residual directions are uncorrelated with the leading ones. With few features, any directions will do.
    others = null_space(leading.T @ metric) if len(within) > n_values else np.eye(len(within))
    residual = (
        others
        @ eigh(others.T @ (prior + _RESIDUAL_SWAP_PRIOR * swaps) @ others, others.T @ metric @ others)[1][:, ::-1]
    )
    residual = residual[:, : ROWS - leading.shape[1]]
    peaks = np.r_[np.abs(leading).max(axis=0), [np.quantile(np.abs(residual).max(axis=0), 0.75)] * residual.shape[1]]
    weights = quantised_weights(np.hstack([leading, residual]).T, peaks, metric)

    sums, rest = np.split(inputs @ weights.T, [n_values - 1], axis=1)
    centres = np.rint(np.median(rest, axis=0))
    log_energies = np.log(np.abs(rest - centres).sum(axis=1, keepdims=True) + 1)
    n_edges, is_one_class = (1 << width) - 1, not between.any()
    edges = _spreading_edges(sums, n_edges) if is_one_class else _even_edges(sums, classes, n_edges)
    edges = np.vstack([edges, np.exp(_energy_edges(log_energies, classes, n_edges))])
    rounded_edges = np.ceil(edges.clip(-(1 << 29), 1 << 29)).astype(np.int32)
    return Projections(weights, centres.astype(np.int32), rounded_edges, limit)


def _with_ridge(covariance: Floats, ridge: float, n_rows: int) -> Floats:
    """More is added when rows are few, as they underestimate small variances."""
    size = len(covariance)
    ridged: Floats = covariance + ((ridge + size / n_rows) * covariance.diagonal().mean() + 1) * np.eye(size)
    return ridged


def _changes(features: Features, labels: Ints, rows: Ints, within: Floats) -> Floats:
    """The covariance of what changes between nearby windows. For independent examples it equals `within`."""
    rows = rows[rows + _LAG < len(labels)]
    rows = rows[labels[rows] == labels[rows + _LAG]]
    steps = features[rows + _LAG].astype(np.float64) - features[rows]
    return steps.T @ steps / (2 * len(steps)) if len(steps) > len(within) else within


def _departures(anomalies: Features, means: Floats, metric: Floats) -> Floats:
    """The scatter of anomalies around their nearest classes, with a trace of 1. The subtle ones count the most."""
    whitening = np.linalg.cholesky(np.linalg.inv(metric))
    distances = cdist(anomalies @ whitening, means @ whitening)
    departures = (anomalies - means[distances.argmin(axis=1)]) / (distances.min(axis=1, keepdims=True) + 1) ** 2
    scatter: Floats = departures.T @ departures
    return scatter / max(np.trace(scatter), 1e-12)


def _within_stds(values: Floats, labels: Ints) -> Floats:
    stds: Floats = (values - class_means(values, labels)[labels]).std(axis=0)
    return stds


def _even_edges(values: Floats, labels: Ints, count: int) -> Floats:
    """Edges that span nearly all the values. Finer steps would only record noise, which cannot be compressed."""
    low, high = np.quantile(values, [0.01, 0.99], axis=0)
    steps = np.maximum(_STEP * _within_stds(values, labels), (high - low) / (count - 1)) + 1
    edges: Floats = ((low + high) / 2)[:, None] + np.outer(steps, np.arange(count) - count // 2)
    return edges


def _spreading_edges(values: Floats, count: int) -> Floats:
    """Edges that lie ever further apart, so that a mild anomaly and each of several gross ones get different values."""
    half = np.geomspace(2 * _STEP, _ONE_CLASS_REACH + _STEP, count // 2) - _STEP
    edges: Floats = values.mean(axis=0)[:, None] + np.outer(values.std(axis=0) + 1, np.r_[-half[::-1], 0, half])
    return edges


def _energy_edges(log_energies: Floats, labels: Ints, count: int) -> Floats:
    """Only a high energy is unusual, so the edges start within the data and end well beyond it."""
    low, high = np.quantile(log_energies, [0.15, 0.995])
    step = max(_STEP * _within_stds(log_energies, labels)[0], (high - low) / (count - _ENERGY_CELLS_ABOVE), 0.05)
    edges: Floats = low + step * np.arange(count)
    return edges
