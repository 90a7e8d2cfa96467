"""Classification metrics."""

from dataclasses import dataclass

import numpy as np

from bitfleet._edge.arrays import Array, Floats, Ints
from bitfleet._edge.inference.model import Classes

_CALIBRATION_BINS = 15


@dataclass(frozen=True, eq=False)
class Scores:
    classes: Classes
    """The model's classes, followed by any that occur only in the data."""
    confusion: Ints
    """The confusion matrix: counts of windows, indexed by (true class, predicted class)."""
    calibration_error: float | None = None
    """The expected calibration error: the mean gap between confidence and accuracy, over 15 equal-width bins."""

    def __str__(self) -> str:
        worst = f"{self.worst_class} at {self.worst_recall:.1%}"
        return f"accuracy {self.accuracy:.1%}, balanced {self.balanced_accuracy:.1%}, worst class {worst}"

    def summary(self) -> dict[str, object]:
        """The metrics, by name."""
        names = "accuracy", "balanced_accuracy", "uncertainty_coefficient", "calibration_error", "windows"
        return {name: getattr(self, name) for name in (*names, "worst_class", "worst_recall", "recalls")}

    @property
    def windows(self) -> int:
        return int(self.confusion.sum())

    @property
    def accuracy(self) -> float:
        return float(np.trace(self.confusion) / self.windows)

    @property
    def recalls(self) -> dict[str, float]:
        """The recall of each class that occurs in the data."""
        rows = enumerate(zip(self.classes, self.confusion, strict=True))
        return {str(label): float(row[i] / row.sum()) for i, (label, row) in rows if row.any()}

    @property
    def balanced_accuracy(self) -> float:
        return float(np.mean(list(self.recalls.values())))

    @property
    def worst_class(self) -> str:
        return min(self.recalls.items(), key=lambda item: item[1])[0]

    @property
    def worst_recall(self) -> float:
        return min(self.recalls.values())

    @property
    def uncertainty_coefficient(self) -> float:
        """The share of the true labels' entropy that the predictions explain. With one true class, the accuracy."""
        true_entropy = _entropy(self.confusion.sum(axis=1))
        mutual_information = true_entropy + _entropy(self.confusion.sum(axis=0)) - _entropy(self.confusion)
        return min(max(mutual_information / true_entropy, 0.0), 1.0) if true_entropy else self.accuracy


def _entropy(counts: Ints) -> float:
    shares = counts[counts > 0] / counts.sum()
    return float(-(shares * np.log(shares)).sum())


def indices(labels: Array, classes: Classes) -> tuple[Ints, Classes]:
    """Convert labels to indices into `classes`, and return the classes with any unknown labels appended.

    7, 7.0 and "7" count as the same label.
    """
    index_of = {_canonical_text(label): i for i, label in enumerate(classes)}
    index_of |= {str(label): i for i, label in enumerate(classes)}
    extended = list(classes)
    distinct, inverse = np.unique(labels, return_inverse=True)
    distinct_indices = []
    for label in distinct.tolist():
        distinct_indices.append(index_of.get(str(label), index_of.get(_canonical_text(label), len(extended))))
        if distinct_indices[-1] == len(extended):
            extended.append(label)
    return np.array(distinct_indices, np.int64)[inverse], tuple(extended)


def _canonical_text(label: object) -> str:
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def score(labels: Array, predicted: Ints, classes: Classes, confidences: Floats | None = None) -> Scores:
    """Compare true labels with predicted indices into `classes`."""
    truth, classes = indices(labels, classes)
    confusion = np.bincount(truth * len(classes) + predicted, minlength=len(classes) ** 2).reshape(len(classes), -1)
    if confidences is None:
        return Scores(classes, confusion)
    bins = np.minimum(confidences * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(np.int64)
    gaps = np.bincount(bins, confidences - (truth == predicted))
    return Scores(classes, confusion, float(np.abs(gaps).sum() / len(truth)))
