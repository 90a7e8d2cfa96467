"""Smooths windows into a state, so that one misclassified window cannot change it. docs/gateway.md gives the rules.

A `Smoother` is shared by all the devices of one model. Each device has only its memory, a few dozen bytes that the
kernel in `state_filter.py` reads and writes.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from bitfleet._edge.arrays import Floats, Ints
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.evaluation import state_filter
from bitfleet._edge.evaluation.state_filter import LAPSED, MEMORY, NONE
from bitfleet._edge.evaluation.window_scores import WindowScores
from bitfleet._edge.inference.durations import Duration
from bitfleet._edge.inference.model import Classes, Label, Model

MAX_WINDOWS = 255

# A state's rate of entry is its probability of beginning in one window. At the highest, one window is not yet enough.
_MIN_RATE, _MAX_RATE = 0.003, 0.04
_PRIOR_RATE = 0.007  # at least, for a class of unknown duration, so that two windows at 0.99 are enough
_LABEL_RATE = 0.005  # for labels that a device chose
_UNKNOWN_RATE = 0.003
_SHORT = 6.0  # a class that lasts at most this many lengths of a window has no time to gather more evidence
_UNKNOWN_DURATION = Duration(math.nan, math.nan)


@dataclass(frozen=True)
class LabelRule:
    """How long a label must keep its lead, and the confidence that a window needs to count for it."""

    hold_s: float = 0.0
    min_confidence: float = 0.0


@dataclass(frozen=True, eq=False)
class Smoothing:
    windows: int | None = None
    """If set, a majority of this many windows decides, whatever their probabilities."""
    default: LabelRule = LabelRule()
    labels: Mapping[str, LabelRule] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.windows is not None and not 1 <= self.windows <= MAX_WINDOWS:
            raise BitfleetError(f"smoothing takes 1 to {MAX_WINDOWS} windows, not {self.windows}")

    def rule(self, label: Label) -> LabelRule:
        return self.labels.get(str(label), self.default)


class Smoother:
    """Smooths one model's windows. `device_classes` are those of devices that choose their own labels."""

    def __init__(self, model: Model, smoothing: Smoothing, device_classes: Classes | None = None) -> None:
        classes, signal = device_classes or model.classes, model.encoder.signal
        self.states: Classes = (*classes, model.unfamiliar_label)
        self.chosen_by_device = device_classes is not None
        self._votes = smoothing.windows or 0
        window_s = signal.window / signal.rate_hz if signal.rate_hz else 0.0
        self._settings = self._votes, self.chosen_by_device, window_s, signal.hop / signal.window
        # A model's only class has no end but `unknown`, so the lengths of its recordings say nothing.
        durations = model.durations if len(classes) > 1 else {}
        rules = []
        for label in classes:
            rule, duration = smoothing.rule(label), durations.get(str(label), _UNKNOWN_DURATION)
            rules += [rule.hold_s, rule.min_confidence, *duration, *self._rates(duration)]
        hold_s = smoothing.rule(model.unfamiliar_label).hold_s
        self._rules = np.array([*rules, hold_s, 0, *_UNKNOWN_DURATION, _UNKNOWN_RATE, _UNKNOWN_RATE], np.float64)

    def _rates(self, duration: Duration) -> tuple[float, float]:
        """The least and the greatest rate of entry of a class."""
        if duration.median <= _SHORT:
            return _MAX_RATE, _MAX_RATE
        if self.chosen_by_device:
            return _LABEL_RATE, _LABEL_RATE
        return _PRIOR_RATE if duration is _UNKNOWN_DURATION else _MIN_RATE, _MAX_RATE

    def start(self, label: Label | None = None, *, lapsed: bool = False) -> bytes:
        """The memory of a device that has this state, or none, and no other evidence."""
        state = NONE if label is None else self.states.index(label)
        header = np.array((0, 0, math.nan, math.nan, 0, 0, 0, 0, 0, state, NONE, NONE, state, NONE, lapsed), MEMORY)
        belief = np.empty(self._votes or len(self.states), np.float32)
        state_filter.settle(belief, state, self._votes)
        return header.tobytes() + belief.tobytes() + bytes(belief.nbytes % 8)  # the next memory's doubles are aligned

    def update(
        self, memories: Sequence[bytes], frames: Sequence[int], times: Floats, scores: WindowScores
    ) -> tuple[list[bytes], Floats]:
        """The devices' new memories, and their changes of state. `state_filter.update` describes the arguments."""
        indices, probabilities, novelty, faults = scores
        novelty = np.zeros(len(indices)) if novelty is None else novelty
        if faults is not None:
            novelty = np.where(faults, np.inf, novelty)
        joined, size = bytearray().join(memories), len(memories[0])
        changes = state_filter.update(
            np.ndarray((len(memories), size), np.uint8, joined),
            np.array(frames, np.int64),
            np.ascontiguousarray(times, np.float64),
            indices,
            probabilities,
            novelty,
            self._rules,
            self._settings,
        )
        updated = bytes(joined)
        if len(memories) == 1:  # a shortcut for a gateway that keeps up with its frames
            return [updated], changes
        return [updated[at : at + size] for at in range(0, len(updated), size)], changes

    def replay(self, scores: WindowScores, times: Floats) -> Ints:
        """One device's state after each of its windows, as an index into `states`, or -1 while it has none."""
        count = len(times)
        changes = self.update([self.start()], [0, 0, count, count, False], times, scores)[1].astype(np.int64)
        states = np.where(changes[:, 2] == LAPSED, len(self.states) - 1, changes[:, 2])
        return np.repeat(np.r_[NONE, states], np.diff(changes[:, 1], prepend=0, append=count))


def follow_clock(memory: bytes, step_s: float) -> bytes:
    """A device's memory, with its times moved by the step that the clock has made."""
    header = np.frombuffer(memory, MEMORY, 1).copy()
    for name in "candidate_since", "lapsed_at", "last_time":
        header[name] += step_s
    return header.tobytes() + memory[MEMORY.itemsize :]
