"""All that a model says about each of a batch of windows."""

from typing import NamedTuple

import numpy as np

from bitfleet._edge.arrays import Array, Codes, Floats, Ints
from bitfleet._edge.inference.model import Model
from bitfleet._edge.kernels.jit import kernel

_NO_NOVELTY = np.empty(0)


class WindowScores(NamedTuple):
    indices: Ints
    """Each window's class. In a tree, it need not be the one with the largest probability."""
    probabilities: Floats
    """Shaped (windows, classes)."""
    novelty: Floats | None = None
    """None if the model has no exemplars, or the device chose the labels."""
    faults: Ints | None = None
    """As `Model.faults` gives them. None if every window is sound."""

    @classmethod
    def of_codes(cls, model: Model, codes: Codes) -> "WindowScores":
        probabilities, faults = model.probabilities(codes), model.faults(codes)
        indices = model.classify(codes) if model.tree.flat is None else probabilities.argmax(axis=1)
        return cls(indices, probabilities, model.novelty(codes), faults if np.count_nonzero(faults) else None)

    @classmethod
    def of_labels(cls, indices: Ints, n_classes: int, faults: Ints | None = None) -> "WindowScores":
        """The scores of windows whose labels a device chose."""
        return cls(indices, (indices[:, None] == np.arange(n_classes)).astype(np.float64), None, faults)

    @property
    def confidences(self) -> Floats:
        return self.probabilities[np.arange(len(self.indices)), self.indices]

    def rounded(self) -> tuple[list[float], list[float] | None]:
        """The confidences and the novelty, as a gateway publishes them."""
        novelty = _NO_NOVELTY if self.novelty is None else self.novelty
        confidences, novelties = _rounded(self.indices, self.probabilities, novelty).tolist()
        return confidences, None if self.novelty is None else novelties

    def take(self, rows: Array) -> "WindowScores":
        """The windows that an index array or a mask selects."""
        novelty = None if self.novelty is None else self.novelty[rows]
        faults = None if self.faults is None else self.faults[rows]
        return WindowScores(self.indices[rows], self.probabilities[rows], novelty, faults)


@kernel
def rounded_confidence(probability: float) -> float:
    return float(np.rint(1e4 * probability) / 1e4)


@kernel
def _rounded(indices: Ints, probabilities: Floats, novelty: Floats) -> Floats:
    rounded = np.zeros((2, len(indices)))
    for row in range(len(indices)):
        rounded[0, row] = rounded_confidence(probabilities[row, indices[row]])
    for row in range(len(novelty)):
        rounded[1, row] = np.rint(1e3 * novelty[row]) / 1e3
    return rounded
