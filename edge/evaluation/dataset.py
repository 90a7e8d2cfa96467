"""Windows with their labels and metadata. Every reader produces a `Dataset`, and all other code consumes one."""

from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from bitfleet._edge.arrays import Array, Floats, Ints

Unit: TypeAlias = Literal["groups", "folders", "files", "recordings", "segments", "runs", "stretches", "examples"]
"""What validation can hold out whole. Only "groups" are subjects or machines that the data or the user named."""
MIN_VALIDATED_SHARE = 0.75
"""A unit is held out only if more than this share of the classes can then be both trained on and scored."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """Windows in physical units, shaped (windows, samples, channels). A table's row is a window of one sample."""

    windows: Floats
    labels: Array | None = None
    """One label for each window, with its original type: a string or a number."""
    groups: Array | None = None
    """The subject or machine that each window came from. Validation holds out whole groups."""
    recordings: Ints | None = None
    """Each window's recording. The windows of one recording are consecutive, `hop` samples apart."""
    channels: tuple[str, ...] = ()
    """Empty when the channels have no names."""
    rate_hz: float = 0.0
    """0 when unknown."""
    hop: int = 0
    """The samples from the start of one window to the start of the next. 0 means the length of a window."""
    notes: tuple[str, ...] = ()
    """Lines that tell the user what was read and what was left out."""
    classes: tuple[str | int | float, ...] = ()
    """The labels in the order in which the source lists them, if it does. Ordinal classes rely on this order."""
    files: Array | None = None
    """The file that each window came from, if there were several."""
    first_rows: Ints | None = None
    """Where in its file each window starts, counting rows of data from 1. None unless it was cut from a recording."""
    group_unit: Unit = "groups"
    """What `groups` are, if the data names no subjects and folders, files or recordings stand in for them."""
    recording_unit: Unit = "recordings"
    """What `recordings` are, if they are only a log's parts between gaps and changes of label, or parts of one run."""

    def __len__(self) -> int:
        return len(self.windows)

    def take(self, rows: Array) -> "Dataset":
        """The windows that an index array or a mask selects."""
        columns: dict[str, Any] = {
            name: value[rows] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return replace(self, **columns)

    def originals(self) -> Ints | None:
        """For each window, the first one that is equal to it. None if no window is a copy of another.

        Where the inputs have so few values that equal rows must occur, new data will repeat them too, so they are not
        counted as copies.
        """
        rows = self.windows.reshape(len(self), -1)
        hashes = np.fromiter((hash(row.tobytes()) for row in rows), np.int64, len(rows))
        _, first_rows, indices = np.unique(hashes, return_index=True, return_inverse=True)
        if len(first_rows) == len(rows):
            return None
        possible_rows = 1
        for column in rows.T:
            if (possible_rows := possible_rows * len(np.unique(column))) > len(rows):
                return first_rows[indices]
        return None
