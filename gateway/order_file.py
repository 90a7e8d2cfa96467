"""The SQLite file in which the gateway keeps its orders. It is not created until there is something to keep.

It maps keys to bytes. Writing happens on another thread, so that a slow disk delays no result.
"""

import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import closing
from pathlib import Path

from bitfleet._gateway.background import STUCK_S, in_background
from bitfleet._gateway.event_log import EventLog

_SCHEMA = "CREATE TABLE IF NOT EXISTS saved (key TEXT PRIMARY KEY, value BLOB NOT NULL)"
_COMPONENT = "the file of orders"
_CLOSING_S = 2


class OrderFile:
    def __init__(self, path: Path, event_log: EventLog, wake: Callable[[], None]) -> None:
        self.path, self._event_log, self._wake = path, event_log, wake
        self._written_at = 0.0
        self._writing: Future[None] | None = None
        self._rows: dict[str, bytes] = {}  # that are being written, or could not be

    def read(self) -> dict[str, bytes]:
        """All that is saved. A damaged file is renamed, since the broker holds the orders too."""
        if not self.path.exists():
            return {}
        try:
            with closing(self._connect()) as database:
                return dict(database.execute("SELECT key, value FROM saved"))
        except sqlite3.OperationalError as error:
            self._fail(error)
        except sqlite3.DatabaseError as error:
            renamed = self.path.replace(self.path.with_name(f"{self.path.name}.damaged"))
            self._event_log.incident("orders_unsaved", f"{self.path} is damaged, and is now {renamed}: {error}")
        return {}

    @property
    def is_busy(self) -> bool:
        """Whether a write is under way. After a failure its rows are kept for the next."""
        if self._writing and self._writing.done():
            if error := self._writing.exception():
                self._fail(error)
            else:
                self._rows = {}
                self._event_log.clear_problem(_COMPONENT)
            self._writing = None
        elif self._writing and time.monotonic() - self._written_at > STUCK_S:
            self._fail(TimeoutError(f"a write has taken over {STUCK_S} s"))
        return self._writing is not None

    def write(self, rows: dict[str, bytes], *, wake: bool = False) -> None:
        """Start to write these rows, of which an empty one deletes its key. No write may be under way.

        The loop is woken when a write ends, and with `wake` even if there is nothing to write.
        """
        self._rows |= rows
        if self._rows:
            self._written_at, self._writing = time.monotonic(), in_background(self._write, self._wake)
        elif wake:
            self._wake()

    def close(self, rows: dict[str, bytes]) -> None:
        """Write the last rows, unless the disk hangs. The broker has the orders too."""
        deadline = time.monotonic() + _CLOSING_S
        wait(filter(None, [self._writing]), _CLOSING_S)
        if not self.is_busy:
            self.write(rows)
            wait(filter(None, [self._writing]), max(deadline - time.monotonic(), 0))

    def _write(self) -> None:
        if not (any(self._rows.values()) or self.path.exists()):
            return
        self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with closing(self._connect()) as database, database:
            database.executemany("DELETE FROM saved WHERE key = ?", ((key,) for key in self._rows))
            database.executemany("INSERT INTO saved VALUES (?, ?)", (row for row in self._rows.items() if row[1]))

    def _connect(self) -> sqlite3.Connection:
        database = sqlite3.connect(self.path)
        database.execute(_SCHEMA)
        return database

    def _fail(self, error: BaseException) -> None:
        text = f"cannot use {self.path}, so allowances and progress may not survive a restart: {error}"
        self._event_log.problem(_COMPONENT, "orders_unsaved", text)
