"""The people in the console's demo: what each does through the day, and what has gone wrong for some.

They are simulated. Each window is a real one from a person held out of training, but the days are drawn at random.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bitfleet._edge.arrays import Codes, Floats
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.inference.model import Model

UNTAUGHT = "pendulum"
HOUR_S, DAY_S = 3600, 86_400

_ASKEW = "askew"
_BOUT_WINDOWS = 25, 50
_OVERLOAD = 50
_TURNED_AXES = [1, 2, 0, 4, 5, 3]
_UNFAMILIAR_SHARE = 0.3  # of the untaught and the askew windows, at most this share is replayed: the least familiar


class Activity(NamedTuple):
    windows: Floats
    codes: Codes  # under the first model


def repertoire(model: Model, data: Dataset) -> dict[str, Activity]:
    """Each exercise, and a watch that is worn askew."""
    labels = np.asarray(data.labels)
    windows = {str(label): data.windows[labels == label] for label in np.unique(labels)}
    windows[_ASKEW] = data.windows[labels == model.classes[0]][..., _TURNED_AXES]
    for name in UNTAUGHT, _ASKEW:
        novelty = np.asarray(model.novelty(model.encode(windows[name])))
        count = np.clip(np.sum(novelty > 1), 1, math.ceil(_UNFAMILIAR_SHARE * len(novelty)))
        windows[name] = windows[name][np.argsort(-novelty)[:count]]
    return {name: Activity(each, model.encode(each)) for name, each in windows.items()}


@dataclass
class Wearer:
    name: str
    activities: dict[str, Activity]
    random: np.random.Generator
    battery: float
    is_on_lorawan: bool
    firmware: str | None
    """None for firmware that sends no reports, and so needs a cable."""
    dies_at: float = math.inf
    saturates_at: float = math.inf
    special: list[tuple[float, float, str]] = field(default_factory=list)  # the start, end and activity of each
    _routine: list[str] = field(default_factory=list)  # the activity of each of the next windows

    def special_at(self, time: float) -> str | None:
        return next((name for start, end, name in self.special if start <= time < end), None)

    def code_at(self, time: float) -> bytes:
        codes = self._activity_at(time).codes
        return bytes(codes[self.random.integers(len(codes))])

    def window_at(self, time: float) -> Floats:
        window: Floats = self.random.choice(self._activity_at(time).windows)
        return window if time < self.saturates_at else window * _OVERLOAD

    def _activity_at(self, time: float) -> Activity:
        if not self._routine:
            known = [name for name in self.activities if name not in (UNTAUGHT, _ASKEW)]
            bouts = self.random.permutation(known), self.random.integers(*_BOUT_WINDOWS, len(known))
            self._routine = np.repeat(*bouts).tolist()
        routine = self._routine.pop()
        return self.activities[self.special_at(time) or routine]


def wearers(count: int, activities: dict[str, Activity], now: float, midnight: float) -> list[Wearer]:
    """A fleet in which each kind of trouble has a device. In a small fleet, a device has several."""
    random = np.random.default_rng(0)
    fleet = [
        Wearer(
            f"watch-{number + 1:0{len(str(count))}}",
            activities,
            random,
            battery=random.uniform(45, 100),
            is_on_lorawan=number % 3 > 0,
            firmware=None if number % 13 == 4 else "1.3.2" if number % 5 == 3 else "1.4.0",
        )
        for number in range(count)
    ]
    learners, (dead, flat, saturated, askew, idle) = (
        [fleet[number % count] for number in numbers] for numbers in ((2, 7, 15), (4, 10, 12, 8, 1))
    )
    for order, learner in enumerate(learners):
        starts = [now - days * DAY_S - (3 + 4 * order) * HOUR_S for days in range(3)]
        learner.special += [(start, start + HOUR_S / 2, UNTAUGHT) for start in starts]
    learners[0].special.append((now - HOUR_S / 4, math.inf, UNTAUGHT))
    askew.special.append((now - 3 * HOUR_S, math.inf, _ASKEW))
    idle.special.append((midnight - 17 * HOUR_S, midnight - 6 * HOUR_S, next(iter(activities))))
    dead.dies_at, dead.battery, flat.battery, saturated.saturates_at = now - 5 * HOUR_S, 1, 14, now - HOUR_S
    return fleet
