"""A fleet in real time. Its frames cross a simulated radio link to a real gateway, whose results are scored."""

import queue
import sched
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from operator import attrgetter

import numpy as np
from paho.mqtt.client import MQTTMessage

from bitfleet._edge.arrays import Ints
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.inference.model import Model
from bitfleet._edge.link import serialisation
from bitfleet._edge.link.broker import Broker
from bitfleet._edge.link.client import connected
from bitfleet._edge.link.device_facts import read_facts
from bitfleet._edge.link.reports import Phase
from bitfleet._edge.link.serialisation import MALFORMED
from bitfleet._edge.link.topics import Topics
from bitfleet._firmware_sim.connection import DeviceConnection, SentFrame
from bitfleet._firmware_sim.device import Device
from bitfleet._firmware_sim.firmware import can_report
from bitfleet._firmware_sim.fleet import FleetSpec, replay_order, true_labels, window_at
from bitfleet._firmware_sim.live_network import LiveNetwork, Station
from bitfleet._firmware_sim.live_result import LiveDeviceStats, LiveResult
from bitfleet._firmware_sim.policy import SendSchedule, checked_schedule
from bitfleet._firmware_sim.scoreboard import Scoreboard
from bitfleet._firmware_sim.trace import record_trace
from bitfleet._firmware_sim.transports import Transport

MAX_LIVE_DEVICES = 50_000

_TICK_S = 0.25
_RESULT_TIMEOUT_S = 5


@dataclass(eq=False)
class _FleetMember:
    """A device, and its place in the fleet."""

    stats: LiveDeviceStats
    device: Device
    station: Station
    order: Ints
    """The dataset's rows in the order of replay."""
    first_position: int
    """Where in `order` this device starts."""
    clock_offset_s: float
    """The fleet's time when the device's time is 0."""
    wake_s: float | None = None
    """When it is next to be woken. A downlink may change that, and the earlier event then does nothing."""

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
        self._true_labels = cache(partial(true_labels, dataset))
        self._scoreboard, self._random = Scoreboard(_RESULT_TIMEOUT_S), np.random.default_rng(fleet.seed)
        self._started, self._late_s = time.monotonic(), 0.0
        self._events = sched.scheduler(lambda: self.now_s, self._sleep)
        self._network = LiveNetwork(self._events, self._random, fleet.seconds)
        self._topics: Topics | None = None  # once it has subscribed to a gateway's messages
        self._messages: queue.SimpleQueue[MQTTMessage] = queue.SimpleQueue()
        self._downlinks: queue.SimpleQueue[tuple[str, bytes]] = queue.SimpleQueue()
        self._members: dict[str, _FleetMember] = {}
        self._versions: dict[int, str] = {}  # by the CRC of the image
        self._battery_days = np.inf
        for link, count in fleet.groups():
            self._add_devices(checked_schedule(model, fleet.policy, link), count, name_prefix)
        self.device_stats = [member.stats for member in self._members.values()]

    @property
    def now_s(self) -> float:
        return time.monotonic() - self._started

    @contextmanager
    def subscribed(self, broker: Broker, topics: Topics) -> Iterator[None]:
        """Receive a gateway's results and statuses from this broker while the block runs."""
        filters = topics.all_results, topics.all_statuses
        with connected(broker, subscribe=filters, qos=0, on_message=self._messages.put):
            self._topics = topics
            yield

    def run(self, tick: Callable[[], object] = lambda: None) -> None:
        """Send for the fleet's duration, then wait for the last results. `tick` is called a few times a second."""
        if names := [name for name, member in self._members.items() if member.device.management]:
            self._transport.listen({name: partial(self._queue_downlink, name) for name in names})
        self._started = time.monotonic()
        for member in self._members.values():
            self._schedule_wake(member)
        self._events.enterabs(0, 0, self._tick, (tick,))
        try:
            self._events.run()
        except SystemError as error:  # numba wraps a Ctrl-C that comes during a kernel's call, once or twice
            cause = error.__cause__
            if isinstance(cause and (cause.__cause__ or cause), KeyboardInterrupt):
                raise KeyboardInterrupt from None
            raise
        self._wait_for_results()
        tick()

    def result(self) -> LiveResult:
        """The fleet's figures so far."""

        def total(name: str) -> int:
            return sum(map(attrgetter(name), self.device_stats))

        managed = [member.device.management for member in self._members.values() if member.device.management]
        reports = [management.report for management in managed]
        commands = Counter[str]()
        for management in managed:
            commands.update(management.received)
        versions = Counter(self._versions.get(each.image_crc, f"image {each.image_crc:08x}") for each in reports)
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
            reports=total("reports"),
            downlinks=commands.total(),
            commands=dict(commands),
            lost_downlinks=self._network.lost_downlinks,
            versions=dict(versions.most_common()),
            on_trial=sum(report.phase == Phase.TRIAL for report in reports),
            one_way=len(self._members) - len(managed),
        )

    def _add_devices(self, schedule: SendSchedule, count: int, name_prefix: str) -> None:
        fleet, link, spacing_s = self._fleet, schedule.link, schedule.nominal_spacing_s
        order = replay_order(len(self._dataset), spacing_s / schedule.hop_s)
        period_s, is_two_way = spacing_s * fleet.policy.per_frame, not fleet.one_way and can_report(schedule)
        medium = fleet.medium(link, count, period_s)
        # These two calls also load the kernels, which would otherwise delay the first frames.
        medium.send(0, -np.inf, 0.0, self._random)
        self._battery_days = min(self._battery_days, record_trace(schedule, fleet, self._dataset).battery_days)
        for index in range(count):
            name = f"{name_prefix}{len(self._members) + 1:0{len(str(fleet.devices))}}"
            send = partial(self._send, name)
            uplink = DeviceConnection(name, send) if is_two_way else send
            device = Device(schedule.model, uplink, fleet.policy, link, fleet.hardware, seed=self._random)
            # Devices that take turns are spread evenly over the period. Under ALOHA that would hide the collisions.
            phase = self._random.random() if link.collides else index / count
            clock_offset_s = phase * period_s - (device.due_s + (period_s - spacing_s) * device.clock_scale)
            station = Station(link, medium, index, partial(self._receive, name))
            first_position = len(order) * index // count
            self._members[name] = _FleetMember(
                LiveDeviceStats(name), device, station, order, first_position, clock_offset_s
            )

    def _tick(self, tick: Callable[[], object]) -> None:
        while not self._messages.empty():
            self._take_message(self._messages.get())
        tick()
        if self.now_s < self._fleet.seconds:
            self._events.enterabs(min(self.now_s + _TICK_S, self._fleet.seconds), 0, self._tick, (tick,))

    def _schedule_wake(self, member: _FleetMember) -> None:
        wake_s = member.clock_offset_s + member.device.wake_s
        if wake_s != member.wake_s and wake_s < self._fleet.seconds and not member.device.battery.flat:
            self._events.enterabs(wake_s, 1, self._wake, (member, wake_s))
        member.wake_s = wake_s

    def _wake(self, member: _FleetMember, wake_s: float) -> None:
        if wake_s != member.wake_s:
            return
        device, member.wake_s = member.device, None
        self._late_s = max(self._late_s, self.now_s - max(0, wake_s))
        device.set_battery(device.battery.percent)
        if device.wake_s < device.due_s:
            device.transmit(device.wake_s)
        else:
            device.measure(window_at(self._dataset, member.row(device.measured), device.schedule.window))
        self._schedule_wake(member)

    def _send(self, name: str, sent: SentFrame) -> None:
        if not self._transport.online:
            raise ConnectionError
        member = self._members[name]
        if sent.model:
            member.stats.sent += 1
            member.stats.sent_bytes += len(sent.frame)
            signal = sent.model.encoder.signal
            member.stats.raw_bytes += 2 * len(sent.windows) * signal.window * signal.n_channels
        else:
            member.stats.reports += 1
        deliver = partial(self._deliver, member, sent)
        self._network.send_up(member.station, len(sent.frame), member.clock_offset_s + sent.time_s, deliver)

    def _deliver(self, member: _FleetMember, sent: SentFrame) -> None:
        stats, handed_over_at = member.stats, time.monotonic()
        try:
            self._transport.send(stats.name, sent.frame)
        except ConnectionError:
            return
        if sent.model:
            stats.delivered += 1
            if self._topics:
                labels = self._true_labels(sent.model)
                truth = [labels[member.row(window)] for window in sent.windows]
                self._scoreboard.expect(stats.name, sent.frame, sent.model, truth, handed_over_at)

    def _queue_downlink(self, name: str, downlink: bytes) -> None:
        self._downlinks.put((name, downlink))

    def _sleep(self, seconds: float) -> None:
        """The scheduler's wait between events, which a downlink cuts short."""
        if seconds > 0 or not self._downlinks.empty():
            with suppress(queue.Empty):
                name, downlink = self._downlinks.get(timeout=seconds)
                self._network.send_down(self._members[name].station, downlink, self.now_s)

    def _receive(self, name: str, downlink: bytes, now_s: float) -> None:
        member = self._members[name]
        if not member.device.battery.flat:
            member.device.receive(downlink, min(now_s - member.clock_offset_s, member.device.due_s))
            self._schedule_wake(member)

    def _wait_for_results(self) -> None:
        """Score results until every frame has one and they stop coming, or until none has come within the timeout."""
        last_s = self.now_s
        while self.now_s < last_s + (_RESULT_TIMEOUT_S if self._scoreboard.unanswered else _TICK_S):
            with suppress(queue.Empty):
                if self._take_message(self._messages.get(timeout=_TICK_S)):
                    last_s = self.now_s

    def _take_message(self, message: MQTTMessage) -> bool:
        """Use a result or a status. Return whether it was a result for a frame of this fleet."""
        if (topic := self._topics and self._topics.parse_device(message.topic)) and topic.kind == "status":
            if not message.retain and (member := self._members.get(topic.device)):
                self._note_version(member.device, bytes(message.payload))
        elif (name := self._scoreboard.add(bytes(message.payload), message.timestamp)) is not None:
            self._members[name].stats.score = self._scoreboard.score(name)
            return True
        return False

    def _note_version(self, device: Device, status: bytes) -> None:
        """A device knows only its image's CRC. A status that names another image's version is from before a switch."""
        with suppress(*MALFORMED):
            version = read_facts(serialisation.unpack(status)).model_version
            if device.management and version and version not in self._versions.values():
                self._versions[device.management.report.image_crc] = version
