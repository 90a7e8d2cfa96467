"""The stream of rows that every reader gives, and the limits on its size."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from bitfleet._edge.arrays import Array, Flags, Floats, Ints
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.inference.signal import MAX_COLUMNS, Signal
from bitfleet.text.phrases import counted, listed

if TYPE_CHECKING:
    from bitfleet._edge.inference.model import Model

MAX_VALUES = 500_000_000
MAX_DOCUMENT_BYTES = 2**29
"""The limit for JSON, CBOR and workbooks, which take many times their size to parse."""
MISSING = -1


class NoLabelsError(BitfleetError):
    """Labels were asked for, and the data has none."""


@dataclass(eq=False)
class Categorical:
    """A column of labels, groups or recordings. Each row's code is an index into `names`, or `MISSING`."""

    codes: Ints
    names: tuple[str | int | float, ...]
    from_text: bool = False
    """Whether people typed the names, so that spaces and letter case may differ by accident."""
    ordered: bool = False
    """Whether the file itself lists the names in this order."""

    @classmethod
    def of(cls, values: Array) -> "Categorical":
        names, codes = np.unique(values, return_inverse=True)
        if names.dtype.kind == "f":
            codes[np.isnan(values)] = MISSING
            names = names[~np.isnan(names)]
        return cls(codes, tuple(names.astype(str).tolist() if names.dtype.kind == "b" else names.tolist()))

    @classmethod
    def of_text(cls, labels: Array) -> "Categorical":
        """From labels that people typed, which come in long runs. An empty string means that there is no label."""
        run_starts = np.flatnonzero(np.r_[True, labels[1:] != labels[:-1]])
        names, codes = np.unique(labels[run_starts], return_inverse=True)
        return cls(np.repeat(codes, np.diff(run_starts, append=len(labels))), tuple(names), from_text=True)

    @classmethod
    def repeated(cls, name: str, rows: int) -> "Categorical":
        return cls(np.zeros(rows, np.int8), (name,), from_text=True)

    def take(self, rows: Array) -> "Categorical":
        return replace(self, codes=self.codes[rows])

    def parts(self) -> list[tuple[str, Ints]]:
        """Each name that occurs, with its rows. Rows with no name come under the empty string."""
        order = np.argsort(self.codes, kind="stable")
        parts = np.split(order, np.flatnonzero(np.diff(self.codes[order])) + 1)
        return [(str((*self.names, "")[self.codes[rows[0]]]).strip(), rows) for rows in parts]


@dataclass(eq=False)
class Source:
    """One file's rows, or those of one sensor in it. Each array has an entry for each row of `values`."""

    path: Path
    values: Floats
    """Shaped (rows, channels), or (windows, samples, channels) where the file holds windows already."""
    channels: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    """The numbers of the columns that the channels came from, if they have no names."""
    sensor: str = ""
    """Empty, unless the source is one of several sensors' streams that are to be joined."""
    name: Path = Path()
    """The recording's path, which its sensors share: the file's path without the sensor's name."""
    continues: bool = False
    """Whether the rows follow those of the file before without a gap. The two files then share their `name`."""
    labels: Categorical | None = None
    groups: Categorical | None = None
    recordings: Categorical | None = None
    """Which recording a row belongs to, where the file holds several."""
    seconds: Floats | None = None
    """Timestamps, if the file has them."""
    time_unit_s: float = 1.0
    """The unit in which the file writes them."""
    local_time: bool = False
    """Whether they are dates with no time zone, which `seconds` holds as if they were UTC."""
    held: bool = False
    """Whether the rows are changes of state, so that each value holds until the next row."""
    rate_hz: float = 0.0
    rate_error: float = 0.0
    """The relative uncertainty of `rate_hz`, which comes from the timestamps' jitter."""
    breaks: Flags | None = None
    """True for each row that follows a gap or a restart of the clock."""
    hop: int = 0
    continuous: bool = False
    """Whether the format implies that the rows are consecutive samples of a signal."""
    clips: bool = False
    """Whether the format implies that each recording is one example."""
    audio: bool = False
    is_table: bool = False
    """Whether it is a table whose channels were already chosen from among its columns."""
    first_missing: str = ""
    """The file, line and column of the first missing value, for messages. Empty if no value is missing."""
    order: Ints | None = None
    """Each row's original position in the file, if the rows have been reordered."""
    counts_of: Signal | None = None
    """The signal whose counts the file held, if the values were converted from a model's counts."""
    boards: Categorical | None = None
    """For fetched windows, the description in hex of the firmware that converted each."""

    def take(self, rows: Ints) -> "Source":
        """These rows, in this order."""
        labels, groups, recordings, boards = (
            column and column.take(rows) for column in (self.labels, self.groups, self.recordings, self.boards)
        )
        return replace(
            self,
            values=self.values[rows],
            labels=labels,
            groups=groups,
            recordings=recordings,
            boards=boards,
            seconds=None if self.seconds is None else self.seconds[rows],
            breaks=None if self.breaks is None else self.breaks[rows],
            order=rows if self.order is None else self.order[rows],
        )

    @property
    def channel_names(self) -> tuple[str, ...]:
        """What to call each channel in messages and options."""
        return self.channels or self.numbers or tuple(str(index + 1) for index in range(self.values.shape[-1]))


@dataclass(frozen=True)
class Expectations:
    """What is known before any file is opened."""

    labelled: bool
    path_labels: Mapping[Path, str] = field(default_factory=dict)
    """Each file's label, if the paths offer some."""
    label_is_settled: bool = False
    """Whether an option takes the labels from outside the tables. Likewise the groups."""
    group_is_settled: bool = False
    is_signal: bool = False
    """Whether an option or the model says that the rows are samples."""
    window_values: int = 0
    """The number of values in a window, if that is known. A line of that many is a whole window."""
    channels: tuple[str, ...] = ()
    """The model's channels. This and the fields below are empty or 0 when there is no model."""
    n_channels: int = 0
    classes: tuple[str, ...] = ()
    rate_hz: float = 0.0
    model: "Model | None" = None


@dataclass
class ReadLog:
    """What was detected and what was left out, as text for the user.

    `time`, `label`, `group` and `recording` say where each came from, such as 'column "t", in seconds'.
    """

    time: str = ""
    label: str = ""
    group: str = ""
    recording: str = ""
    files: int = 0
    rows: int = 0
    unused: tuple[str, ...] = ()
    """The columns that were given no role."""
    notes: list[str] = field(default_factory=list)
    passed_over: dict[str, list[Path]] = field(default_factory=dict)
    """The files that were not used, by the reason."""
    error_codes: dict[str, BitfleetError] = field(default_factory=dict)
    """For each sensor, a value that looks like an error code."""
    doubts: list[BitfleetError] = field(default_factory=list)
    """What must be settled before a model is trained, though the data can be shown as it is."""

    def pass_over(self, paths: Iterable[Path], reason: str) -> None:
        self.passed_over.setdefault(reason, []).extend(paths)

    def list_passed_over(self, used: Container[Path] = ()) -> None:
        """Turn the files passed over so far into notes, except those whose resolved paths were `used` after all."""
        for reason, paths in self.passed_over.items():
            if unused := [path for path in dict.fromkeys(paths) if path.resolve() not in used]:
                names = listed([*dict.fromkeys(path.name for path in unused)], 6)
                self.notes.append(f"Passed over {counted(len(unused), 'file')} {reason}: {names}")
        self.passed_over.clear()


def check_size(place: object, values: int) -> None:
    if values > MAX_VALUES:
        raise BitfleetError(
            f"{place}: {values:,} values are more than the limit of {MAX_VALUES:,}; "
            "use fewer files or --channels, or a longer --hop"
        )


def check_width(path: object, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise BitfleetError(f"{path}: {columns:,} columns are more than the limit of {MAX_COLUMNS:,}")


def check_finite(place: object, values: Floats) -> Floats:
    if not np.isfinite(values).all():
        position = np.argwhere(~np.isfinite(values))[0]
        raise BitfleetError(
            f"{place}: the value at {position.tolist()} is {values[tuple(position)]}; fill it in or drop its row"
        )
    return values


def note_missing(source: Source) -> Source:
    """Mark the values that are not finite as missing, for a format that has a way to write a missing value."""
    if (missing := ~np.isfinite(source.values)).any():
        source.values[missing] = np.nan
        source.first_missing = f"{source.path}, row {np.argwhere(missing)[0, 0] + 1}: a value is missing"
    return source
