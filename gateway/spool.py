"""A bounded store for frames that cannot be served yet. A frame is deleted only after its results are confirmed.

A frame waits under a key that names what it needs: the broker, a model, or its device's turn. Releasing a key adds its
frames to the backlog without changing the file, so that works on a full disk too.
"""

import heapq
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from bitfleet._gateway.event_log import EventLog
from bitfleet._gateway.spool_file import BACKLOG, ClockStep, SpoolFile, SpoolRow
from bitfleet._gateway.spool_writer import SpoolWriter
from bitfleet._gateway.traffic import DEFERRED, Delivery, Uplink

_MAX_TAKE_BYTES = 1 << 20
_MAX_UNCONFIRMED = 4000  # more than the brokers can have had in flight when a process was killed
_TURN_FRAMES, _TURN_BYTES = 64, 4096  # what a deferred device is served at a time


class Spool:
    def __init__(self, path: Path, limit_bytes: int, event_log: EventLog, wake: Callable[[], None]) -> None:
        self.writer = SpoolWriter(SpoolFile(path, limit_bytes), event_log, wake)
        self._backlog: dict[str, range] = {}  # for each key, the ids that are left to take
        self._turns: dict[str, range] = {}  # the same for the deferred devices' keys, with the next to be served first
        self._taken: set[int] = set()  # the ids of frames that have been handed out, and are not yet confirmed
        newest = self.writer.read(lambda file: file.newest(_MAX_UNCONFIRMED))
        self._inherited = {hash((row.device, row.payload)): row.place is not None for row in newest}
        # With the time in it, an id is new even to a file that cannot be read yet.
        self._last_id = max([time.time_ns() // 10**6, *(row.id for row in newest)])
        self._first_id = self._last_id + 1
        self._find_turns()

    @property
    def has_backlog(self) -> bool:
        return bool(self._backlog)

    @property
    def has_turns(self) -> bool:
        return bool(self._turns)

    @property
    def deferred_devices(self) -> set[str]:
        return {key.removeprefix(DEFERRED) for key in self._turns}

    def finish_writing(self) -> bool:
        """Collect a write that has ended. Returns True if a failing file works again, and its keys need releasing."""
        if has_recovered := self.writer.finish():
            self._find_turns()
        return has_recovered

    def put(self, entries: Iterable[tuple[Uplink, str]]) -> None:
        """Store each uplink under the key that it waits for."""
        for uplink, key in entries:
            self._last_id += 1
            self.writer.add(SpoolRow.of(self._last_id, key, uplink), is_only_copy=not uplink.durable)
            uplink.durable = True
            if key == BACKLOG or key.startswith(DEFERRED):
                queues = self._turns if key else self._backlog
                queues[key] = range(queues[key].start if key in queues else self._last_id, sys.maxsize)

    def without_copies(self, uplinks: list[Uplink]) -> tuple[list[Uplink], list[Uplink]]:
        """Leave out the frames that an earlier process had stored, but not yet confirmed, when it was killed.

        Returns the rest, and those of the copies whose sequence numbers that process had counted.
        """
        if not self._inherited:
            return uplinks, []
        rest, counted = [], []
        for uplink in uplinks:
            if not uplink.redelivered or (key := hash((uplink.device, uplink.payload))) not in self._inherited:
                rest.append(uplink)
            elif self._inherited.pop(key):
                counted.append(uplink)
        return rest, counted

    def back_up(self, uplinks: Sequence[Uplink]) -> Delivery:
        """Store copies of frames whose results are still in the outbox. Only a later process would serve them."""
        self.put((replace(uplink, order=None), BACKLOG) for uplink in uplinks)
        ids = list(range(self._last_id - len(uplinks) + 1, self._last_id + 1))
        self._taken.update(ids)
        for uplink in uplinks:
            uplink.durable = True
        return Delivery([], partial(self._confirm, ids))

    def release(self, keys: Iterable[str]) -> None:
        """Serve the frames that wait under these keys now, and those that an earlier process did not get to."""
        if self.writer.frames:
            self._backlog |= dict.fromkeys([BACKLOG, *keys], range(self._last_id + 1))

    def take(self, count: int) -> Delivery:
        """The oldest frames of the backlog. They stay in the file until confirmed."""
        return self._take(self._backlog, count, _MAX_TAKE_BYTES)

    def take_turn(self) -> Delivery:
        """A few frames of the deferred device whose turn it is."""
        key = next(iter(self._turns))
        queue = {key: self._turns.pop(key)}
        delivery = self._take(queue, _TURN_FRAMES, _TURN_BYTES)
        self._turns |= queue
        return delivery

    def follow_clock(self, step_s: float) -> None:
        """The clock has just been set, so the frames that this process has stored were timed wrongly by this much."""
        if self.writer.frames:
            self.writer.follow_clock(ClockStep(range(self._first_id, self._last_id + 1), step_s))

    def _find_turns(self) -> None:
        self._turns |= dict.fromkeys(self.writer.read(lambda file: file.keys(DEFERRED)), range(sys.maxsize))

    def _take(self, queues: dict[str, range], count: int, max_bytes: int) -> Delivery:
        """Take the oldest frames from these queues, and advance them. They are removed once they are empty."""
        rows, size, next_id = list[SpoolRow](), 0, None
        for row in heapq.merge(*(self.writer.rows(key, ids) for key, ids in queues.items())):
            if len(rows) == count or size >= max_bytes:
                next_id = row.id
                break
            if row.id not in self._taken:
                rows.append(row)
                size += len(row.payload)
        for key, ids in list(queues.items()):
            if next_id is None:
                del queues[key]
            else:
                queues[key] = range(max(ids.start, next_id), ids.stop)
        self._taken.update(taken_ids := [row.id for row in rows])
        return Delivery([row.uplink() for row in rows], partial(self._confirm, taken_ids))

    def _confirm(self, ids: list[int]) -> None:
        self._taken.difference_update(ids)
        self.writer.delete(ids)
