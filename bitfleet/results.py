"""The results of training, and a model's predictions for a dataset with their scores against its labels."""

from dataclasses import dataclass

import numpy as np

from bitfleet._edge.arrays import Array, Flags, Floats, Ints
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.evaluation.dataset import Unit
from bitfleet._edge.evaluation.encoded_windows import EncodedWindows
from bitfleet._edge.evaluation.metrics import Scores, indices, score
from bitfleet._edge.evaluation.window_scores import WindowScores
from bitfleet._edge.inference.model import Model
from bitfleet.text.held_out import caveat


@dataclass(frozen=True, eq=False)
class TrainingResult:
    """A trained model, its scores, and what those were measured on."""

    model: Model
    scores: Scores | None
    """From cross-validation. None if no window could be held out, or there is only one class."""
    held_out: Unit
    groups_scored: tuple[int, int] | None = None
    """How many of the groups, folders or files `scores` cover, and how many there are. None for other units."""
    test_scores: Scores | None = None
    """The saved model's scores on what `test` set aside."""
    test_held_out: Unit | None = None

    @property
    def validated(self) -> bool:
        """Whether `scores` say anything about new data. They do not if a class is one unbroken run."""
        return self.scores is not None and self.held_out != "stretches"

    @property
    def caveat(self) -> str | None:
        """What `scores` cannot show."""
        return self._caveat(self.scores, self.held_out)

    @property
    def test_caveat(self) -> str | None:
        return self._caveat(self.test_scores, self.test_held_out)

    @property
    def summary(self) -> str:
        if self.scores is None and len(self.model.classes) == 1 and self.model.exemplars is not None:
            return (
                f"With one class, it reports only novelty, set for {self.model.exemplars.false_alarms:.1%} false alarms"
            )
        if self.scores is None:
            return "No window could be held out, so the accuracy is not known; record more of each class"
        if not self.validated:
            return f"Not validated: only stretches of the training runs could be held out. {self.caveat}"
        windows = "held-out examples" if self.held_out == "examples" else f"windows of held-out {self.held_out}"
        count = " ({:,} of {:,})".format(*self.groups_scored) if self.groups_scored else ""
        return f"On {self.scores.windows:,} {windows}{count}: {self.scores}. {self.caveat}"

    @property
    def test_summary(self) -> str | None:
        if (scores := self.test_scores) is None:
            return None
        return f"On {scores.windows:,} windows of the test {self.test_held_out}: {scores}. {self.test_caveat}"

    def _caveat(self, scores: Scores | None, unit: Unit | None) -> str | None:
        if scores is None or unit is None:
            return None
        return caveat(unit, [name for name in self.model.classes if str(name) not in scores.recalls])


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
    problems: Array
    """What is wrong with the sensor in this window, or "" if the model sees nothing wrong."""
    devices: Array | None = None
    """For a recording of codes, the device that sent the window."""
    times: Floats | None = None
    """For a recording of codes, when the window ended, in Unix seconds."""
    compared: "Predictions | None" = None
    """The output of the model that `compare` named, for the same windows."""


@dataclass(frozen=True, eq=False)
class Evaluation:
    """How well a model does on labelled windows."""

    scores: Scores
    saturated: int
    """The number of windows that hold a sample beyond the model's range."""
    faulty: int
    """The number of windows in which the model finds a fault of the sensor. They are scored like the others."""
    false_alarms: float | None
    """Among the windows of the model's own classes, the share flagged as unfamiliar."""
    noticed: float | None
    """Among the windows with any other label, the share flagged as unfamiliar."""
    truth: Ints
    """Each window's true label, as an index into `scores.classes`."""
    predicted: Ints
    """The label that each window got, as such an index."""
    compared: "Evaluation | None" = None
    """How well the model that `compare` named does."""
    only_this_right: int | None = None
    """The number of windows that this model gets right and that one wrong. None if they cut different windows."""
    only_compared_right: int | None = None

    @property
    def correct(self) -> Flags:
        """Whether each window got its true label."""
        return np.asarray(self.truth == self.predicted)


def predict_windows(model: Model, windows: EncodedWindows) -> Predictions:
    dataset, codes, saturated, times = windows
    scores = WindowScores.of_codes(model, codes)
    faults, inverse = np.unique(np.zeros(len(codes)) if scores.faults is None else scores.faults, return_inverse=True)
    return Predictions(
        scores.indices,
        model.labels(scores.indices, scores.novelty),
        scores.confidences,
        scores.novelty,
        saturated,
        None if dataset.first_rows is None and times is None else dataset.files,
        dataset.first_rows,
        np.array([model.fault_text(fault) if fault else "" for fault in faults.tolist()], object)[inverse],
        None if times is None else dataset.groups,
        times,
    )


def evaluate_windows(
    model: Model, windows: EncodedWindows, compared: Model | None = None
) -> tuple[Evaluation, Predictions]:
    """The scores, and the predictions that they come from. Some label must be a class of `model` or of `compared`."""
    dataset = windows.dataset
    if dataset.labels is None:
        raise BitfleetError("the data has no labels to score against; name their column with --label")
    predictions = predict_windows(model, windows)
    novelty = predictions.novelty
    true_indices = indices(dataset.labels, model.classes)[0]
    known, answers = true_indices < len(model.classes), predictions.indices
    if model.detects_anomalies and novelty is not None:
        # Such a model answers "unknown" to what is unfamiliar, and that is right for every label that it lacks.
        states, unknown = (*model.classes, model.unfamiliar_label), len(model.classes)
        true_indices, answers = np.minimum(true_indices, unknown), np.where(novelty > 1, unknown, answers)
        scores = score(np.array(list(map(str, states)))[true_indices], answers, states)
    elif known.any() or (compared and (indices(dataset.labels, compared.classes)[0] < len(compared.classes)).any()):
        scores = score(dataset.labels, answers, model.classes, predictions.confidences)
    else:
        labels, classes = (", ".join(map(str, names[:5])) for names in (np.unique(dataset.labels), model.classes))
        raise BitfleetError(f"no label in the data ({labels}) is a class of the model ({classes}); check --label")

    def unfamiliar_share(rows: Flags) -> float | None:
        return None if novelty is None or not rows.any() else float((novelty[rows] > 1).mean())

    counts = int(predictions.saturated.sum()), int((predictions.problems != "").sum())
    shares = unfamiliar_share(known), unfamiliar_share(~known)
    return Evaluation(scores, *counts, *shares, true_indices, answers), predictions
