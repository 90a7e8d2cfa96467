"""Hyperparameter search by coordinate-wise hill climbing.

It starts from a heuristic guess and varies one hyperparameter at a time. A change is kept only if it significantly
lowers the Brier score on held-out rows.
"""

from collections.abc import Callable

import numpy as np

from bitfleet._edge.arrays import Floats
from bitfleet._edge.kernels.parallel import parallel_map
from bitfleet._edge.learn.calibration import brier_at_best_temperature
from bitfleet._edge.learn.class_balance import class_weights
from bitfleet._edge.learn.encoder.candidates import Candidate
from bitfleet._edge.learn.search import space
from bitfleet._edge.learn.search.task import Hyperparameters
from bitfleet._edge.learn.search.trainer import Trainer
from bitfleet._edge.learn.tables.shape import Shape
from bitfleet._edge.learn.tables.tuned import Augmentation
from bitfleet._edge.learn.validation import significantly_lower

_SEARCH_SECONDS = 30  # on one core, for all trials together
_TYPICAL_TRIALS = 24
_ENOUGH_HELD_OUT_ROWS = 3000  # beyond this, further folds add little
_MIN_ROWS_TO_TRUST_DEFAULT_BITS = 1000  # fewer held-out rows cannot show that 64 bits are enough
_MAX_ERROR_RATIO = 0.98  # a change must lower the error to this fraction of the best so far
_MORE_BITS_PENALTY = 0.015  # added to the Brier score for doubling the bits on air: about a point of accuracy
_MAX_ROW_WEIGHT = 3  # without a cap, a few rows of a rare class would outweigh all the others
_NEGLIGIBLE_ERROR, _SMALL_ERROR = 1e-4, 0.02  # as Brier scores


def search(trainer: Trainer, candidates: list[Candidate], advance: Callable[[float], None]) -> Hyperparameters:
    """The best hyperparameters found. `advance` is called with each further fraction of the search that is done."""
    task = trainer.task
    best, split = space.initial_hyperparameters(task, candidates), task.split
    cumulative_rows = np.cumsum([split.held_out(fold).sum() for fold in range(len(split))])
    folds = range(min(len(split), int(np.searchsorted(cumulative_rows, _ENOUGH_HELD_OUT_ROWS)) + 1))
    if not folds:
        return best
    # All trials get the same number of samples. With the same time instead, the cheapest would always look best.
    n_samples = trainer.sample_count(best, _SEARCH_SECONDS / _TYPICAL_TRIALS / len(folds))
    held_out = np.concatenate([np.flatnonzero(split.held_out(fold)) for fold in folds])
    labels, weights = task.labels[held_out], np.minimum(class_weights(task.labels)[held_out], _MAX_ROW_WEIGHT)
    # Hyperparameters that the budget reduces to the same shape are one trial.
    trial_errors: dict[tuple[Candidate, Shape, Augmentation], Floats] = {}

    def held_out_logits(job: tuple[Hyperparameters, int]) -> Floats:
        params, fold = job
        _, tables, codes = trainer.train(params, split.training(fold), n_samples, lambda share: advance(0))
        return tables.scores(codes[split.held_out(fold)]) * tables.scale

    def errors_of(*all_params: Hyperparameters) -> list[Floats]:
        """For each set of hyperparameters, the error on each held-out row. New trials are trained in parallel."""
        keys = [(params.candidate, trainer.shape(params), params.augmentation) for params in all_params]
        untried = {key: params for key, params in zip(keys, all_params, strict=True) if key not in trial_errors}
        fold_logits = parallel_map(held_out_logits, [(params, fold) for params in untried.values() for fold in folds])
        for i, key in enumerate(untried):
            logits = np.vstack(fold_logits[i * len(folds) :][: len(folds)])
            trial_errors[key] = brier_at_best_temperature(logits, labels, weights / weights.mean())
        return [trial_errors[key] for key in keys]

    # With no budget and too few rows to judge by, take more bits unless 64 already do nearly perfectly.
    if (
        task.agnostic_bits
        and task.learns_hyperplanes(best.candidate)
        and len(held_out) < _MIN_ROWS_TO_TRUST_DEFAULT_BITS
        and errors_of(best)[0].mean() > _SMALL_ERROR
    ):
        best = space.with_ample_bits(task, best)
    moves = list(space.moves(task, candidates, len(held_out)))
    for move in moves:
        for _ in range(3):  # a move that helps is repeated, up to twice
            neighbours, out_of_trials = move(best), len(trial_errors) > 1.5 * _TYPICAL_TRIALS
            if not neighbours or out_of_trials or errors_of(best)[0].mean() < _NEGLIGIBLE_ERROR:
                break
            best_errors, *neighbour_errors = errors_of(best, *neighbours)
            winner = int(np.mean(neighbour_errors, axis=1).argmin())
            penalty = _MORE_BITS_PENALTY * (neighbours[winner].bits > best.bits)
            if not significantly_lower(neighbour_errors[winner] + penalty, best_errors, _MAX_ERROR_RATIO):
                break
            best = neighbours[winner]
        advance(1 / len(moves))
    return best
