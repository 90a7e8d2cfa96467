"""Writes to the spool's file on another thread, so that no frame waits for a slow disk.

Frames stay in memory until a write succeeds, and a write that fails is tried again. `when_saved` holds back the
confirmations to their sources meanwhile, so that a broker keeps its copies.
"""

import math
import sqlite3
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress

from bitfleet._gateway.event_log import EventLog
from bitfleet._gateway.spool_file import Eviction, SpoolFile, SpoolRow

_RETRY_S = 0.5
_DELETE_AFTER_S = 1.0  # deletions are gathered for this long, which spares an SD card
_MAX_HOLD_S = 30  # a broker stops sending while it lacks confirmations, so a dead disk must not hold them for ever
_MAX_UNSAVED_FRAMES, _MAX_UNSAVED_BYTES = 50_000, 16 << 20
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class SpoolWriter:
    def __init__(self, file: SpoolFile, event_log: EventLog, wake: Callable[[], None]) -> None:
        self.file, self._event_log, self._wake = file, event_log, wake
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[list[Eviction]] | None = None
        self._unsaved: list[SpoolRow] = []  # in the order of their ids
        self._deleted: set[int] = set()  # the frames that have been served, and may still be in the file
        self._in_progress = 0, set[int]()  # how many of `_unsaved` are being written, and which of `_deleted`
        self._confirmations: deque[tuple[int, Callable[[], None]]] = deque()  # each with the last id that it needs
        self._only_copies: set[int] = set()  # the unsaved frames that no broker holds either
        self._given_up_id = 0  # the frames up to this id were confirmed although they are unsaved
        self._written_at, self._failing_since = -math.inf, math.inf
        self._saved = 0, 0  # the file's frames and bytes, as of the last write

    @property
    def is_busy(self) -> bool:
        """Whether the file is being written, and so cannot be read."""
        return self._writing is not None

    @property
    def frames(self) -> int:
        return self._saved[0] + len(self._unsaved)

    @property
    def bytes(self) -> int:
        return self._saved[1] + sum(row.size for row in self._unsaved[:])

    def add(self, row: SpoolRow, *, is_only_copy: bool) -> None:
        self._unsaved.append(row)
        if is_only_copy:
            self._only_copies.add(row.id)

    def last_id(self) -> int:
        """The highest id in the file, or 0 if there is none or the file cannot be read."""
        with self._guarded():
            return self.file.last_id() if self.file.path.exists() else 0
        return 0

    def keys(self, prefix: str) -> list[str]:
        """The keys in the file that start with this text."""
        with self._guarded():
            return self.file.keys(prefix)
        return []

    def delete(self, ids: list[int]) -> None:
        self._deleted.update(ids)

    def rows(self, key: str, ids: range) -> Iterator[SpoolRow]:
        """The frames that wait under a key, saved or not, oldest first."""
        unsaved = self._unsaved[bisect_left(self._unsaved, ids.start, key=lambda row: row.id) :]
        with self._guarded():
            yield from (row for row in self.file.rows(key, ids) if row.id not in self._deleted)
        yield from (row for row in unsaved if row.waits_for == key and row.id in ids and row.id not in self._deleted)

    def when_saved(self, confirm: Callable[[], None]) -> None:
        """Call `confirm` once every frame that has been added so far is on disk."""
        self._confirmations.append((self._unsaved[-1].id if self._unsaved else 0, confirm))
        self._release_confirmations()

    def start(self, now: float) -> None:
        """Start a write, if one is due."""
        is_failing = self._failing_since < math.inf
        has_work, delay_s = self._unsaved or self._deleted or is_failing, 0 if self._unsaved else _DELETE_AFTER_S
        if has_work and not self._writing and now - self._written_at >= (_RETRY_S if is_failing else delay_s):
            self._written_at = now
            self._submit()

    def finish(self) -> bool:
        """Collect the outcome of a write that has ended. Returns True if a failing file works again."""
        if not (self._writing and self._writing.done()):
            return False
        writing, self._writing, has_recovered = self._writing, None, False
        with self._guarded():
            for frames, device in writing.result():
                self._report_overflow(frames, f"of {device!r}" if device else "", "raise limits.spool_mb")
            self._forget_unsaved(self._in_progress[0])
            self._deleted -= self._in_progress[1]
            has_recovered, self._failing_since = self._failing_since < math.inf, math.inf
        if has_recovered:
            self._event_log.clear_problem("spool")
            self._event_log.info(f"{self.file.path} can be written again")
        self._bound_memory()
        self._release_confirmations()
        return has_recovered

    def flush(self) -> int:
        """Write everything now. Returns the number of frames that could not be saved, and exist nowhere else."""
        for _ in range(3):  # the write in progress, the rest, and one more in case that found the file damaged
            if not self._writing and (self._unsaved or self._deleted):
                self._submit()
            wait([self._writing] if self._writing else [])
            self.finish()
        return len(self._only_copies)

    def close(self) -> None:
        self._thread.shutdown()
        self.file.close()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """A failure of the file ends the block and is reported. A failing SD card must not stop the gateway."""
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            self._fail(error)
        self._saved = self.file.frames, self.file.bytes

    def _submit(self) -> None:
        served = set(self._deleted)  # a frame that has been served already need not be written
        self._unsaved = [row for row in self._unsaved if row.id not in served]
        self._only_copies -= served
        self._in_progress = len(self._unsaved), served
        self._writing = self._thread.submit(self.file.write, self._unsaved[:], served)
        self._writing.add_done_callback(lambda _: self._wake())

    def _release_confirmations(self) -> None:
        first_unsaved = self._unsaved[0].id if self._unsaved else math.inf
        has_given_up = time.monotonic() - self._failing_since > _MAX_HOLD_S
        if has_given_up and self._confirmations:
            new = bisect_left(self._unsaved, self._given_up_id, key=lambda row: row.id)
            self._only_copies.update(row.id for row in self._unsaved[new:])
            self._given_up_id = self._unsaved[-1].id if self._unsaved else 0
        while self._confirmations and (has_given_up or self._confirmations[0][0] < first_unsaved):
            self._confirmations.popleft()[1]()

    def _forget_unsaved(self, count: int) -> None:
        self._only_copies.difference_update(row.id for row in self._unsaved[:count])
        del self._unsaved[:count]

    def _bound_memory(self) -> None:
        dropped = 0
        while self._failing_since < math.inf and (
            len(self._unsaved) > _MAX_UNSAVED_FRAMES or self.bytes - self._saved[1] > _MAX_UNSAVED_BYTES
        ):
            dropped += (count := 1 + len(self._unsaved) // 20)
            self._forget_unsaved(count)
        if dropped:
            self._report_overflow(dropped, "in memory", "mend the spool's disk")

    def _report_overflow(self, frames: int, which: str, advice: str) -> None:
        text = f"dropped the {frames} oldest frames {which}".rstrip()
        self._event_log.incident("spool_overflow", f"{text}; {advice}", frames)

    def _fail(self, error: Exception) -> None:
        self.file.close()
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGED:
            with suppress(OSError):
                text = f"{self.file.path}: {error}; it is kept as {self.file.set_aside().name}"
                self._event_log.incident("spool_damaged", text)
                return
        self._failing_since = min(self._failing_since, time.monotonic())
        text = f"cannot use {self.file.path} ({error}); frames wait in memory until it can be written again"
        self._event_log.problem("spool", "spool_failed", text)
