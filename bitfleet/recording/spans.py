"""Reading a table of spans, which labels data by time. Its columns are device, start, end and label."""

import csv
import io
import math
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from dateutil.parser import UnknownTimezoneWarning, parse

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.fields import MAX_TEXT_BYTES
from bitfleet._edge.spreadsheet import unescape_cell
from bitfleet.recording.file import Span
from bitfleet.text.reader import CHUNK_CHARACTERS, Readable, read_text

COLUMNS = ("device", "start", "end", "label")
EVERY_DEVICE = "*"

SpanUnit: TypeAlias = Literal["unix", "seconds", "rows", ""]
"""Unix time, seconds from the start of a file, rows, or bare numbers that only the data can give a unit."""

_HEADINGS = {
    "device": re.compile(r"device|file|filename|path|recording|subject|user"),
    "start": re.compile(r"(?:label)?(?:start|begin|first|from|onset)(?:time|date|(s|sec|seconds)|(row|index|sample))?"),
    "end": re.compile(r"(?:label)?(?:end|stop|last|to|offset)(?:time|date|(s|sec|seconds)|(row|index|sample))?"),
    "label": re.compile(r"label|class|activity|behaviou?r|category"),
}
_NUMBER = re.compile(r"\d{1,20}(?:[.,]\d+)?(?:[eE](?:-\d+|\+?0?[0-4]))?")
_UNIX_SECONDS = re.compile(r"\d{9,10}(?:[.,]\d+)?")  # not 1.79887E+09, which a spreadsheet has rounded by hours
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_DOTTED_DATE = re.compile(r"\d+\.\d+\.")
_ZONE_AND_OFFSET = re.compile(r"[A-Za-z] ?[+-]\d+(?::\d+)?$")  # dateutil takes UTC+2 to lie west, as POSIX does
# These differ in year, month, day and hour, so a time that lacks one of those parses differently with each.
_DEFAULT_DATES = datetime(2000, 1, 1, 0), datetime(2004, 3, 3, 1)
_TIME_ADVICE = "write it as 2027-03-01 14:05:00 or in Unix seconds, or give --time-format, as in '%d/%m/%Y %H:%M'"


def iso_time(seconds: float) -> str:
    """A time in ISO 8601, which a spreadsheet leaves as it is."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def composed(name: str) -> str:
    """A name in one Unicode form, since macOS writes a letter and its accent apart."""
    return unicodedata.normalize("NFC", name)


def checked_label(label: str) -> str:
    label = label.strip()
    if _CONTROL.search(label) or not 0 < len(label.encode()) <= MAX_TEXT_BYTES:
        raise BitfleetError(f"a label is 1 to {MAX_TEXT_BYTES} bytes of printable text, not {label[:40]!r}")
    return label


class NoSpansError(BitfleetError):
    """A file is not a table of spans at all."""


class SpanTable(NamedTuple):
    spans: list[Span]
    """`device` names a device or a file. A span with no start and end covers all of it."""
    unit: SpanUnit


def read_spans(
    path: str | Path, notes: list[str], encoding: str | None = None, time_format: str | None = None
) -> list[Span]:
    """Read spans for a recording of frames, which only dates and times can label."""
    return read_span_table(Path(path), notes, encoding, time_format, unix_only=True).spans


def read_span_table(
    file: Readable, notes: list[str], encoding: str | None, time_format: str | None, *, unix_only: bool = False
) -> SpanTable:
    """Read the rows that have a label. Other columns are ignored, and so are lines above the header."""
    text = next(read_text(file, encoding), "")
    if len(text) >= CHUNK_CHARACTERS:
        raise BitfleetError(f"{file}: a file of labels must be under {CHUNK_CHARACTERS >> 20} MiB")
    try:
        rows, unit = _named_rows(file, text, unix_only=unix_only) or _unnamed_rows(file, "" if unix_only else text)
    except csv.Error as error:
        raise BitfleetError(f"{file}: not a table: {error}") from None
    rows = [(line, cells) for line, cells in rows if cells["label"]]
    times = [cells[name] for _, cells in rows for name in ("start", "end") if name in cells]
    is_dated = time_format or not all(map(_NUMBER.fullmatch, times[:2])) or all(map(_UNIX_SECONDS.fullmatch, times))
    unit = "unix" if unix_only or (times and not unit and is_dated) else unit
    time_parser, spans = _TimeParser(time_format), []
    for line, cells in rows:
        try:
            spans.append(_span(cells, time_parser.seconds if unit == "unix" else _number))
        except BitfleetError as error:
            raise BitfleetError(f"{file}, line {line}: {error}") from None
    if not spans:
        raise BitfleetError(f"{file}: no row has a label; fill in that column")
    if time_parser.last_local_time:
        example = time_parser.last_local_time.isoformat(" ")
        notes.append(f"{file}: times with no zone are read as this machine's local time, such as {example}")
    return SpanTable(spans, unit)


_Rows: TypeAlias = tuple[list[tuple[int, dict[str, str]]], SpanUnit]
"""Each row's line number and its cells by role, and the unit if the header gives it."""


def _cells(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    return ((rows.line_num, [unescape_cell(cell.strip()) for cell in row]) for row in rows if any(map(str.strip, row)))


def _named_rows(file: Readable, text: str, *, unix_only: bool) -> _Rows | None:
    layouts = [{*COLUMNS}] if unix_only else [{"start", "end", "label"}, {"device", "label"}]
    for delimiter in ",;\t| ":
        rows = _cells(text, delimiter)
        for line, header in rows:
            names = [re.sub(r"[\W_]", "", cell.lower()) for cell in header]
            if repeated := [name for name in COLUMNS if names.count(name) > 1]:
                raise BitfleetError(f'{file}, line {line}: two columns are called "{repeated[0]}"')
            found = {
                role: matches[0]
                for role, heading in _HEADINGS.items()
                if (matches := sorted(filter(heading.fullmatch, names), key=role.__ne__))
            }
            if any(layout <= found.keys() for layout in layouts):
                break
        else:
            continue
        if len({"start", "end"} & found.keys()) == 1 or (
            "start" not in found and any(re.search("start|begin", name) for name in names)
        ):
            raise BitfleetError(
                f"{file}, line {line}: call the spans' columns start and end, or first_row and last_row"
            )
        body = [(line, row) for line, row in rows if row != header]  # files that were joined repeat their header
        if too_long := [line for line, row in body if any(row[len(header) :])]:
            raise BitfleetError(
                f"{file}, line {too_long[0]}: more than the header's {len(header)} cells; "
                "quote a cell that holds the delimiter"
            )
        cells = [(line, dict(zip(names, row, strict=False))) for line, row in body]
        start = _HEADINGS["start"].fullmatch(found.get("start", "startrow"))
        unit: SpanUnit = "rows" if start and start[2] else "seconds" if start and start[1] else ""
        return [(line, {role: row.get(name, "") for role, name in found.items()}) for line, row in cells], unit
    return None


def _unnamed_rows(file: Readable, text: str) -> _Rows:
    """With no header, a row ends in "start end label" or in "label start end". What comes before names the file."""
    for delimiter in "\t;, ":
        rows = list(_cells(re.sub(r"(?m)[ \t]+$", "", text), delimiter))
        if len({len(row) for _, row in rows}) != 1 or len(rows[0][1]) < 3:
            continue
        fitting = [
            roles
            for roles, start in ((("start", "end", "label"), -3), (("label", "start", "end"), -2))
            if all(_NUMBER.fullmatch(row[start]) and _NUMBER.fullmatch(row[start + 1]) for _, row in rows)
            and all(_number(row[start]) <= _number(row[start + 1]) for _, row in rows)
        ]
        if len(fitting) > 1:
            fitting = [roles for roles in fitting if _follow_each_other(rows, roles.index("end") - 3)]
        if len(fitting) == 1:
            keys = (" ".join(row[:-3]) or EVERY_DEVICE for _, row in rows)
            cells = (dict(zip(fitting[0], row[-3:], strict=True)) for _, row in rows)
            return [(line, row | {"device": key}) for (line, _), row, key in zip(rows, cells, keys, strict=True)], ""
    raise NoSpansError(f"{file}: no line names the columns {', '.join(COLUMNS)}")


def _follow_each_other(rows: list[tuple[int, list[str]]], end: int) -> bool:
    """Whether each file's spans are in order and do not overlap, if that column is their end."""
    pairs = ((one, two) for (_, one), (_, two) in pairwise(rows) if one[:-3] == two[:-3])
    have_length = all(_number(row[end - 1]) < _number(row[end]) for _, row in rows)
    return have_length and all(_number(one[end]) <= _number(two[end - 1]) for one, two in pairs)


def _span(cells: dict[str, str], parse_time: Callable[[str], float]) -> Span:
    device = cells.get("device", EVERY_DEVICE)
    if not 0 < len(device) <= MAX_TEXT_BYTES:
        raise BitfleetError(f'the row needs a device\'s name, or "{EVERY_DEVICE}" for all')
    if "start" not in cells:
        return Span(device, 0, math.inf, checked_label(cells["label"]))
    span = Span(device, parse_time(cells["start"]), parse_time(cells["end"]), checked_label(cells["label"]))
    if span.end < span.start or (span.end == span.start and parse_time is not _number):
        raise BitfleetError(f"its end, {cells['end']}, is not after its start, {cells['start']}")
    return span


def _number(text: str) -> float:
    if not _NUMBER.fullmatch(text):
        raise BitfleetError(f'"{text[:40]}" is not a row or a number of seconds')
    return float(text.replace(",", "."))


@dataclass
class _TimeParser:
    time_format: str | None
    last_local_time: datetime | None = None
    """The last time that named no zone, and so was read as local time."""

    def seconds(self, text: str) -> float:
        if _UNIX_SECONDS.fullmatch(text) and not self.time_format:
            return float(text.replace(",", "."))
        with suppress(ValueError, OverflowError, re.error, UnknownTimezoneWarning):
            (moment,) = {datetime.strptime(text, self.time_format)} if self.time_format else _interpretations(text)
            self.last_local_time = self.last_local_time if moment.tzinfo else moment.astimezone()
            return moment.timestamp()
        remedy = f'it does not fit --time-format "{self.time_format}"' if self.time_format else _TIME_ADVICE
        raise BitfleetError(f'"{text[:40]}" is not an unambiguous date and time; {remedy}')


def _interpretations(text: str) -> set[datetime]:
    """The times that the text could mean: several if it lacks a part, or if day and month could be swapped."""
    if _ZONE_AND_OFFSET.search(text):
        return set()
    day_first_options = (False, False) if text[:4].isdecimal() else (bool(_DOTTED_DATE.match(text)), True)
    with warnings.catch_warnings(action="error"):
        return {
            parse(text, default=default, dayfirst=day_first)
            for default, day_first in zip(_DEFAULT_DATES, day_first_options, strict=True)
        }
