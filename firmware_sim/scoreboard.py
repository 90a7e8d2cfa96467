"""Matches a gateway's results with the frames that a live fleet sent, and scores their labels.

A gateway may run several models on one frame, and they may have been taught classes that the devices' model lacks. So
each of its models is scored apart. For each model that a device has run, the score that counts is that of the gateway's
model whose labels are most often the device's own.
"""

import statistics
from collections import OrderedDict, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from bitfleet._edge.inference.model import Model
from bitfleet._edge.link import serialisation
from bitfleet._edge.link.frames import parse_frame

_MAX_FRAMES = 200_000


@dataclass
class Score:
    """Results for one device."""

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
    arrived_at: float = 0.0


class _ExpectedFrame(NamedTuple):
    model: Model
    truth: Sequence[str]
    sent_at: float
    answered_by: set[str]


class Scoreboard:
    """A frame with a result waits `timeout_s` for other models' too."""

    def __init__(self, timeout_s: float) -> None:
        self.unanswered = 0
        """How many frames have no result yet."""
        self._timeout_s = timeout_s
        self._frames: OrderedDict[tuple[str, int, int], _ExpectedFrame] = OrderedDict()
        # By device, then by the model that it ran, then by the name of the gateway's model.
        self._scores: defaultdict[str, dict[Model, defaultdict[str, Score]]] = defaultdict(dict)
        self._latencies_ms: deque[float] = deque(maxlen=10_000)

    @property
    def median_latency_ms(self) -> float | None:
        return statistics.median(self._latencies_ms) if self._latencies_ms else None

    def score(self, device: str) -> Score:
        scores = [
            max(by_name.values(), key=lambda score: (score.in_own_classes, score.classified))
            for by_name in self._scores[device].values()
        ]
        if len(scores) == 1:
            return scores[0]
        return replace(
            max(scores, key=lambda score: score.arrived_at),
            classified=sum(score.classified for score in scores),
            scored=sum(score.scored for score in scores),
            correct=sum(score.correct for score in scores),
        )

    def expect(self, device: str, packed: bytes, model: Model, truth: Sequence[str], sent_at: float) -> None:
        """Note a frame that was handed over, with the model that made it and its windows' true labels, or ""."""
        frame = parse_frame(packed)
        self._forget(key := (device, frame.boot, frame.seq))
        self._frames[key] = _ExpectedFrame(model, truth, sent_at, set())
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
            device, name = str(result["device"]), str(result["model"])
            labels = [str(label) for label in result.get("labels", [result["label"]])]
            model, truth, sent_at, answered_by = self._frames[device, result["boot"], result["seq"]]
        except (ValueError, KeyError, TypeError):  # Any client may publish on these topics.
            return None
        if name in answered_by or len(labels) != len(truth):
            return None
        score = self._scores[device].setdefault(model, defaultdict(Score))[name]
        own_classes = set(map(str, model.classes))
        score.classified += 1
        score.scored += sum(map(bool, truth))
        score.correct += sum(true == label for true, label in zip(truth, labels, strict=True))
        score.in_own_classes += sum(label in own_classes for label in labels)
        score.true_label, score.reported_label = truth[-1], labels[-1]
        score.arrived_at, score.latency_ms = arrived_at, 1000 * (arrived_at - sent_at)
        self._latencies_ms.append(score.latency_ms)
        self.unanswered -= not answered_by
        answered_by.add(name)
        return device

    def _forget(self, key: tuple[str, int, int]) -> None:
        if frame := self._frames.pop(key, None):
            self.unanswered -= not frame.answered_by
