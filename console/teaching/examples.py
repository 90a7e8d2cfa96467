"""Gathers what the teaching process needs from the store: the labelled codes, and stored codes to try the result on."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from sqlalchemy import select

from bitfleet._console.codes import comparable
from bitfleet._console.history.days import END_OF_TIME
from bitfleet._console.history.reader import History
from bitfleet._console.history.windows import decode, join, thinned
from bitfleet._console.store.database import Database
from bitfleet._console.store.tables import annotations

_STORED_SERIES, _STORED_WINDOWS = 100, 100_000  # the labelled series come on top of these


def write_examples(file: Path, database: Database, ids: Sequence[int], devices: Mapping[int, str]) -> None:
    """`ids` are annotations of one encoder, and `devices` has the name for each series of their model.

    Where two annotations cover one window, the later one counts.
    """
    with database.reading() as connection:
        rows = connection.execute(select(annotations).where(annotations.c.id.in_(ids)).order_by("id")).all()[::-1]
    parts, encoder = [decode(row.windows) for row in rows], rows[0].encoder
    windows, labels = join(parts), np.repeat([row.label for row in rows], list(map(len, parts)))
    _, kept = np.unique(windows[["series", "time_ms", "index"]], return_index=True)
    windows, labels = windows[kept], labels[kept]

    tried = {*thinned(np.unique(windows["series"]), _STORED_SERIES), *thinned(np.array([*devices]), _STORED_SERIES)}
    history = History(database, series_ids := sorted(map(int, tried)))
    samples = (comparable(history.sample(series, 0, END_OF_TIME), encoder) for series in series_ids)
    share = _STORED_WINDOWS // len(series_ids)
    stored = join([thinned(sample, share) for sample in samples if sample.dtype == windows.dtype])
    np.savez(
        file,
        encoder=encoder,
        codes=windows["code"],
        labels=labels,
        devices=windows["series"],
        stored_codes=stored["code"].reshape(len(stored), windows["code"].shape[1]),
        stored_devices=np.searchsorted(series_ids, stored["series"]),
        device_names=[devices[series] for series in series_ids],
    )
