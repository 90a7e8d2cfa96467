"""The queue of writes. All that is queued between two commits goes to disk in one transaction, or not at all."""

import threading
from collections import defaultdict
from collections.abc import Callable
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection, Table, delete, insert

from bitfleet._console.history.windows import encode, window_type
from bitfleet._console.store import tables
from bitfleet._console.store.database import Database, Row, upsert


class _Batch(NamedTuple):
    windows: defaultdict[int, bytearray]  # packed, by the length of their codes
    rows: defaultdict[Table, list[Row]]  # one that has only its key is to be deleted


class Writes:
    """`lock` guards this queue and all state in memory that it mirrors, so a commit never takes half of a change."""

    def __init__(self, database: Database) -> None:
        self.database, self.lock = database, threading.RLock()
        self.is_urgent = False  # whether the next commit should not wait for its time
        self.revision = 0  # rises whenever a row changes, so that a page can tell that it is out of date
        self._batch = _Batch(defaultdict(bytearray), defaultdict(list))
        self._unsaved: list[_Batch] = []
        self._commit_lock = threading.Lock()

    def put(self, table: Table, **row: Any) -> None:
        """Insert a row, or update these of its columns."""
        self._batch.rows[table].append(row)
        self.revision += 1

    def delete(self, table: Table, **key: Any) -> None:
        self.put(table, **key)

    def add_windows(self, code_bytes: int, packed: bytes) -> None:
        self._batch.windows[code_bytes] += packed

    def watch(self) -> Callable[[], bool]:
        """A function that tells whether all that is queued now has been committed. Hold `lock` for both calls."""
        queued = [batch for batch in (*self._unsaved, self._batch) if any(batch)]
        return lambda: not any(batch is each for batch in queued for each in (*self._unsaved, self._batch))

    def commit(self) -> None:
        """Write all that has been queued. After a `StoreError` it stays queued. Do not hold `lock` when calling."""
        with self._commit_lock:
            with self.lock:
                self.is_urgent = False
                if any(self._batch):
                    self._unsaved.append(self._batch)
                    self._batch = _Batch(defaultdict(bytearray), defaultdict(list))
            if self._unsaved:
                with self.database.writing() as connection:
                    for batch in self._unsaved:
                        _write(connection, batch)
                self._unsaved.clear()


def _write(connection: Connection, batch: _Batch) -> None:
    for code_bytes, packed in batch.windows.items():
        windows = np.frombuffer(packed, window_type(code_bytes))
        connection.execute(insert(tables.journal), {"count": len(windows), "windows": encode(windows)})
    for table, rows in batch.rows.items():
        for columns, run in groupby(rows, tuple):
            if len(columns) > len(table.primary_key):
                upsert(connection, table, list(run))
            else:
                for key in run:
                    connection.execute(delete(table).filter_by(**key))
