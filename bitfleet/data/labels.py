"""Labels from outside a file's rows: a table of spans, or Edge Impulse's info.labels."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from bitfleet._edge.arrays import Flags, Floats
from bitfleet._edge.errors import BitfleetError
from bitfleet.data.files import DataFile, stem, suffix
from bitfleet.data.options import DataOptions
from bitfleet.data.source import MISSING, Categorical, ReadLog, Source
from bitfleet.recording.file import SUFFIX, Span
from bitfleet.recording.spans import EVERY_DEVICE, NoSpansError, SpanTable, read_span_table
from bitfleet.text.phrases import counted, listed

_SPAN_FILES = ("labels.csv", "labels.tsv", "labels.txt")
_UNIX_UNITS = {"Unix milliseconds": 1e-3, "Unix microseconds": 1e-6, "Unix nanoseconds": 1e-9}


class InfoLabels:
    """The info.labels of an Edge Impulse export, which lies beside the samples or in the folder above."""

    def __init__(self, log: ReadLog) -> None:
        self._log = log
        self._by_index: dict[Path, dict[str, Any]] = {}

    def apply(self, file: DataFile, source: Source) -> None:
        for levels_up in (0, 1):
            index = file.beside("info.labels", levels_up)
            try:
                if index and (label := self._entries(index).get("/".join(file.path.parts[-1 - levels_up :]))):
                    source.labels, self._log.label = _from_entry(label, len(source.values)), "info.labels"
                    return
            except (LookupError, TypeError, AttributeError) as error:
                raise BitfleetError(f"{index}: not a list of files and labels: {error!r}") from None

    def _entries(self, index: DataFile) -> dict[str, Any]:
        from bitfleet.data.formats.documents import load_document

        if index.path not in self._by_index:
            self._by_index[index.path] = {item["path"]: item.get("label") for item in load_document(index)["files"]}
        return self._by_index[index.path]


def _from_entry(label: dict[str, Any], rows: int) -> Categorical:
    names = np.full(rows, label.get("label", ""), object)
    for part in label.get("labels", ()):
        names[part["startIndex"] : part["endIndex"] + 1] = part["label"]
    return Categorical.of_text(names.astype(str))


def apply_spans(sources: Sequence[Source], files: Mapping[Path, DataFile], options: DataOptions, log: ReadLog) -> None:
    """Label the rows from `--labels`, or, where a file has none, from a labels.csv or labels.txt beside it."""
    by_folder = {path.parent: file for path, file in files.items()}
    beside = {folder: next(filter(None, map(file.beside, _SPAN_FILES)), None) for folder, file in by_folder.items()}
    given = DataFile(Path(options.labels), Path(options.labels)) if options.labels else None
    span_files, by_span_file = {}, defaultdict(list)
    for source in (source for source in sources if suffix(source.path) != SUFFIX):  # a recording times its own frames
        file = given or (None if source.labels else beside[source.path.parent])
        if file and file.path not in files:
            span_files[file.path] = file
            by_span_file[file.path].append(source)
    for path, labelled in by_span_file.items():
        try:
            table = read_span_table(span_files[path], log.notes, options.encoding, options.time_format)
        except NoSpansError as error:
            if options.labels:
                raise
            log.notes.append(f"Took no labels from {error}")
            continue
        _label(labelled, table, path, options, log)


def _label(sources: Sequence[Source], table: SpanTable, path: Path, options: DataOptions, log: ReadLog) -> None:
    by_key = defaultdict(list)
    for span in table.spans:
        by_key[_key(span.device)].append(span)
    if EVERY_DEVICE in by_key and table.unit != "unix" and len({source.name for source in sources}) > 1:
        raise BitfleetError(f"{path}: its spans could be of any of the files; add a column called file")
    matched = {source: _spans_of(source, by_key) for source in sources}
    unit = table.unit or _unit_of_numbers(matched, path, options)
    first_row = min(1, *(span.start for span in table.spans))  # rows count from 1, unless a span starts at 0
    for source, parts in matched.items():
        names: dict[str, int] = {}
        codes = np.full(len(source.values), MISSING, np.int32)
        positions = _positions(source, unit, options, first_row) if parts else np.empty(0)
        if positions is None:
            raise BitfleetError(f"{path}: its spans are times, and {source.path} has no clock to match; give --rate")
        order = np.argsort(positions, kind="stable")
        ordered = positions[order]
        for selected, spans in parts:
            for span in sorted(spans, key=lambda span: span.start):
                start, end = (_on_clock(time, source) if unit == "unix" else time for time in (span.start, span.end))
                rows = order[slice(*np.searchsorted(ordered, [start - 1e-6, end + 1e-6]))]
                rows = rows if selected is None else rows[selected[rows]]
                code = names.setdefault(span.label, len(names))
                inner = codes[rows[positions[rows] > start + 1e-6]]  # one span may start where another ends
                if len(others := inner[(inner != MISSING) & (inner != code)]):
                    raise BitfleetError(
                        f'{path}: it gives rows of {source.path} both "{list(names)[others[0]]}" and "{span.label}"'
                    )
                codes[rows] = code
        source.labels = Categorical(codes, tuple(names), from_text=True)
        source.continuous |= source.values.ndim == 2 and table.spans[0].end < np.inf
    if all(source.labels and np.all(source.labels.codes == MISSING) for source in sources):
        keys = listed([*dict.fromkeys(span.device for span in table.spans)], 3)
        raise BitfleetError(
            f"{path}: its spans, for {keys}, cover no row of {listed([source.path.name for source in sources], 3)}; "
            "check the names, the time zone and --time-format"
        )
    how = {"seconds": "seconds from the start", "unix": "date and time", "clock": "the time column"}.get(unit, unit)
    log.label = f"{counted(len(table.spans), 'span')} in {path.name}, by {how}"


def _key(name: str) -> str:
    """A span names a file or a device, or the numbers in a file's name: "1 2" is for exp01_user02.txt."""
    return " ".join(str(int(part)) if part.isdecimal() else part for part in name.casefold().replace("\\", "/").split())


def _spans_of(source: Source, by_key: Mapping[str, list[Span]]) -> list[tuple[Flags | None, list[Span]]]:
    """The spans that name the source, and those that name one of its devices, each with that device's rows."""
    names = {EVERY_DEVICE, " ".join(re.findall(r"\d+", stem(source.name)))}
    for path in (source.path, source.name):
        tails = ("/".join(path.parts[start:]) for start in range(len(path.parts)))
        names |= {name for tail in tails for name in (tail, tail.removesuffix(path.suffix))}
    parts: list[tuple[Flags | None, list[Span]]] = []
    for column in filter(None, (source.groups, source.recordings)):
        keys = {_key(str(name)): code for code, name in enumerate(column.names)}
        parts += [(column.codes == code, by_key[key]) for key, code in keys.items() if key in by_key]
        names -= {name for name in names if _key(name) in keys}
    return [*((None, by_key[key]) for key in sorted({*map(_key, names)}) if key in by_key), *parts]


def _positions(source: Source, unit: str, options: DataOptions, first_row: float = 1) -> Floats | None:
    """Where each row is in that unit, or None if the source cannot say."""
    rows = np.arange(len(source.values)) if source.order is None else source.order
    if unit == "rows":
        return rows + float(first_row)
    if source.seconds is None:
        rate_hz = options.rate or source.rate_hz
        return rows / rate_hz if rate_hz and unit == "seconds" else None
    if unit == "seconds":
        return source.seconds - float(np.nanmin(source.seconds))
    if unit in _UNIX_UNITS:
        return source.seconds / _UNIX_UNITS[unit] if source.seconds[0] > 1e9 and not source.local_time else None
    return source.seconds / (1 if unit == "unix" else source.time_unit_s)


def _unit_of_numbers(
    matched: Mapping[Source, list[tuple[Flags | None, list[Span]]]], path: Path, options: DataOptions
) -> str:
    """Whether bare numbers are the time column's values, Unix time, seconds or rows: whichever fits the data."""
    ends = {
        source: np.array([span.end for _, spans in parts for span in spans])
        for source, parts in matched.items()
        if parts
    }
    whole = all(np.all(times == np.round(times)) for times in ends.values())
    reaches: dict[str, float] = {}
    for unit in ("clock", *_UNIX_UNITS, "seconds", *["rows"] * whole):
        shares = [
            (times.max() - np.nanmin(positions)) / (np.nanmax(positions) - np.nanmin(positions) or 1)
            for source, times in ends.items()
            if (positions := _positions(source, unit, options)) is not None
        ]
        if shares and max(shares) > 0 and not any(abs(max(shares) - other) < 0.02 for other in reaches.values()):
            reaches[unit] = max(shares)
    plausible = [unit for unit, reach in reaches.items() if 0.25 < reach < 1.5]
    if len(plausible) > 1:
        raise BitfleetError(
            f"{path}: start and end could be in more than one unit; call those columns start_s and end_s for seconds "
            "from the start of the file, or first_row and last_row"
        )
    return next(iter([*plausible, *reaches]), "seconds")


def _on_clock(time: float, source: Source) -> float:
    """A Unix time as the source holds it."""
    offset = datetime.fromtimestamp(time).astimezone().utcoffset() if source.local_time else None
    return time + (offset.total_seconds() if offset else 0)
