"""A dataset with its codes, which come from its samples or from a recording of what devices sent."""

from typing import NamedTuple

import numpy as np

from bitfleet._edge.arrays import Codes, Flags, Floats
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.inference.model import Model


class EncodedWindows(NamedTuple):
    """Windows as one model encodes them."""

    dataset: Dataset
    """For a recording of codes, its windows have no channels, and its groups are the devices."""
    codes: Codes
    saturated: Flags
    times: Floats | None = None
    """For a recording of codes, when each window ended."""

    @classmethod
    def of(cls, model: Model, dataset: Dataset) -> "EncodedWindows":
        return cls(dataset, *model.encoder.encode(dataset.windows))

    def are_those_of(self, other: "EncodedWindows") -> bool:
        """Whether two models have read the same windows from one input."""
        mine, theirs = self.dataset, other.dataset
        pairs = (self.times, other.times), (mine.groups, theirs.groups), (mine.first_rows, theirs.first_rows)
        same_shape = mine.windows.shape[:2] == theirs.windows.shape[:2]
        return same_shape and all(np.array_equal(np.asarray(first), np.asarray(second)) for first, second in pairs)
