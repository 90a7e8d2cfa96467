"""Smooths the windows' labels into a state by majority vote, so that one misclassified window cannot change it.

Each window votes for its label, for `unknown` if it is unfamiliar, or not at all if its confidence is too low. A label
becomes the state once it has a majority of the last `windows` votes, and has kept that majority for its hold time.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.inference.model import UNKNOWN, Label

MAX_WINDOWS = 255


@dataclass(frozen=True)
class LabelRule:
    """How long a label must hold its majority, and the confidence that a window needs to vote for it."""

    hold_s: float = 0.0
    min_confidence: float = 0.0


@dataclass(frozen=True)
class Smoothing:
    windows: int = 5
    default: LabelRule = LabelRule()
    labels: Mapping[str, LabelRule] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not 1 <= self.windows <= MAX_WINDOWS:
            raise BitfleetError(f"smoothing takes 1 to {MAX_WINDOWS} windows, not {self.windows}")

    @property
    def votes(self) -> int:
        """The votes that a label needs. It is a majority, so only one label can have them at a time."""
        return self.windows // 2 + 1

    def rule(self, label: Label) -> LabelRule:
        return self.labels.get(str(label), self.default)


@dataclass(slots=True)
class Smoother:
    """Smooths one device's labels under one model. `state` is None until a label has won a majority."""

    state: Label | None = None
    since: float = 0.0
    unfamiliar_label: str = UNKNOWN
    recent_votes: list[Label | None] = field(default_factory=list)
    candidate: Label | None = None  # a label that has the majority, but whose hold time has not yet passed
    candidate_since: float = 0.0
    last_reported: Label | None = None  # the last label from a device that sends only on change

    def update(
        self,
        smoothing: Smoothing,
        label: Label,
        confidence: float,
        time: float,
        *,
        unfamiliar: bool = False,
        on_change: bool = False,
    ) -> bool:
        """Add one window, with its time in seconds, and return whether the state changed.

        `on_change` means that the device sends each new label only once, so that window sets the state at once. So does
        the first familiar window after unfamiliar ones, since the next may not come for a whole heartbeat.
        """
        recent_votes = self.recent_votes
        if on_change and (label != self.last_reported or (self.state != label and not unfamiliar)):
            self.last_reported = label
            recent_votes.clear()
            return self._set_state(self.unfamiliar_label if unfamiliar else label, time)
        rule = smoothing.rule(label) if smoothing.labels else smoothing.default
        vote = self.unfamiliar_label if unfamiliar else label if confidence >= rule.min_confidence else None
        recent_votes.append(vote)
        if len(recent_votes) > smoothing.windows:
            del recent_votes[0]
        if self.candidate is not None and recent_votes.count(self.candidate) < smoothing.votes:
            self.candidate = None
        if vote is None or vote == self.state or recent_votes.count(vote) < smoothing.votes:
            return False
        if vote != self.candidate:
            self.candidate, self.candidate_since = vote, time
        held_s = time - self.candidate_since
        return held_s >= smoothing.rule(vote).hold_s and self._set_state(vote, self.candidate_since)

    def _set_state(self, label: Label, time: float) -> bool:
        self.candidate = None
        if label == self.state:
            return False
        self.state, self.since = label, time
        return True
