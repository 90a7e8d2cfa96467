"""Ranking features by recursive elimination: again and again, drop those that do least for what they cost.

A feature's worth is what a ridge classifier would lose without it. Work that features share, such as a filter or a
spectrum, is charged to them in equal parts, so the last features that use it pay for all of it.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from bitfleet._edge.arrays import Flags, Floats, Ints
from bitfleet._edge.learn.class_balance import class_weights

_RIDGE = 2.0  # for each feature; so strong a penalty lets similar features share the work, which averages out noise
_HINGE_STEPS = 4
_FEW = 200  # with fewer features than this, they are dropped in smaller steps, and their overlap is allowed for


class Prices(NamedTuple):
    """Costs, as shares of the budget."""

    feature: float
    work: Floats
    needs: Flags
    """Which features need each piece of work, shaped (work, features)."""


def rank(inputs: Floats, labels: Ints, prices: Prices, candidates: Flags, fixed: Flags) -> Ints:
    """The indices of the `candidates`, the best first. The `fixed` features are kept throughout, and not ranked."""
    columns = np.flatnonzero(candidates | fixed)
    weights = np.sqrt(class_weights(labels), dtype=np.float32)[:, None]
    rows = (inputs[:, columns] - inputs[:, columns].mean(axis=0)) * weights
    is_class = labels[:, None] == np.unique(labels)
    targets = (is_class - is_class.mean(axis=0)).astype(np.float32) * weights
    gram, needs, is_fixed = rows.T @ rows, prices.needs[:, columns].astype(np.float32), fixed[columns]
    alive, dropped = np.arange(len(columns)), []
    while n_left := int((~is_fixed[alive]).sum()):
        users = needs[:, alive]
        is_free = users[:, is_fixed[alive]].any(axis=1)
        price = prices.feature + (prices.work * ~is_free / np.maximum(users.sum(axis=1), 1)) @ users
        worth = _worth(rows[:, alive], gram.take(alive, 0).take(alive, 1), targets, is_class) / price
        worst_first = alive[np.argsort(np.where(is_fixed[alive], np.inf, worth), kind="stable")]
        count = max(1, int(n_left * (0.25 if n_left > _FEW else 0.1)))
        dropped.append(worst_first[:count])
        alive = np.sort(worst_first[count:])
    best_first: Ints = columns[np.concatenate([alive[:0], *dropped])[::-1]]
    return best_first


def _worth(rows: Floats, gram: Floats, targets: Floats, is_class: Flags) -> Floats:
    """How much the squared hinge loss would grow without each feature, as in optimal brain surgeon."""
    gram[np.diag_indices_from(gram)] += _RIDGE * len(gram) + 1e-4 * gram.diagonal().max()
    # The matrix is symmetric, and its transpose is in the order that LAPACK can overwrite.
    factor, relaxed = cho_factor(gram.T, overwrite_a=True, check_finite=False), targets
    for _ in range(_HINGE_STEPS):  # a row that is beyond its margin takes its own output as its target
        outputs = rows @ cho_solve(factor, rows.T @ relaxed, check_finite=False) + relaxed.mean(axis=0)
        relaxed = np.where(is_class, np.maximum(outputs, targets), np.minimum(outputs, targets))
    worth: Floats = (cho_solve(factor, rows.T @ relaxed, check_finite=False) ** 2).sum(axis=1)
    if len(gram) <= _FEW:
        worth /= cho_solve(factor, np.eye(len(gram), dtype=np.float32), check_finite=False).diagonal()
    return worth
