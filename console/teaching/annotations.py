"""The stretches that people have labelled, or marked as normal for a device.

Each keeps its own sample of the windows in it, so it can still be taught after the history's detail has gone.
"""

import time
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated

from sqlalchemy import delete, insert, select

from bitfleet._console.codes import Reference, comparable
from bitfleet._console.fleet import Fleet, NotFoundError
from bitfleet._console.history.days import END_OF_TIME
from bitfleet._console.history.reader import History
from bitfleet._console.history.windows import RESERVED_LABELS, decode, encode, join, thinned
from bitfleet._console.recorder import Recorder
from bitfleet._console.store.tables import annotations
from bitfleet._console.store.writes import Writes
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.service.settings import Between

MAX_LABEL_LENGTH = 60
_SAMPLE_WINDOWS = 500
_NORMAL_WINDOWS = 500  # of all a device's marks together

Time = Annotated[float, Between(0, END_OF_TIME)]


@dataclass(frozen=True)
class Stretch:
    """These fields are the keys of a stretch in the API. Without an end, it lasts until now."""

    device: str
    start: Time
    end: Time | None = None
    model: str | None = None


class Annotations:
    def __init__(self, writes: Writes, fleet: Fleet, recorder: Recorder) -> None:
        self._writes, self._database, self._fleet, self._recorder = writes, writes.database, fleet, recorder
        with self._database.reading() as connection:
            marked = connection.scalars(select(annotations.c.series).where(annotations.c.label.is_(None))).all()
        for number in set(marked):
            fleet.series[number][1].normal = self._normal(number)

    def add(self, stretches: Sequence[Stretch], label: str | None, classes: Iterable[str]) -> int:
        """Label stretches or, with no label, mark them as normal. Returns the number of windows that were kept."""
        label = None if label is None else self.spelling(label, classes)
        with self._writes.lock:
            ids = [self._fleet.find(stretch.device).series_of(stretch.model).id for stretch in stretches]
        self._writes.commit()
        history, rows, count = History(self._database, ids), [], 0
        for number, stretch in zip(ids, stretches, strict=True):
            start, end = stretch.start, min(END_OF_TIME if stretch.end is None else stretch.end, time.time())
            if len(windows := thinned(comparable(history.sample(number, start, end)), _SAMPLE_WINDOWS)):
                sample = {"encoder": int(windows["encoder"][0]), "count": len(windows), "windows": encode(windows)}
                rows.append({"series": number, "start": start, "end": end, "label": label} | sample)
                count += len(windows)
        if not rows:
            raise BitfleetError(
                "there is nothing to learn from in that time: a window needs a code, a certain time and a sound sensor"
            )
        with self._database.writing() as connection:
            connection.execute(insert(annotations), rows)
        if label is None:
            for number in set(ids):
                self._apply_marks(number)
        else:
            with self._writes.lock:
                self._fleet.label_id(label)  # which gives it its colour
        return count

    def remove(self, number: int) -> None:
        with self._database.writing() as connection:
            query = delete(annotations).filter_by(id=number).returning(annotations.c.series, annotations.c.label)
            if (row := connection.execute(query).first()) is None:
                raise NotFoundError("that label has been removed already")
        if row.label is None:
            self._apply_marks(row.series)

    def spelling(self, label: str, classes: Iterable[str]) -> str:
        """A checked label. If it differs from one of `classes`, or an earlier one, only in its case, it is that one."""
        label = unicodedata.normalize("NFC", label).strip()
        with self._database.reading() as connection:
            known = [*classes, *filter(None, connection.scalars(select(annotations.c.label).distinct()))]
        if label in known:
            return label
        if not (0 < len(label) <= MAX_LABEL_LENGTH and label.isprintable()):
            raise BitfleetError(f"a label is 1 to {MAX_LABEL_LENGTH} printable characters")
        if label.casefold() in ("unknown", "unfamiliar", *RESERVED_LABELS.values()):
            raise BitfleetError(f'"{label}" is what an unfamiliar device is called; name what it was doing')
        # Single letters keep their case, as in training.
        return next((name for name in known if len(label) > 1 and name.casefold() == label.casefold()), label)

    def _normal(self, number: int) -> Reference | None:
        with self._database.reading() as connection:
            query = select(annotations.c.windows).filter_by(series=number, label=None).order_by(annotations.c.id)
            marks = connection.scalars(query).all()
        if not marks:
            return None
        share = max(_NORMAL_WINDOWS // len(marks), 1)
        return Reference.of(comparable(join([thinned(decode(mark), share) for mark in marks[-_NORMAL_WINDOWS:]])))

    def _apply_marks(self, number: int) -> None:
        """Give a device the benefit of its marks at once. Its next windows show whether it deserves that."""
        normal, now = self._normal(number), time.time()
        with self._writes.lock:
            device, series = self._fleet.series[number]
            series.normal, series.is_excused, series.contrary_windows = normal, normal is not None, 0
            series.compared = None
            self._fleet.save_series(device, series)
            self._recorder.review(device, now, now)
