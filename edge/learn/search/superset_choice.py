"""Choosing a superset, by the cross-validated error of kernel ridge regression on the features selected from each."""

import numpy as np

from bitfleet._edge.arrays import Floats
from bitfleet._edge.cost.instructions import feature_instructions, sampling_instructions
from bitfleet._edge.kernels.parallel import parallel_map
from bitfleet._edge.learn.calibration import brier_at_best_temperature
from bitfleet._edge.learn.class_balance import balanced_sample
from bitfleet._edge.learn.encoder import front_ends
from bitfleet._edge.learn.encoder.candidates import Candidate, spectrum_penalty
from bitfleet._edge.learn.encoder.supersets import Superset
from bitfleet._edge.learn.kernel_ridge import kernel_probabilities
from bitfleet._edge.learn.search.selection import Selector
from bitfleet._edge.learn.search.space import initial_hyperparameters

_MAX_ROWS = 1400
_KERNEL = 0.4, 0.1
_MIN_ROWS_FOR_A_TIE = 300
_TIE_ERROR = 0.003  # as a Brier score: about a fifth of a point of accuracy
_CLEARLY_CHEAPER = 0.8  # as a share of the instructions


def shortlist(selector: Selector, supersets: list[Superset]) -> list[Candidate]:
    """The best superset and perhaps a runner-up. Without a limit on instructions, a clearly cheaper one wins a tie."""
    task = selector.task
    if len(supersets) == 1 or not len(task.split):
        return [supersets[0]]
    errors, costs = zip(*parallel_map(lambda superset: _trial(selector, superset), supersets), strict=True)
    best, *others = front_ends.shortlist(list(errors))
    if task.options.instructions is None and len(errors[0]) >= _MIN_ROWS_FOR_A_TIE:
        lowest = min(each.mean() for each in errors)
        tied = [index for index, each in enumerate(errors) if each.mean() <= lowest + _TIE_ERROR]
        if costs[cheapest := min(tied, key=costs.__getitem__)] < _CLEARLY_CHEAPER * costs[best]:
            # The search goes back to the best if the real models do not tie.
            return [supersets[cheapest], supersets[best]]
    return [supersets[index] for index in (best, *others)]


def _trial(selector: Selector, superset: Superset) -> tuple[Floats, float]:
    """The error on each held-out row, and the instructions that the selected features take."""
    task, split = selector.task, selector.task.split
    params = initial_hyperparameters(task, [superset])
    subsample = balanced_sample(task.labels[superset.rows], _MAX_ROWS, task.options.seed)
    rows, logits, truth, costs = superset.rows[subsample], [], [], []
    for fold in range(len(split)):
        inputs, candidate = selector.row_inputs(params, split.training(fold))
        costs.append(sampling_instructions(candidate.encoder) + feature_instructions(candidate.encoder))
        training, held_out = subsample[split.training(fold)[rows]], subsample[split.held_out(fold)[rows]]
        if len(training) and len(held_out):
            examples = inputs[training], task.labels[superset.rows[training]], len(task.classes)
            logits.append(np.log(kernel_probabilities(*examples, inputs[held_out], _KERNEL) + 1e-30))
            truth.append(task.labels[superset.rows[held_out]])
    errors = brier_at_best_temperature(np.vstack(logits), np.concatenate(truth)) if truth else np.zeros(1)
    penalty = 0.0 if task.options.budgeted else spectrum_penalty(superset.encoder)
    return errors + penalty, float(np.mean(costs))
