"""`bitfleet.evaluate` and `bitfleet.predict`: running a model, or two, on data files or recordings of codes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.evaluation.encoded_windows import EncodedWindows
from bitfleet._edge.inference.model import Model
from bitfleet.arguments import Note, Paths, check_output_files, model_from, paths_from, quiet
from bitfleet.data import DataOptions, read_for
from bitfleet.data.recorded_codes import read_codes, recordings_of_codes
from bitfleet.options.data import DataKeywords
from bitfleet.options.keywords import takes_options
from bitfleet.results import Evaluation, Predictions, evaluate_windows, predict_windows


@takes_options
def evaluate(
    model: Model | str | Path,
    data: Paths,
    *,
    compare: Model | str | Path | None = None,
    report: str | Path | None = None,
    note: Note = quiet,
    **options: Unpack[DataKeywords],
) -> Evaluation:
    """Score a model on labelled data files or recordings, as `bitfleet evaluate` does.

    `compare` is a second model to score on the same data. `report` names an HTML file to write about the first.
    `note` is called with each line about how the files were read.
    """
    paths = paths_from(data)
    check_output_files({"report": report}, [model, compare, *paths])
    model, other = model_from(model), None if compare is None else model_from(compare)
    windows = _read(model, paths, note, options, labelled=True)
    evaluation, predictions = evaluate_windows(model, windows, other)
    if other is not None:
        with _blaming_compared():
            other_windows = _read(other, paths, quiet, options, labelled=True)
            compared = evaluate_windows(other, other_windows, model)[0]
        evaluation = replace(evaluation, compared=compared)
        if windows.are_those_of(other_windows):
            only_this, only_compared = evaluation.correct > compared.correct, evaluation.correct < compared.correct
            evaluation = replace(
                evaluation, only_this_right=int(only_this.sum()), only_compared_right=int(only_compared.sum())
            )
    if report is not None:
        from bitfleet.reports.evaluation import write_evaluation_report

        write_evaluation_report(report, model, windows, evaluation, predictions)
    return evaluation


@takes_options
def predict(
    model: Model | str | Path,
    data: Paths,
    *,
    compare: Model | str | Path | None = None,
    note: Note = quiet,
    **options: Unpack[DataKeywords],
) -> Predictions:
    """Classify every window of data files or recordings, as `bitfleet predict` does. For an array, use `Model.predict`.

    `compare` is a second model, which must read the same windows.
    """
    paths, model, other = paths_from(data), model_from(model), None if compare is None else model_from(compare)
    windows = _read(model, paths, note, options, labelled=False)
    predictions = predict_windows(model, windows)
    if other is None:
        return predictions
    with _blaming_compared():
        other_windows = _read(other, paths, quiet, options, labelled=False)
        if not windows.are_those_of(other_windows):
            raise BitfleetError("it reads other windows from this data, so no row has both labels; use `evaluate`")
    return replace(predictions, compared=predict_windows(other, other_windows))


def _read(model: Model, paths: list[Path], note: Note, keywords: DataKeywords, *, labelled: bool) -> EncodedWindows:
    options = DataOptions.of(keywords)
    if recordings := recordings_of_codes(paths, model):
        windows = read_codes(model, recordings, options, labelled=labelled)
    else:
        windows = EncodedWindows.of(model, read_for(model, paths, options, labelled=labelled))
    for line in windows.dataset.notes:
        note(line)
    return windows


@contextmanager
def _blaming_compared() -> Iterator[None]:
    """Say which of the two models an error is about."""
    try:
        yield
    except BitfleetError as error:
        raise BitfleetError(f"the model of --compare: {error}") from None
