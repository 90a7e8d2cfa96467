"""Episodes, which are periods in which a device's windows stayed unfamiliar, and the CSV for labelling them."""

import io
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from bitfleet._edge.arrays import Flags
from bitfleet._edge.evaluation.smoothing import Smoother, Smoothing
from bitfleet._edge.evaluation.window_scores import WindowScores
from bitfleet._edge.inference.model import Label, Model
from bitfleet._edge.spreadsheet import write_csv
from bitfleet.recording.spans import COLUMNS, iso_time
from bitfleet.recording.windows import DeviceWindows

# A silence of this many typical intervals between windows ends an episode, since the activity may have changed.
_SILENCE_INTERVALS = 10
_MIN_SILENCE_S = 10.0
_MAX_FAMILIAR_RUN = 2  # among the unfamiliar windows that led up to the state `unknown`


class Episode(NamedTuple):
    device: str
    start: float
    end: float
    windows: int
    novelty: float
    """The median novelty of its windows."""
    nearest: Label
    """The class that most of its windows were given."""


def episodes_in(windows: DeviceWindows, model: Model) -> Iterator[Episode]:
    """The periods in which the gateway's default smoothing gives `unknown`, trimmed to their unfamiliar windows."""
    rows = np.flatnonzero(windows.certain)
    rows = rows[np.argsort(windows.ends[rows], kind="stable")]
    intervals = np.diff(windows.ends[rows])
    silence_s = max(_SILENCE_INTERVALS * float(np.median(intervals)), _MIN_SILENCE_S) if len(intervals) else 0
    smoother = Smoother(model, Smoothing())
    for run in np.split(rows, np.flatnonzero(intervals > silence_s) + 1):
        scores = WindowScores.of_codes(model, windows.values[run])
        assert scores.novelty is not None  # the recorder refuses a model with no exemplars
        is_unknown = smoother.replay(scores, windows.ends[run]) == len(model.classes)
        for part in _unknown_ranges(is_unknown, scores.novelty > 1):
            episode, median = run[part], float(np.median(scores.novelty[part]))
            nearest = model.classes[np.bincount(scores.indices[part]).argmax()]
            yield Episode(
                windows.device, windows.starts[episode[0]], windows.ends[episode[-1]], len(episode), median, nearest
            )


def _unknown_ranges(is_unknown: Flags, is_unfamiliar: Flags) -> Iterator[slice]:
    """Each period of the state `unknown`, from the first unfamiliar window that led to it to the last one within it."""
    unfamiliar, taken = np.flatnonzero(is_unfamiliar), 0
    for period in np.flatnonzero(np.diff(is_unknown, prepend=False, append=False)).reshape(-1, 2):
        first, end = np.searchsorted(unfamiliar, period).tolist()
        if first < end:  # otherwise the state lapsed among familiar windows, and there is nothing new to label
            while first > taken and unfamiliar[first] - unfamiliar[first - 1] <= _MAX_FAMILIAR_RUN + 1:
                first -= 1
            yield slice(unfamiliar[first], unfamiliar[end - 1] + 1)
            taken = end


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
