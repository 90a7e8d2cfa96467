"""Files that are not recordings of their own: consecutive parts of one run, or sensors that ran side by side."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from bitfleet._edge.errors import BitfleetError
from bitfleet.data.files import stem
from bitfleet.data.source import Categorical, ReadLog, Source
from bitfleet.data.vocabulary import PLACEMENTS, words
from bitfleet.text.phrases import counted, listed


def link_parts(sources: Sequence[Source], log: ReadLog) -> None:
    """Give one name to files of one class whose clock runs on from each to the next, so that they share a fold."""
    for before, source in pairwise(sources):
        if before.seconds is None or source.seconds is None or len(source.seconds) < 2 or before.path == source.path:
            continue
        step = (source.seconds[-1] - source.seconds[0]) / (len(source.seconds) - 1)
        if 0 < source.seconds[0] - before.seconds[-1] < 2 * step and before.labels and source.labels:
            columns = (before.labels, source.labels), (before.groups, source.groups)
            if all(len({*_sequence(one), *_sequence(other)}) < 2 for one, other in columns):
                source.name, source.continues = before.name, True
    if parts := sum(source.continues for source in sources):
        log.notes.append(f"In {counted(parts, 'file')} the clock runs on from the file before, so they are one run")


def doubt_about_sensors(sources: Sequence[Source], log: ReadLog) -> None:
    """Raise a doubt if each recording seems to have a file for each of several sensors, with names of the user's own.

    Takes of one fixed length also cover the same times. So the times must differ from one recording to the next, or
    the names must say where a sensor is worn.
    """
    by_recording: dict[tuple[Path, str], dict[str, Source]] = defaultdict(dict)
    for source in sources:
        name = stem(source.path)
        by_recording[source.path.parent, re.sub(r"\D", "", name)][re.sub(r"\d", "", name)] = source
    recordings = [list(named.values()) for named in by_recording.values()]
    names, *others = {frozenset(named) for named in by_recording.values()}
    if others or len(names) < 2 or len(recordings) < 2 or not all(map(_are_simultaneous, recordings)):
        return
    in_folders = len({folder for folder, _ in by_recording}) == len(recordings)
    starts, ends = zip(*(_extent(first) for first, *_ in recordings), strict=True)
    vary = max(np.ptp(starts), np.ptp(ends) * in_folders) > 0.1 * (ends[0] - starts[0])
    if vary or (in_folders and all({*words(name)} & {*PLACEMENTS} for name in names)):
        option = "--sensor file" if in_folders else "a --pattern with {sensor}, such as '*_{sensor}'"
        message = (
            f"{listed([str(source.path) for source in recordings[0]], 4)} cover the same times; if they are one "
            f"recording's sensors, give {option}, and if they are separate recordings, --sensor none"
        )
        log.doubts.append(BitfleetError(message))


def _are_simultaneous(sources: Sequence[Source]) -> bool:
    """Whether the files start and end together, and any labels and groups in them agree."""
    extents = np.array([_extent(source) for source in sources])
    contents = {(_sequence(source.labels), _sequence(source.groups)) for source in sources}
    return len(contents) == 1 and bool(np.ptp(extents, axis=0).max() < 0.02 * np.ptp(extents[0]))


def _extent(source: Source) -> tuple[float, float]:
    """The first and last time, or row if there is no clock."""
    return (0, len(source.values)) if source.seconds is None else (source.seconds[0], source.seconds[-1])


def _sequence(column: Categorical | None) -> tuple[object, ...]:
    """The name of each run of rows."""
    if not column:
        return ()
    starts = np.r_[True, column.codes[1:] != column.codes[:-1]]
    return tuple(np.array([*column.names, ""], object)[column.codes[starts]])
