"""Deletes detail that is too old, or that does not fit. Daily totals and all that is labelled are never deleted."""

from collections import Counter

from sqlalchemy import Connection, delete, func, select, update

from bitfleet._console.config import Retention
from bitfleet._console.history.days import DAY_S
from bitfleet._console.samples.stored import LABEL
from bitfleet._console.store.database import Database
from bitfleet._console.store.tables import alarms, blocks, episodes, events, samples

# What rows take on disk, with their indices and the unused parts of pages
_BLOCK_FACTOR, _BLOCK_BYTES, _EVENT_BYTES, _EPISODE_BYTES = 1.3, 100, 60, 1200
_SAMPLE_FACTOR, _SAMPLE_BYTES = 1.3, 600
_STEPS = 1000  # in which the detail's age is divided, to find how much of it fits
_ALARM_DAYS = 365


def prune(database: Database, keep: Retention, now: float) -> None:
    with database.reading() as connection:
        cutoff_ms = max(round(1000 * (now - keep.days * DAY_S)), _oldest_that_fits_ms(connection, keep, now))
    with database.writing() as connection:
        connection.execute(delete(blocks).where(blocks.c.end_ms < cutoff_ms))
        connection.execute(delete(events).where(events.c.time_ms < cutoff_ms))
        is_expired = samples.c.time < cutoff_ms / 1000, samples.c.label.is_(None)
        connection.execute(update(samples).where(*is_expired).values(label=LABEL))  # before its episode goes
        connection.execute(delete(samples).where(*is_expired))
        connection.execute(delete(episodes).where(episodes.c.end < cutoff_ms / 1000))
        connection.execute(delete(alarms).where(alarms.c.closed < now - _ALARM_DAYS * DAY_S))
    database.shrink()


def _oldest_that_fits_ms(connection: Connection, keep: Retention, now: float) -> int:
    now_ms = round(1000 * now)
    oldest_ms = connection.scalar(select(func.min(blocks.c.end_ms))) or 0
    step_ms = max(round(min(now_ms - oldest_ms, 1000 * keep.days * DAY_S)) // _STEPS, 1)
    sizes: Counter[int] = Counter()
    for time_ms, size in (
        (blocks.c.end_ms, func.sum(blocks.c.size) * _BLOCK_FACTOR + func.count() * _BLOCK_BYTES),
        (events.c.time_ms, func.count() * _EVENT_BYTES),
        ((episodes.c.end * 1000).cast(blocks.c.end_ms.type), func.count() * _EPISODE_BYTES),
        (
            (samples.c.time * 1000).cast(blocks.c.end_ms.type),
            func.sum(func.length(samples.c.counts) * _SAMPLE_FACTOR + _SAMPLE_BYTES),
        ),
    ):
        query = select((time_ms // step_ms).label("step"), size).where(time_ms.is_not(None)).group_by("step")
        sizes.update({step: int(total) for step, total in connection.execute(query)})
    room = keep.megabytes * 1e6
    for step in sorted(sizes, reverse=True):
        if (room := room - sizes[step]) < 0:
            return (step + 1) * step_ms
    return 0
