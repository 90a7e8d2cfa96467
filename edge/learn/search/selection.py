"""Selecting a model's features from a pool, as many as its budget allows, and comparing pools.

Features are always selected on the rows that a model is trained on. With thousands to choose from, selecting them on
all rows would make any cross-validation look good.
"""

import os
from bisect import bisect_left
from dataclasses import dataclass, field, replace

import numpy as np

from bitfleet._edge.arrays import Flags, Floats, Ints
from bitfleet._edge.cost import instructions
from bitfleet._edge.inference.blocks import Bands
from bitfleet._edge.kernels.parallel import parallel_map
from bitfleet._edge.learn.encoder import front_ends
from bitfleet._edge.learn.encoder.candidates import NO_SPECTRUM_PENALTY, Candidate
from bitfleet._edge.learn.encoder.elimination import Prices, rank
from bitfleet._edge.learn.encoder.pools import Pool
from bitfleet._edge.learn.encoder.scaling import FEATURE_STD
from bitfleet._edge.learn.search import budget, teacher
from bitfleet._edge.learn.search.task import Hyperparameters, TrainingTask
from bitfleet._edge.learn.validation import balanced_sample

_MAX_FEATURES = 384
_MAX_AGNOSTIC_FEATURES = 104
_SCALING_BYTES = 2  # of a feature
_AMPLE_INSTRUCTIONS = float(
    os.environ.get("AMPLE", 4e6)
)  # stands in for a budget, so that of two equally good features the cheaper is kept
_MAX_PRIOR = 1.5  # the other blocks have far fewer features than the filters, so each of theirs counts for more
_COMPARISON_ROWS = 1400
_MIN_ROWS_FOR_A_TIE, _TIE_ERROR, _CLEARLY_CHEAPER = 150, 0.002, 0.6


@dataclass(frozen=True)
class Selector:
    """Selects features for the models of one task. It caches the rankings, which trials on the same rows share."""

    task: TrainingTask
    _rankings: dict[tuple[Pool, bytes], tuple[Ints, int]] = field(default_factory=dict)
    _selections: dict[tuple[Pool, bytes], Candidate] = field(default_factory=dict)

    def select(self, params: Hyperparameters, rows: Flags) -> Hyperparameters:
        """The hyperparameters with their pool, if they have one, replaced by the features selected on these rows."""
        pool = params.candidate
        if not isinstance(pool, Pool):
            return params
        used = self._used(pool, params, rows)
        return replace(params, candidate=self._selections.setdefault((pool, used.tobytes()), pool.subset(used)))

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
        if os.environ.get("DEBUG"):
            print([(round(e.mean(), 3), int(c / 1000)) for e, c in zip(errors, costs)])
        best, *others = front_ends.shortlist(errors)
        if task.options.instructions is None and len(errors[0]) >= _MIN_ROWS_FOR_A_TIE:
            tied = [index for index, each in enumerate(errors) if each.mean() <= errors[best].mean() + _TIE_ERROR]
            if costs[cheapest := min(tied, key=costs.__getitem__)] < _CLEARLY_CHEAPER * costs[best]:
                return [pools[cheapest]]
        return [pools[index] for index in (best, *others)]

    def _trial(self, pool: Pool, fold: int, initial: Hyperparameters) -> tuple[Floats, float]:
        """The error on each held-out row of one fold, and the instructions that the selected features take."""
        task, split = self.task, self.task.split
        used = self._used(pool, replace(initial, candidate=pool), split.training(fold))
        subsample = balanced_sample(task.labels[pool.rows], _COMPARISON_ROWS, task.options.seed)
        rows, inputs = pool.rows[subsample], pool.row_features[subsample][:, used] / np.float32(FEATURE_STD)
        training, held_out, labels = split.training(fold)[rows], split.held_out(fold)[rows], task.labels[rows]
        errors = np.empty(0, np.float32)
        if training.any() and held_out.any():
            arguments = inputs[training], labels[training], len(task.classes), inputs[held_out]
            errors = teacher.brier(teacher.kernel_probabilities(*arguments, (0.4, 0.1)), labels[held_out])
        encoder = pool.subset(used).encoder
        return errors, instructions.sampling_instructions(encoder) + instructions.feature_instructions(encoder)

    def _used(self, pool: Pool, params: Hyperparameters, rows: Flags) -> Flags:
        """The most features that fit, from the top of the ranking."""
        if (key := (pool, rows.tobytes())) not in self._rankings:
            self._rankings[key] = self._ranking(pool, rows)
        order, n_fixed = self._rankings[key]

        def first(count: int) -> Flags:
            return np.isin(np.arange(pool.encoder.n_features), order[:count])

        def is_too_many(count: int) -> bool:
            return not budget.fits(self.task, replace(params, candidate=pool.subset(first(count))))

        counts = range(max(n_fixed, 1), min(len(order), _MAX_FEATURES) + 1)
        if fitting := bisect_left(counts, True, key=is_too_many):
            return first(counts[fitting - 1])
        # Not even one feature fits with this many bits, so the bits will give way.
        fewest = first(counts[0])
        return fewest if n_fixed or budget.is_affordable(self.task, pool.subset(fewest)) else pool.cheapest

    def _ranking(self, pool: Pool, rows: Flags) -> tuple[Ints, int]:
        """The features, the best first, and how many of the first must be kept for the class-agnostic bits."""
        task, subsample = self.task, rows[pool.rows]
        n_features, n_others = pool.encoder.n_features, pool.n_general_features
        is_filter = np.arange(n_features) >= n_others
        prior = np.clip(0.5 * np.sqrt((n_features - n_others) / n_others), 1, _MAX_PRIOR)
        inputs = pool.row_features[subsample] * (np.where(is_filter, 1, prior) / FEATURE_STD).astype(np.float32)
        labels, prices, nothing = task.labels[pool.rows][subsample], self._prices(pool), np.zeros(n_features, np.bool_)
        if not task.agnostic_bits:
            return rank(inputs.clip(-6, 6), labels, prices, ~nothing, nothing), 0
        others = rank(inputs.clip(-6, 6), labels, prices, ~is_filter, nothing)[:_MAX_AGNOSTIC_FEATURES]
        fixed = np.isin(np.arange(n_features), others)
        return np.concatenate([others, rank(inputs.clip(-6, 6), labels, prices, is_filter, fixed)]), len(others)

    def _prices(self, pool: Pool) -> Prices:
        task = self.task
        flash, max_instructions = task.flash_bytes or np.inf, task.options.instructions or _AMPLE_INSTRUCTIONS
        own_bytes = _SCALING_BYTES + task.class_bits * 3 / 8
        own_instructions = (
            instructions.PER_FEATURE + instructions.hyperplanes_instructions(task.class_bits, 100, 1) / 100
        )
        work, needs = pool.work
        work_prices = np.array([each.flash_bytes / flash + each.instructions / max_instructions for each in work])
        return Prices(own_bytes / flash + own_instructions / max_instructions, work_prices, needs)
