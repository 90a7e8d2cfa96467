"""Reads the history, from any thread or process. Times are Unix seconds, and a range excludes its end."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import date
from zoneinfo import ZoneInfo

import numpy as np
from sqlalchemy import Connection, select

from bitfleet._console.history.blocks import Change, plan, read_blocks, read_journal
from bitfleet._console.history.days import DAY, END_OF_TIME, Calendar, Totals
from bitfleet._console.history.windows import RESERVED_LABELS, UNCOUNTED_LABEL, Windows, join, thinned
from bitfleet._console.store.database import Database
from bitfleet._console.store.tables import blocks, labels, totals

_MAX_BLOCKS = 128  # in memory at a time


@dataclass
class Day:
    """One series' totals for one day."""

    date: date
    length_s: float
    seconds: dict[int, float] = field(default_factory=dict)  # by label
    windows: dict[int, int] = field(default_factory=dict)  # by label, including `UNCOUNTED_LABEL`

    @property
    def observed(self) -> float:
        """The share of the day that was counted under some label."""
        return min(sum(self.seconds.values()) / self.length_s, 1.0)


class History:
    """The history of some series, or of all, including every window that was committed before this was made."""

    def __init__(self, database: Database, series_ids: Collection[int] | None = None) -> None:
        self._database, self._labels, settings = database, dict(RESERVED_LABELS), database.settings()
        self.calendar = Calendar(ZoneInfo(settings.get("time_zone", "UTC")))
        self.simulated_until = float(settings.get("simulated_until", 0))
        with database.reading() as connection:
            self._journal = read_journal(connection, series_ids).windows

    def label(self, number: int) -> str:
        if number not in self._labels:
            with self._database.reading() as connection:
                self._labels.update({row.id: row.name for row in connection.execute(select(labels))})
        return self._labels[number]

    def windows(self, series: int, start: float = 0, end: float = END_OF_TIME) -> Iterator[Windows]:
        """In time order and in parts, the windows in a range, after any whose span reaches into it."""
        start_ms, end_ms, is_first = round(1000 * start), round(1000 * end), True
        while start_ms < end_ms:
            with self._database.reading() as connection:
                index = _index(connection, series, start_ms, end_ms)
                # A part ends where a block starts, and must move on even if many blocks start at one time.
                ends_ms = (block_start_ms for _, block_start_ms in index[_MAX_BLOCKS:] if block_start_ms > start_ms)
                part_end_ms = next(ends_ms, end_ms)
                windows = self._read(connection, series, [block for block, at_ms in index if at_ms < part_end_ms])
            times = windows["time_ms"]
            reaches_in = (times >= start_ms) | (is_first & (times + windows["span_ms"] > start_ms))
            yield windows[reaches_in & (times < part_end_ms)]
            start_ms, is_first = part_end_ms, False

    def sample(self, series: int, start: float, end: float) -> Windows:
        """The windows in a range or, if they are too many for memory, evenly spread runs of them."""
        start_ms, end_ms = round(1000 * start), round(1000 * end)
        with self._database.reading() as connection:
            ids = np.array([block for block, _ in _index(connection, series, start_ms, end_ms)], np.int64)
            windows = self._read(connection, series, thinned(ids, _MAX_BLOCKS).tolist())
        return windows[(start_ms <= windows["time_ms"]) & (windows["time_ms"] < end_ms)]

    def days(self, series: int, start: float = 0, end: float = END_OF_TIME) -> list[Day]:
        """The totals of each day that has windows. A part of a day is counted from the detail, while that is kept."""
        calendar, counts = self.calendar, Totals(self.calendar)
        first, after_last = calendar.day_of(start), calendar.day_of(end)
        first += DAY * (start > 0 and calendar.start_of(first) < start)
        with self._database.reading() as connection:
            query = select(totals).where(totals.c.series == series, totals.c.day >= first, totals.c.day < after_last)
            for _, day, label, duration_ms, windows in connection.execute(query).all():
                counts.durations_ms[day, label], counts.windows[day, label] = duration_ms, windows
            self._change(connection, series).count_in(counts)
        rows = [row for row in counts.rows() if first <= row[0] < after_last]
        whole_start = min(calendar.start_of(first), end)
        for part in (start, whole_start), (max(calendar.start_of(after_last), whole_start), end):
            if 0 < part[0] < part[1] < END_OF_TIME:
                (counts := Totals(calendar)).add(self.windows(series, *part), 1, *part)
                rows += counts.rows()
        days: dict[date, Day] = {}
        for day, label, duration_ms, windows in sorted(rows):
            entry = days.get(day) or days.setdefault(day, Day(day, calendar.length_s(day)))
            entry.windows[label] = windows
            if label != UNCOUNTED_LABEL:
                entry.seconds[label] = duration_ms / 1000
        return list(days.values())

    def _change(self, connection: Connection, series: int) -> Change:
        return plan(connection, series, self._journal[series]) if series in self._journal else Change({}, [])

    def _read(self, connection: Connection, series: int, ids: list[int]) -> Windows:
        """The windows of these blocks, and all that the journal would add or change."""
        removed, written = self._change(connection, series)
        kept = read_blocks(connection, [block for block in ids if block not in removed])
        return join(sorted([*kept.values(), *written], key=lambda windows: windows["time_ms"][[0, -1]].tolist()))


def _index(connection: Connection, series: int, start_ms: int, end_ms: int) -> list[tuple[int, int]]:
    """The id and the start of each block that reaches into a range."""
    query = select(blocks.c.id, blocks.c.start_ms).where(
        blocks.c.series == series, blocks.c.start_ms < end_ms, blocks.c.end_ms >= start_ms
    )
    return [(row.id, row.start_ms) for row in connection.execute(query.order_by(blocks.c.start_ms, blocks.c.id))]
