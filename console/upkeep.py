"""The slow work, on a thread of its own: merging, pruning, episodes, comparisons and wishes for samples."""

import logging
import threading
import time
from collections.abc import Callable
from datetime import date

from threadpoolctl import threadpool_limits

from bitfleet._console.departures import odd_codes, odd_totals
from bitfleet._console.fleet import Device, Series
from bitfleet._console.history.blocks import journal_size, merge_journal
from bitfleet._console.history.days import HOUR_S
from bitfleet._console.history.reader import History
from bitfleet._console.history.retention import prune
from bitfleet._console.orders.giving import grant_wishes
from bitfleet._console.site import UPKEEP, Site
from bitfleet._console.store.database import StoreError
from bitfleet._console.teaching.episodes import summarise_episodes
from bitfleet._edge.errors import BitfleetError

_PERIOD_S, _RETRY_S, _WISH_RETRY_S = 1.0, 5.0, 60.0
# Every reader goes through the whole journal, so it is merged at this size, or else once an hour.
_JOURNAL_WINDOWS, _JOURNAL_ROWS = 100_000, 1000
_JOURNAL_WINDOWS_PER_MB = 2000  # keeps the journal to about a twentieth of a small store
_MERGED_AT_ONCE, _COMPARED_AT_ONCE = 150_000, 25  # windows, and series


class Upkeep:
    def __init__(self, site: Site) -> None:
        self._site, self._merged_at = site, time.monotonic()
        self._max_windows = min(_JOURNAL_WINDOWS, round(_JOURNAL_WINDOWS_PER_MB * site.config.keep.megabytes))
        self._due: list[tuple[Device, Series, float]] = []
        self._is_committed: Callable[[], bool] = lambda: True
        self._wish_failed_at = 0.0

    def run(self, stopping: threading.Event) -> None:
        incidents = self._site.incidents
        with threadpool_limits(1):  # the other cores are the gateway's
            while not stopping.wait(_RETRY_S if UPKEEP in incidents.problems else _PERIOD_S):
                try:
                    self.run_once(time.time())
                    incidents.clear_problem(UPKEEP)
                except StoreError as error:
                    incidents.problem(UPKEEP, "store_failed", str(error))
                except Exception as error:  # a damaged block must not stop new results from being stored
                    if UPKEEP not in incidents.problems:
                        logging.getLogger("bitfleet.console").exception("upkeep failed")
                    incidents.problem(UPKEEP, "upkeep_failed", f"the history cannot be kept in order: {error!r}")

    def run_once(self, now: float) -> None:
        site = self._site
        site.models.refresh()
        with site.database.reading() as connection:
            rows, windows = journal_size(connection)
        if windows >= self._max_windows or rows >= _JOURNAL_ROWS or time.monotonic() - self._merged_at >= HOUR_S:
            self.merge(now)
        summarise_episodes(site.database, now)
        self._compare(now)
        self._grant_wishes(now)

    def merge(self, now: float) -> None:
        """Merge all that the journal holds, and prune."""
        site = self._site
        with site.database.reading() as connection:
            _, windows = journal_size(connection)
        try:
            for _ in range(0, windows, _MERGED_AT_ONCE):
                merge_journal(site.database, site.calendar, _MERGED_AT_ONCE)
        finally:  # on a full disk, this may be what makes room for the next attempt
            prune(site.database, site.config.keep, now)
        self._merged_at = time.monotonic()

    def _grant_wishes(self, now: float) -> None:
        if abs(now - self._wish_failed_at) >= _WISH_RETRY_S:
            try:
                grant_wishes(self._site, now)
            except BitfleetError as error:
                self._wish_failed_at = now
                self._site.incidents.incident("order_failed", f"cannot ask an unfamiliar device for samples: {error}")

    def _compare(self, now: float) -> None:
        """Compare a few devices with their past. They wait until the windows that made them due are in the store."""
        site, today = self._site, self._site.calendar.day_of(now)
        with site.lock:
            if not self._due:
                self._due, self._is_committed = self._stale_series(today), site.writes.watch()
            if not (self._due and self._is_committed()):
                return
        due, self._due = self._due[:_COMPARED_AT_ONCE], self._due[_COMPARED_AT_ONCE:]
        history = History(site.database, [series.id for _, series, _ in due])
        for device, series, newest in due:
            series.compared = today, newest
            found = odd_totals(history, series, today), *odd_codes(history, series, now)
            if found != (series.odd_totals, series.odd_codes, series.odd_codes_since):
                with site.lock:
                    series.odd_totals, series.odd_codes, series.odd_codes_since = found
                    site.fleet.save_series(device, series)
                    site.alarms.check(device, now, now)

    def _stale_series(self, today: date) -> list[tuple[Device, Series, float]]:
        """Those that have not been compared today, or have had another hour of windows, each with its newest time."""
        return [
            (device, series, series.newest)
            for device, series in self._site.fleet.series.values()
            if not series.compared or series.compared[0] != today or abs(series.newest - series.compared[1]) >= HOUR_S
        ]
