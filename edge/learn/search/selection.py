"""Selecting a model's features from a pool, as many as its budget allows, and comparing pools.

Features are always selected on the rows that a model is trained on. With thousands to choose from, selecting them on
all rows would make any cross-validation look good.
"""

from bisect import bisect_left
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from bitfleet._edge.arrays import Flags, Floats, Ints
from bitfleet._edge.cost import instructions
from bitfleet._edge.inference.blocks import Bands
from bitfleet._edge.kernels.parallel import parallel_map
from bitfleet._edge.learn.encoder import front_ends
from bitfleet._edge.learn.encoder.candidates import NO_SPECTRUM_PENALTY, Candidate
from bitfleet._edge.learn.encoder.elimination import Prices, rank
from bitfleet._edge.learn.encoder.pools import LIMIT, Pool, equalising_factors
from bitfleet._edge.learn.encoder.scaling import FEATURE_STD
from bitfleet._edge.learn.kernel_ridge import kernel_probabilities
from bitfleet._edge.learn.search import budget
from bitfleet._edge.learn.search.task import Hyperparameters, TrainingTask
from bitfleet._edge.learn.validation import balanced_sample, brier, class_means

_MAX_FEATURES = 288
_MAX_AGNOSTIC_FEATURES = 104
_SCALING_BYTES = 2  # of a feature
_VARIANCE_FLOOR = 0.05  # added to a feature's within-class variance, as a share of its whole variance
_MAX_PRIOR = 1.5  # the other blocks have far fewer features than the filters, so each of theirs counts for more
_COMPARISON_ROWS = 1400
_MIN_ROWS_FOR_A_TIE, _TIE_ERROR, _CLEARLY_CHEAPER = 150, 0.002, 0.6


class _Ranking(NamedTuple):
    order: Ints
    """The features, the best first."""
    n_fixed: int
    """How many of the first must be kept for the class-agnostic bits."""
    spreads: Floats
    """Each feature's standard deviation within a class. A model's features are scaled to make these equal."""


@dataclass(frozen=True)
class Selector:
    """Selects features for the models of one task. It caches the rankings, which trials on the same rows share."""

    task: TrainingTask
    _rankings: dict[tuple[Pool, bytes], _Ranking] = field(default_factory=dict)
    _selections: dict[tuple[Pool, bytes, bytes], Candidate] = field(default_factory=dict)

    def select(self, params: Hyperparameters, rows: Flags) -> Hyperparameters:
        """The hyperparameters with their pool, if they have one, replaced by the features selected on these rows."""
        pool = params.candidate
        if not isinstance(pool, Pool):
            return params
        used, spreads = self._selection(pool, params, rows)
        key = pool, rows.tobytes(), used.tobytes()
        return replace(params, candidate=self._selections.setdefault(key, pool.subset(used, spreads)))

    def shortlist(self, pools: list[Pool], initial: Hyperparameters) -> list[Pool]:
        """The best pool and perhaps a runner-up, by the cross-validated error of kernel ridge regression."""
        task = self.task
        if len(pools) == 1 or not len(task.split):
            return pools[:1]
        folds = range(len(task.split))
        outcomes = parallel_map(
            lambda job: self._trial(*job, initial), [(pool, fold) for pool in pools for fold in folds]
        )
        errors, costs = [], []
        for number, pool in enumerate(pools):
            fold_errors, fold_costs = zip(*outcomes[number * len(folds) :][: len(folds)], strict=True)
            lacks_spectrum = task.agnostic_bits and not pool.encoder.front_end.config.block(Bands).edges
            errors.append(np.concatenate(fold_errors) + NO_SPECTRUM_PENALTY * bool(lacks_spectrum))
            costs.append(np.mean(fold_costs))
        self.__dict__["debug"] = [(round(float(e.mean()), 3), int(c / 1000)) for e, c in zip(errors, costs)]
        best, *others = front_ends.shortlist(errors)
        if task.options.instructions is None and len(errors[0]) >= _MIN_ROWS_FOR_A_TIE:
            tied = [index for index, each in enumerate(errors) if each.mean() <= errors[best].mean() + _TIE_ERROR]
            if costs[cheapest := min(tied, key=costs.__getitem__)] < _CLEARLY_CHEAPER * costs[best]:
                return [pools[cheapest]]
        return [pools[index] for index in (best, *others)]

    def _trial(self, pool: Pool, fold: int, initial: Hyperparameters) -> tuple[Floats, float]:
        """The error on each held-out row of one fold, and the instructions that the selected features take."""
        task, split = self.task, self.task.split
        used, spreads = self._selection(pool, replace(initial, candidate=pool), split.training(fold))
        subsample = balanced_sample(task.labels[pool.rows], _COMPARISON_ROWS, task.options.seed)
        rows = pool.rows[subsample]
        inputs = _inputs(pool.row_features[subsample][:, used], None if spreads is None else spreads[used])
        training, held_out, labels = split.training(fold)[rows], split.held_out(fold)[rows], task.labels[rows]
        errors = np.empty(0, np.float32)
        if training.any() and held_out.any():
            arguments = inputs[training], labels[training], len(task.classes), inputs[held_out]
            errors = brier(kernel_probabilities(*arguments, (0.4, 0.1)), labels[held_out])
        encoder = pool.subset(used).encoder
        return errors, instructions.sampling_instructions(encoder) + instructions.feature_instructions(encoder)

    def _selection(self, pool: Pool, params: Hyperparameters, rows: Flags) -> tuple[Flags, Floats | None]:
        """The arguments of `Pool.subset` for the most features that fit, from the top of the ranking."""
        if (key := (pool, rows.tobytes())) not in self._rankings:
            self._rankings[key] = self._ranking(pool, rows)
        order, n_fixed, spreads = self._rankings[key]

        def first(count: int) -> Flags:
            return np.isin(np.arange(pool.encoder.n_features), order[:count])

        def is_too_many(count: int) -> bool:
            return not budget.fits(self.task, replace(params, candidate=pool.subset(first(count), spreads)))

        counts = range(max(n_fixed, 1), min(len(order), _MAX_FEATURES) + 1)
        if fitting := bisect_left(counts, True, key=is_too_many):
            return first(counts[fitting - 1]), spreads
        # Not even one feature fits with this many bits, so the bits will give way.
        fewest = first(counts[0])
        if n_fixed or budget.is_affordable(self.task, pool.subset(fewest, spreads)):
            return fewest, spreads
        return pool.cheapest, None

    def _ranking(self, pool: Pool, rows: Flags) -> _Ranking:
        task, n_features, n_general = self.task, pool.encoder.n_features, pool.n_general_features
        features, labels = pool.row_features[rows[pool.rows]], task.labels[pool.rows][rows[pool.rows]]
        inputs = features / np.float32(FEATURE_STD)
        spreads = np.sqrt((inputs - class_means(inputs, labels)[labels]).var(axis=0) + _VARIANCE_FLOOR)
        is_filter, nothing = np.arange(n_features) >= n_general, np.zeros(n_features, np.bool_)
        prior = np.clip(0.5 * np.sqrt((n_features - n_general) / n_general), 1, _MAX_PRIOR)
        factors = equalising_factors(np.sqrt(spreads)) * np.where(is_filter, 1, prior)
        inputs = inputs.clip(-LIMIT, LIMIT) * factors.astype(np.float32)
        prices = self._prices(pool)
        if not task.agnostic_bits:
            return _Ranking(rank(inputs, labels, prices, ~nothing, nothing), 0, spreads)
        general = rank(inputs, labels, prices, ~is_filter, nothing)[:_MAX_AGNOSTIC_FEATURES]
        filters = rank(inputs, labels, prices, is_filter, np.isin(np.arange(n_features), general))
        return _Ranking(np.concatenate([general, filters]), len(general), spreads)

    def _prices(self, pool: Pool) -> Prices:
        task = self.task
        flash, max_instructions = task.flash_bytes, task.options.instructions or np.inf
        own_bytes = _SCALING_BYTES + task.class_bits * 3 / 8
        own_instructions = (
            instructions.PER_FEATURE + instructions.hyperplanes_instructions(task.class_bits, 100, 1, 2) / 100
        )
        work, needs = pool.work
        work_prices = np.array([each.flash_bytes / flash + each.instructions / max_instructions for each in work])
        return Prices(own_bytes / flash + own_instructions / max_instructions, work_prices, needs)


def _inputs(features: Ints, spreads: Floats | None) -> Floats:
    """A pool's features as a model that has selected them sees them."""
    factors = np.ones(1) if spreads is None else equalising_factors(spreads)
    inputs: Floats = (features * (factors / FEATURE_STD).astype(np.float32)).clip(-LIMIT, LIMIT)
    return inputs
