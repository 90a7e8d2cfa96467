"""Training an encoder and its tables with one set of hyperparameters."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bitfleet._edge.arrays import Codes, Flags
from bitfleet._edge.inference.encoder import Encoder
from bitfleet._edge.inference.hyperplanes import Hyperplanes
from bitfleet._edge.inference.tables import Tables
from bitfleet._edge.learn.encoder.candidates import Candidate
from bitfleet._edge.learn.encoder.class_agnostic import agnostic_hyperplanes
from bitfleet._edge.learn.encoder.scaling import pruned_front_end, rescaled_front_end
from bitfleet._edge.learn.encoder.stumps import fit_stumps
from bitfleet._edge.learn.search.budget import fitted_shape
from bitfleet._edge.learn.search.selection import Selector
from bitfleet._edge.learn.search.task import Hyperparameters, TrainingTask
from bitfleet._edge.learn.tables.shape import Shape
from bitfleet._edge.learn.tables.tuned import (
    max_useful_samples,
    microseconds_per_sample,
    quantised_thresholds,
    stacked,
    tune,
)

_BASE_FEATURE_VALUES = 1 << 20  # rows times features; a larger job gets more time
_ONE_CLASS_FACTOR = 1 / 6  # on the features, so that faults far from the class are not all clipped alike


@dataclass(frozen=True)
class Trainer:
    """Trains the models of one task. Time is estimated from a job's size, never read from a clock, so runs repeat."""

    task: TrainingTask

    @cached_property
    def selector(self) -> Selector:
        return Selector(self.task)

    def shape(self, params: Hyperparameters) -> Shape:
        """The dimensions that these hyperparameters give. Features that are selected on other rows differ a little."""
        return fitted_shape(self.task, self._typical(params))

    def sample_count(self, params: Hyperparameters, seconds: float = np.inf) -> int:
        """How many samples gradient descent should see: as many as are useful, within `seconds` on one core.

        A large job gets up to four times as long.
        """
        task, n_rows, typical = self.task, len(self.task.labels), self._typical(params)
        n_features, shape = typical.candidate.encoder.n_features, fitted_shape(task, typical)
        cost = microseconds_per_sample(shape, n_features if shape.features else shape.bits, len(task.classes))
        factor = np.clip(n_rows * n_features / _BASE_FEATURE_VALUES, 1, 4)
        return int(min(max_useful_samples(n_rows), 1e6 * factor * seconds / cost))

    def train(
        self,
        params: Hyperparameters,
        rows: Flags,
        n_samples: int,
        advance: Callable[[float], None] = lambda share: None,
    ) -> tuple[Encoder, Tables, Codes]:
        """Train on `n_samples` samples of the selected rows. Returns the encoder, its tables, and all rows' codes."""
        params = self.selector.select(params, rows)
        task, candidate, seed = self.task, params.candidate, self.task.options.seed
        shape, inputs, labels = fitted_shape(task, params), candidate.inputs(rows), task.labels[rows]
        has_agnostic_bits = task.agnostic_bits and task.learns_hyperplanes(candidate) and not task.value_bits
        agnostic = (
            agnostic_hyperplanes(candidate.features[rows], labels, task.agnostic_bits, seed)
            if has_agnostic_bits
            else None
        )
        stumps = fit_stumps(candidate.features[rows], labels, shape.stumps, seed) if shape.stumps else None
        arguments = inputs, labels, len(task.classes), shape, params.augmentation
        tuned = tune(*arguments, n_samples, seed, fixed=stacked(stumps, agnostic), advance=advance)
        if tuned.hyperplanes is None:
            return candidate.encoder, tuned.tables, candidate.encoder.codes(candidate.features)
        planes = replace(tuned.hyperplanes, limit=candidate.limit)
        encoder, codes = _with_hyperplanes(candidate, planes, tuned.used_features)
        return encoder, tuned.tables, codes

    def _typical(self, params: Hyperparameters) -> Hyperparameters:
        split = self.task.split
        return self.selector.select(params, split.training(0) if len(split) else np.ones(len(split.folds), np.bool_))


def agnostic_encoder(task: TrainingTask, params: Hyperparameters, rows: Flags) -> tuple[Encoder, Codes]:
    """The encoder of a one-class model, in which every bit is class-agnostic, and the codes of all rows."""
    candidate = params.candidate
    shape = fitted_shape(task, replace(params, weight_bits=4, density=1.0, hyperplanes_share=0.9))
    if task.value_bits:
        shape = replace(shape, bits=shape.bits - task.check_bits - math.prod(task.values(shape.features)))
    if task.value_bits and candidate.encoder.landmarks is None:
        factors = np.full(candidate.encoder.n_features, _ONE_CLASS_FACTOR)
        front_end = rescaled_front_end(candidate.encoder.front_end, factors, 0 * factors)
        candidate = Candidate(replace(candidate.encoder, front_end=front_end), candidate.samples)
    used = np.zeros(candidate.encoder.n_features, np.bool_)
    used[np.linspace(0, len(used) - 1, shape.features).astype(int)] = True
    planes = agnostic_hyperplanes(candidate.features[rows][:, used], task.labels[rows], shape.bits, task.options.seed)
    return _with_hyperplanes(candidate, replace(planes, thresholds=quantised_thresholds(planes.thresholds)), used)


def _with_hyperplanes(candidate: Candidate, hyperplanes: Hyperplanes, used: Flags) -> tuple[Encoder, Codes]:
    """The candidate's encoder with these hyperplanes and only the `used` features, and the codes of all rows."""
    encoder, features = replace(candidate.encoder, hyperplanes=hyperplanes), candidate.features
    if not used.all():
        encoder, features = replace(encoder, front_end=pruned_front_end(encoder.front_end, used)), features[:, used]
    return encoder, encoder.codes(features)
