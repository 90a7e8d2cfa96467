"""Matches a gateway's results with the frames that a live fleet sent, and scores their labels.

A gateway may run several models on one frame, and they may have been taught classes that the devices' model lacks. So
each model is scored apart, and a device's score is that of the model whose labels are most often the device's own.
"""

import statistics
from collections import OrderedDict, defaultdict, deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bitfleet._edge.arrays import Ints
from bitfleet._edge.inference.model import Classes
from bitfleet._edge.link import serialisation
from bitfleet._edge.link.frames import parse_frame

_MAX_FRAMES = 200_000


@dataclass
class Score:
    """One model's results for one device."""

    classified: int = 0
    """How many frames have a result."""
    scored: int = 0
    """How many of their windows have a known true label."""
    correct: int = 0
    in_own_classes: int = 0
    """How many windows were given a class of the device's model."""
    true_label: str = ""
    """The true label of the newest window that has a result."""
    reported_label: str = ""
    """The gateway's label for that window."""
    latency_ms: float | None = None


class _ExpectedFrame(NamedTuple):
    truth: Ints
    sent_at: float
    answered_by: set[str]


class Scoreboard:
    """`classes` are those that true classes index. A frame with a result waits `timeout_s` for other models' too."""

    def __init__(self, classes: Classes, own_classes: Classes, timeout_s: float) -> None:
        self.unanswered = 0
        """How many frames have no result yet."""
        self._class_names = [*map(str, classes), ""]  # An unlabelled window has class -1, and so the empty name.
        self._own_classes, self._timeout_s = set(map(str, own_classes)), timeout_s
        self._frames: OrderedDict[tuple[str, int, int], _ExpectedFrame] = OrderedDict()
        self._scores: defaultdict[str, defaultdict[str, Score]] = defaultdict(lambda: defaultdict(Score))
        self._latencies_ms: deque[float] = deque(maxlen=10_000)

    @property
    def median_latency_ms(self) -> float | None:
        return statistics.median(self._latencies_ms) if self._latencies_ms else None

    def score(self, device: str) -> Score:
        return max(self._scores[device].values(), key=lambda score: (score.in_own_classes, score.classified))

    def expect(self, device: str, packed: bytes, truth: Ints, sent_at: float) -> None:
        """Note a frame that was handed over, with the true class of each of its windows."""
        frame = parse_frame(packed)
        self._forget(key := (device, frame.boot, frame.seq))
        self._frames[key] = _ExpectedFrame(truth, sent_at, set())
        self.unanswered += 1
        while True:
            key, oldest = next(iter(self._frames.items()))
            is_settled = oldest.answered_by and sent_at > oldest.sent_at + self._timeout_s
            if not is_settled and len(self._frames) <= _MAX_FRAMES:
                return
            self._forget(key)

    def add(self, payload: bytes, arrived_at: float) -> str | None:
        """Score a result, and return its device. Return None unless it is its model's first for an expected frame."""
        try:
            result = serialisation.unpack(payload)
            device, model = str(result["device"]), str(result["model"])
            labels = [str(label) for label in result.get("labels", [result["label"]])]
            truth, sent_at, answered_by = self._frames[device, result["boot"], result["seq"]]
        except (ValueError, KeyError, TypeError):  # Any client may publish on these topics.
            return None
        if model in answered_by or len(labels) != len(truth):
            return None
        score = self._scores[device][model]
        score.classified += 1
        score.scored += int(np.count_nonzero(truth >= 0))
        score.correct += sum(self._class_names[true] == label for true, label in zip(truth, labels, strict=True))
        score.in_own_classes += sum(label in self._own_classes for label in labels)
        score.true_label, score.reported_label = self._class_names[truth[-1]], labels[-1]
        score.latency_ms = 1000 * (arrived_at - sent_at)
        self._latencies_ms.append(score.latency_ms)
        self.unanswered -= not answered_by
        answered_by.add(model)
        return device

    def _forget(self, key: tuple[str, int, int]) -> None:
        if frame := self._frames.pop(key, None):
            self.unanswered -= not frame.answered_by
