"""Writes to the spool's file on another thread, so that no frame waits for a slow disk.

Frames stay in memory until a write succeeds, and a write that fails is tried again. `when_saved` holds back the
confirmations to their sources meanwhile, so that a broker keeps its copies. But a broker stops sending everyone's
frames once too many are unconfirmed, so if the disk keeps failing the confirmations are given after all.
"""

import math
import sqlite3
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import TypeVar

from bitfleet._gateway.background import STUCK_S, in_background
from bitfleet._gateway.event_log import EventLog
from bitfleet._gateway.spool_file import ClockStep, Eviction, SpoolFile, SpoolRow

T = TypeVar("T")

_RETRY_S = 0.5
_DELETE_AFTER_S = 1.0  # deletions are gathered for this long, which spares an SD card
_MIN_HOLD_S, _MAX_HOLD_S = 2, 30  # how long a failure holds confirmations, if a broker is about to stop and if none is
_MAX_UNSAVED_FRAMES, _MAX_UNSAVED_BYTES = 50_000, 16 << 20
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


@dataclass(frozen=True)
class _Write:
    rows: list[SpoolRow]
    deleted_ids: set[int]
    clock_steps: list[ClockStep]
    outcome: Future[list[Eviction]]


class SpoolWriter:
    def __init__(self, file: SpoolFile, event_log: EventLog, wake: Callable[[], None]) -> None:
        self.file, self._event_log, self._wake = file, event_log, wake
        self._writing: _Write | None = None
        self._unsaved: list[SpoolRow] = []  # in the order of their ids
        self._deleted: set[int] = set()  # the frames that have been served, and may still be in the file
        self._clock_steps: list[ClockStep] = []  # those that are not yet applied to the file
        self._confirmations: deque[tuple[int, Callable[[], None]]] = deque()  # each with the last id that it needs
        self._only_copies: set[int] = set()  # the unsaved frames that no broker holds either
        self._has_given_up = False  # confirmations are no longer held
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
        if is_only_copy or self._has_given_up:
            self._only_copies.add(row.id)

    def delete(self, ids: list[int]) -> None:
        self._deleted.update(ids)

    def follow_clock(self, step: ClockStep) -> None:
        self._clock_steps.append(step)

    def read(self, query: Callable[[SpoolFile], list[T]]) -> list[T]:
        """Query the file. The answer is empty if there is no file, or it cannot be read."""
        with self._guarded():
            return query(self.file) if self.file.path.exists() else []
        return []

    def rows(self, key: str, ids: range) -> Iterator[SpoolRow]:
        """The frames that wait under a key, saved or not, oldest first."""
        unsaved = (row for row in self._unsaved[self._unsaved_before(ids.start) :] if row.id in ids)
        saved_ids = range(ids.start, min(ids.stop, self._unsaved[0].id)) if self._unsaved else ids
        for row in chain(self._saved_rows(key, saved_ids), unsaved):
            if row.waits_for == key and row.id not in self._deleted:
                yield row.after(self._clock_steps)

    def when_saved(self, confirm: Callable[[], None]) -> None:
        """Call `confirm` once every frame that has been added so far is on disk."""
        self._confirmations.append((self._unsaved[-1].id if self._unsaved else 0, confirm))
        self._release_confirmations()

    def start(self, now: float) -> None:
        """Start a write, if one is due."""
        is_failing, is_urgent = self._failing_since < math.inf, self._unsaved or self._clock_steps
        delay_s = _RETRY_S if is_failing else 0 if is_urgent else _DELETE_AFTER_S
        if (is_urgent or self._deleted or is_failing) and not self._writing and now - self._written_at >= delay_s:
            self._submit()

    def finish(self) -> bool:
        """Collect the outcome of a write that has ended. Returns True if a failing file works again."""
        if not (self._writing and self._writing.outcome.done()):
            return False
        write, self._writing, has_recovered = self._writing, None, False
        with self._guarded():
            for frames, device in write.outcome.result():
                self._report_overflow(frames, f"of {device!r}" if device else "", "raise limits.spool_mb")
            self._forget_unsaved(self._unsaved_before(write.rows[-1].id + 1) if write.rows else 0)
            self._deleted -= write.deleted_ids
            del self._clock_steps[: len(write.clock_steps)]
            has_recovered, self._failing_since, self._has_given_up = self._failing_since < math.inf, math.inf, False
        if has_recovered:
            self._event_log.clear_problem("spool")
            self._event_log.info(f"{self.file.path} can be written again")
        self._release_confirmations()
        return has_recovered

    def tick(self, now: float, *, is_congested: bool) -> None:
        """Limit the harm of a disk that fails or hangs. `is_congested` means that a broker is about to stop sending."""
        if self._writing and now - self._written_at > STUCK_S:
            self._fail(TimeoutError(f"a write has taken over {STUCK_S} s"))
        trouble_s = now - min(self._failing_since, self._written_at if self._writing else math.inf)
        if trouble_s > (_MIN_HOLD_S if is_congested else _MAX_HOLD_S) and not self._has_given_up:
            self._has_given_up = True
            self._only_copies.update(row.id for row in self._unsaved)
            self._release_confirmations()
        while self._failing_since < math.inf and (
            len(self._unsaved) > _MAX_UNSAVED_FRAMES or self.bytes - self._saved[1] > _MAX_UNSAVED_BYTES
        ):
            self._forget_unsaved(count := 1 + len(self._unsaved) // 20)
            self._report_overflow(count, "in memory", "mend the spool's disk")

    def flush(self) -> int:
        """Write everything now. Returns the number of frames that could not be saved, and exist nowhere else."""
        deadline = time.monotonic() + STUCK_S
        for _ in range(3):  # the write in progress, the rest, and one more in case that found the file damaged
            if not self._writing and (self._unsaved or self._deleted or self._clock_steps):
                self._submit()
            wait([self._writing.outcome] if self._writing else [], max(deadline - time.monotonic(), 0))
            self.finish()
        return len(self._only_copies - self._deleted)

    def close(self) -> None:
        if not self._writing or self._writing.outcome.done():
            self.file.close()

    def _unsaved_before(self, row_id: int) -> int:
        return bisect_left(self._unsaved, row_id, key=lambda row: row.id)

    def _saved_rows(self, key: str, ids: range) -> Iterator[SpoolRow]:
        with self._guarded():
            yield from self.file.rows(key, ids)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """A failure of the file ends the block and is reported. A failing SD card must not stop the gateway."""
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            self.file.close()
            self._fail(error)
        self._saved = self.file.frames, self.file.bytes

    def _submit(self) -> None:
        # A frame that has been served already need not be written.
        self._unsaved = [row for row in self._unsaved if row.id not in self._deleted]
        self._only_copies -= self._deleted
        changes = self._unsaved[:], set(self._deleted), self._clock_steps[:]
        self._written_at = time.monotonic()
        self._writing = _Write(*changes, in_background(partial(self.file.write, *changes), self._wake))

    def _release_confirmations(self) -> None:
        first_unsaved = self._unsaved[0].id if self._unsaved and not self._has_given_up else math.inf
        while self._confirmations and self._confirmations[0][0] < first_unsaved:
            self._confirmations.popleft()[1]()

    def _forget_unsaved(self, count: int) -> None:
        self._only_copies.difference_update(row.id for row in self._unsaved[:count])
        del self._unsaved[:count]

    def _report_overflow(self, frames: int, which: str, advice: str) -> None:
        text = f"dropped the {frames} oldest frames {which}".rstrip()
        self._event_log.incident("spool_overflow", f"{text}; {advice}", frames)

    def _fail(self, error: Exception) -> None:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGED:
            with suppress(OSError):
                text = f"{self.file.path}: {error}; it is kept as {self.file.set_aside().name}"
                self._event_log.incident("spool_damaged", text)
                return
        self._failing_since = min(self._failing_since, time.monotonic())
        text = f"cannot use {self.file.path} ({error}); frames wait in memory until it can be written again"
        self._event_log.problem("spool", "spool_failed", text)
