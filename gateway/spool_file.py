"""The spool's SQLite file, as docs/promises.md specifies it. It is not created until there is a frame to store.

Only one thread may use it at a time. A failure raises `sqlite3.Error` or `OSError`, and a later call may succeed.
"""

import json
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from bitfleet._edge.errors import BitfleetError
from bitfleet._gateway.traffic import FrameOrder, LinkInfo, Uplink

VERSION = 1
BACKLOG = ""  # the key of frames that wait only for the broker
_APPLICATION_ID = 0x42465350  # "BFSP"
_SCHEMA = f"""
BEGIN;
CREATE TABLE frames (
    id INTEGER PRIMARY KEY AUTOINCREMENT, waits_for TEXT NOT NULL, size INTEGER NOT NULL,
    device TEXT NOT NULL, payload BLOB NOT NULL, time REAL NOT NULL, time_uncertain INTEGER NOT NULL, place INTEGER,
    via TEXT NOT NULL, rssi REAL, snr REAL, spreading_factor INTEGER
);
CREATE INDEX queues ON frames (waits_for, id);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {VERSION};
COMMIT;
"""
# A container may have no temporary folder that can be written.
_SETTINGS = "journal_mode = WAL", "synchronous = FULL", "journal_size_limit = 0", "temp_store = MEMORY"
_TIMED_ON_ARRIVAL = ("mqtt", "serial")  # a network server has a clock of its own
_FOLLOW_CLOCK = f"""
UPDATE frames SET time = time + ? * (via IN {_TIMED_ON_ARRIVAL}), time_uncertain = 1 WHERE id >= ? AND id < ?
"""
_ROW_OVERHEAD_BYTES = 70  # what SQLite adds to a row's payload and strings, including the index


class ClockStep(NamedTuple):
    """The clock was set by `step_s` after the frames with these ids had arrived."""

    ids: range
    step_s: float


class SpoolRow(NamedTuple):
    id: int
    waits_for: str
    size: int
    device: str
    payload: bytes
    time: float
    time_uncertain: bool
    place: int | None  # `Uplink.order`
    via: str
    rssi: float | None
    snr: float | None
    spreading_factor: int | None

    @classmethod
    def of(cls, row_id: int, waits_for: str, uplink: Uplink) -> "SpoolRow":
        device, payload, link = uplink.device, uplink.payload, uplink.link
        size = len(payload) + len(device.encode()) + len(link.via) + 2 * len(waits_for) + _ROW_OVERHEAD_BYTES
        return cls(row_id, waits_for, size, device, payload, uplink.time, uplink.time_uncertain, uplink.order, *link)

    def after(self, clock_steps: Sequence[ClockStep]) -> "SpoolRow":
        """The row as the clock would have timed it after these steps."""
        if not (steps_s := [step_s for ids, step_s in clock_steps if self.id in ids]):
            return self
        return self._replace(time=self.time + sum(steps_s) * (self.via in _TIMED_ON_ARRIVAL), time_uncertain=True)

    def uplink(self) -> Uplink:
        link = LinkInfo(self.via, self.rssi, self.snr, self.spreading_factor)
        order, uncertain = None if self.place is None else FrameOrder(self.place), bool(self.time_uncertain)
        return Uplink(self.device, self.payload, self.time, link, uncertain, durable=True, spooled=True, order=order)


class Eviction(NamedTuple):
    frames: int
    device: str | None  # if all the frames were one device's


class SpoolFile:
    def __init__(self, path: Path, limit_bytes: int) -> None:
        self.path, self._limit_bytes = path, limit_bytes
        self.frames = self.bytes = 0
        self._database: sqlite3.Connection | None = None

    def newest(self, count: int) -> list[SpoolRow]:
        return list(
            map(SpoolRow._make, self._open().execute("SELECT * FROM frames ORDER BY id DESC LIMIT ?", (count,)))
        )

    def keys(self, prefix: str) -> list[str]:
        """The keys that start with this text, and under which frames wait."""
        query = "SELECT DISTINCT waits_for FROM frames WHERE waits_for GLOB ?"
        return [key for (key,) in self._open().execute(query, (f"{prefix}*",))]

    def rows(self, key: str, ids: range) -> Iterator[SpoolRow]:
        """The frames that wait under a key, oldest first."""
        query = "SELECT * FROM frames WHERE waits_for = ? AND id >= ? AND id < ? ORDER BY id"
        return map(SpoolRow._make, self._open().execute(query, (key, ids.start, ids.stop)) if self.frames else ())

    def write(
        self, rows: Sequence[SpoolRow], deleted_ids: Collection[int], clock_steps: Sequence[ClockStep]
    ) -> list[Eviction]:
        """Add and delete frames, and drop old ones to stay within the limit. All is on disk when this returns."""
        if not (rows or self._database or self.path.exists()):
            return []
        evictions, database = [], self._open()
        counts = self.frames, self.bytes
        try:
            with database:
                # A write that was reported as failed may have reached the disk after all.
                if rows and any(newest.id >= rows[0].id for newest in self.newest(1)):
                    self._delete(database, [row.id for row in rows])
                database.executemany(f"INSERT INTO frames VALUES (?{', ?' * 11})", rows)
                self.frames += len(rows)
                self.bytes += sum(row.size for row in rows)
                self._delete(database, deleted_ids)
                for ids, step_s in clock_steps:
                    database.execute(_FOLLOW_CLOCK, (step_s, ids.start, ids.stop))
                while self.bytes > self._limit_bytes:
                    evictions.append(self._evict(database))
        except sqlite3.Error:
            self.frames, self.bytes = counts
            raise
        return evictions

    def close(self) -> None:
        """Close the file. The next call opens it again, and counts its frames afresh."""
        if self._database:
            self._database.close()
        self._database = None

    def set_aside(self) -> Path:
        """Rename a damaged file, so that a new one is started. Returns its new name."""
        self.close()
        self.frames = self.bytes = 0
        return self.path.replace(self.path.with_suffix(".damaged"))

    def _open(self) -> sqlite3.Connection:
        if self._database:
            return self._database
        self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._database = database = sqlite3.connect(self.path, timeout=0, check_same_thread=False)
        database.execute("PRAGMA locking_mode = EXCLUSIVE")
        application_id, version = (
            database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version")
        )
        if (application_id, version) not in ((0, 0), (_APPLICATION_ID, VERSION)):
            self.close()
            raise BitfleetError(f"{self.path} is not a spool of version {VERSION}; upgrade bitfleet, or move it away")
        database.executescript("".join(f"PRAGMA {setting};" for setting in _SETTINGS) + ("" if version else _SCHEMA))
        self.frames, self.bytes = database.execute("SELECT count(*), coalesce(sum(size), 0) FROM frames").fetchone()
        return database

    def _delete(self, database: sqlite3.Connection, ids: Collection[int]) -> None:
        those, listed = "FROM frames WHERE id IN (SELECT value FROM json_each(?))", [json.dumps(list(ids))]
        frames, size = database.execute(f"SELECT count(*), coalesce(sum(size), 0) {those}", listed).fetchone()
        database.execute(f"DELETE {those}", listed)
        self.frames -= frames
        self.bytes -= size

    def _evict(self, database: sqlite3.Connection) -> Eviction:
        """Free a twentieth of the spool by dropping the oldest frames of the larger group, backlog or waiting.

        If one device holds over a quarter of that group, only its frames are dropped. Each call reads the whole file,
        so one that is far over its limit frees an eighth of the excess.
        """
        is_backlog, group_size = database.execute(
            "SELECT waits_for = ?, sum(size) FROM frames GROUP BY 1 ORDER BY 2 DESC", (BACKLOG,)
        ).fetchone()
        from_group = "FROM frames WHERE (waits_for = ?) = ?"
        device, device_size = database.execute(
            f"SELECT device, sum(size) {from_group} GROUP BY 1 ORDER BY 2 DESC LIMIT 1", (BACKLOG, is_backlog)
        ).fetchone()
        dominant_device = device if device_size > group_size / 4 else None
        ids, freed, wanted = [], 0, max(self._limit_bytes / 20, (self.bytes - self._limit_bytes) / 8)
        query = f"SELECT id, size {from_group} AND device = coalesce(?, device) ORDER BY id"
        for row_id, size in database.execute(query, (BACKLOG, is_backlog, dominant_device)):
            ids.append(row_id)
            freed += size
            if freed >= wanted:
                break
        self._delete(database, ids)
        return Eviction(len(ids), dominant_device)
