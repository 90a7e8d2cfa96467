"""The history as rows, for `bitfleet history` and the API. Rows are made as they are needed, since they may be many."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime
from itertools import islice
from typing import NamedTuple, TypeVar

import orjson
from sqlalchemy import select

from bitfleet._console.history import windows as stored
from bitfleet._console.history.days import DAY, END_OF_TIME, Calendar
from bitfleet._console.history.reader import History
from bitfleet._console.store import tables
from bitfleet._console.store.database import Database
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.link.device_names import glob_matcher
from bitfleet._edge.spreadsheet import csv_lines

T = TypeVar("T")

_ROWS_PER_CHUNK = 1000


class Total(NamedTuple):
    """The time that a device spent in one label on one day."""

    device: str
    model: str
    day: date
    label: str
    seconds: float
    windows: int
    observed: float
    """The share of the whole day that was counted under some label."""
    simulated: bool


class Window(NamedTuple):
    device: str
    model: str
    time: str
    """In ISO 8601, with the site's offset."""
    label: str
    confidence: float | None
    novelty: float | None
    counted_as: str
    seconds: float
    boot: int
    seq: int
    saturated: bool
    time_uncertain: bool
    version: str
    code: str
    simulated: bool


class Export:
    """The history of the devices with this name or pattern. A date as `until` is included."""

    def __init__(self, database: Database, device: str | None, since: object, until: object) -> None:
        devices, series = tables.devices, tables.series
        with database.reading() as connection:
            query = select(devices.c.name, series.c.model, series.c.id).join(series, series.c.device == devices.c.id)
            known = sorted(map(tuple, connection.execute(query)))
        matches = glob_matcher(["*" if device is None else device])
        self._series = [row for row in known if row[0] == device] or [row for row in known if matches(row[0])]
        self._history = History(database, [number for _, _, number in self._series])
        self.time_zone, self.is_empty = self._history.calendar.zone.key, not self._series
        self.windows = 0
        """The number of windows behind the totals so far, including those whose time is not counted."""
        self._start = 0 if since is None else _moment("since", since, self._history.calendar)
        self._end = END_OF_TIME if until is None else _moment("until", until, self._history.calendar, whole_day=True)
        if self._end < self._start:
            raise BitfleetError("until is before since")

    def totals(self) -> Iterator[Total]:
        history = self._history
        for device, model, series in self._series:
            for day in history.days(series, self._start, self._end):
                self.windows += sum(day.windows.values())
                observed = round(day.observed, 4)
                simulated = history.calendar.start_of(day.date) < history.simulated_until
                for label, seconds in day.seconds.items():
                    name, count = history.label(label), day.windows[label]
                    yield Total(device, model, day.date, name, seconds, count, observed, simulated)

    def detail(self) -> Iterator[Window]:
        history = self._history
        for device, model, series in self._series:
            for part in history.windows(series, self._start, self._end):
                fields = part.dtype.names or ()
                for values, counted in zip(part.tolist(), stored.counted_labels(part).tolist(), strict=True):
                    window = dict(zip(fields, values, strict=True))
                    if (time := window["time_ms"] / 1000) < self._start:
                        continue
                    yield Window(
                        device,
                        model,
                        history.calendar.local(time).isoformat(timespec="milliseconds"),
                        history.label(window["label"]),
                        _score(window["confidence"], stored.CONFIDENCE_UNITS),
                        _score(window["novelty"], stored.NOVELTY_UNITS),
                        history.label(counted),
                        0 if counted == stored.UNCOUNTED_LABEL else window["span_ms"] / 1000,
                        window["boot"],
                        window["seq"],
                        bool(window["flags"] & stored.SATURATED),
                        bool(window["flags"] & stored.UNCERTAIN),
                        f"{window['version']:08x}" if window["version"] else "",
                        window["code"][: window["code_bytes"]].tobytes().hex(),
                        time < history.simulated_until,
                    )

    def as_csv(self, *, detail: bool) -> Iterator[str]:
        header, rows = (Window._fields, self.detail()) if detail else (Total._fields, self.totals())
        return map("".join, _chunks(csv_lines(header, rows)))

    def as_json(self, *, detail: bool) -> Iterator[str]:
        """One object, in parts."""
        yield f'{{"time_zone":{orjson.dumps(self.time_zone).decode()},"totals":['
        yield from _json_items(Total._fields, self.totals())
        if detail:
            yield '],"detail":['
            yield from _json_items(Window._fields, self.detail())
        yield f'],"windows":{self.windows}}}\n'


def _score(value: int, units: int) -> float | None:
    return None if value == stored.NO_SCORE else value / units


def _chunks(rows: Iterable[T]) -> Iterator[list[T]]:
    remaining = iter(rows)
    return iter(lambda: list(islice(remaining, _ROWS_PER_CHUNK)), [])


def _json_items(keys: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    for number, chunk in enumerate(_chunks(rows)):
        yield "," * (number > 0) + orjson.dumps([dict(zip(keys, row, strict=True)) for row in chunk]).decode()[1:-1]


def _moment(name: str, value: object, calendar: Calendar, *, whole_day: bool = False) -> float:
    """A date, a date with a time of day, or Unix seconds. Without a zone, it is in the site's."""
    text = str(value).strip()
    try:
        if re.fullmatch(r"\d{9,11}(\.\d*)?|0", text):
            moment = float(text)
        elif len(text) <= len("2027-03-01"):
            moment = calendar.start_of(date.fromisoformat(text) + DAY * whole_day)
        else:
            parsed = datetime.fromisoformat(text)
            moment = parsed.replace(tzinfo=parsed.tzinfo or calendar.zone).timestamp()
    except (ValueError, OverflowError):
        raise BitfleetError(f"{name} must be as in 2027-03-01 or 2027-03-01T14:05, or Unix seconds") from None
    return min(max(moment, 0), END_OF_TIME)
