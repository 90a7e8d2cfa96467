"""A series' blocks, and merging the journal into them. A block holds consecutive windows, and blocks never overlap."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection, bindparam, delete, func, insert, select

from bitfleet._console.history.days import DAY_S, Calendar, Totals
from bitfleet._console.history.merging import MAYBE_COPY, merge
from bitfleet._console.history.windows import Windows, decode, encode, join
from bitfleet._console.store.database import Database, Row, upsert
from bitfleet._console.store.tables import blocks, journal, totals

_BLOCK_WINDOWS = 256
_RESENT_FRAMES = 2048  # more than a gateway leaves unacknowledged, and so may serve again
_MAX_EARLIER_BLOCKS = 512
_SERIES_PER_COMMIT = 100

_STARTS = select(blocks.c.id, blocks.c.start_ms).where(blocks.c.series == bindparam("series"))
_EARLIER = (
    _STARTS.where(blocks.c.start_ms <= bindparam("time_ms"))
    .order_by(blocks.c.start_ms.desc(), blocks.c.id.desc())
    .limit(bindparam("count"))
)
_LATER = _STARTS.where(blocks.c.start_ms > bindparam("time_ms")).order_by(blocks.c.start_ms, blocks.c.id)
_CONTENTS = select(blocks.c.id, blocks.c.windows).where(blocks.c.id.in_(bindparam("ids", expanding=True)))


class Journal(NamedTuple):
    windows: dict[int, Windows]  # by series, in order of arrival
    last_id: int


class Change(NamedTuple):
    """What merging does to a series' blocks."""

    removed: dict[int, Windows]  # by id
    written: list[Windows]

    def count_in(self, day_totals: Totals) -> None:
        day_totals.add(self.written)
        day_totals.add(self.removed.values(), -1)


def journal_size(connection: Connection) -> tuple[int, int]:
    """The journal's rows, and the windows in them."""
    rows, windows = connection.execute(select(func.count(), func.coalesce(func.sum(journal.c["count"]), 0))).one()
    return rows, windows


def read_journal(connection: Connection, wanted: Collection[int] | None = None, limit: float = np.inf) -> Journal:
    """The windows of the wanted series, or of all. Reading stops after the row that passes `limit` windows."""
    by_size: defaultdict[int, bytearray] = defaultdict(bytearray)
    kinds, last_id, count = {}, 0, 0
    is_wanted = None if wanted is None else np.bincount([0, *wanted], minlength=max(wanted, default=0) + 2) > 0
    with connection.execute(select(journal.c.id, journal.c.windows).order_by(journal.c.id)) as rows:
        for row in rows:
            windows, last_id = decode(row.windows), row.id
            if is_wanted is not None:
                windows = windows[is_wanted.take(windows["series"], mode="clip")]
            kinds[windows.itemsize] = windows.dtype
            by_size[windows.itemsize] += windows.tobytes()
            if (count := count + len(windows)) >= limit:
                break
    parts: defaultdict[int, list[Windows]] = defaultdict(list)
    for size, kind in kinds.items():
        windows = np.frombuffer(by_size.pop(size), kind)
        order = np.argsort(windows["series"], kind="stable")
        series_ids, starts = np.unique(windows["series"][order], return_index=True)
        for series, places in zip(series_ids.tolist(), np.split(order, starts[1:]), strict=False):
            parts[series].append(windows[places])
    return Journal({series: each[0] if len(each) == 1 else join(each) for series, each in parts.items()}, last_id)


def read_blocks(connection: Connection, ids: Sequence[int]) -> dict[int, Windows]:
    """The blocks' windows, in the order of `ids`."""
    contents = {row.id: row.windows for row in connection.execute(_CONTENTS, {"ids": ids})} if ids else {}
    return {block: decode(contents[block]) for block in ids}


def plan(connection: Connection, series: int, new: Windows) -> Change:
    """Merge new windows with the blocks around them, in memory."""
    stored = read_blocks(connection, _neighbours(connection, series, new))
    merged = merge(join(list(stored.values())), new)
    times = merged["time_ms"]
    # Cutting at each day keeps a slow device's old windows from outliving their time in a block with newer ones.
    borders = np.searchsorted(times, [windows["time_ms"][0] for windows in stored.values()][1:])
    borders = np.union1d(borders, np.flatnonzero(np.diff(times // (1000 * DAY_S))) + 1)
    written, removed = [], dict(stored)
    ids_by_content = {windows.tobytes(): block for block, windows in stored.items()}
    for run in np.split(merged, borders):
        for start in range(0, len(run), _BLOCK_WINDOWS):
            windows = join([run[start : start + _BLOCK_WINDOWS]])
            if (unchanged := ids_by_content.get(windows.tobytes())) is None:
                written.append(windows)
            else:
                del removed[unchanged]
    return Change(removed, written)


def _neighbours(connection: Connection, series: int, new: Windows) -> list[int]:
    """The blocks that new windows fall into, those next to them, and any that may hold the original of a copy."""
    earlier = 1
    if (new["flags"] & MAYBE_COPY).any():
        earlier += min(_RESENT_FRAMES * (int(new["index"].max()) + 1) // _BLOCK_WINDOWS, _MAX_EARLIER_BLOCKS)
    place = {"series": series, "time_ms": int(new["time_ms"].min())}
    index = [*reversed(connection.execute(_EARLIER, place | {"count": earlier + 1}).all())]
    index += connection.execute(_LATER, place).all()
    homes = np.unique(np.searchsorted([row.start_ms for row in index], new["time_ms"], "right") - 1)
    wanted = np.unique(np.add.outer(homes, np.arange(-earlier, 2)))
    return [index[number].id for number in wanted.tolist() if 0 <= number < len(index)]


def merge_journal(database: Database, calendar: Calendar, limit: int) -> None:
    """Move about `limit` windows from the journal into blocks and totals.

    The journal's rows go last. If the process dies before that, the next one finds their windows to be copies.
    """
    with database.reading() as connection:
        pending, last_id = read_journal(connection, limit=limit)
    series_ids = sorted(pending)
    for start in range(0, len(series_ids), _SERIES_PER_COMMIT):
        removed, block_rows, total_rows = list[int](), list[Row](), list[Row]()
        with database.reading() as connection:
            for series in series_ids[start : start + _SERIES_PER_COMMIT]:
                change = plan(connection, series, pending.pop(series))
                change.count_in(day_totals := Totals(calendar))
                removed += change.removed
                block_rows += [_block_row(series, windows) for windows in change.written]
                total_rows += [dict(zip(totals.c.keys(), (series, *row), strict=True)) for row in day_totals.rows()]
        with database.writing() as connection:
            connection.execute(delete(blocks).where(blocks.c.id.in_(removed)))
            if block_rows:
                connection.execute(insert(blocks), block_rows)
            upsert(connection, totals, total_rows, add=True)
    with database.writing() as connection:
        connection.execute(delete(journal).where(journal.c.id <= last_id))


def _block_row(series: int, windows: Windows) -> Row:
    times, data = windows["time_ms"], encode(windows)
    end_ms = int((times + windows["span_ms"]).max())
    return {"series": series, "start_ms": int(times[0]), "end_ms": end_ms, "size": len(data), "windows": data}
