"""A model's predictions for a dataset, and their scores against the dataset's labels."""

from dataclasses import dataclass

import numpy as np

from bitfleet._edge.arrays import Array, Flags, Floats, Ints
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.evaluation.metrics import Scores, indices, score
from bitfleet._edge.inference.model import Model


@dataclass(frozen=True, eq=False)
class Predictions:
    """A model's output. Each array has one entry per window."""

    indices: Ints
    """The predicted classes, as indices into the model's `classes`."""
    labels: Array
    confidences: Floats
    novelty: Floats | None
    """Above 1, the window is unfamiliar. None if the model has no exemplars."""
    saturated: Flags
    """Whether the window holds a sample beyond the model's range."""
    files: Array | None
    """The file that the window was cut from. None unless windows were cut from several files."""
    first_rows: Ints | None
    """The row of its file at which the window starts. None unless windows were cut from recordings."""


@dataclass(frozen=True, eq=False)
class Evaluation:
    """How well a model does on labelled windows."""

    scores: Scores
    saturated: int
    """The number of windows that hold a sample beyond the model's range."""
    false_alarms: float | None
    """Among the windows of the model's own classes, the share flagged as unfamiliar."""
    noticed: float | None
    """Among the windows with any other label, the share flagged as unfamiliar."""


def predict_dataset(model: Model, dataset: Dataset) -> Predictions:
    codes, saturated = model.encoder.encode(dataset.windows)
    (predicted, confidences), novelty = model.decide(codes), model.novelty(codes)
    labels = model.labels(predicted, novelty)
    return Predictions(predicted, labels, confidences, novelty, saturated, dataset.files, dataset.first_rows)


def evaluate_dataset(model: Model, dataset: Dataset) -> tuple[Evaluation, Predictions]:
    """The scores, and the predictions that they come from."""
    if dataset.labels is None:
        raise BitfleetError("the data has no labels to score against; name their column with --label")
    predictions = predict_dataset(model, dataset)
    novelty = predictions.novelty
    known = indices(dataset.labels, model.classes)[0] < len(model.classes)
    if len(model.classes) == 1 and novelty is not None:
        # A one-class model detects anomalies: its right answer for every other label is "unknown".
        truth = np.where(known, str(model.classes[0]), model.unfamiliar_label)
        scores = score(truth, (novelty > 1).astype(np.int64), (model.classes[0], model.unfamiliar_label))
    elif known.any():
        scores = score(dataset.labels, predictions.indices, model.classes, predictions.confidences)
    else:
        labels, classes = (", ".join(map(str, names[:5])) for names in (np.unique(dataset.labels), model.classes))
        raise BitfleetError(f"no label in the data ({labels}) is a class of the model ({classes}); check --label")

    def unfamiliar_share(rows: Flags) -> float | None:
        return None if novelty is None or not rows.any() else float((novelty[rows] > 1).mean())

    saturated = int(predictions.saturated.sum())
    return Evaluation(scores, saturated, unfamiliar_share(known), unfamiliar_share(~known)), predictions
