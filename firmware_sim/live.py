"""A fleet in real time. Its frames cross a simulated radio link to a real gateway, whose results are scored."""

import queue
import sched
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter

import numpy as np
from paho.mqtt.client import MQTTMessage

from bitfleet._edge.arrays import Ints
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.inference.model import Model
from bitfleet._edge.link.broker import Broker, connected
from bitfleet._edge.link.topics import Topics
from bitfleet._firmware_sim.device import Device, SentFrame
from bitfleet._firmware_sim.fleet import FleetSpec, replay_order, true_classes
from bitfleet._firmware_sim.medium import DELIVERED, Medium
from bitfleet._firmware_sim.policy import SendSchedule
from bitfleet._firmware_sim.scoreboard import Score, Scoreboard
from bitfleet._firmware_sim.trace import record_trace
from bitfleet._firmware_sim.transports import Transport

MAX_LIVE_DEVICES = 50_000

_TICK_S = 0.25
_RESULT_TIMEOUT_S = 5


@dataclass
class LiveDeviceStats:
    """One device's figures so far."""

    name: str
    sent: int = 0
    sent_bytes: int = 0
    raw_bytes: int = 0
    """The size that the windows sent would have as 16-bit samples."""
    delivered: int = 0
    score: Score = field(default_factory=Score)


@dataclass(frozen=True)
class LiveResult:
    """The figures of a whole live fleet."""

    devices: int
    sent: int
    delivered: int
    """How many frames crossed the link and were handed to the broker or the serial port."""
    classified: int
    """How many frames a gateway published a result for."""
    accuracy: float | None
    """The accuracy of the gateway's labels on the windows of those frames."""
    sent_bytes: int
    raw_bytes: int
    latency_ms: float | None
    """The median time from handing a frame over until its result arrives."""
    late_s: float
    """The furthest that this machine fell behind the fleet's clock."""
    battery_days: float
    """The battery life on the link that drains batteries fastest. It is estimated as in virtual time, from a whole pass
    through the recordings, since a short run holds too few frames."""


@dataclass(frozen=True, eq=False)
class _FleetMember:
    """A device, and its place in the fleet."""

    stats: LiveDeviceStats
    device: Device
    medium: Medium
    index_on_link: int
    order: Ints
    """The dataset's rows in the order of replay."""
    first_position: int
    """Where in `order` this device starts."""
    clock_offset_s: float
    """The fleet's time when the device's time is 0."""

    def row(self, window: int) -> int:
        """The row of the dataset that the device replays as its window of this number."""
        return int(self.order[(self.first_position + window) % len(self.order)])


class LiveFleet:
    """Emulated devices that send in real time. Each is named by `name_prefix` and a number.

    The devices start before the fleet's time does, so that their first frames are spread over its first period.
    """

    def __init__(
        self, model: Model, dataset: Dataset, fleet: FleetSpec, transport: Transport, name_prefix: str
    ) -> None:
        if fleet.devices > MAX_LIVE_DEVICES:
            raise BitfleetError(f"a live fleet has at most {MAX_LIVE_DEVICES:,} devices, not {fleet.devices:,}")
        self._dataset, self._fleet, self._transport = dataset, fleet, transport
        self._truth, classes = true_classes(dataset, model.classes)
        self._scoreboard = Scoreboard(classes, model.classes, _RESULT_TIMEOUT_S)
        self._random = np.random.default_rng(fleet.seed)
        self._started, self._late_s, self._subscribed = time.monotonic(), 0.0, False
        self._events = sched.scheduler(lambda: self.now_s)
        self._results: queue.SimpleQueue[MQTTMessage] = queue.SimpleQueue()
        self._members: list[_FleetMember] = []
        self._battery_days = np.inf
        for link, count in fleet.groups():
            self._add_devices(SendSchedule(model, fleet.policy, link), count, name_prefix)
        self.device_stats = [member.stats for member in self._members]
        self._stats_by_name = {stats.name: stats for stats in self.device_stats}

    @property
    def now_s(self) -> float:
        return time.monotonic() - self._started

    @contextmanager
    def subscribed(self, broker: Broker, topics: Topics) -> Iterator[None]:
        """Receive a gateway's results from this broker while the block runs."""
        with connected(broker, subscribe=[topics.all_results], on_message=self._results.put):
            self._subscribed = True
            yield

    def run(self, tick: Callable[[], object] = lambda: None) -> None:
        """Send for the fleet's duration, then wait for the last results. `tick` is called a few times a second."""
        self._started = time.monotonic()
        for member in self._members:
            self._schedule_wake(member)
        self._events.enterabs(0, 0, self._tick, (tick,))
        self._events.run()
        self._wait_for_results()
        tick()

    def result(self) -> LiveResult:
        """The fleet's figures so far."""

        def total(name: str) -> int:
            return sum(map(attrgetter(name), self.device_stats))

        return LiveResult(
            devices=len(self.device_stats),
            sent=total("sent"),
            delivered=total("delivered"),
            classified=total("score.classified"),
            accuracy=total("score.correct") / scored if (scored := total("score.scored")) else None,
            sent_bytes=total("sent_bytes"),
            raw_bytes=total("raw_bytes"),
            latency_ms=self._scoreboard.median_latency_ms,
            late_s=self._late_s,
            battery_days=self._battery_days,
        )

    def _add_devices(self, schedule: SendSchedule, count: int, name_prefix: str) -> None:
        fleet, link, spacing_s = self._fleet, schedule.link, schedule.nominal_spacing_s
        order, period_s = (
            replay_order(len(self._dataset), spacing_s / schedule.hop_s),
            spacing_s * fleet.policy.per_frame,
        )
        medium = fleet.medium(link, count, period_s)
        # These two calls also load the kernels, which would otherwise delay the first frames.
        medium.send(0, -np.inf, 0, self._random)
        trace = record_trace(schedule, fleet.hardware, self._dataset, fleet.seed)
        self._battery_days = min(self._battery_days, trace.battery_days)
        for index in range(count):
            number = len(self._members)
            uplink = partial(self._start_transmission, number)
            device = Device(schedule.model, uplink, fleet.policy, link, fleet.hardware, seed=self._random)
            # Devices that take turns are spread evenly over the period. Under ALOHA that would hide the collisions.
            phase = self._random.random() if link.collides else index / count
            clock_offset_s = phase * period_s - (device.due_s + (period_s - spacing_s) * device.clock_scale)
            stats = LiveDeviceStats(f"{name_prefix}{number + 1:0{len(str(fleet.devices))}}")
            first_position = len(order) * index // count
            self._members.append(_FleetMember(stats, device, medium, index, order, first_position, clock_offset_s))

    def _tick(self, tick: Callable[[], object]) -> None:
        while not self._results.empty():
            self._score(self._results.get())
        tick()
        if self.now_s < self._fleet.seconds:
            self._events.enterabs(min(self.now_s + _TICK_S, self._fleet.seconds), 0, self._tick, (tick,))

    def _schedule_wake(self, member: _FleetMember) -> None:
        wake_s = member.clock_offset_s + member.device.wake_s
        if wake_s < self._fleet.seconds and not member.device.battery.flat:
            self._events.enterabs(wake_s, 1, self._wake, (member,))

    def _wake(self, member: _FleetMember) -> None:
        device = member.device
        self._late_s = max(self._late_s, self.now_s - max(0, member.clock_offset_s + device.wake_s))
        if device.wake_s < device.due_s:
            device.transmit(device.wake_s)
        else:
            device.measure(self._dataset.windows[member.row(device.measured)])
        self._schedule_wake(member)

    def _start_transmission(self, number: int, sent: SentFrame) -> None:
        if not self._transport.online:
            raise ConnectionError
        member = self._members[number]
        stats, link, start_s = member.stats, member.device.schedule.link, member.clock_offset_s + sent.time_s
        stats.sent += 1
        stats.sent_bytes += len(sent.frame)
        stats.raw_bytes += 2 * len(sent.windows) * self._dataset.windows[0].size
        busy_s = link.busy_s(len(sent.frame))
        wait_s = member.medium.send(member.index_on_link, start_s, busy_s, self._random)
        arrival_s = start_s + wait_s + busy_s + link.delay_s
        self._events.enterabs(start_s + busy_s, 0, self._end_transmission, (member, sent, arrival_s))

    def _end_transmission(self, member: _FleetMember, sent: SentFrame, arrival_s: float) -> None:
        """Only now is it known whether the frame has collided."""
        if member.medium.outcomes[member.index_on_link] == DELIVERED:
            self._events.enterabs(arrival_s, 0, self._deliver, (member, sent))

    def _deliver(self, member: _FleetMember, sent: SentFrame) -> None:
        stats, handed_over_at = member.stats, time.monotonic()
        try:
            self._transport.send(stats.name, sent.frame)
        except ConnectionError:
            return
        stats.delivered += 1
        if self._subscribed:
            truth = self._truth[[member.row(window) for window in sent.windows]]
            self._scoreboard.expect(stats.name, sent.frame, truth, handed_over_at)

    def _wait_for_results(self) -> None:
        """Score results until every frame has one and they stop coming, or until none has come within the timeout."""
        last_s = self.now_s
        while self.now_s < last_s + (_RESULT_TIMEOUT_S if self._scoreboard.unanswered else _TICK_S):
            with suppress(queue.Empty):
                if self._score(self._results.get(timeout=_TICK_S)):
                    last_s = self.now_s

    def _score(self, message: MQTTMessage) -> bool:
        """Count a result if it is for a frame of this fleet. Return whether it was."""
        if (device := self._scoreboard.add(bytes(message.payload), message.timestamp)) is not None:
            self._stats_by_name[device].score = self._scoreboard.score(device)
        return device is not None
