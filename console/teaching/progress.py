"""How far teaching has got."""

import time
from dataclasses import dataclass, field
from typing import Any

STAGES = "Gathering the labelled codes", "Opening the model", "Learning from the labels", "Trying it on stored codes"
GATHERING, OPENING, LEARNING, TRYING = range(len(STAGES))

_HALF_STAGE_S = 3


@dataclass
class Progress:
    model: str
    error: str | None = None
    _stage: tuple[int, float, float | None] = field(default_factory=lambda: (GATHERING, time.monotonic(), None))

    def begin(self, stage: int, share_done: float | None = None) -> None:
        """A stage that knows the share of it that is done calls this again as that grows."""
        self._stage = stage, time.monotonic(), share_done

    def describe(self) -> dict[str, Any]:
        """As the API gives it. In a stage whose length is not known, `done` nears the end ever more slowly."""
        stage, began, share_done = self._stage
        elapsed_s = time.monotonic() - began
        done = (stage + (elapsed_s / (elapsed_s + _HALF_STAGE_S) if share_done is None else share_done)) / len(STAGES)
        text = f"Step {stage + 1} of {len(STAGES)}: {STAGES[stage]}"
        return {"model": self.model, "stage": text, "done": done, "error": self.error}
