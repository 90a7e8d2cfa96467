"""Whether a device's saturated or faulty windows have gone on for long enough to be its sensor's problem.

A knock or a hard fall spoils every window that overlaps it, and is over soon. So each bad window raises a level and
each sound one lowers it. The problem starts when the level is full, and ends when it is back at 0.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from bitfleet._edge.link.frames import Frame
from bitfleet._gateway.routing.records import FrameResult
from bitfleet._gateway.routing.served_model import ServedModel

_SATURATED = "its samples are beyond the model's range; check the sensor, its range and its units"
_MAX_FAULTY_WINDOWS = 12  # however much the windows overlap, unless one knock spoils as many
_FULL = 1 << 20  # the level of a problem


@dataclass(slots=True)
class SensorHealth:
    level: int = 0
    problem: str | None = None
    causes: Counter[str] = field(default_factory=Counter)  # how much each has raised the level since `problem` was set
    patience_s: float = 0.0  # if not 0, the newest window had a fault, which is a problem once it has stood this long
    results: dict[str, FrameResult] = field(default_factory=dict)  # each model's newest, if the device sends on change

    @classmethod
    def restore(cls, problem: str) -> "SensorHealth":
        return cls(_FULL, problem)

    def record(self, frame: Frame, faults: Sequence[int], served: ServedModel, *, is_first: bool) -> int:
        """Count a frame, given each window's fault. Returns how many of its first windows can be believed."""
        overlapping, count = served.windows_per_sample, len(faults)
        saturated_limit = 2 * overlapping + 1
        faulty_limit = max(min(4 * overlapping + 1, _MAX_FAULTY_WINDOWS), overlapping + 1)
        believed = 0 if self.problem else count
        if frame.saturated and not any(faults):
            # A frame has one flag, so it counts for at most one window's length.
            self._rise(_SATURATED, _FULL if is_first else _step(saturated_limit) * min(count, overlapping))
            believed = 0
        else:
            for index, fault in enumerate(faults):
                if fault:
                    # A device that sends on change sends few windows, and each stands for many.
                    limit = min(faulty_limit, saturated_limit) if frame.heartbeat_s else faulty_limit
                    self._rise(served.model.fault_text(fault), _FULL if is_first and frame.saturated else _step(limit))
                elif _SATURATED in (self.problem, *self.causes):
                    self._fall(_step(saturated_limit))
                else:  # some faults show in only every other window
                    self._fall(_step(2 * faulty_limit))
                believed = min(believed, index) if self.problem else count
        if self.problem and frame.heartbeat_s and not (frame.saturated or any(faults)):
            self._fall(_FULL)  # its next frame may be a whole heartbeat away
        self.patience_s = faulty_limit * (served.hop_s or 1.0) if faults[-1] else 0.0
        return believed if self.problem else count

    def record_silence(self, silent_s: float) -> bool:
        """A device that sends on change has found nothing new for this long. Returns whether a problem has started."""
        if self.problem or not 0 < self.patience_s < silent_s:
            return False
        self._rise(self.causes.most_common(1)[0][0], _FULL)
        return True

    def _rise(self, cause: str, amount: int) -> None:
        self.level = min(self.level + amount, _FULL)
        self.causes[cause] += amount
        # The problem names the commonest cause, and changes only once a cause has done enough to start one anew.
        if self.causes[cause] >= _FULL if self.problem else self.level == _FULL:
            self.problem = self.causes.most_common(1)[0][0]
            self.causes.clear()

    def _fall(self, amount: int) -> None:
        self.level = max(self.level - amount, 0)
        if not self.level:
            self.problem = None
            self.causes.clear()


def _step(windows: int) -> int:
    """The step with which this many windows cover the whole range of the level."""
    return -(-_FULL // windows)
