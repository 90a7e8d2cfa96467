"""The training pipeline, from labelled windows to a packed model and its cross-validation scores.

`fit` splits the rows into folds, shortlists front ends, and searches for hyperparameters. It then trains the final
model on all rows, together with cross-validation models that each leave out one fold. Their held-out rows calibrate the
final model's confidence, set its novelty threshold, and give the scores.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from bitfleet._edge import blob
from bitfleet._edge.arrays import Codes, Flags, Floats, Ints
from bitfleet._edge.blob.nodes import count_inputs, tree_bytes
from bitfleet._edge.cost.instructions import classifier_instructions
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.evaluation import unit_check
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.evaluation.metrics import Scores, score
from bitfleet._edge.evaluation.window_scores import WindowScores
from bitfleet._edge.inference.encoder import Encoder
from bitfleet._edge.inference.model import Classes, Model
from bitfleet._edge.inference.novelty import Exemplars
from bitfleet._edge.inference.tables import MAX_CLASSES
from bitfleet._edge.inference.tree import Tree
from bitfleet._edge.kernels.parallel import parallel_map
from bitfleet._edge.learn import validation
from bitfleet._edge.learn.borders.trees import fit_tree
from bitfleet._edge.learn.calibration import best_logit_factor, with_logit_factor
from bitfleet._edge.learn.durations import fit_durations
from bitfleet._edge.learn.encoder import codebook
from bitfleet._edge.learn.encoder.candidates import Candidate, encoder_candidates, quantised
from bitfleet._edge.learn.encoder.random_filters import MIN_WINDOW
from bitfleet._edge.learn.encoder.supersets import Superset, feature_supersets
from bitfleet._edge.learn.incremental.excuses import excused_causes
from bitfleet._edge.learn.incremental.exemplars import Encoded, FoldResult, choose_exemplars
from bitfleet._edge.learn.incremental.residual_fit import constant_tables
from bitfleet._edge.learn.incremental.swapped_codes import swapped_codes
from bitfleet._edge.learn.options import Options
from bitfleet._edge.learn.profile import fit_profile
from bitfleet._edge.learn.progress import Progress, ProgressMeter
from bitfleet._edge.learn.search import budget, superset_choice
from bitfleet._edge.learn.search.completion import completed, plan_sensor_check, with_projections
from bitfleet._edge.learn.search.hill_climbing import search
from bitfleet._edge.learn.search.space import initial_hyperparameters
from bitfleet._edge.learn.search.task import Hyperparameters, TrainingTask
from bitfleet._edge.learn.search.trainer import Trainer, agnostic_encoder
from bitfleet._edge.learn.tables.counted import count_tables
from bitfleet._edge.learn.validation import Split

_FINAL_MODEL_SECONDS = 14  # on one core
_QUICK_SECONDS = 3  # a model that trains this quickly is validated on every fold, and a slower one on one fold
_MAX_LOGIT_FACTOR = 3.0  # the limit of temperature scaling


@dataclass(frozen=True, eq=False)
class Training:
    """A trained model, how it was trained, and its cross-validation results."""

    model: Model
    task: TrainingTask
    params: Hyperparameters
    held_out: Ints
    """The rows that cross-validation predicted, each by a packed model that was trained without it."""
    predicted: Ints
    """For each of those rows, the index of the predicted class."""
    probabilities: Floats
    """For each of those rows, every class's probability."""
    scores: Scores | None
    """The scores of those predictions. None if no row could be held out, or there is only one class."""
    kept_encoder: bool = False
    """Whether the encoder was taken from another model."""

    @property
    def confidences(self) -> Floats:
        return WindowScores(self.predicted, self.probabilities).confidences

    @property
    def split(self) -> Split:
        return self.task.split


class _FittedModel(NamedTuple):
    model: Model
    codes: Codes
    """The model's codes for all rows, including any that it was not trained on."""


def fit(dataset: Dataset, options: Options, progress: Progress | None = None, keep: Model | None = None) -> Training:
    """Train a model on all rows. It reuses the encoder and codebook of `keep`, if given, so devices need no reflash."""
    classes, labels = _indexed_labels(dataset)
    split, meter = validation.split(dataset, labels, options.seed), ProgressMeter(progress)
    options = options if keep is None else _options_for_kept_encoder(options, keep)
    learns_encoder = keep is None and options.sensing == "learned" and not options.landmarks and len(classes) > 1
    task = TrainingTask(classes, labels, split, options, learns_encoder and dataset.windows.shape[1] >= MIN_WINDOW)
    if keep is None:
        _, window, n_channels = dataset.windows.shape
        task = replace(task, sensor_check=plan_sensor_check(options, window, n_channels, len(classes)))
    # Trials run in parallel. With one BLAS thread each, their sums are the same on any number of cores.
    with threadpool_limits(1):
        meter.stage("Choosing features", 0.1)
        trainer, candidates = _affordable_start(task, dataset, keep)
        task = trainer.task
        advance = meter.stage("Searching", 0.5)
        searching = task.needs_descent(candidates[0])
        params = search(trainer, candidates, advance) if searching else initial_hyperparameters(task, candidates)
        (model, codes), *fold_models = _fit_with_folds(trainer, params, meter.stage("Training", 0.4))
        model = replace(
            _with_codebook(model, codes, dataset, task.options, keep),
            exemplars=_exemplars(_FittedModel(model, codes), fold_models, task, params.candidate, keep),
            excused=excused_causes(model.encoder, codes, labels, len(classes)),
            amplitude_quantiles=unit_check.amplitude_quantiles(dataset.windows),
            durations=fit_durations(dataset, labels, classes),
            profile=fit_profile(dataset),
        )
        training = _validated(model, fold_models, task, params)
        return replace(training, model=blob.unpack(blob.pack(training.model)), kept_encoder=keep is not None)


def _options_for_kept_encoder(options: Options, keep: Model) -> Options:
    """The options, adjusted to agree with the encoder and codebook that are kept."""
    compact = options.compact or keep.codebook is not None
    if keep.encoder.hyperplanes is not None:
        return replace(options, sensing="learned", compact=compact)
    if options.method == "counted":
        raise BitfleetError("--method counted needs sign bits, but the --encoder model was trained with --sensing none")
    return replace(options, sensing="none", method="borders", compact=compact)


def _affordable_start(task: TrainingTask, dataset: Dataset, keep: Model | None) -> tuple[Trainer, list[Candidate]]:
    """The trainer and its candidates. The sensor check gives way if no model with one fits the budgets."""
    supersets = feature_supersets(*quantised(dataset), task.labels, task.options) if task.selects_features else []
    if task.sensor_check is not None:
        with suppress(BitfleetError):
            return (trainer := Trainer(task)), _candidates(trainer, dataset, supersets, keep)
    trainer = Trainer(replace(task, sensor_check=None))
    return trainer, _candidates(trainer, dataset, supersets, keep)


def _candidates(trainer: Trainer, dataset: Dataset, supersets: list[Superset], keep: Model | None) -> list[Candidate]:
    task = trainer.task
    if task.selects_features:
        return superset_choice.shortlist(trainer.selector, budget.affordable(task, supersets))
    if keep is None:
        return encoder_candidates(dataset, task.labels, task.split, task.options, partial(budget.affordable, task))
    if len(task.classes) > keep.encoder.max_classes:
        raise BitfleetError(f"the --encoder model can have {keep.encoder.max_classes} classes, not {len(task.classes)}")
    return budget.affordable(task, [Candidate(keep.encoder, keep.encoder.signal.quantise(dataset.windows)[0])])


def _indexed_labels(dataset: Dataset) -> tuple[Classes, Ints]:
    """The classes, in the order in which the data lists them or else sorted, and each row's class index."""
    if dataset.labels is None or not len(dataset):
        raise BitfleetError("there are no labelled windows to train on; name the labels with --label")
    distinct, labels = np.unique(dataset.labels, return_inverse=True)
    if len(distinct) > MAX_CLASSES:
        raise BitfleetError(
            f"a model has at most {MAX_CLASSES} classes, but the labels have {len(distinct)} values; check --label"
        )
    positions = {label: position for position, label in enumerate(dataset.classes)}
    order = np.argsort([positions.get(label, len(positions)) for label in distinct.tolist()], kind="stable")
    return tuple(distinct[order].tolist()), np.argsort(order)[labels]


def _fit_with_folds(trainer: Trainer, params: Hyperparameters, advance: Callable[[float], None]) -> list[_FittedModel]:
    """Train the final model on all rows, and then the cross-validation models, each of which leaves out one fold."""
    task = trainer.task
    quick = len(task.classes) == 1 or (
        task.keeps_tuned_tables and trainer.sample_count(params) <= trainer.sample_count(params, _QUICK_SECONDS)
    )
    folds = range(len(task.split))[: None if quick else 1]
    row_sets = [np.ones(len(task.labels), np.bool_), *map(task.split.training, folds)]

    def advance_one(share: float) -> None:
        advance(share / len(row_sets))

    return parallel_map(lambda rows: _fit_rows(trainer, params, rows, advance_one), row_sets)


def _fit_rows(trainer: Trainer, params: Hyperparameters, rows: Flags, advance: Callable[[float], None]) -> _FittedModel:
    """Train an encoder and a classifier on the selected rows."""
    task, candidate = trainer.task, params.candidate
    tables = None
    if task.needs_descent(candidate):
        encoder, tables, codes = trainer.train(
            params, rows, trainer.sample_count(params, _FINAL_MODEL_SECONDS), advance
        )
    elif task.learns_hyperplanes(candidate):
        encoder, codes = agnostic_encoder(task, params, rows)
    else:
        encoder, codes = candidate.encoder, candidate.encoder.codes(candidate.features)
    if task.learns_hyperplanes(candidate):
        encoder, codes = completed(task, encoder, candidate.samples, rows) or (encoder, codes)
    if tables is not None and task.keeps_tuned_tables:
        return _FittedModel(Model(encoder, task.classes, Tree.from_tables(tables)), codes)
    return _FittedModel(
        Model(encoder, task.classes, _fit_classifier(task, encoder, codes[rows], task.labels[rows])), codes
    )


def _fit_classifier(task: TrainingTask, encoder: Encoder, codes: Codes, labels: Ints) -> Tree:
    """Train counted tables, a tree or the trivial one-class classifier on the codes of a finished encoder."""
    options, n_classes = task.options, len(task.classes)
    if n_classes == 1:
        return Tree.from_tables(constant_tables())
    max_bytes, max_instructions = budget.classifier_limits(task, encoder)
    while True:
        if options.flat_method == "counted":
            examples = codes, encoder.bits, labels, n_classes
            tables = count_tables(*examples, levels=options.levels, max_bytes=max_bytes, seed=options.seed)
            tree = Tree.from_tables(tables)
        else:
            tree = fit_tree(codes, encoder, labels, task.classes, options, max_bytes)
        # These trainers plan only their size, so a classifier that is too slow is trained again, smaller.
        affordable_share = max_instructions / classifier_instructions(tree)
        if affordable_share >= 1 or max_bytes == (least := budget.min_classifier_bytes(task, count_inputs(encoder))):
            return tree
        max_bytes = max(int(0.9 * affordable_share * tree_bytes(tree)), least)


def _validated(model: Model, fold_models: list[_FittedModel], task: TrainingTask, params: Hyperparameters) -> Training:
    """Calibrate the model on the rows that the cross-validation models did not see, and score those models there."""
    if not fold_models or len(model.classes) == 1:
        return Training(model, task, params, np.empty(0, np.int64), np.empty(0, np.int64), np.empty((0, 1)), None)
    fold_rows = [np.flatnonzero(task.split.held_out(fold)) for fold in range(len(fold_models))]
    tests = [(fold_model, codes[rows]) for (fold_model, codes), rows in zip(fold_models, fold_rows, strict=True)]
    rows = np.concatenate(fold_rows)
    trees = [(fold_model.tree, codes) for fold_model, codes in tests]
    factor = min(best_logit_factor(trees, task.labels[rows]), _MAX_LOGIT_FACTOR)
    packed = [(blob.unpack(blob.image(with_logit_factor(fold_model, factor))), codes) for fold_model, codes in tests]
    decisions = [(fold_model.classify(codes), fold_model.probabilities(codes)) for fold_model, codes in packed]
    predicted, probabilities = (np.concatenate(column)[np.argsort(rows)] for column in zip(*decisions, strict=True))
    rows, confidences = np.sort(rows), WindowScores(predicted, probabilities).confidences
    scores = score(model.labels(task.labels[rows]), predicted, model.classes, confidences)
    return Training(with_logit_factor(model, factor), task, params, rows, predicted, probabilities, scores)


def _with_codebook(model: Model, codes: Codes, dataset: Dataset, options: Options, keep: Model | None) -> Model:
    """The model with a codebook if one is wanted, and able to decode the frames of devices flashed with `keep`."""
    if keep is not None:
        model = replace(model, codebook=keep.codebook, earlier_classes=keep.earlier_classes_for(model.classes))
    if options.compact and model.codebook is None:
        max_bytes = codebook.reserved_bytes(model.bits)
        return replace(model, codebook=codebook.fit_codebook(codes, model.bits, dataset.recordings, max_bytes))
    return model


def _exemplars(
    fitted: _FittedModel, fold_models: list[_FittedModel], task: TrainingTask, candidate: Candidate, keep: Model | None
) -> Exemplars:
    (model, codes), split, options = fitted, task.split, task.options
    if keep is not None:
        class_bits = 0 if keep.exemplars is None else keep.exemplars.class_bits
    else:
        has_both_kinds_of_bits = task.agnostic_bits and options.sensing == "learned" and len(model.classes) > 1
        class_bits = model.bits - task.agnostic_bits if has_both_kinds_of_bits else 0

    def encoded(encoder: Encoder, all_codes: Codes, rows: Flags) -> Encoded:
        swapped = swapped_codes(encoder, candidate.samples, task.labels, np.flatnonzero(rows), options.seed)
        return Encoded(encoder, all_codes, swapped)

    folds = [(fold_model.encoder, fold_codes) for fold_model, fold_codes in fold_models]
    if model.encoder.projections is not None and keep is None and len(folds) < len(split):
        # One fold would make a poor threshold, and for the others it is quick to fit just the projections again.
        features = Candidate(model.encoder, candidate.samples).features
        for fold in range(len(folds), len(split)):
            refitted = with_projections(task, model.encoder, candidate.samples, features, split.training(fold))
            folds.append((refitted, refitted.codes(features)))
    fold_results = [
        FoldResult(encoded(*each, split.training(fold)), split.training(fold), split.held_out(fold))
        for fold, each in enumerate(folds)
    ]
    return choose_exemplars(
        encoded(model.encoder, codes, task.labels >= 0),
        task.labels,
        None,
        false_alarms=options.false_alarms,
        seed=options.seed,
        class_bits=class_bits,
        fold_results=fold_results,
    )
