"""A fleet's figures from formulas alone, fast enough to try thousands of policies. A real run checks the best."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from bitfleet._edge.arrays import Ints
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.inference.model import Model
from bitfleet._edge.link.frames import FrameKind
from bitfleet._firmware_sim.fleet import FleetSpec, replay_order, true_classes
from bitfleet._firmware_sim.hardware import Battery
from bitfleet._firmware_sim.links import DAY_S, Load
from bitfleet._firmware_sim.needs import Figures
from bitfleet._firmware_sim.policy import JITTER, Policy, SendSchedule

_SAMPLED_FRAMES = 32


class _FrameCost(NamedTuple):
    load: Load
    """The load of one such frame per second."""
    min_interval_s: float
    """After the longest of the frames."""


class Estimator:
    """Estimates for one model, its recordings and a fleet. The fleet's own policy is ignored."""

    def __init__(self, model: Model, dataset: Dataset, fleet: FleetSpec) -> None:
        self._model, self._fleet, self._groups = model, fleet, fleet.groups()
        self._codes = model.encode(dataset.windows)
        self._labels, (truth, _) = model.classify(self._codes), true_classes(dataset, model.classes)
        self.accuracy = float(np.mean(self._labels[truth >= 0] == truth[truth >= 0])) if truth.max() >= 0 else None
        self._frame_cost, self._runs = cache(self._frame_cost_uncached), cache(self._runs_uncached)

    def sweep(self, policy: Policy, periods_s: Sequence[float | None]) -> Iterator[tuple[float | None, Figures]]:
        """The figures of a policy at each of the periods at which every link can carry all its windows."""
        schedules = [(SendSchedule(self._model, policy, link), count) for link, count in self._groups]
        for period_s in periods_s:
            by_link = []
            for schedule, count in schedules:
                if (figures := self._on_link(schedule, count, period_s)) is None:
                    break
                by_link.append(figures)
            else:
                yield period_s, Figures.worst(by_link)

    def _on_link(self, schedule: SendSchedule, devices: int, period_s: float | None) -> Figures | None:
        link, per_frame, heartbeat_s = schedule.link, schedule.policy.per_frame, schedule.policy.heartbeat_s
        spacing_s = period_s / per_frame if period_s else schedule.hop_s
        jitter = 1 + JITTER * bool(period_s and link.collides)
        hops = spacing_s / schedule.hop_s
        # Compact codes grow slowly with the spacing, so they are measured only at each power of two.
        sampled_hops = 1 << min(round(hops), len(self._codes)).bit_length() - 1 if schedule.send == "compact" else 1
        cost = self._frame_cost(schedule, sampled_hops, schedule.header_bytes(per_frame, spacing_s * jitter))
        if cost is None or (heartbeat_s or spacing_s * per_frame) < cost.min_interval_s * jitter:
            return None
        # The time from a frame's first window back to the window before it, which a duty cycle may lengthen.
        longest_s = max(spacing_s, cost.min_interval_s) if heartbeat_s else spacing_s
        windows = self._windows_per_change(round(hops), int(heartbeat_s / spacing_s)) if heartbeat_s else per_frame
        seconds = longest_s + (windows - 1) * spacing_s
        load = cost.load.times(1 / seconds).plus(self._fleet.report_load(link, seconds))
        if not link.collides and devices * load.busy_share > link.channels:
            return None
        battery = Battery(self._fleet.hardware, link.idle_ma + load.current_ma)
        battery.idle(seconds)
        battery.measure(schedule.window_s, spacing_s, schedule.instructions, windows)
        delivery = link.delivery(devices, load, cost.load.busy_share)
        return Figures(
            battery_days=battery.life_days(seconds),
            airtime_s_per_day=DAY_S * load.airtime_share * link.collides,
            delivery=delivery,
            detection_delay_s=longest_s * per_frame * jitter + cost.load.busy_share + link.delay_s,
            accuracy=self.accuracy,
            windows_per_day=DAY_S * windows / seconds * delivery,
            period_s=seconds,
        )

    def _frame_cost_uncached(self, schedule: SendSchedule, hops: int, header_bytes: int) -> _FrameCost | None:
        """None if some frame would not fit the link."""
        link, windows = schedule.link, schedule.policy.per_frame
        body_sizes = [schedule.nominal_body_bytes(schedule.send, windows)]
        if header_bytes + body_sizes[0] > link.payload_bytes:
            return None
        if schedule.send == "compact":
            order = replay_order(len(self._codes), hops)
            starts = np.linspace(0, len(order), _SAMPLED_FRAMES, endpoint=False, dtype=int)
            frames = self._codes[order.take(np.add.outer(starts, np.arange(windows)), mode="wrap")]
            body_sizes = [len(schedule.codec.write_codes(FrameKind.COMPACT, codes)[1]) for codes in frames]
        sizes = [header_bytes + size for size in body_sizes]
        if max(sizes) > link.payload_bytes:
            return None
        return _FrameCost(link.load(sizes, len(sizes)), link.min_interval_s(max(sizes)))

    def _windows_per_change(self, hops: int, max_windows: int) -> float:
        """With a heartbeat, how many windows are measured for each one that is sent."""
        runs = self._runs(min(hops, len(self._labels)))
        return float(runs.sum() / np.ceil(runs / max_windows).sum()) if len(runs) > 1 else max_windows

    def _runs_uncached(self, hops: int) -> Ints:
        """The lengths of the runs of one label, in the order of replay."""
        labels = self._labels[replay_order(len(self._labels), hops)]
        return np.diff(np.flatnonzero(np.diff(labels, prepend=-1, append=-1)))
