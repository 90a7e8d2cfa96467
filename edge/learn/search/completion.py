"""Completing a trained encoder with the parts that its classifier does not need: projections and a sensor check."""

import math
from dataclasses import replace

import numpy as np

from bitfleet._edge.arrays import Codes, Features, Flags, Samples
from bitfleet._edge.blob import sizes
from bitfleet._edge.cost import instructions
from bitfleet._edge.inference import projections
from bitfleet._edge.inference.blocks import Octaves
from bitfleet._edge.inference.encoder import Encoder
from bitfleet._edge.inference.sensor_check import DETECTED, max_fault
from bitfleet._edge.inference.tables import MAX_CLASSES
from bitfleet._edge.learn.class_balance import balanced_sample
from bitfleet._edge.learn.encoder.candidates import Candidate
from bitfleet._edge.learn.encoder.projections import fit_projections
from bitfleet._edge.learn.encoder.random_filters import MIN_WINDOW
from bitfleet._edge.learn.encoder.sensor_check import CheckPlan, fit_sensor_check
from bitfleet._edge.learn.encoder.simulated_faults import axis_swaps, with_swapped_axes
from bitfleet._edge.learn.options import Options
from bitfleet._edge.learn.search.task import TrainingTask

_TERMS = 12, 8, 0  # of each detector, in order of preference
_MAX_DETECTORS_SHARE, _MAX_CHECK_SHARE = 0.045, 0.1  # of a budget of flash or instructions
_MAX_BITS_SHARE = 0.25
_TYPICAL_FEATURES = 200
_SWAPPED_WINDOWS = 900


def plan_sensor_check(options: Options, window: int, n_channels: int, n_classes: int) -> CheckPlan | None:
    """The best check that takes only a small share of each budget, if there is one."""
    if options.no_sensor_check or options.sensing != "learned" or options.landmarks or window < MIN_WINDOW:
        return None

    def is_cheap(terms: int) -> bool:
        share = max(
            sizes.sensor_check_bytes(n_channels, _TYPICAL_FEATURES, terms) / (options.flash_bytes or math.inf),
            instructions.sensor_check_instructions(n_channels, n_channels, 1, len(DETECTED) * terms)
            / (options.instructions or math.inf),
        )
        return share <= (_MAX_DETECTORS_SHARE if terms else _MAX_CHECK_SHARE)

    if (terms := next(filter(is_cheap, _TERMS), None)) is None:
        return None
    bits = options.bits or math.inf
    spare_bits = min(_MAX_BITS_SHARE * bits, bits - (n_classes - 1).bit_length() - 1)
    for plan in CheckPlan(n_channels, terms, names_causes=True), CheckPlan(n_channels, terms, names_causes=False):
        if plan.bits <= spare_bits and n_classes + max_fault(n_channels, names_causes=plan.names_causes) <= MAX_CLASSES:
            return plan
    return None


def completed(task: TrainingTask, encoder: Encoder, samples: Samples, rows: Flags) -> tuple[Encoder, Codes] | None:
    """The encoder with the task's projections and check, fitted on these rows, and the codes of all rows.

    None if the task has neither.
    """
    if task.sensor_check is None and not task.value_bits:
        return None
    features = Candidate(encoder, samples).features
    if task.value_bits:
        encoder = with_projections(task, encoder, samples, features, rows)
    if task.sensor_check is not None:
        examples = samples[rows], features[rows], task.labels[rows], task.split.folds[rows]
        check = fit_sensor_check(encoder, *examples, task.sensor_check, task.options.seed)
        features = check.appended(features, samples, encoder.front_end.config.block(Octaves))
        encoder = replace(encoder, sensor_check=check)
    return encoder, encoder.codes(features)


def with_projections(
    task: TrainingTask, encoder: Encoder, samples: Samples, features: Features, rows: Flags
) -> Encoder:
    """The encoder with projections that are fitted on these rows. They give no weight to filters."""
    n_inputs = min(encoder.n_features_before_filters, projections.MAX_INPUTS)
    inputs, shape = features[rows, :n_inputs], task.values(n_inputs)
    some = np.flatnonzero(rows)[balanced_sample(task.labels[rows], _SWAPPED_WINDOWS, task.options.seed)]
    swapped = encoder.features(with_swapped_axes(samples[some], encoder.signal, task.options.seed))[:, :n_inputs]
    examples = inputs, task.labels[rows], swapped, len(axis_swaps(encoder.signal))
    return replace(encoder, projections=fit_projections(*examples, *shape, task.options.seed))
