"""Teaching: training a new classifier for an existing encoder, from newly recorded codes and the exemplars."""

from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from bitfleet._edge import blob
from bitfleet._edge.arrays import Array, Codes, Flags, Floats, Ints
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.evaluation.metrics import Scores, indices, score
from bitfleet._edge.inference.model import Classes, Model
from bitfleet._edge.inference.novelty import MAX_PROFILES, Exemplars
from bitfleet._edge.inference.sensor_check import is_sound
from bitfleet._edge.inference.tables import MAX_BIAS, MAX_CLASSES, Tables
from bitfleet._edge.inference.tree import Tree
from bitfleet._edge.kernels.parallel import parallel_map
from bitfleet._edge.learn.borders.trees import fit_tree
from bitfleet._edge.learn.calibration import best_logit_factor, with_logit_factor
from bitfleet._edge.learn.class_balance import balanced_sample
from bitfleet._edge.learn.incremental.excuses import excused_causes
from bitfleet._edge.learn.incremental.exemplars import Encoded, assign_folds, choose_exemplars, max_exemplars
from bitfleet._edge.learn.incremental.residual_fit import constant_tables, fit_residual
from bitfleet._edge.learn.options import Options
from bitfleet._edge.learn.progress import Progress, ProgressMeter

MIN_WINDOWS = 5
"""The fewest windows from which a new class is taught."""

_FOLDS = 4
_MAX_RECORDED_WINDOWS = 8192
_MAX_LOGIT_FACTOR = 1.5  # the old model was trained on the held-out exemplars, so they overstate its accuracy
_NOTABLE_RECALL_DROP = 0.15  # an old class whose recall falls by more is reported
# A new class's logit is raised by at most this, and only until it wins this share of the old classes' examples.
_MAX_RAISE, _CEDED_SHARE = 0.75, 0.005


@dataclass(frozen=True, eq=False)
class BeforeAndAfter:
    """Scores on the same windows before teaching, and after it. The latter come from cross-validation models."""

    before: Scores
    after: Scores
    unfamiliar_before: float | None
    """The fraction of the windows with a novelty over 1. None if the old model has no exemplars."""
    unfamiliar_after: float


@dataclass(frozen=True, eq=False)
class Taught:
    """The result of a teaching round."""

    model: Model
    added: Classes
    """The classes that are new."""
    recorded: BeforeAndAfter
    """The change on the newly recorded windows."""
    remembered: BeforeAndAfter | None
    """The change on the old model's exemplars, which that model was trained on. None when teaching afresh."""
    unsound: int = 0
    """How many recorded windows were left out, because their sensor had a fault that is not usual in their class."""

    @property
    def harmed(self) -> list[str]:
        """The old classes whose recall fell notably, as happens if the new windows really belong to them."""
        if self.remembered is None:
            return []
        before, after = self.remembered.before.recalls, self.remembered.after.recalls
        return [label for label, recall in after.items() if recall < before[label] - _NOTABLE_RECALL_DROP]


def teach_codes(
    model: Model,
    codes: Codes,
    labels: Array,
    groups: Array | None = None,
    *,
    afresh: bool = False,
    seed: int = 0,
    progress: Progress | None = None,
) -> Taught:
    """Add the labels' classes to the model's or, with `afresh`, replace the model's. Rows must be in time order."""
    old_exemplars = None if afresh else model.exemplars
    if old_exemplars is None and not afresh:
        raise BitfleetError(
            "this model has no exemplars, so its classes would be lost; "
            "teach the .bfm that `train` wrote, or give --afresh to keep only the recorded labels"
        )
    kept_classes = () if afresh else model.classes
    truth, classes = _indexed_labels(labels, kept_classes, model)
    excused = excused_causes(model.encoder, codes, truth, len(classes), None if afresh else model.excused)
    sound = is_sound(model.encoder.faults(codes), truth, excused)
    rows = np.flatnonzero(sound)[balanced_sample(truth[sound], _MAX_RECORDED_WINDOWS, seed)]
    codes, truth, groups = codes[rows], truth[rows], None if groups is None else groups[rows]
    folds = assign_folds(truth, groups, _FOLDS)
    if old_exemplars is None:
        exemplars = _fresh_exemplars(model, codes, truth, groups, seed)
        all_examples = replace(exemplars, codes=codes, labels=truth)
    else:
        all_examples = _with_new_round(old_exemplars, codes, truth, len(classes))
        exemplars = all_examples.take(balanced_sample(all_examples.profiles, max_exemplars(model.encoder), seed))
        folds = np.r_[folds, assign_folds(old_exemplars.profiles, None, _FOLDS)]
    if len(np.unique(folds)) < 2:
        raise BitfleetError("with one window of each class, none is left to validate on; record more")
    # Borders on features are slow to fit, so they are validated on one fold only.
    fold_masks = [folds == fold for fold in np.unique(folds)[: 1 if model.encoder.hyperplanes is None else None]]
    teaching_round = _TeachingRound(model, classes, afresh, seed)
    example_sets = [all_examples, *(all_examples.take(~rows) for rows in fold_masks)]
    advance = ProgressMeter(progress).stage("Teaching", 1.0)

    def fit(examples: Exemplars) -> Tree:
        tree = teaching_round.fit(examples)
        advance(1 / len(example_sets))
        return tree

    with threadpool_limits(1):
        tree, *fold_models = parallel_map(fit, example_sets)
    earlier_classes = model.earlier_classes_for(classes)
    taught = replace(
        model, classes=classes, tree=tree, exemplars=exemplars, earlier_classes=earlier_classes, excused=excused
    )
    taught = blob.unpack(blob.pack(_calibrated(taught, fold_models, all_examples, fold_masks)))

    predicted, novelty = np.full(len(folds), -1), np.zeros(len(folds))
    for fold_model, rows in zip(fold_models, fold_masks, strict=True):
        predicted[rows] = blob.unpack(blob.image(replace(taught, tree=fold_model))).classify(all_examples.codes[rows])
        novelty[rows] = all_examples.take(~rows).novelty(all_examples.codes[rows])

    def change(part: Flags) -> BeforeAndAfter:
        rows = part & (predicted >= 0)
        names, old_novelty = taught.labels(all_examples.labels[rows]), model.novelty(all_examples.codes[rows])
        return BeforeAndAfter(
            score(names, model.classify(all_examples.codes[rows]), model.classes),
            score(names, predicted[rows], classes),
            None if old_novelty is None else float(np.mean(old_novelty > 1)),
            float(np.mean(novelty[rows] > 1)),
        )

    recorded = np.arange(len(folds)) < len(codes)
    remembered = None if afresh else change(~recorded)
    return Taught(taught, classes[len(kept_classes) :], change(recorded), remembered, int(np.sum(~sound)))


def _indexed_labels(labels: Array, kept: Classes, model: Model) -> tuple[Ints, Classes]:
    """Each label's class index, and the classes: first the kept ones, in their old order, and then the new."""
    if not len(labels):
        raise BitfleetError("there are no labelled windows to teach from")
    truth, classes = indices(labels, kept)
    if len(classes) > (most := model.encoder.max_classes):
        raise BitfleetError(f"this model has at most {most} classes, and these labels would make {len(classes)}")
    for label, count in list(zip(classes, np.bincount(truth), strict=False))[len(kept) :]:
        if label == model.unfamiliar_label:
            raise BitfleetError(f'"{label}" is the state of an unfamiliar device; name the class, or give no label')
        if count < MIN_WINDOWS:
            raise BitfleetError(f'a new class needs {MIN_WINDOWS} windows, ideally 50, but "{label}" has {count}')
    return truth, classes if len(set(map(type, classes))) == 1 else tuple(map(str, classes))


def _fresh_exemplars(model: Model, codes: Codes, labels: Ints, groups: Array | None, seed: int) -> Exemplars:
    """Exemplars of the recorded codes alone, with the settings of the model's old exemplars if it has any."""
    old = model.exemplars or Exemplars(codes, labels, 1.0)
    encoded = Encoded(model.encoder, codes, old.swapped)
    return choose_exemplars(
        encoded, labels, groups, false_alarms=old.false_alarms, seed=seed, class_bits=old.class_bits
    )


def _with_new_round(old: Exemplars, codes: Codes, labels: Ints, n_classes: int) -> Exemplars:
    """The new codes as one more teaching round, then the old.

    If there are too many rounds, the oldest are merged, but never with the exemplars from training.
    """
    rounds = np.r_[np.full(len(codes), old.profiles.max() // MAX_CLASSES + 1), old.profiles // MAX_CLASSES]
    rounds = np.maximum(rounds - max(rounds[0] + 1 - MAX_PROFILES // n_classes, 0), rounds > 0)
    return replace(old, codes=np.vstack([codes, old.codes]), labels=np.r_[labels, old.labels], rounds=rounds)


def _balancing_weights(labels: Ints, profiles: Ints) -> Floats:
    """Sample weights that balance the classes, and the teaching rounds within each class."""
    _, first, profile_indices, sizes = np.unique(profiles, return_index=True, return_inverse=True, return_counts=True)
    weights: Floats = 1 / (sizes[profile_indices] * np.bincount(labels[first])[labels])
    weights /= weights.mean()
    return weights


@dataclass(frozen=True)
class _TeachingRound:
    """What the final classifier and its cross-validation models have in common."""

    model: Model
    classes: Classes
    afresh: bool
    seed: int

    def fit(self, examples: Exemplars) -> Tree:
        encoder, n_classes = self.model.encoder, len(self.classes)
        codes, labels, weights = examples.codes, examples.labels, _balancing_weights(examples.labels, examples.profiles)
        if n_classes == 1:
            return Tree.from_tables(constant_tables())
        if encoder.hyperplanes is not None:
            earlier = None if self.afresh else self.model.tree.flat
            tables = fit_residual(earlier, codes, encoder, labels, weights, n_classes)
            return Tree.from_tables(
                tables if self.afresh else _favouring_new(tables, examples, len(self.model.classes))
            )
        rows = np.repeat(np.arange(len(labels)), np.rint(weights).astype(np.int64).clip(1))
        options = Options(method="borders", sensing="none", plan="one-vs-rest", seed=self.seed)
        return fit_tree(codes[rows], encoder, labels[rows], self.classes, options, None)


def _favouring_new(tables: Tables, examples: Exemplars, n_old: int) -> Tables:
    """A recording shows only part of a class, so move the new classes' borders out where the old ones leave room."""
    scores = tables.scores(examples.codes[examples.labels < n_old])
    if n_old == tables.n_classes or not len(scores):
        return tables
    leads = scores[:, :n_old].max(axis=1) - scores[:, n_old:].max(axis=1)
    raised = int(np.clip(np.quantile(leads, _CEDED_SHARE) - 1, 0, min(_MAX_RAISE / tables.scale, MAX_BIAS // 2)))
    return replace(tables, bias=tables.bias + raised * (np.arange(tables.n_classes) >= n_old).astype(np.int32))


def _calibrated(model: Model, fold_models: list[Tree], all_examples: Exemplars, fold_masks: list[Flags]) -> Model:
    """Temperature scaling: the model with the scale that best fits the cross-validation models' held-out rows."""
    held_out = [(tree, all_examples.codes[rows]) for tree, rows in zip(fold_models, fold_masks, strict=True)]
    labels = np.concatenate([all_examples.labels[rows] for rows in fold_masks])
    return with_logit_factor(model, min(best_logit_factor(held_out, labels), _MAX_LOGIT_FACTOR))
