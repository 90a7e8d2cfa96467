"""Detecting which columns are the time, the label, the group and the channels, from a table's first rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from bitfleet._edge.arrays import Floats
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.inference.signal import MAX_CHANNELS
from bitfleet._edge.inference.tables import MAX_CLASSES
from bitfleet.data import vocabulary
from bitfleet.data.options import FILE, FOLDER, NONE, DataOptions
from bitfleet.data.source import Expectations
from bitfleet.data.tables.cells import is_blank, parse_numbers, parse_timestamps
from bitfleet.data.tables.sheet import Sheet
from bitfleet.data.vocabulary import locate, matching, normalised, rank
from bitfleet.text.phrases import listed

PATH_LABEL = "path label"
"""A column of the first rows that holds the label which each row's path offers."""


@dataclass(frozen=True)
class Roles:
    """The columns that have each role, by name, or by number if the table has no header."""

    channels: tuple[str, ...]
    time: str | None
    label: str | None
    subject: str | None
    sensor: str | None
    recording: tuple[str, ...]
    """The columns that together tell one recording from another: a device, a take, or both."""
    unused: tuple[str, ...]


class _Column:
    """The first rows of one column, and the statistics by which its role is judged."""

    def __init__(self, name: str, cells: pl.Series, sheet: Sheet, time_format: str | None) -> None:
        self.name, self.cells, self._sheet, self._time_format = name, cells, sheet, time_format

    @cached_property
    def values(self) -> Floats:
        values: Floats = parse_numbers(self.cells, self._sheet.decimal_marks or ".").to_numpy()
        return values[np.isfinite(values)]

    @cached_property
    def n_filled(self) -> int:
        return len(self.cells) if len(self.values) == len(self.cells) else int((~is_blank(self.cells)).sum())

    @cached_property
    def is_numeric(self) -> bool:
        """A few numbers are enough, so that a damaged channel is reported rather than ignored."""
        return 20 * len(self.values) > self.n_filled

    @cached_property
    def is_integer(self) -> bool:
        return self.is_numeric and bool(np.all(self.values == np.round(self.values)))

    @cached_property
    def n_distinct(self) -> int:
        return self.cells.drop_nulls().n_unique()

    @property
    def is_nominal(self) -> bool:
        return self.is_integer or not self.is_numeric

    @property
    def is_categorical(self) -> bool:
        return self.is_nominal and 0 < self.n_distinct <= min(MAX_CLASSES, max(2, self.n_filled // 2))

    def share_among(self, classes: Sequence[str]) -> float:
        if not self.is_categorical:
            return 0.0
        values = self.cells.drop_nulls().unique().cast(pl.String).str.strip_chars().str.to_lowercase()
        return float(np.mean(values.is_in([name.lower() for name in classes]).to_numpy()))

    @property
    def is_sparse(self) -> bool:
        return 2 * self.n_filled < len(self.cells)

    @cached_property
    def dates(self) -> Floats:
        if self.is_numeric:
            return self.values[:0]
        return parse_timestamps(self.cells, self._time_format).drop_nulls().to_numpy()

    @cached_property
    def steps(self) -> Floats:
        """The differences from row to row, negated if most are negative, as when the newest row comes first."""
        steps = np.diff(self.values if self.is_numeric else self.dates)
        return -steps if np.sum(steps < 0) > np.sum(steps > 0) else steps

    def sorted_by(self, keys: Sequence["_Column"]) -> "_Column":
        frame = pl.DataFrame([self.cells, *(key.cells for key in keys)])
        cells = frame.sort(frame.columns[1:], maintain_order=True).to_series()
        return _Column(self.name, cells, self._sheet, self._time_format)

    @cached_property
    def n_runs(self) -> int:
        return len(self.cells.rle())

    def has_runs_of(self, rows: int) -> bool:
        """Whether a value repeats for more than that many rows, on average."""
        return rows * (self.n_runs - 1) < len(self.cells)

    @property
    def advances(self) -> bool:
        """Whether the values mostly move in one direction, like a clock that may stall or restart."""
        up, down = int(np.sum(self.steps > 0)), int(np.sum(self.steps < 0))
        return up > 0 and 6 * down <= up

    @cached_property
    def even_step(self) -> float:
        """The step of a column that rises evenly, else 0."""
        if len(self.steps) < 7 or 4 * np.sum(self.steps <= 0) > len(self.steps) or vocabulary.is_axis(self.name):
            return 0.0
        low, middle, high = np.quantile(self.steps, [0.15, 0.5, 0.85])
        return float(middle) if high - low < 0.25 * middle else 0.0

    @property
    def is_counter(self) -> bool:
        rising = self.is_integer and len(self.steps) > 15 and bool(np.all(self.steps > 0))
        return bool(self.even_step) or (rising and not vocabulary.is_axis(self.name))

    @property
    def is_measurement(self) -> bool:
        """Whether the column qualifies as a channel without being named in `--channels`."""
        if not self.is_numeric or self.is_sparse or self.is_counter or vocabulary.is_time(self.name):
            return False
        if vocabulary.may_be_time(self.name) and self.name != "T" and self.advances and len(self.steps) > 15:
            return False
        return not (self.is_integer and vocabulary.is_id(self.name))


class RoleChooser:
    """Gives each column one role: first as the options say, then by its name, then by its values.

    In a sensor's stream every measurement is a channel, because channels are chosen after the streams are joined.
    """

    def __init__(
        self, sheet: Sheet, head: pl.DataFrame, options: DataOptions, expected: Expectations, *, is_stream: bool
    ) -> None:
        self._sheet, self._head, self._options, self._expected = sheet, head, options, expected
        self._is_stream = is_stream
        self._columns = [
            _Column(name, head[str(index)], sheet, options.time_format) for index, name in enumerate(sheet.names)
        ]
        self._unclaimed = dict.fromkeys(self._columns)

    def roles(self) -> Roles:
        options, expected, claim = self._options, self._expected, self._claim
        time = self._named("--time", options.time, required=True)
        subject = self._named("--group", options.group, required=not self._is_stream)
        label = self._named("--label", options.label, required=expected.labelled and not self._is_stream)
        sensor = self._named("--sensor", options.sensor, required=True) or claim(self._sensor_column())
        self._is_stream |= bool(sensor)
        channels = [] if self._is_stream else self._requested_channels()
        ignored = [] if self._is_stream else [column for name in options.ignore for column in self._matching(name)]
        for column in (*channels, *ignored):
            claim(column)
        if not options.group and not expected.group_is_settled:
            subject = claim(self._best_named(vocabulary.SUBJECTS))
        device = claim(self._best_named(vocabulary.DEVICES))
        if not options.time:
            time = claim(self._time_column([column for column in (sensor, subject, device) if column]))
        take = claim(self._best_named(vocabulary.RECORDINGS) or self._best_named(vocabulary.CLIPS, run_rows=4))
        line_is_window = self._sheet.width > MAX_CHANNELS or self._sheet.width - 1 == expected.window_values
        is_signal = bool(time) or (expected.is_signal and not line_is_window)
        if not options.label and not expected.label_is_settled:
            label = claim(self._label_column(is_signal=is_signal))
        ids = self._unnamed_ids(is_signal=is_signal)
        if ids[:1] == self._columns[:1] and not (subject or options.group or expected.group_is_settled):
            subject = claim(ids[0])
        if time and not (options.group or subject or device or sensor) and str(options.window) != "1":
            self._refuse_unnamed_devices(time)
        channels = channels or self._measurements(ids)
        chosen = set(channels)
        unused = [column for column in (*ignored, *self._unclaimed) if column not in chosen and column.n_filled]
        names = [column.name if column else None for column in (time, label, subject, sensor)]
        return Roles(
            tuple(column.name for column in channels),
            names[0],
            names[1] if expected.labelled else None,
            names[2],
            names[3],
            tuple(column.name for column in (device, take) if column),
            tuple(column.name or "(no name)" for column in unused),
        )

    def _claim(self, column: _Column | None) -> _Column | None:
        if column:
            self._unclaimed.pop(column, None)
        return column

    def _named(self, option: str, name: str | None, *, required: bool) -> _Column | None:
        if not name or name in (NONE, FILE, FOLDER) or not (required or locate(name, self._sheet.names) is not None):
            return None
        return self._claim(self._find(option, name))

    def _find(self, option: str, name: str) -> _Column:
        """A column by name, or else by number: 1 is the first and -1 the last."""
        sheet = self._sheet
        index = None if name.startswith("-") and name not in sheet.names else locate(name, sheet.names)
        if index is None and name.removeprefix("-").isdecimal() and 0 < abs(int(name)) <= sheet.width:
            index = int(name) - 1 if int(name) > 0 else sheet.width + int(name)
        if index is None:
            raise BitfleetError(
                f'{sheet.path}: no column "{name}" for {option}; the columns are {listed(sheet.names, 30)}'
            )
        return self._columns[index]

    def _matching(self, name: str, option: str = "--ignore") -> list[_Column]:
        indices = [] if name.startswith("-") else matching(name, self._sheet.names)
        columns = [self._columns[index] for index in indices if self._columns[index] in self._unclaimed]
        is_for_training = option == "--ignore" and self._expected.n_channels and not name.lstrip("-").isdecimal()
        return columns or ([] if is_for_training else [self._find(option, name)])

    def _requested_channels(self) -> list[_Column]:
        sheet, requested, known = self._sheet, self._options.channels, self._expected.channels
        if not requested:
            positions = [locate(name, sheet.header) for name in known] if sheet.header else []
            if missing := [name for name, index in zip(known, positions, strict=False) if index is None]:
                raise BitfleetError(
                    f"{sheet.path}: no column for the model's channel {listed(missing)}; the columns are "
                    f"{listed(sheet.names, 30)}. If they have other names, list them in the model's order with "
                    "--channels"
                )
            return [self._columns[index] for index in positions if index is not None]
        chosen = [column for name in requested if name != "*" for column in self._matching(name, "--channels")]
        if taken := [column.name for column in chosen if column not in self._unclaimed]:
            raise BitfleetError(f"{sheet.path}: {listed(taken)} cannot be a channel and also the time, label or group")
        return list(dict.fromkeys(chosen))

    def _measurements(self, ids: Sequence[_Column]) -> list[_Column]:
        channels = [column for column in self._unclaimed if column.is_measurement and column not in ids]
        # A slower sensor fills only some rows. As a channel, it would have all the other rows left out.
        typical_filled = np.median([column.n_filled for column in channels] or [0])
        channels = [column for column in channels if column.n_filled > 0.75 * typical_filled]
        if not channels:
            raise BitfleetError(
                f"{self._sheet.path}: no column holds a sensor's numbers, among {listed(self._sheet.names)}; "
                "name them with --channels, or the file's separator with --delimiter"
            )
        return channels

    def _best_named(self, nouns: tuple[str, ...], run_rows: int = 0) -> _Column | None:
        ranked = [(order, column) for column in self._unclaimed if (order := rank(column.name, nouns)) is not None]
        fitting = [
            (order, column)
            for order, column in ranked
            if column.is_nominal
            and column.has_runs_of(run_rows)
            and (column.is_categorical or not column.is_counter)
            and not (column.is_numeric and normalised(column.name) == "sensor")
        ]
        return min(fitting, key=lambda pair: pair[0])[1] if fitting else None

    def _sensor_column(self) -> _Column | None:
        """In long format, the column that says what a row measures: it names sensors, or goes with a "value"."""
        if self._options.sensor or self._is_stream:
            return None
        texts = [column for column in self._unclaimed if column.cells.dtype == pl.String and not column.is_numeric]
        has_value = any(normalised(column.name) in vocabulary.VALUES for column in self._columns)
        for column in texts:
            names_quantities = has_value and rank(column.name, vocabulary.QUANTITIES) is not None
            if names_quantities or column.cells.str.contains(f"(?i)^ *(?:{vocabulary.MOTION_SENSOR}) *$").mean():
                return column if column.n_distinct > 1 else None
        return None

    def _time_column(self, keys: Sequence[_Column]) -> _Column | None:
        """The best of the columns that could be the time. Each device or sensor in `keys` has a clock of its own."""
        columns = list(self._unclaimed)
        named = [column for column in columns if vocabulary.may_be_time(column.name) or len(column.dates)]
        clocks = [column for column in named if column.advances or (keys and column.sorted_by(keys).advances)]
        clocks = clocks or [
            column for column in columns if column.even_step not in (0, 1) and not vocabulary.is_id(column.name)
        ]
        if clocks:
            return max(clocks, key=_time_score)
        # A timestamp that cannot be read is reported with its line, rather than ignored.
        unparsed = (
            column for column in named if not (column.is_numeric or len(column.dates)) and column.n_distinct > 1
        )
        return next(
            (column for column in unparsed if column.cells.cast(pl.String).str.contains(r"(\d\D*){4}").any()), None
        )

    def _refuse_unnamed_devices(self, time: _Column) -> None:
        """Stop if the clock stalls or steps back, but runs forward for each value of some column."""
        if len(time.steps) < 100 or 50 * np.sum(time.steps <= 0) < len(time.steps):
            return
        for column in self._unclaimed:
            if column.is_categorical and 1 < column.n_distinct <= len(time.steps) // 20:
                stalls = np.sum(time.sorted_by([column]).steps <= 0)
                if stalls < column.n_distinct and not column.has_runs_of(len(time.steps) // column.n_distinct // 2):
                    raise BitfleetError(
                        f'{self._sheet.path}: the clock runs forward only within each value of column "{column.name}"; '
                        f"if those are devices, give --group '{column.name}', and if not, --group none"
                    )

    @property
    def _fits_the_model(self) -> bool:
        """Whether the model needs every measurement that is left, so that none can have another role."""
        return self._expected.n_channels == sum(column.is_measurement for column in self._unclaimed)

    def _unnamed_ids(self, *, is_signal: bool) -> list[_Column]:
        """Without a header, an integer that rarely changes is an id. In a table of examples it must come first."""
        if self._sheet.header or self._fits_the_model:
            return []
        columns = self._unclaimed if is_signal else self._columns[:1]
        least = 0 if self._expected.n_channels else 1  # a model's file may well be of one subject
        steady = [column for column in columns if column in self._unclaimed and column.is_integer]
        return [
            column
            for column in steady
            if column.has_runs_of(100) and (is_signal or column.n_runs == column.n_distinct > least)
        ]

    def _label_column(self, *, is_signal: bool) -> _Column | None:
        expected, unclaimed = self._expected, list(self._unclaimed)
        if self._sheet.label:
            return self._find("--label", self._sheet.label)
        ranked = [
            (order, column) for column in unclaimed if (order := rank(column.name, vocabulary.LABELS)) is not None
        ]
        ranked = [
            (order, column) for order, column in ranked if order < 4 or column.is_nominal or column.n_distinct < 20
        ]
        by_name = [column for _, column in sorted(ranked, key=lambda pair: pair[0])]
        # The column that a model was trained on is recognised by its values, so --label need not be repeated.
        if expected.classes and expected.labelled:
            known = [column for column in unclaimed if column.share_among(expected.classes) > 0.7]
            by_name = [column for column in by_name if column in known] or by_name
            is_free = not (by_name or expected.path_labels) and expected.channels
            if len(known) == 1 and (known[0] in by_name or not known[0].is_numeric or is_free):
                return known[0]
        if by_name or (self._is_stream and self._sheet.header) or (self._fits_the_model and not expected.labelled):
            return next(iter(by_name), None)
        choices = self._possible_labels(is_signal=is_signal)
        names = listed([column.name for column in choices])
        if len(choices) > 1 and expected.labelled:
            raise BitfleetError(
                f"{self._sheet.path}: any of the columns {names} could be the label; choose with --label"
            )
        if choices and choices[0].is_numeric and re.search(r"[^\W\d_]", "".join(expected.path_labels.values())):
            raise BitfleetError(
                f"{self._sheet.path}: column {names} could be the label, and so could the path; "
                f"choose with --label {names}, --label folder or --label file"
            )
        return choices[0] if len(choices) == 1 else None

    def _possible_labels(self, *, is_signal: bool) -> list[_Column]:
        """The columns that could be the label by their values, though no name says so."""
        y_is_axis = {"x", "z"} <= {normalised(column.name) for column in self._columns}
        choices = [
            column
            for column in self._unclaimed
            if column.is_categorical
            and rank(column.name, vocabulary.NOT_LABELS) is None
            and not (y_is_axis and normalised(column.name) == "y")
        ]
        edges = [column for column in choices if self._holds_class_numbers(column, is_signal=is_signal)]
        if self._expected.path_labels:
            choices = [column for column in choices if column.n_distinct > 1 and not column.is_numeric]
        likely = [column for column in choices if rank(column.name, vocabulary.LIKELY_LABELS) is not None]
        texts = [column for column in choices if not column.is_numeric and not len(column.dates)]
        # A likely name decides by itself only in a signal where the column changes rarely, as a label does.
        in_doubt = any(not (is_signal and column.has_runs_of(8)) for column in likely)
        choices = list(dict.fromkeys([*likely, *edges] if in_doubt else likely or texts or edges))
        return [column for column in choices if column.n_distinct > 1] or choices

    def _holds_class_numbers(self, column: _Column, *, is_signal: bool) -> bool:
        """Whether an integer column is at the table's edge, has few values and, in a signal, changes rarely."""
        sheet, columns = self._sheet, self._columns
        if self._expected.path_labels:
            # Against the path, only a column with no name counts, and only if it says something else.
            is_edge = not sheet.header and column is columns[-1] and column.has_runs_of(8)
            is_edge = is_edge and self._head.select(PATH_LABEL, column.cells).n_unique() > column.n_distinct
        else:
            is_edge = column is columns[-1] or (column is columns[0] and not sheet.header)
        if not is_edge or column.n_distinct < 2 or vocabulary.is_axis(column.name) or not column.is_measurement:
            return False
        if sheet.has_preamble and not sheet.header:  # an instrument writes no labels
            return False
        inner = [other.n_distinct for other in columns[1:-1][:: len(columns) // 16 + 1] if other.is_numeric]
        return bool(3 * column.n_distinct < np.median(inner or [0]) and (column.has_runs_of(8) or not is_signal))


def _time_score(column: _Column) -> tuple[bool, float, bool, bool, bool]:
    """A sort key in which higher is better. "T" ranks last, since it is as likely to be a temperature.

    The clock that ticks most often wins, and then one that tells the date, which other sensors' files share.
    """
    has_unit = bool({*vocabulary.words(column.name)} & {*vocabulary.SECONDS_IN})
    is_dated = not column.is_numeric or column.values[0] > 1e9
    return column.name != "T", round(float(np.mean(column.steps != 0)), 1), is_dated, not column.is_numeric, has_unit
