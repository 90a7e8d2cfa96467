"""Episodes: the stretches in which a device's state was unfamiliar.

The recorder opens and closes them. Here each gets a sample of its windows, by which like ones are grouped.
"""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from sqlalchemy import Connection, Delete, Update, delete, exists, func, select, update

from bitfleet._console.codes import comparable, distances, vectors
from bitfleet._console.history.days import END_OF_TIME
from bitfleet._console.history.reader import History
from bitfleet._console.history.windows import NOVELTY_UNITS, UNFAMILIAR, decode, encode, thinned
from bitfleet._console.store.database import Database
from bitfleet._console.store.tables import annotations, episodes, series
from bitfleet._edge.arrays import Floats, Ints

MAX_LISTED = 300

_SAMPLE_WINDOWS = 32
_SUMMARISED_AT_ONCE = 100
_MIN_REFRESH_S = 5
_GROUP_RADIUS = 0.12  # between mean vectors; most recordings of one exercise are closer, and hardly any of two are

_IS_UNLABELLED = episodes.c.windows.is_not(None) & ~exists().where(
    annotations.c.series == episodes.c.series,
    annotations.c.start < func.coalesce(episodes.c.end, END_OF_TIME),
    annotations.c.end > episodes.c.start,
)


@dataclass(frozen=True)
class Episode:
    series: int
    start: float
    end: float | None  # None while it goes on
    novelty: float  # the median


@dataclass
class Group:
    """Episodes of one model and encoder, whose codes are alike."""

    model: str
    sums: Floats  # of its windows' vectors
    squares: float = 0.0  # the sum of their mean squares
    labels: Counter[int] = field(default_factory=Counter)  # that its windows were given
    episodes: list[Episode] = field(default_factory=list)
    centre: Floats = field(init=False)
    variance: float = field(init=False)

    def add(self, episode: Episode, points: Floats, labels: Ints) -> None:
        self.episodes.insert(0, episode)
        self.labels.update(labels.tolist())
        self.sums, self.squares = self.sums + points.sum(axis=0), self.squares + np.square(points).mean(axis=1).sum()
        self.centre = self.sums / self.labels.total()
        self.variance = self.squares / self.labels.total() - float(np.square(self.centre).mean())


def summarise_episodes(database: Database, now: float) -> None:
    """Sample the episodes that are due. One that goes on is due again when it is twice as old."""
    with database.reading() as connection:
        query = select(episodes).where(episodes.c.due <= now).order_by(episodes.c.due).limit(_SUMMARISED_AT_ONCE)
        due = connection.execute(query).all()
    if not due:
        return
    history, statements = History(database, [row.series for row in due]), []
    for row in due:
        windows = comparable(history.sample(row.series, row.start, END_OF_TIME if row.end is None else row.end + 0.001))
        windows = windows[windows["flags"] & UNFAMILIAR > 0]
        sample = encode(thinned(windows, _SAMPLE_WINDOWS)) if len(windows) else None
        statement: Update | Delete
        if row.end is None:
            statement = update(episodes).values(windows=sample, due=now + max(now - row.start, _MIN_REFRESH_S))
        elif sample:  # the state outlasts the unfamiliar windows by the few that it takes to outvote them
            end = int(windows["time_ms"][-1] + max(windows["span_ms"][-1], 1)) / 1000
            statement = update(episodes).values(windows=sample, due=None, end=end)
        else:  # there is nothing to learn from
            statement = delete(episodes)
        statements.append(statement.filter_by(series=row.series, start=row.start, due=row.due))
    with database.writing() as connection:
        for statement in statements:
            connection.execute(statement)


def unlabelled_groups(connection: Connection) -> list[Group]:
    """The newest episodes that nobody has labelled, in groups, the largest first.

    Oldest first, each episode joins the nearest group if that is near enough, so a new one disturbs no earlier group.
    """
    query = select(episodes, series.c.model).join(series, series.c.id == episodes.c.series).where(_IS_UNLABELLED)
    rows = connection.execute(query.order_by(episodes.c.start.desc()).limit(MAX_LISTED)).all()
    groups: dict[tuple[str, int, int], list[Group]] = {}
    for row in reversed(rows):
        windows = decode(row.windows)
        points = vectors(windows["code"])
        peers = groups.setdefault((row.model, int(windows["encoder"][0]), points.shape[1]), [])
        if (group := _nearest(peers, points)) is None:
            peers.append(group := Group(row.model, np.zeros(points.shape[1], np.float32)))
        novelty = float(np.median(windows["novelty"])) / NOVELTY_UNITS
        group.add(Episode(row.series, row.start, row.end, novelty), points, windows["label"])
    return sorted((group for peers in groups.values() for group in peers), key=lambda group: -len(group.episodes))


def _nearest(groups: list[Group], points: Floats) -> Group | None:
    """The group that an episode belongs in. The mean of few windows strays from the centre, so that is allowed for."""
    if not groups:
        return None
    apart = distances(points.mean(axis=0)[None], np.array([group.centre for group in groups]))[0]
    apart = apart - np.array([group.variance for group in groups]) / len(points)
    return groups[apart.argmin()] if apart.min() <= _GROUP_RADIUS else None
