"""Reading a table into sources, according to the roles of its columns."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from bitfleet._edge.arrays import Floats, Ints
from bitfleet._edge.errors import BitfleetError
from bitfleet.data import clock
from bitfleet.data.names import unify_names
from bitfleet.data.options import DataOptions
from bitfleet.data.source import MISSING, Categorical, Expectations, ReadLog, Source, check_size
from bitfleet.data.tables import home_assistant
from bitfleet.data.tables.cells import (
    AMBIGUOUS_NUMBER,
    NameCollector,
    has_time_zone,
    is_blank,
    parse_numbers,
    parse_timestamps,
)
from bitfleet.data.tables.roles import PATH, RoleChooser, Roles
from bitfleet.data.tables.sheet import LINE, Sheet
from bitfleet.data.vocabulary import locate
from bitfleet.text.phrases import listed

_PEER_CELLS = 200_000


class TableReader:
    """Reads one sensor's tables. The first one decides the columns' roles, and the others must have those columns."""

    def __init__(self, options: DataOptions, expected: Expectations, log: ReadLog, sensor: str) -> None:
        self._options, self._expected, self._log, self._sensor = options, expected, log, sensor
        self._roles: Roles | None = None

    def read(self, sheet: Sheet, peers: Iterable[Sheet]) -> list[Source]:
        """A source for each sensor in the table, or none if it has no rows. `peers` are some of the other tables."""
        if home_assistant.is_history(sheet):
            return list(home_assistant.read_history(sheet, self._options, self._log))
        blocks = (block for block in sheet.blocks if len(block))
        head = next(blocks, None)
        if head is None:
            return []
        roles = self._roles = self._roles or self._choose_roles(sheet, head, peers)
        builder = _SourceBuilder(sheet, roles, self._options)
        builder.add(head)
        sheet.numeric.update(builder.numeric_columns)
        for block in blocks:
            builder.add(block)
        source, sensors = builder.source()
        source.sensor, source.is_table = self._sensor, not (self._sensor or sensors)
        streams = list(_by_sensor(source, sensors, self._log)) if sensors else [source]
        if roles.time is None:
            return streams
        streams = [clock.in_time_order(stream) for stream in streams]
        unit, description = 1.0, ""
        if not builder.has_dates and (times := max(streams, key=lambda stream: len(stream.values)).seconds) is not None:
            unit, description = clock.unit_of(roles.time, times, self._options.rate or self._expected.rate_hz)
        self._log.time = self._log.time or f'column "{roles.time}"{description and ", "}{description}'
        for stream in streams:
            if stream.seconds is not None:
                stream.seconds *= unit
            stream.time_unit_s = unit
        return streams

    def _choose_roles(self, sheet: Sheet, head: pl.DataFrame, peers: Iterable[Sheet]) -> Roles:
        """Columns with no names are judged by their values alone, and one file may show a single label or subject."""
        heads = [(sheet, head)]
        for peer in () if sheet.header else peers:
            if not peer.header and peer.width == sheet.width:
                heads += [(peer, next(peer.blocks).head(_PEER_CELLS // peer.width))]
        head = pl.concat(rows.with_columns(pl.lit(str(of.path)).alias(PATH)) for of, rows in heads)
        roles = RoleChooser(sheet, head, self._options, self._expected, is_stream=bool(self._sensor)).roles()
        log = self._log
        log.label = log.label or ("" if roles.label is None else f'column "{roles.label}"')
        log.group = log.group or ("" if roles.subject is None else f'column "{roles.subject}"')
        log.recording = " and ".join(f'column "{name}"' for name in roles.recording) or "the empty lines"
        log.unused = tuple(dict.fromkeys([*log.unused, *roles.unused]))
        return roles


def _by_sensor(source: Source, sensors: Categorical, log: ReadLog) -> Iterator[Source]:
    """Split long format into streams. A sensor has the channels that it fills, and a single one needs no name."""
    unify_names([sensors], log)
    for sensor, rows in sensors.parts():
        stream = source.take(rows)
        filled = np.flatnonzero(~np.isnan(stream.values).all(axis=0))
        if sensor and len(filled):
            names = tuple(source.channel_names[index] for index in filled) if source.values.shape[1] > 1 else ()
            yield replace(stream, values=stream.values[:, filled], channels=names, numbers=(), sensor=sensor)


class _SourceBuilder:
    """One file's columns, gathered a block at a time so that its text is never in memory whole."""

    def __init__(self, sheet: Sheet, roles: Roles, options: DataOptions) -> None:
        self._sheet, self._roles, self._time_format = sheet, roles, options.time_format
        self._error_codes = options.missing
        positions = {name: index for index, name in reversed(list(enumerate(sheet.names)))}
        self._channels = [positions[name] if name in positions else self._locate(name) for name in roles.channels]
        if len(set(self._channels)) < len(self._channels):
            twice = [name for name in dict.fromkeys(roles.channels) if roles.channels.count(name) > 1]
            raise BitfleetError(f"{sheet.path}: more than one column is called {listed(twice)}; give each its own name")
        self._time = None if roles.time is None else self._locate(roles.time)
        self._names = [
            ([self._locate(name) for name in names if name is not None], NameCollector())
            for names in ([roles.label], [roles.subject], roles.recording, [roles.sensor])
        ]
        self._values: list[Floats] = []
        self._seconds: list[Floats] = []
        self._first_missing = ""
        self._lines: list[Ints] = []
        self._size = 0
        self._local_time = False
        self.has_dates: bool | None = None

    def _locate(self, name: str) -> int:
        index = locate(name, self._sheet.names)
        if index is None:
            raise BitfleetError(
                f'{self._sheet.path}: no column "{name}", which the first file has; '
                f"its columns are {listed(self._sheet.names, 30)}. "
                "Choose shared ones with --channels, or if a folder's files are one recording's sensors, "
                "give --sensor file"
            )
        return index

    @property
    def numeric_columns(self) -> set[int]:
        """Those that are read only as numbers. With decimal commas there are none, since "1.234" is then 1234."""
        numbers = {*self._channels, *([] if self._time is None or self.has_dates else [self._time])}
        return set() if self._sheet.decimal_marks == "," else numbers.difference(*(each for each, _ in self._names))

    def add(self, block: pl.DataFrame) -> None:
        self._size += len(block) * len(self._channels)
        check_size(self._sheet.path, self._size)
        values = np.empty((len(block), len(self._channels)), np.float32)
        with np.errstate(over="ignore"):
            for channel, index in enumerate(self._channels):
                values[:, channel] = self._checked(
                    block, index, parse_numbers(block[str(index)], self._sheet.decimal_marks)
                )
        gaps = []  # the row and the column of the first missing value, and of the first missing time
        if not np.isfinite(values).all():
            values[np.isinf(values)] = np.nan
            row, channel = np.argwhere(np.isnan(values))[0]
            gaps.append((int(row), self._channels[channel]))
        if self._time is not None:
            seconds = self._times(block, self._time)
            if (missing := np.flatnonzero(~np.isfinite(seconds))).size:
                values[missing] = np.nan
                gaps.append((int(missing[0]), self._time))
            self._seconds.append(seconds)
        if gaps and not self._first_missing:
            self._first_missing = self._describe_cell(block, *min(gaps))
        for indices, names in self._names:
            if indices:
                keys = [block[str(index)] for index in indices]
                names.add(pl.select(pl.concat_str(keys, separator=" ")).to_series() if keys[1:] else keys[0])
        self._values.append(values)
        self._lines.append(block[LINE].to_numpy())

    def _times(self, block: pl.DataFrame, index: int) -> Floats:
        cells = block[str(index)]
        if self.has_dates is None:
            self.has_dates = bool(self._time_format) or not parse_numbers(cells.drop_nulls().head(9), ".,").count()
            self._local_time = self.has_dates and not has_time_zone(cells)
        if self.has_dates:
            return self._checked(block, index, parse_timestamps(cells, self._time_format))
        return self._checked(block, index, parse_numbers(cells, self._sheet.decimal_marks))

    def _checked(self, block: pl.DataFrame, index: int, parsed: pl.Series) -> Floats:
        """Refuse a cell that is neither valid nor blank, unless its line is a header, a comment or truncated."""
        cells, name = block[str(index)], self._sheet.names[index]
        if parsed.null_count() > cells.null_count():
            invalid = block.filter(parsed.is_null() & ~is_blank(cells) & (block[LINE] != self._sheet.unterminated_line))
            invalid = invalid.filter(~pl.col(str(index)).cast(pl.String).str.strip_chars().is_in(self._error_codes))
            if self._sheet.delimiter:
                invalid = invalid.filter(pl.col(str(index)).str.strip_chars("\ufeff# ") != name)
                if self._sheet.width > 2:
                    invalid = invalid.filter(pl.any_horizontal(pl.exclude(LINE, "0").is_not_null()))
            if len(invalid):
                problem = self._problem(str(invalid[str(index)][0]).strip(), index)
                raise BitfleetError(f"{self._describe_cell(invalid, 0, index)}, which {problem}")
        return parsed.to_numpy()

    def _problem(self, cell: str, index: int) -> str:
        """What is wrong with an invalid cell of that column, and how to fix it."""
        if not self._sheet.decimal_marks and re.fullmatch(AMBIGUOUS_NUMBER, cell):
            return "could have a decimal mark or a thousands separator; name the mark with --decimal , or --decimal ."
        if index == self._time:
            return "is not a time; say how it is written with --time-format, or give --time none and --rate"
        return "is not a number; fix or empty the cell, name it with --missing, or choose columns with --channels"

    def _describe_cell(self, block: pl.DataFrame, row: int, index: int) -> str:
        cell = block[str(index)][row]
        content = "is empty" if cell is None else f'holds "{str(cell)[:40]}"'
        return f'{self._sheet.place(block[LINE][row])}: column "{self._sheet.names[index]}" {content}'

    def source(self) -> tuple[Source, Categorical | None]:
        """The rows, and in long format each row's sensor."""
        sheet, roles, values = self._sheet, self._roles, np.concatenate(self._values)
        self._values.clear()
        labels, groups, recordings, sensors = (
            collector.categorical() if indices else None for indices, collector in self._names
        )
        last_line = int(self._lines[-1][-1])
        if not recordings and not self._seconds:
            recordings = _clips_between_empty_lines(np.concatenate(self._lines))
        if labels and last_line == self._sheet.unterminated_line and _last_label_is_truncated(labels):
            values[-1] = np.nan
            self._first_missing = self._first_missing or f"{self._sheet.place(last_line)}: the line is cut short"
        source = Source(
            sheet.path,
            values,
            channels=roles.channels if sheet.header else (),
            numbers=() if sheet.header else roles.channels,
            labels=labels,
            groups=groups,
            recordings=recordings,
            seconds=np.concatenate(self._seconds) if self._seconds else None,
            local_time=self._local_time,
            rate_hz=sheet.rate_hz,
            continuous=bool(sheet.rate_hz),
            first_missing=self._first_missing,
        )
        self._seconds.clear()
        return source, sensors


def _last_label_is_truncated(labels: Categorical) -> bool:
    """Whether the last row's label occurs only once, and is a prefix of another label."""
    code = labels.codes[-1]
    if code == MISSING or np.count_nonzero(labels.codes == code) > 1:
        return False
    return sum(str(name).startswith(str(labels.names[code])) for name in labels.names) > 1


def _clips_between_empty_lines(lines: Ints) -> Categorical | None:
    """Number the clips of about one length that Arduino capture sketches print, or return None if there are none.

    A clip starts after more empty lines than come between its own rows.
    """
    steps = np.diff(lines)
    starts = np.r_[True, steps > (np.median(steps[:1000]) if len(steps) else 1)]
    lengths = np.diff(np.flatnonzero(starts))
    if len(lengths) < 3 or lengths.min() < max(16, 0.75 * lengths.max()):
        return None
    return Categorical.of(np.cumsum(starts))
