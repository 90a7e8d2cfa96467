"""Episodes, which are periods in which a device's windows stayed unfamiliar, and the CSV for labelling them."""

import io
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from bitfleet._edge.evaluation.smoothing import Smoother, Smoothing
from bitfleet._edge.inference.model import UNKNOWN, Label, Model
from bitfleet._edge.inference.novelty import Exemplars
from bitfleet._edge.spreadsheet import write_csv
from bitfleet.recording.spans import COLUMNS, iso_time
from bitfleet.recording.windows import DeviceWindows

# A silence of this many typical intervals between windows ends an episode, since the activity may have changed.
_SILENCE_INTERVALS = 10
_MIN_SILENCE_S = 10.0


class Episode(NamedTuple):
    device: str
    start: float
    end: float
    windows: int
    novelty: float
    """The median novelty of its windows."""
    nearest: Label
    """The class that most of its windows were given."""


def episodes_in(windows: DeviceWindows, model: Model, exemplars: Exemplars) -> Iterator[Episode]:
    """The periods in which the gateway's default smoothing gives `unknown`, trimmed to their unfamiliar windows."""
    rows = np.flatnonzero(windows.certain)
    rows = rows[np.argsort(windows.ends[rows], kind="stable")]
    intervals = np.diff(windows.ends[rows])
    silence_s = max(_SILENCE_INTERVALS * float(np.median(intervals)), _MIN_SILENCE_S) if len(intervals) else 0
    for run in np.split(rows, np.flatnonzero(intervals > silence_s) + 1):
        novelty = exemplars.novelty(windows.values[run])
        for first, last in _unknown_ranges((novelty > 1).tolist()):
            episode, median = run[first : last + 1], float(np.median(novelty[first : last + 1]))
            nearest = model.classes[np.bincount(model.classify(windows.values[episode])).argmax()]
            yield Episode(
                windows.device, windows.starts[episode[0]], windows.ends[episode[-1]], len(episode), median, nearest
            )


def _unknown_ranges(unfamiliar: list[bool]) -> Iterator[tuple[int, int]]:
    """The indices of each episode's first and last unfamiliar window."""
    smoothing, smoother, first, last = Smoothing(), Smoother(), None, -1
    for index, is_unfamiliar in enumerate(unfamiliar):
        smoother.update(smoothing, "", 1.0, index, unfamiliar=is_unfamiliar)
        if smoother.state == UNKNOWN:
            if first is None:
                first = unfamiliar.index(True, max(index - smoothing.windows + 1, last + 1))
            last = index if is_unfamiliar else last
        elif first is not None:
            yield first, last
            first = None
    if first is not None:
        yield first, last


def as_csv(episodes: Iterable[Episode]) -> str:
    """The episodes as CSV with an empty label column. Times are rounded outwards, so a row covers all its windows."""
    text = io.StringIO()
    rows = (
        (
            device,
            iso_time(math.floor(1e3 * start - 1) / 1e3),
            iso_time(math.ceil(1e3 * end + 1) / 1e3),
            "",
            windows,
            f"{novelty:.2f}",
            nearest,
        )
        for device, start, end, windows, novelty, nearest in episodes
    )
    write_csv(text, (*COLUMNS, "windows", "novelty", "nearest"), rows)
    return text.getvalue()
