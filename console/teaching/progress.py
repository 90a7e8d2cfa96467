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
    _stage: tuple[int, float] = field(default_factory=lambda: (GATHERING, time.monotonic()))  # and when it began

    def begin(self, stage: int) -> None:
        self._stage = stage, time.monotonic()

    def describe(self) -> dict[str, Any]:
        """As the API gives it. A stage's length is not known, so `done` nears its end ever more slowly."""
        stage, began = self._stage
        elapsed_s = time.monotonic() - began
        done = (stage + elapsed_s / (elapsed_s + _HALF_STAGE_S)) / len(STAGES)
        text = f"Step {stage + 1} of {len(STAGES)}: {STAGES[stage]}"
        return {"model": self.model, "stage": text, "done": done, "error": self.error}
