"""Telling the user what was read, and accounting for every row that was left out."""

from collections.abc import Iterator, Sequence

import numpy as np

from bitfleet._edge.arrays import Array
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet.data.source import MISSING, ReadLog, Source
from bitfleet.data.windows import Segment
from bitfleet.text.phrases import counted, listed

_MAX_NAMES = 256


def first_missing(sources: Sequence[Source]) -> str:
    return next((source.first_missing for source in sources if source.first_missing), "")


def rows_left_out(sources: Sequence[Source], usable: int, log: ReadLog, *, labelled: bool) -> None:
    """Note the rows that lack a label or a value, and refuse the data if no row is `usable`."""
    if not usable:
        raise BitfleetError(f"{first_missing(sources)}, and no row is complete; choose columns with --channels")
    unlabelled = sum(int(np.sum(source.labels.codes == MISSING)) for source in sources if labelled and source.labels)
    if unlabelled:
        log.notes.append(f"Left out {counted(unlabelled, 'row')} with no label")
    if incomplete := sum(len(source.values) for source in sources) - unlabelled - usable:
        log.notes.append(
            f"Left out {counted(incomplete, 'row')} with a value missing; the first is {first_missing(sources)}"
        )


def segments_left_out(
    segments: Sequence[Segment], window: int, labels: Array, log: ReadLog, *, for_model: bool
) -> None:
    """Note the segments that are shorter than a window, and refuse the data if none gives a window."""
    short = [segment for segment in segments if len(segment.samples) < window]
    dropped = [segment for segment in short if not segment.source.audio]
    if len(dropped) == len(segments):
        longest = max(segments, key=lambda segment: len(segment.samples))
        raise BitfleetError(
            f"{longest.source.path}: the longest segment without a gap or a change of label has "
            f"{counted(len(longest.samples), 'sample')}, and a window needs {window}"
            + ("" if for_model else "; give a shorter --window, or --window 1 if each row is an example")
        )
    median_length = float(np.median([len(segment.samples) for segment in segments]))
    if not for_model and segments[0].source.audio and 1.5 * window < median_length <= 2 * segments[0].source.rate_hz:
        log.notes.append("A window holds only part of a sound; if each is one word, a lower --resample fits it whole")
    if padded := len(short) - len(dropped):
        log.notes.append(f"Added silence after {counted(padded, 'sound')} shorter than a window")
    if dropped:
        rows = counted(sum(len(segment.samples) for segment in dropped), "row")
        log.notes.append(f"Left out {rows} in {counted(len(dropped), 'segment')} shorter than a window")
    kept = {segment.label for segment in segments if len(segment.samples) >= window or segment.source.audio}
    if lost_classes := [str(labels[label]) for label in sorted({segment.label for segment in dropped} - kept)]:
        remedy = "" if for_model else "; a shorter --window keeps it"
        log.notes.append(
            f"No segment of {listed(lost_classes)} is as long as a window, so that class is left out{remedy}"
        )


def summary(data: Dataset, sources: Sequence[Source], log: ReadLog, *, new_model: bool) -> Iterator[str]:
    """The lines that tell the user how the files were read."""
    _, window, channels = data.windows.shape
    log.rows = sum(len(source.values) for source in sources)
    rows = counted(log.rows, "window" if sources[0].values.ndim == 3 else "row")
    yield f"Read {rows} from {counted(log.files, 'file')}"
    log.list_passed_over()
    if log.time:
        yield f"Time: {log.time}"
    if window > 1:
        yield f"Rate: {data.rate_hz:g} Hz" if data.rate_hz else "Rate: not known; give it with --rate"
    if data.labels is not None:
        classes = [str(name) for name in np.unique(data.labels)]
        yield f"Label: {log.label}; {counted(len(classes), 'class')}: {listed(classes)}"
    if data.groups is not None:
        yield f"Group: {log.group}; {counted(len(np.unique(data.groups)), 'group')}"
    if new_model and (data.groups is None or data.group_unit != "groups"):
        yield "No subject is held out, so a new person, animal or machine may score lower; --group names the subject"
    numbers = f"columns {_ranges(sources[0].numbers)}" if sources[0].numbers else ""
    yield f"Channels: {numbers or listed(data.channels, _MAX_NAMES) or f'{channels:,}, with no names'}"
    if log.unused:
        yield f"Columns not used: {listed(log.unused, _MAX_NAMES)}"
    if window == 1:
        yield f"Window: each row is one example; {counted(len(data), 'example')}"
    else:
        seconds = f" ({float(f'{window / data.rate_hz:.3g}'):,.10g} s)" if data.rate_hz else ""
        yield f"Window: {window} samples{seconds}, hop {data.hop or window}; {counted(len(data), 'window')}"
    if breaks := sum(map(_jumps, sources)):
        yield f"The clock jumps or restarts {counted(breaks, 'time')}, and no window spans those points"
    yield from dict.fromkeys(log.notes)


def _jumps(source: Source) -> int:
    """The number of breaks in the clock, except where another device's rows start."""
    if source.breaks is None:
        return 0
    rows = np.flatnonzero(source.breaks)
    return int(np.sum(source.groups.codes[rows] == source.groups.codes[rows - 1])) if source.groups else len(rows)


def _ranges(numbers: Sequence[str]) -> str:
    """Column numbers, with each long run of them shortened, as in "1, 3 to 40"."""
    values = np.array(numbers, int)
    runs = np.split(values, np.flatnonzero(np.diff(values) != 1) + 1)
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 12 else ", ".join(map(str, run)) for run in runs)
