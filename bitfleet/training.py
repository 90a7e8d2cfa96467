"""Training, from files or arrays to a saved model."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from bitfleet._edge import blob
from bitfleet._edge.arrays import Array
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.evaluation.dataset import Dataset, Unit
from bitfleet._edge.evaluation.encoded_windows import EncodedWindows
from bitfleet._edge.inference.model import Model
from bitfleet._edge.learn.options import options_from
from bitfleet._edge.learn.progress import Progress
from bitfleet._edge.learn.training import fit
from bitfleet.arguments import Note, Paths, check_output_files, column, model_from, paths_from, quiet
from bitfleet.data import DataOptions, read_for, read_training
from bitfleet.data.holdout import split_off, with_test_files
from bitfleet.data.options import items_in, samples_in
from bitfleet.options.keywords import select, takes_options
from bitfleet.options.train import ModelKeywords, TrainKeywords
from bitfleet.results import TrainingResult, evaluate_windows


@takes_options
def train(
    data: Paths | ArrayLike,
    output: str | Path | None = None,
    *,
    groups: ArrayLike | None = None,
    progress: Progress | None = None,
    note: Note = quiet,
    **options: Unpack[TrainKeywords],
) -> Model:
    """Train a model as `bitfleet train` does, with options as keywords: `train("logs/", "m.bfm", bits=32, flash="4k")`.

    `data` is one or more paths, or an array shaped (windows, samples, channels) or (rows, columns). An array needs
    `labels`, and may have `groups`. `note` is called with each message about the data that was read, and `progress`
    with the stage's name and the fraction done. To get the validation scores too, use `train_and_validate`.
    """
    return train_and_validate(data, output, groups=groups, progress=progress, note=note, **options).model


@takes_options
def train_and_validate(
    data: Paths | ArrayLike,
    output: str | Path | None = None,
    *,
    groups: ArrayLike | None = None,
    progress: Progress | None = None,
    note: Note = quiet,
    **keywords: Unpack[TrainKeywords],
) -> TrainingResult:
    """Train as `train` does, and return both the `model` and its `scores` on held-out rows."""
    if not isinstance(output, str | os.PathLike | None):
        raise BitfleetError("the second argument is the file to write; give the labels as labels=...")
    labels = keywords.get("labels")
    if isinstance(labels, str | os.PathLike):  # a file of spans, which is an option for reading files
        labels = None
    options, test_names = options_from(**select(keywords, ModelKeywords)), items_in(keywords.get("test"))
    data_options = DataOptions.of(keywords if labels is None else {**keywords, "labels": None})
    encoder, report = keywords.get("encoder"), keywords.get("report")
    keep = None if encoder is None else model_from(encoder)
    if conflicting := [name for name in ("bits", "sensing", "landmarks", "preset") if keep and keywords.get(name)]:
        raise BitfleetError(f"--encoder keeps that model's encoder, so --{conflicting[0]} cannot change it")
    paths = paths_from(data) if labels is None else []
    if paths and groups is not None:
        raise BitfleetError("groups=... goes with an array; for files, name the column with group=...")
    check_output_files({"model": output, "report": report}, paths)
    paths = with_test_files(paths, test_names if paths else ())
    if labels is not None:
        dataset = _from_arrays(data, labels, groups, data_options)
    elif keep is None:
        dataset = read_training(paths, data_options, allow_one_class=options.sensing == "random")
    else:
        dataset = read_for(keep, paths, data_options, labelled=True, training=True)
    dataset, test = split_off(dataset, test_names) if test_names else (dataset, None)
    for line in dataset.notes:
        note(line)
    _check_labels_are_classes(dataset)
    training = fit(dataset, options, progress, keep)
    if output is not None:
        blob.save(training.model, output)
    result = TrainingResult(training.model, training.scores, training.split.unit)
    if dataset.groups is not None and result.held_out == dataset.group_unit:
        result = replace(result, groups_scored=(len({*dataset.groups[training.held_out]}), len({*dataset.groups})))
    if test is not None:
        test_scores = evaluate_windows(training.model, EncodedWindows.of(training.model, test))[0].scores
        result = replace(result, test_scores=test_scores, test_held_out=_test_unit(dataset, test))
    if report is not None:
        from bitfleet.reports.training import write_training_report

        write_training_report(report, training, dataset, result)
    return result


def _test_unit(dataset: Dataset, test: Dataset) -> Unit:
    """What is new in the test windows. Their groups are, only if none of those was trained on."""
    if dataset.groups is None or test.groups is None or np.isin(test.groups, dataset.groups).any():
        return "files"
    return dataset.group_unit


def _check_labels_are_classes(dataset: Dataset) -> None:
    """Refuse labels that look like a continuous measurement: fractional numbers, most of which occur once."""
    distinct = np.unique(() if dataset.labels is None else dataset.labels)
    n_fractional = sum(bool(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", str(label))) for label in distinct)
    if n_fractional > max(20, len(dataset) // 2):
        raise BitfleetError(
            f"the labels are {len(distinct):,} different numbers in {len(dataset):,} rows, but a model predicts "
            "classes; check --label, or bin the values into a few named ranges"
        )


def _from_arrays(data: Any, labels: ArrayLike, groups: ArrayLike | None, options: DataOptions) -> Dataset:
    try:
        windows: Array = np.asarray(data, np.float32 if getattr(data, "dtype", None) == np.float32 else np.float64)
    except (TypeError, ValueError) as error:
        raise BitfleetError(f"with labels, the data must be an array of numbers: {error}") from None
    if windows.ndim not in (2, 3):
        raise BitfleetError(f"the data must be (windows, samples, channels) or (rows, columns), not {windows.shape}")
    windows = windows if windows.ndim == 3 else windows[:, None]
    for_arrays = DataOptions(channels=options.channels, rate=options.rate, hop=options.hop, window=options.window)
    if unused := [name for name, value in vars(options).items() if value != getattr(for_arrays, name)]:
        raise BitfleetError(f"{unused[0]}=... is for files; an array is taken as it is, with labels=... and groups=...")
    if options.window is not None and samples_in(options.window, options.rate or 0, "window") != windows.shape[1]:
        raise BitfleetError(f"the array holds windows of {windows.shape[1]} samples, and window=... cannot change that")
    names: Iterable[str] = options.channels or (getattr(data, "columns", ()) if windows.shape[1] == 1 else ())
    channels, rate = tuple(name for name in names if isinstance(name, str)), options.rate or 0.0
    if len(channels) not in (0, windows.shape[2]):
        raise BitfleetError(f"{len(channels)} names were given for {windows.shape[2]} channels")
    return Dataset(
        windows,
        column("labels", labels, len(windows)),
        None if groups is None else column("groups", groups, len(windows)),
        channels=channels,
        rate_hz=rate,
        hop=0 if options.hop is None else samples_in(options.hop, rate, "--hop"),
    )
