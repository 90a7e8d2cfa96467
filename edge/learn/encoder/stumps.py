"""Decision stumps: hyperplanes that each test one feature. Gradient descent seldom finds such sharp rules."""

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from bitfleet._edge.arrays import Features, Ints
from bitfleet._edge.inference.hyperplanes import Hyperplanes
from bitfleet._edge.learn.class_balance import balanced_sample, class_weights, repeated_if_few

_MAX_VALUES = 1 << 19


def fit_stumps(features: Features, labels: Ints, count: int, seed: int) -> Hyperplanes:
    """The first `count` distinct splits of a decision tree grown best first. If it has too few, they are repeated."""
    rows = repeated_if_few(balanced_sample(labels, _MAX_VALUES // features.shape[1], seed), labels)
    classifier = DecisionTreeClassifier(criterion="entropy", max_leaf_nodes=2 * count + 1, random_state=seed)
    tree = classifier.fit(features[rows], labels[rows], class_weights(labels[rows])).tree_
    splits = np.flatnonzero(tree.children_left >= 0)
    splits = splits[np.argsort(tree.children_left[splits])]  # children are numbered as they are made
    distinct = dict.fromkeys(zip(tree.feature[splits], np.floor(tree.threshold[splits]) + 1, strict=True))
    columns, thresholds = np.resize(np.array(list(distinct) or [(0, 0)], np.int32), (count, 2)).T
    return Hyperplanes(np.eye(features.shape[1], dtype=np.int32)[columns], thresholds)
