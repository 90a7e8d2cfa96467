"""A trace: the frames that one emulated device sends for the recordings, which a virtual fleet replays in a loop.

The frames are parsed as a gateway parses them, so sizes, times and labels all come from the real bytes.
"""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bitfleet._edge.arrays import Floats, Ints
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.link.frames import FrameKind, parse_frame
from bitfleet._firmware_sim.connection import SentFrame
from bitfleet._firmware_sim.device import Device
from bitfleet._firmware_sim.fleet import FleetSpec, replay_order, true_classes
from bitfleet._firmware_sim.hardware import Battery
from bitfleet._firmware_sim.links import Load, RadioLink
from bitfleet._firmware_sim.policy import SendSchedule

_MIN_FRAMES = 128
_EXCERPTS, _EXCERPT_WINDOWS = 128, 64
_MAX_WINDOWS = _EXCERPTS * _EXCERPT_WINDOWS


@dataclass(frozen=True, eq=False)
class Trace:
    """Each array has an entry for each frame. The trace is a loop: the first frame follows the last."""

    link: RadioLink
    gaps_s: Floats
    """The time from the frame's start to the next frame's start."""
    sizes: Ints
    """The frame's size in bytes."""
    windows: Ints
    """How many windows the frame holds."""
    correct: Ints
    """How many of those windows the gateway labels correctly."""
    labels: Ints
    """The class that the gateway gives the frame's newest window."""
    true_counts: Ints
    """Shaped (frames, classes): how many windows of each true class were measured from this frame until the next."""
    ages_s: Floats
    """Shaped (frames, 2): the mean and the greatest age of the frame's windows when its transmission starts."""
    longest_spacing_s: float
    """The longest time from the end of one measured window to the end of the next."""
    reports: Load
    """The load of the device's reports, which are too rare to be among the frames."""
    battery: Battery
    """The charge drawn in one pass through the trace, with its share of the reports."""
    measured: int
    """How many windows are measured in one pass."""
    dropped: Counter[str]
    """How many of the measured windows the device drops, for each cause."""

    @property
    def seconds(self) -> float:
        return float(self.gaps_s.sum())

    @property
    def battery_days(self) -> float:
        return self.battery.life_days(self.seconds)

    @cached_property
    def load(self) -> Load:
        """The load of the frames alone."""
        return self.link.load(self.sizes.tolist(), self.seconds)

    def delivery(self, devices: float) -> float:
        """The theoretical share of these frames that arrives, if so many devices send them and their reports."""
        load, (lengths_s, counts) = self.load.plus(self.reports), np.unique(self.busy_s, return_counts=True)
        return float(np.average([self.link.delivery(devices, load, busy_s) for busy_s in lengths_s], weights=counts))

    @cached_property
    def busy_s(self) -> Floats:
        return np.array([self.link.busy_s(size) for size in self.sizes.tolist()])


def record_trace(schedule: SendSchedule, fleet: FleetSpec, dataset: Dataset) -> Trace:
    """Run one device over the recordings, so that it measures each of the chosen windows equally often."""
    order, per_frame = _choose_windows(schedule, len(dataset)), schedule.policy.per_frame
    # Drift is applied to the fleet later, so this device has an exact clock.
    ideal = replace(fleet.hardware, drift_ppm=0)
    frames: list[SentFrame] = []
    device = Device(schedule.model, frames.append, schedule.policy, schedule.link, ideal, seed=fleet.seed)
    ends_s, target_windows = [device.due_s], 0
    # A trace of few frames would keep a fleet's devices in step, so short recordings are repeated.
    while len(frames) < _MIN_FRAMES and target_windows < _MAX_WINDOWS:
        target_windows += len(order)
        frames_to_fill = -(-(target_windows - device.measured) // per_frame)
        for _ in range(frames_to_fill * per_frame):
            device.measure(dataset.windows[order[device.measured % len(order)]])
            ends_s.append(device.due_s)
    if not frames:
        raise BitfleetError("these devices reboot before they can fill a frame; lower reboots_per_day")
    device.flush()
    seconds = ends_s[-1] - ends_s[0]
    reports = fleet.report_load(schedule.link, seconds / len(frames))
    load = schedule.link.load([len(sent.frame) for sent in frames], seconds).plus(reports)
    battery = replace(device.battery, sleep=0, radio=load.current_ma * seconds)
    battery.idle(seconds)

    truth, classes = true_classes(dataset, schedule.model.classes)
    truth = np.resize(truth[order], device.measured)
    predictions = [_gateway_classes(schedule, sent.frame) for sent in frames]
    first_windows = [sent.windows.start for sent in frames]
    correct = [
        np.sum((predicted == truth[first : first + len(predicted)]) & (predicted >= 0))
        for predicted, first in zip(predictions, first_windows, strict=True)
    ]
    true_counts = [np.bincount(part + 1, minlength=len(classes) + 1)[1:] for part in np.split(truth, first_windows[1:])]
    ages_s = [(sent.time_s - sum(sent.ends_s) / len(sent.ends_s), sent.time_s - sent.ends_s[0]) for sent in frames]
    starts_s = [sent.time_s for sent in frames]
    gaps_s = np.diff(starts_s, append=starts_s[0] + seconds)
    gaps_s[-1] = max(gaps_s[-1], schedule.link.min_interval_s(len(frames[-1].frame)))
    return Trace(
        link=schedule.link,
        gaps_s=gaps_s,
        sizes=np.array([len(sent.frame) for sent in frames]),
        windows=np.array([len(sent.windows) for sent in frames]),
        correct=np.array(correct),
        labels=np.array([predicted[-1] for predicted in predictions], np.int64),
        true_counts=np.array(true_counts),
        ages_s=np.array(ages_s),
        longest_spacing_s=float(np.diff(ends_s).max()),
        reports=reports,
        battery=battery,
        measured=device.measured,
        dropped=+device.dropped,
    )


def _choose_windows(schedule: SendSchedule, n_windows: int) -> Ints:
    """All the windows in replay order, or evenly spread excerpts of that order if there are too many."""
    order = replay_order(n_windows, schedule.nominal_spacing_s / schedule.hop_s)
    if n_windows > _MAX_WINDOWS:
        starts = np.linspace(0, n_windows - _EXCERPT_WINDOWS, _EXCERPTS, dtype=int)
        order = order[np.add.outer(starts, np.arange(_EXCERPT_WINDOWS)).ravel()]
    return order


def _gateway_classes(schedule: SendSchedule, packed: bytes) -> Ints:
    """The class that a gateway gives each window of a frame, or -1 if the device sent a fault instead."""
    frame = parse_frame(packed)
    if frame.kind == FrameKind.LABEL:
        return np.where(schedule.codec.label_faults(frame), -1, list(frame.body))
    return schedule.model.classify(schedule.codec.codes(frame))
