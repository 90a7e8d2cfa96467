"""The space that the search explores: where it starts, and the moves that it can make from a point."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from bitfleet._edge.learn.encoder.candidates import Candidate
from bitfleet._edge.learn.search.task import Hyperparameters, TrainingTask
from bitfleet._edge.learn.tables.tuned import Augmentation

_FEW_ROWS = 2500
_FIXED_BITS = 20  # about what a hyperplane takes besides its weights
_MIN_ROWS_FOR_FULL_SEARCH = 150  # with fewer held-out rows, most comparisons would be decided by chance
_MAX_DEFAULT_BITS = 128
_SMALL_FLASH_BYTES = 4096

# Light augmentation suits classes that sharp rules separate, and heavy augmentation suits many noisy features.
_LIGHT = Augmentation(noise=0.002, surrogate_width=0.01)
_MODERATE = Augmentation(noise=0.15, surrogate_width=0.15)
_HEAVY = Augmentation(noise=0.4, within_class_noise=0.5, surrogate_width=0.4)
_FOR_FEW_ROWS = Augmentation(noise=0.2, within_class_noise=0.5, surrogate_width=0.3)
_FOR_SELECTED_FEATURES = Augmentation(noise=1.0, within_class_noise=0.7, surrogate_width=0.4)

Move = Callable[[Hyperparameters], list[Hyperparameters]]
"""Given the best hyperparameters so far, it returns their neighbours along one coordinate."""


def initial_hyperparameters(task: TrainingTask, candidates: list[Candidate]) -> Hyperparameters:
    """A heuristic starting point, from the size of the data and the budget."""
    options, n_classes, candidate = task.options, len(task.classes), candidates[0]
    if not task.learns_hyperplanes(candidate):
        return Hyperparameters(candidate, candidate.encoder.bits, augmentation=Augmentation(noise=0.3))
    if task.selects_features:
        return _for_selected_features(task, candidate)
    bits, weight_bits = options.bits or (64 if n_classes <= 16 else 128), 4
    if options.flash_bytes is not None:
        bits_per_hyperplane = Hyperparameters.hyperplanes_share * 8 * options.flash_bytes / bits
        if candidate.encoder.signal.window == 1:  # take the least pooling of columns that leaves 2.5 bits a weight
            fitting = (pooled for pooled in candidates if bits_per_hyperplane > 2.5 * pooled.encoder.n_features)
            candidate = next(fitting, candidates[-1])
        weight_bits = int(np.clip((bits_per_hyperplane - _FIXED_BITS) / candidate.encoder.n_features + 0.7, 2, 5))
    for_few_features = _FOR_FEW_ROWS if len(task.labels) <= _FEW_ROWS else _MODERATE
    augmentation = _HEAVY if candidate.encoder.n_features > 48 else for_few_features
    return Hyperparameters(
        candidate, bits, weight_bits, cell_bits=3 if n_classes <= 8 else 2, augmentation=augmentation
    )


def _for_selected_features(task: TrainingTask, superset: Candidate) -> Hyperparameters:
    """Few hyperplanes with many features beat many with few, so the budget goes mostly on the features."""
    flash = task.flash_bytes
    params = Hyperparameters(
        superset, 0, hyperplanes_share=0.8 if len(task.classes) <= 16 else 0.7, augmentation=_FOR_SELECTED_FEATURES
    )
    if flash < _SMALL_FLASH_BYTES:  # narrow tables are small, and wide ones are fewer and so quicker
        params = replace(params, width=2 if task.options.instructions is None else 4, cell_bits=3)
    else:
        params = replace(params, cell_bits=3 if len(task.classes) <= 8 else 2)
    if flash < _SMALL_FLASH_BYTES / 2 or task.options.limits_work:  # few features cannot average out so much noise
        params = replace(params, augmentation=replace(params.augmentation, noise=0.5, within_class_noise=0.5))
    return _with_class_bits(task, params, task.class_bits)


def _with_class_bits(task: TrainingTask, params: Hyperparameters, count: int) -> Hyperparameters:
    """So many hyperplanes of selected features. The more there are, the coarser their weights can be."""
    bits = min(max(count, 1) + task.agnostic_bits, task.options.bits or _MAX_DEFAULT_BITS)
    weight_bits = round(math.sqrt(task.flash_bytes) / (bits - task.agnostic_bits))
    return replace(params, bits=bits, weight_bits=min(max(weight_bits, 1), 4))


def with_ample_bits(task: TrainingTask, params: Hyperparameters) -> Hyperparameters:
    """The hyperparameters of a model that has no budget, with enough bits for a hard task."""
    if task.selects_features:
        return _with_class_bits(task, params, max(32, 16 * math.ceil(len(task.classes) / 2.5)))
    # More bits than this would be no shorter than the features themselves.
    return replace(params, bits=_MAX_DEFAULT_BITS) if 16 * params.candidate.encoder.n_features > 128 else params


def moves(task: TrainingTask, candidates: list[Candidate], n_held_out: int) -> Iterator[Move]:
    """The moves that apply to this task, in the order in which they are tried."""
    if task.selects_features:
        return _moves_for_selected_features(task, candidates) if n_held_out >= _MIN_ROWS_FOR_FULL_SEARCH else iter(())
    return _moves_for_given_features(task, candidates, n_held_out)


def _moves_for_selected_features(task: TrainingTask, supersets: list[Candidate]) -> Iterator[Move]:
    yield _vary("candidate", *supersets)
    yield _vary_noise
    if not task.options.budgeted:
        yield lambda best: [with_ample_bits(task, best)]
        return
    yield lambda best: [_with_class_bits(task, best, count) for count in (best.bits * 2, best.bits * 2 // 3)]
    yield _vary_weight_bits


def _moves_for_given_features(task: TrainingTask, candidates: list[Candidate], n_held_out: int) -> Iterator[Move]:
    learns_hyperplanes, flash = task.learns_hyperplanes(candidates[0]), task.options.flash_bytes
    if n_held_out < _MIN_ROWS_FOR_FULL_SEARCH:
        yield _vary_noise
        return
    if learns_hyperplanes:
        yield lambda best: [
            *_vary("augmentation", _LIGHT, _MODERATE, _HEAVY)(best),
            replace(best, augmentation=_LIGHT, stump_share=1.0),
        ]
        yield _vary("stump_share", 0.5)
    yield _vary_noise
    yield _vary("candidate", *candidates)
    if learns_hyperplanes:
        yield _vary_augmentation("within_class_noise", lambda current: [0.0, 0.8] if current else [0.3])
        yield _vary_augmentation("surrogate_width", lambda current: [current / 3, min(current * 2, 1.0)])
    if learns_hyperplanes and task.options.bits is None:
        yield lambda best: [replace(best, bits=min(2 * best.bits, 256))]
    if flash is not None and learns_hyperplanes:
        yield _vary("hyperplanes_share", 0.4, 0.7)
        yield _vary_hyperplane_size
    if flash is not None:
        yield _vary("cell_bits", 2, 3, 4)
    yield _vary("width", 3, 5)


def _vary(field: str, *values: Any) -> Move:
    return lambda best: [replace(best, **{field: value}) for value in values]


def _vary_augmentation(field: str, values_around: Callable[[float], list[Any]]) -> Move:
    return lambda best: [
        replace(best, augmentation=replace(best.augmentation, **{field: value}))
        for value in values_around(getattr(best.augmentation, field))
    ]


_vary_noise = _vary_augmentation("noise", lambda current: [current / 2, current * 1.6])


def _vary_weight_bits(best: Hyperparameters) -> list[Hyperparameters]:
    return _vary("weight_bits", min(best.weight_bits + 1, 6), max(best.weight_bits - 1, 1))(best)


def _vary_hyperplane_size(best: Hyperparameters) -> list[Hyperparameters]:
    """Trade among the precision of the weights, their sparsity, and the number of hyperplanes."""
    finer, coarser = _vary_weight_bits(best)
    return [finer, coarser, replace(finer, density=0.35), replace(best, bits=max(best.bits * 2 // 3, 1))]
