"""Replaying predictions through the gateway's smoothing, to count false events and measure detection delay."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaincinv

from bitfleet._edge.arrays import Flags, Ints
from bitfleet._edge.evaluation.smoothing import Smoother
from bitfleet._edge.evaluation.window_scores import WindowScores

DAY_S = 86_400


@dataclass(frozen=True)
class EventStats:
    seconds: float
    """The duration of the signal that was replayed."""
    false_events: int
    """The number of times that the state changed to anything but the true label."""
    delays_s: tuple[float, ...]
    """For each detected change of true label, the time from it to the end of the window that changed the state."""
    missed: int
    """The number of changes of true label that the state never followed."""

    @property
    def false_per_day(self) -> float:
        return self.false_events * DAY_S / self.seconds

    @property
    def false_per_day_interval(self) -> tuple[float, float]:
        """The exact 95% interval for a Poisson count (Garwood, 1936). An hour with none proves little about a day."""
        low = gammaincinv(self.false_events, 0.025) if self.false_events else 0.0
        high = gammaincinv(self.false_events + 1, 0.975)
        return float(low) * DAY_S / self.seconds, float(high) * DAY_S / self.seconds


def replay(
    truth: Ints, scores: WindowScores, devices: Ints, smoother: Smoother, window_s: float, hop_s: float
) -> EventStats:
    """Replay each device's windows back to back. `truth` holds indices into the smoother's states."""
    order = np.argsort(devices, kind="stable")
    states = replay_states(scores.take(order), devices[order], smoother, hop_s)
    return count_events(truth[order], states, devices[order], window_s, hop_s)


def replay_states(scores: WindowScores, devices: Ints, smoother: Smoother, hop_s: float) -> Ints:
    """The state after each window, which is -1 for none. A device's rows are consecutive."""
    by_device = np.split(np.arange(len(devices)), np.flatnonzero(np.diff(devices)) + 1)
    return np.concatenate([smoother.replay(scores.take(rows), hop_s * np.arange(len(rows))) for rows in by_device])


def count_events(truth: Ints, states: Ints, devices: Ints, window_s: float, hop_s: float) -> EventStats:
    """Compare the state after each window, which is -1 for none, with the truth. A device's rows are consecutive."""
    is_new_device: Flags = np.r_[True, devices[1:] != devices[:-1]]
    changed = states != np.where(is_new_device, -1, np.roll(states, 1))
    is_start = is_new_device | np.r_[True, truth[1:] != truth[:-1]]
    episodes, right = np.cumsum(is_start) - 1, np.flatnonzero(states == truth)
    detected, first = np.unique(episodes[right], return_index=True)
    delays_s = window_s + (right[first] - np.flatnonzero(is_start)[detected]) * hop_s
    false_events, missed = np.count_nonzero(changed & (states != truth)), is_start.sum() - len(detected)
    return EventStats(len(truth) * hop_s, int(false_events), tuple(delays_s.tolist()), int(missed))
