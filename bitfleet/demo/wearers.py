"""The people in the console's demo: what each does through the day, and what has gone wrong for some.

They are simulated. Each window is a real one from a person held out of training, but the days are drawn at random.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from bitfleet._edge.arrays import Codes
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.inference.model import Model

UNTAUGHT = "pendulum"
HOUR_S, DAY_S = 3600, 86_400

_ASKEW = "askew"
_BOUT_WINDOWS = 25, 50
_TURNED_AXES = [1, 2, 0, 4, 5, 3]
_UNFAMILIAR_SHARE = 0.3  # of the untaught and the askew windows, at most this share is replayed: the least familiar


def repertoire(model: Model, data: Dataset) -> dict[str, Codes]:
    """The codes of each exercise, and of a watch that is worn askew."""
    labels = np.asarray(data.labels)
    codes = {str(label): model.encode(data.windows[labels == label]) for label in np.unique(labels)}
    codes[_ASKEW] = model.encode(data.windows[labels == model.classes[0]][..., _TURNED_AXES])
    for name in UNTAUGHT, _ASKEW:
        novelty = np.asarray(model.novelty(codes[name]))
        count = np.clip(np.sum(novelty > 1), 1, math.ceil(_UNFAMILIAR_SHARE * len(novelty)))
        codes[name] = codes[name][np.argsort(-novelty)[:count]]
    return codes


@dataclass
class Wearer:
    name: str
    codes: dict[str, Codes]
    random: np.random.Generator
    battery: float | None = None  # a watch on LoRaWAN reports it
    dies_at: float = math.inf
    saturates_at: float = math.inf
    special: list[tuple[float, float, str]] = field(default_factory=list)  # the start, end and activity of each
    _routine: list[str] = field(default_factory=list)  # the activity of each of the next windows

    def special_at(self, time: float) -> str | None:
        return next((name for start, end, name in self.special if start <= time < end), None)

    def code_at(self, time: float) -> bytes:
        if not self._routine:
            known = [name for name in self.codes if name not in (UNTAUGHT, _ASKEW)]
            bouts = self.random.permutation(known), self.random.integers(*_BOUT_WINDOWS, len(known))
            self._routine = np.repeat(*bouts).tolist()
        routine = self._routine.pop()
        activity = self.special_at(time) or routine
        return bytes(self.codes[activity][self.random.integers(len(self.codes[activity]))])


def wearers(count: int, codes: dict[str, Codes], now: float, midnight: float) -> list[Wearer]:
    """A fleet in which each kind of trouble has a device. In a small fleet, a device has several."""
    random = np.random.default_rng(0)
    fleet = [
        Wearer(f"watch-{number + 1:0{len(str(count))}}", codes, random, random.uniform(45, 100) if number % 3 else None)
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
    idle.special.append((midnight - 17 * HOUR_S, midnight - 6 * HOUR_S, next(iter(codes))))
    dead.dies_at, dead.battery, flat.battery, saturated.saturates_at = now - 5 * HOUR_S, 1, 14, now - HOUR_S
    return fleet
