"""Selecting a model's features from a superset, as many as its budget allows.

Features are always selected on the rows that a model is trained on. With thousands to choose from, selecting them on
all rows would make any cross-validation look good.
"""

from bisect import bisect_left
from dataclasses import dataclass, field, replace
from typing import NamedTuple, cast

import numpy as np

from bitfleet._edge.arrays import Flags, Floats, Ints
from bitfleet._edge.cost import instructions
from bitfleet._edge.learn.class_balance import class_means
from bitfleet._edge.learn.encoder.candidates import Candidate
from bitfleet._edge.learn.encoder.elimination import Prices, rank
from bitfleet._edge.learn.encoder.scaling import FEATURE_STD
from bitfleet._edge.learn.encoder.supersets import LIMIT, Superset, equalising_factors
from bitfleet._edge.learn.search import budget
from bitfleet._edge.learn.search.task import Hyperparameters, TrainingTask
from bitfleet._edge.learn.tables.tuned import Augmentation

_MAX_FEATURES = 288
_MAX_AGNOSTIC_FEATURES = 104
_SCALING_BYTES = 2  # of a feature
_VARIANCE_FLOOR = 0.05  # added to a feature's within-class variance, as a share of its whole variance
_MAX_PRIOR = 1.5  # the other blocks have far fewer features than the filters, so each of theirs counts for more
_FURTHER_TRIES = 32


class _Ranking(NamedTuple):
    order: Ints
    """The features, the best first."""
    n_fixed: int
    """How many of the first must be kept for the class-agnostic bits."""
    spreads: Floats
    """Each feature's standard deviation within a class. A model's features are scaled to make these equal."""


class _Selection(NamedTuple):
    used: Flags
    spreads: Floats | None
    candidate: Candidate


@dataclass(frozen=True)
class Selector:
    """Selects features for the models of one task. Trials on the same rows share its rankings and selections."""

    task: TrainingTask
    _rankings: dict[tuple[Superset, bytes], _Ranking] = field(default_factory=dict)
    _selections: dict[tuple[Hyperparameters, bytes], _Selection] = field(default_factory=dict)

    def select(self, params: Hyperparameters, rows: Flags) -> Hyperparameters:
        """The hyperparameters, with any superset replaced by the features that are selected on these rows."""
        if not isinstance(params.candidate, Superset):
            return params
        return replace(params, candidate=self._selection(params.candidate, params, rows).candidate)

    def row_inputs(self, params: Hyperparameters, rows: Flags) -> tuple[Floats, Candidate]:
        """The features that are selected on these rows, for all the superset's rows, and their candidate."""
        superset = cast("Superset", params.candidate)
        used, spreads, candidate = self._selection(superset, params, rows)
        factors = np.ones(1) if spreads is None else equalising_factors(spreads[used])
        inputs = superset.row_features[:, used] * (factors / FEATURE_STD).astype(np.float32)
        return inputs.clip(-LIMIT, LIMIT), candidate

    def _selection(self, superset: Superset, params: Hyperparameters, rows: Flags) -> _Selection:
        if (key := (replace(params, augmentation=Augmentation()), rows.tobytes())) not in self._selections:
            used, spreads = self._most_that_fit(superset, params, rows)
            self._selections[key] = _Selection(used, spreads, superset.subset(used, spreads))
        return self._selections[key]

    def _most_that_fit(self, superset: Superset, params: Hyperparameters, rows: Flags) -> tuple[Flags, Floats | None]:
        """The arguments of `Superset.subset` for the most features that fit, from the top of the ranking."""
        if (key := (superset, rows.tobytes())) not in self._rankings:
            self._rankings[key] = self._ranking(superset, rows)
        order, n_fixed, spreads = self._rankings[key]

        def first(count: int) -> Flags:
            return np.isin(np.arange(superset.encoder.n_features), order[:count])

        def fits(used: Flags) -> bool:
            return budget.fits(self.task, replace(params, candidate=superset.subset(used, spreads)))

        counts = range(max(n_fixed, 1), min(len(order), _MAX_FEATURES) + 1)
        if fitting := bisect_left(counts, True, key=lambda count: not fits(first(count))):
            used = first(count := counts[fitting - 1])
            # Features differ greatly in their instructions, so some may fit after one that does not.
            for feature in order[count + 1 : _MAX_FEATURES][: _FURTHER_TRIES * self.task.options.limits_work]:
                used[feature] = True
                used[feature] = fits(used)
            return used, spreads
        # Not even one feature fits with this many bits, so the bits will give way.
        fewest = first(counts[0])
        if n_fixed or budget.is_affordable(self.task, superset.subset(fewest, spreads)):
            return fewest, spreads
        return superset.cheapest, None

    def _ranking(self, superset: Superset, rows: Flags) -> _Ranking:
        task, chosen = self.task, rows[superset.rows]
        n_features, n_others = superset.encoder.n_features, superset.encoder.n_features_before_filters
        features, labels = superset.row_features[chosen], task.labels[superset.rows][chosen]
        inputs = features / np.float32(FEATURE_STD)
        spreads = np.sqrt((inputs - class_means(inputs, labels)[labels]).var(axis=0) + _VARIANCE_FLOOR)
        is_filter, nothing = np.arange(n_features) >= n_others, np.zeros(n_features, np.bool_)
        prior = np.clip(0.5 * np.sqrt((n_features - n_others) / n_others), 1, _MAX_PRIOR)
        factors = equalising_factors(np.sqrt(spreads)) * np.where(is_filter, 1, prior)
        inputs = inputs.clip(-LIMIT, LIMIT) * factors.astype(np.float32)
        prices = self._prices(superset)
        if not task.agnostic_bits:
            return _Ranking(rank(inputs, labels, prices, ~nothing, nothing), 0, spreads)
        others = rank(inputs, labels, prices, ~is_filter, nothing)[:_MAX_AGNOSTIC_FEATURES]
        filters = rank(inputs, labels, prices, is_filter, np.isin(np.arange(n_features), others))
        return _Ranking(np.concatenate([others, filters]), len(others), spreads)

    def _prices(self, superset: Superset) -> Prices:
        task = self.task
        flash, max_instructions = task.flash_bytes, task.options.instructions or np.inf
        own_bytes = _SCALING_BYTES + task.class_bits * 3 / 8
        own_instructions = (
            instructions.PER_FEATURE + instructions.hyperplanes_instructions(task.class_bits, 100, 1, 2) / 100
        )
        work, needs = superset.work
        work_prices = np.array([each.flash_bytes / flash + each.instructions / max_instructions for each in work])
        return Prices(own_bytes / flash + own_instructions / max_instructions, work_prices, needs)
