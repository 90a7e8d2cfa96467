"""Training an encoder and its tables with one set of hyperparameters."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bitfleet._edge.arrays import Codes, Flags, Floats, Ints
from bitfleet._edge.inference.encoder import Encoder
from bitfleet._edge.inference.hyperplanes import Hyperplanes
from bitfleet._edge.inference.tables import Tables
from bitfleet._edge.learn.encoder.candidates import Candidate
from bitfleet._edge.learn.encoder.class_agnostic import agnostic_hyperplanes
from bitfleet._edge.learn.encoder.scaling import pruned_front_end
from bitfleet._edge.learn.encoder.stumps import fit_stumps
from bitfleet._edge.learn.search import teacher
from bitfleet._edge.learn.search.budget import fitted_shape
from bitfleet._edge.learn.search.selection import Selector
from bitfleet._edge.learn.search.task import Hyperparameters, TrainingTask
from bitfleet._edge.learn.tables.tuned import quantised_thresholds, stacked, tune


@dataclass(frozen=True)
class Trainer:
    """Trains the models of one task. It caches the teacher's transfer sets, which trials on the same rows share."""

    task: TrainingTask
    _transfer_sets: dict[tuple[Candidate, bytes], tuple[Floats, Ints]] = field(default_factory=dict)

    @cached_property
    def selector(self) -> Selector:
        return Selector(self.task)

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
        shape, inputs, labels = fitted_shape(task, params), candidate.inputs[rows], task.labels[rows]
        agnostic = weights = None
        if task.agnostic_bits and task.learns_hyperplanes(candidate):
            general = candidate.features[rows][:, : candidate.n_general_features]
            agnostic = agnostic_hyperplanes(general, labels, task.agnostic_bits, seed)
            padding = (0, 0), (0, shape.features - general.shape[1])
            agnostic = replace(agnostic, weights=np.pad(agnostic.weights, padding))
        stumps = fit_stumps(candidate.features[rows], labels, shape.stumps, seed) if shape.stumps else None
        if params.augmentation.distilled:
            if (key := (candidate, rows.tobytes())) not in self._transfer_sets:
                self._transfer_sets[key] = teacher.transfer_set(inputs, labels, task.split.folds[rows], seed)
            inputs, labels = self._transfer_sets[key]
            weights = np.ones(len(labels))
        tuned = tune(
            inputs,
            labels,
            len(task.classes),
            shape,
            params.augmentation,
            n_samples,
            seed,
            weights=weights,
            fixed=stacked(stumps, agnostic),
            advance=advance,
        )
        if tuned.hyperplanes is None:
            return candidate.encoder, tuned.tables, candidate.encoder.codes(candidate.features)
        planes = tuned.hyperplanes
        if any(shape.narrow):
            planes = replace(planes, thresholds=quantised_thresholds(planes.thresholds), narrow=shape.narrow)
        encoder, codes = _with_hyperplanes(candidate, planes, tuned.used_features)
        return encoder, tuned.tables, codes


def agnostic_encoder(task: TrainingTask, params: Hyperparameters, rows: Flags) -> tuple[Encoder, Codes]:
    """The encoder of a one-class model, in which every bit is class-agnostic, and the codes of all rows."""
    candidate = params.candidate
    shape = fitted_shape(task, replace(params, weight_bits=4, density=1.0, hyperplanes_share=0.9))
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
