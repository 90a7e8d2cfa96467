"""Detecting which columns are the time, the label, the group and the channels, from a table's first rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.inference.signal import MAX_CHANNELS
from bitfleet.data import vocabulary
from bitfleet.data.options import FILE, FOLDER, NONE, DataOptions
from bitfleet.data.source import Expectations
from bitfleet.data.tables.column import Column
from bitfleet.data.tables.label_column import LabelFinder
from bitfleet.data.tables.sheet import Sheet
from bitfleet.data.vocabulary import locate, matching, normalised, rank
from bitfleet.text.phrases import listed

PATH = "path"
"""The column of the first rows that says which file each came from."""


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
            Column(name, head[str(index)], sheet, options.time_format) for index, name in enumerate(sheet.names)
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

    def _claim(self, column: Column | None) -> Column | None:
        if column:
            self._unclaimed.pop(column, None)
        return column

    def _named(self, option: str, name: str | None, *, required: bool) -> Column | None:
        if not name or name in (NONE, FILE, FOLDER) or not (required or locate(name, self._sheet.names) is not None):
            return None
        return self._claim(self._find(option, name))

    def _find(self, option: str, name: str) -> Column:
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

    def _matching(self, name: str, option: str = "--ignore") -> list[Column]:
        indices = [] if name.startswith("-") else matching(name, self._sheet.names)
        columns = [self._columns[index] for index in indices if self._columns[index] in self._unclaimed]
        may_be_absent = option == "--ignore" and self._expected.n_channels and not name.lstrip("-").isdecimal()
        return columns or ([] if may_be_absent else [self._find(option, name)])

    def _requested_channels(self) -> list[Column]:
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

    def _measurements(self, ids: Sequence[Column]) -> list[Column]:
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

    def _best_named(self, nouns: tuple[str, ...], run_rows: int = 0) -> Column | None:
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

    def _sensor_column(self) -> Column | None:
        """In long format, the column that says what a row measures: it names sensors, or goes with a "value"."""
        if self._options.sensor or self._is_stream:
            return None
        has_value = any(normalised(column.name) in vocabulary.VALUES for column in self._columns)
        is_timed = any(vocabulary.may_be_time(column.name) for column in self._columns)
        for column in self._unclaimed:
            if column.is_numeric or not column.is_categorical or rank(column.name, vocabulary.LABELS) is not None:
                continue
            names = [str(name).strip() for name in column.cells.drop_nulls().unique()]
            if is_timed and sum(bool(re.fullmatch(vocabulary.SENSOR, name, re.IGNORECASE)) for name in names) > 1:
                return column
            # Sensors that differ only in a number are several devices of one kind.
            words = (
                {re.sub(r"\d", "", name) for name in names}
                if rank(column.name, vocabulary.DEVICES) is not None
                else names
            )
            if has_value and is_timed and len(words) > 1 and rank(column.name, vocabulary.QUANTITIES) is not None:
                return column
        return None

    def _time_column(self, keys: Sequence[Column]) -> Column | None:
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

    def _refuse_unnamed_devices(self, time: Column) -> None:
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

    def _label_column(self, *, is_signal: bool) -> Column | None:
        sheet, expected = self._sheet, self._expected
        if sheet.label:
            return self._find("--label", sheet.label)
        finder = LabelFinder(sheet, self._columns, list(self._unclaimed), self._head[PATH], expected, is_signal)
        has_none_to_spare = (self._is_stream and sheet.header) or (self._fits_the_model and not expected.labelled)
        return finder.by_name() or (None if has_none_to_spare else finder.by_values())

    def _unnamed_ids(self, *, is_signal: bool) -> list[Column]:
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


def _time_score(column: Column) -> tuple[bool, float, bool, bool, bool]:
    """A sort key in which higher is better. "T" ranks last, since it is as likely to be a temperature.

    The clock that ticks most often wins, and then one that tells the date, which other sensors' files share.
    """
    has_unit = bool({*vocabulary.words(column.name)} & {*vocabulary.SECONDS_IN})
    is_dated = not column.is_numeric or column.values[0] > 1e9
    return column.name != "T", round(float(np.mean(column.steps != 0)), 1), is_dated, not column.is_numeric, has_unit
