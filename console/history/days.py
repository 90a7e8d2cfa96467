"""The site's days, and how windows' time divides among days or any other periods."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from typing import TypeAlias
from zoneinfo import ZoneInfo

import numpy as np

from bitfleet._console.history.windows import Windows, counted_labels
from bitfleet._edge.arrays import Array, Ints

DAY = timedelta(days=1)
DAY_S, HOUR_S = 86_400, 3600
END_OF_TIME = 1e11  # no stored time is later

DayAndLabel: TypeAlias = tuple[date, int]


@dataclass(frozen=True)
class Calendar:
    zone: ZoneInfo

    def local(self, moment: float) -> datetime:
        return datetime.fromtimestamp(moment, self.zone)

    def day_of(self, moment: float) -> date:
        return self.local(moment).date()

    def start_of(self, day: date) -> float:
        return datetime.combine(day, time(), self.zone).timestamp()

    def length_s(self, day: date) -> float:
        """24 hours, except when the clocks change."""
        return self.start_of(day + DAY) - self.start_of(day)


def time_by_label(windows: Windows, edges_ms: Ints) -> tuple[Ints, Array]:
    """The labels that time is counted under, and each one's milliseconds between each two edges: (periods, labels)."""
    labels, columns = np.unique(counted_labels(windows), return_inverse=True)
    starts, ends = (np.clip(windows["time_ms"] + span, edges_ms[0], edges_ms[-1]) for span in (0, windows["span_ms"]))
    first = np.searchsorted(edges_ms, starts, "right") - 1
    counts = np.where(ends > starts, np.searchsorted(edges_ms, ends) - first, 0)  # of the periods that a span touches
    rows = np.repeat(np.arange(len(windows)), counts)
    periods = first[rows] + np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    overlaps = np.minimum(ends[rows], edges_ms[periods + 1]) - np.maximum(starts[rows], edges_ms[periods])
    shape = len(edges_ms) - 1, len(labels)
    return labels, np.bincount(periods * shape[1] + columns[rows], overlaps, shape[0] * shape[1]).reshape(shape)


@dataclass
class Totals:
    """One series' time and windows, by day and label."""

    calendar: Calendar
    durations_ms: Counter[DayAndLabel] = field(default_factory=Counter)
    windows: Counter[DayAndLabel] = field(default_factory=Counter)

    def add(self, parts: Iterable[Windows], sign: int = 1, start: float = 0, end: float = END_OF_TIME) -> None:
        """Count what lies between `start` and `end`, or with a `sign` of -1 take it away."""
        calendar = self.calendar
        for windows in filter(len, parts):
            times = windows["time_ms"]
            first, last = calendar.day_of(times[0] / 1000), calendar.day_of((times + windows["span_ms"]).max() / 1000)
            days = [first + number * DAY for number in range((last - first).days + 2)]
            edges_ms = (1000 * np.clip([calendar.start_of(day) for day in days], start, end)).round().astype(np.int64)
            labels, durations_ms = time_by_label(windows, edges_ms)
            columns, borders = np.searchsorted(labels, counted_labels(windows)), np.searchsorted(times, edges_ms)
            for number, day in enumerate(days[:-1]):
                counts = np.bincount(columns[borders[number] : borders[number + 1]], minlength=len(labels))
                for label, duration_ms, count in zip(labels.tolist(), durations_ms[number], counts, strict=True):
                    self.durations_ms[day, label] += sign * int(duration_ms)
                    self.windows[day, label] += sign * int(count)

    def rows(self) -> list[tuple[date, int, int, int]]:
        """Each day and label, with its milliseconds and its windows, unless both are zero."""
        rows = ((*key, duration_ms, self.windows[key]) for key, duration_ms in sorted(self.durations_ms.items()))
        return [row for row in rows if row[2] or row[3]]
