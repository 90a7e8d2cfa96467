"""Hyperparameter search by coordinate-wise hill climbing.

It starts from a heuristic guess and varies one hyperparameter at a time. A change is kept only if it significantly
lowers the Brier score on held-out rows.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import softmax

from bitfleet._edge.arrays import Floats, Ints
from bitfleet._edge.kernels.parallel import parallel_map
from bitfleet._edge.learn.encoder.candidates import Candidate
from bitfleet._edge.learn.search import teacher
from bitfleet._edge.learn.search.budget import fitted_shape
from bitfleet._edge.learn.search.effort import sample_count, time_factor
from bitfleet._edge.learn.search.task import Hyperparameters, TrainingTask
from bitfleet._edge.learn.search.trainer import Trainer
from bitfleet._edge.learn.tables.shape import Shape
from bitfleet._edge.learn.tables.tuned import Augmentation
from bitfleet._edge.learn.validation import class_weights, significantly_lower

_SEARCH_SECONDS = 30  # on one core, for all trials together
_TYPICAL_TRIALS = 24
_ENOUGH_HELD_OUT_ROWS = 3000  # beyond this, further folds add little
_MIN_ROWS_FOR_FULL_SEARCH = 150  # with fewer held-out rows, most comparisons would be decided by chance
_MIN_ROWS_TO_TRUST_DEFAULT_BITS = 1000  # fewer held-out rows cannot show that 64 bits are enough
_MAX_ERROR_RATIO = 0.98  # a change must lower the error to this fraction of the best so far
_MORE_BITS_PENALTY = 0.015  # added to the Brier score for doubling the bits on air: about a point of accuracy
_MAX_ROW_WEIGHT = 3  # without a cap, a few rows of a rare class would outweigh all the others
_NEGLIGIBLE_ERROR, _SMALL_ERROR = 1e-4, 0.02  # as Brier scores
_LOGIT_FACTORS = 0.2, 0.35, 0.5, 0.7, 1, 1.4, 2  # the inverse temperatures at which a trial is scored

# Light augmentation suits classes that sharp rules separate, and heavy augmentation suits many noisy features.
_LIGHT = Augmentation(noise=0.002, surrogate_width=0.01)
_MODERATE = Augmentation(noise=0.15, surrogate_width=0.15)
_HEAVY = Augmentation(noise=0.4, within_class_noise=0.5, surrogate_width=0.4)
_DISTILLED = Augmentation(noise=0.05, surrogate_width=0.2, distilled=True)

Move = Callable[[Hyperparameters], list[Hyperparameters]]
"""Given the best hyperparameters so far, it returns their neighbours along one coordinate."""


def initial_hyperparameters(task: TrainingTask, candidates: list[Candidate]) -> Hyperparameters:
    """A heuristic starting point, from the size of the data and the budget."""
    options, n_classes, candidate = task.options, len(task.classes), candidates[0]
    if not task.learns_hyperplanes(candidate):
        return Hyperparameters(candidate, candidate.encoder.bits, augmentation=Augmentation(noise=0.3))
    augmentation = _DISTILLED if len(task.labels) <= teacher.MAX_ROWS else _HEAVY
    if task.selects_features:
        return Hyperparameters(
            candidate,
            task.class_bits + task.agnostic_bits,
            weight_bits=3,
            hyperplanes_share=0.8,
            cell_bits=3 if n_classes <= 8 else 2,
            augmentation=augmentation,
        )
    bits, weight_bits = options.bits or (64 if n_classes <= 16 else 128), 4
    if options.flash_bytes is not None:
        bits_per_hyperplane = Hyperparameters.hyperplanes_share * 8 * options.flash_bytes / bits
        if candidate.encoder.signal.window == 1:  # take the least pooling of columns that leaves 2.5 bits a weight
            fitting = (pooled for pooled in candidates if bits_per_hyperplane > 2.5 * pooled.encoder.n_features)
            candidate = next(fitting, candidates[-1])
        weight_bits = int(np.clip(bits_per_hyperplane / candidate.encoder.n_features + 0.7, 2, 5))
    without_teacher = _HEAVY if candidate.encoder.n_features > 48 else _MODERATE
    augmentation = _DISTILLED if len(task.labels) <= teacher.MAX_ROWS else without_teacher
    return Hyperparameters(
        candidate, bits, weight_bits, cell_bits=3 if n_classes <= 8 else 2, augmentation=augmentation
    )


def _moves(task: TrainingTask, candidates: list[Candidate], n_held_out: int) -> Iterator[Move]:
    """The moves that apply to this task, in the order in which they are tried."""

    def vary(field: str, *values: Any) -> Move:
        return lambda best: [replace(best, **{field: value}) for value in values]

    def vary_augmentation(field: str, values_around: Callable[[float], list[Any]]) -> Move:
        return lambda best: [
            replace(best, augmentation=replace(best.augmentation, **{field: value}))
            for value in values_around(getattr(best.augmentation, field))
            if not best.augmentation.distilled
        ]

    def vary_hyperplane_size(best: Hyperparameters) -> list[Hyperparameters]:
        """Trade among the precision of the weights, their sparsity, and the number of hyperplanes."""
        finer, coarser = min(best.weight_bits + 1, 6), max(best.weight_bits - 1, 1)
        sparse = replace(best, density=0.35, weight_bits=finer)
        fewer_bits = replace(best, bits=max(best.bits * 2 // 3, 1))
        return [*vary("weight_bits", finer, coarser)(best), sparse, fewer_bits]

    learns_hyperplanes, flash = task.learns_hyperplanes(candidates[0]), task.options.flash_bytes
    vary_noise = vary_augmentation("noise", lambda current: [current / 2, current * 1.6])
    if n_held_out < _MIN_ROWS_FOR_FULL_SEARCH:
        yield vary_noise
        return
    if learns_hyperplanes:
        yield lambda best: [
            *vary("augmentation", _LIGHT, _MODERATE, _HEAVY)(best),
            replace(best, augmentation=_LIGHT, stump_share=1.0),
        ]
        yield vary("stump_share", 0.5)
    yield vary_noise
    yield lambda best: [] if best.augmentation.distilled else vary("candidate", *candidates)(best)
    if learns_hyperplanes:
        yield vary_augmentation("within_class_noise", lambda current: [0.0, 0.8] if current else [0.3])
        yield vary_augmentation("surrogate_width", lambda current: [current / 3, min(current * 2, 1.0)])
    if learns_hyperplanes and task.options.bits is None:
        yield lambda best: [replace(best, bits=min(2 * best.bits, 256))]
    if flash is not None and learns_hyperplanes:
        yield vary("hyperplanes_share", 0.4, 0.7)
        yield vary_hyperplane_size
    if flash is not None:
        yield vary("cell_bits", 2, 3, 4)
    yield vary("width", 3, 5)


def search(trainer: Trainer, candidates: list[Candidate], advance: Callable[[float], None]) -> Hyperparameters:
    """The best hyperparameters found. `advance` is called with each further fraction of the search that is done."""
    task = trainer.task
    best, split = initial_hyperparameters(task, candidates), task.split
    cumulative_rows = np.cumsum([split.held_out(fold).sum() for fold in range(len(split))])
    folds = range(min(len(split), int(np.searchsorted(cumulative_rows, _ENOUGH_HELD_OUT_ROWS)) + 1))
    if not folds:
        return best
    # All trials get the same limit on samples. With the same time instead, the cheapest would always look best.
    max_samples = sample_count(task, best, time_factor(candidates[0]) * _SEARCH_SECONDS / _TYPICAL_TRIALS / len(folds))
    held_out = np.concatenate([np.flatnonzero(split.held_out(fold)) for fold in folds])
    labels, weights = task.labels[held_out], np.minimum(class_weights(task.labels)[held_out], _MAX_ROW_WEIGHT)
    # Hyperparameters that the budget reduces to the same shape are one trial.
    trial_errors: dict[tuple[Candidate, Shape, Augmentation], Floats] = {}

    def held_out_logits(job: tuple[Hyperparameters, int]) -> Floats:
        params, fold = job
        n_samples = min(max_samples, sample_count(task, params))
        _, tables, codes = trainer.train(params, split.training(fold), n_samples, lambda share: advance(0))
        return tables.scores(codes[split.held_out(fold)]) * tables.scale

    def errors_of(*all_params: Hyperparameters) -> list[Floats]:
        """For each set of hyperparameters, the error on each held-out row. New trials are trained in parallel."""
        keys = [(params.candidate, fitted_shape(task, params), params.augmentation) for params in all_params]
        untried = {key: params for key, params in zip(keys, all_params, strict=True) if key not in trial_errors}
        fold_logits = parallel_map(held_out_logits, [(params, fold) for params in untried.values() for fold in folds])
        for i, key in enumerate(untried):
            logits = np.vstack(fold_logits[i * len(folds) :][: len(folds)])
            trial_errors[key] = _brier_at_best_temperature(logits, labels, weights / weights.mean())
        return [trial_errors[key] for key in keys]

    # With no budget and too few rows to judge by, take 128 bits unless 64 already do nearly perfectly.
    if (
        task.agnostic_bits
        and task.learns_hyperplanes(best.candidate)
        and len(held_out) < _MIN_ROWS_TO_TRUST_DEFAULT_BITS
        and 16 * best.candidate.encoder.n_features > 128  # otherwise the features themselves would be no longer
        and errors_of(best)[0].mean() > _SMALL_ERROR
    ):
        best = replace(best, bits=128)
    moves = list(_moves(task, candidates, len(held_out)))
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


def _brier_at_best_temperature(logits: Floats, labels: Ints, weights: Floats) -> Floats:
    """Each row's weighted Brier score, after temperature scaling, so that poor calibration costs a trial nothing."""
    by_factor = (weights * teacher.brier(softmax(logits * factor, axis=1), labels) for factor in _LOGIT_FACTORS)
    return min(by_factor, key=lambda errors: errors.mean())
