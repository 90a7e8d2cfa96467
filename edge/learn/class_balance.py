"""Weights, means and samples of rows by class, which keep rare classes from being lost in training."""

import numpy as np

from bitfleet._edge.arrays import Array, Floats, Ints


def class_weights(labels: Ints) -> Array:
    """A sample weight for each row. It is 1, except in rare classes, which training would otherwise ignore."""
    counts = np.bincount(labels)
    weighted_counts = np.maximum(counts, 0.5 * np.sqrt(counts * counts[counts > 0].mean()))
    weights: Array = (weighted_counts / np.maximum(counts, 1))[labels]
    return weights


def class_means(inputs: Floats, labels: Ints) -> Floats:
    """The mean of each class, shaped (classes, columns). A class with no rows gets zeros."""
    members = (labels == np.arange(labels.max() + 1)[:, None]).astype(np.float32)
    means: Floats = members @ inputs / members.sum(axis=1, keepdims=True).clip(1)
    return means


def balanced_sample(labels: Ints, count: int, seed: int) -> Ints:
    """The sorted indices of at most `count` random rows, taken from each class in turn so that rare ones stay whole."""
    order = np.random.default_rng(seed).permutation(len(labels))
    return np.sort(order[np.argsort(ranks(labels[order]), kind="stable")[:count]])


def repeated_if_few(rows: Ints, labels: Ints) -> Ints:
    """The rows, doubled if there are fewer than two a class. scikit-learn would warn that it looks like regression."""
    return np.tile(rows, 1 + (len(rows) < 2 * len(np.unique(labels[rows]))))


def ranks(values: Ints) -> Ints:
    """For each value, the number of equal values before it."""
    earlier: Ints = np.argsort(np.argsort(values, kind="stable")) - np.searchsorted(np.sort(values), values)
    return earlier
