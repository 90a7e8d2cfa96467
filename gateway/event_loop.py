"""The event loop that connects the inputs, the router, the controller, the spool and the broker.

It keeps three rules:

1. A delivery is confirmed to its source only after the broker has acknowledged all of its messages, and the spool has
   written to disk those of its frames that must wait.
2. Frames are routed only while the results broker is connected and the spool has no backlog. Otherwise they join the
   backlog, so each device's frames stay in order. Deferred devices are served in turn while the outbox is nearly empty.
3. Frames on the results broker are read only while it accepts results and the outbox has room. This backpressure
   leaves them queued in the broker, which saves writes to the SD card.
"""

import threading
import time
from contextlib import ExitStack
from typing import Any

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.service import systemd
from bitfleet._edge.service.batch_client import MAX_BATCH
from bitfleet._edge.service.connection import Connection, Endpoint
from bitfleet._gateway.config import Config
from bitfleet._gateway.control.controller import Controller
from bitfleet._gateway.coordinator import Coordinator
from bitfleet._gateway.dispatch import Dispatcher
from bitfleet._gateway.event_log import EventLog
from bitfleet._gateway.inputs.sources import Sources
from bitfleet._gateway.model_watcher import ModelWatcher
from bitfleet._gateway.outputs.fleet_gauges import fleet_gauges
from bitfleet._gateway.outputs.messages import Message
from bitfleet._gateway.outputs.metrics import Gauges
from bitfleet._gateway.outputs.publisher import OFFLINE, ONLINE, Publisher
from bitfleet._gateway.routing.records import RoutingRecord
from bitfleet._gateway.routing.router import Router
from bitfleet._gateway.selector import Selector
from bitfleet._gateway.spool import Spool
from bitfleet._gateway.spool_file import BACKLOG
from bitfleet._gateway.traffic import Delivery, FrameOrder, type_text

_TICK_S = 1.0  # the period of the housekeeping
_STALLED_S = 30  # the health check fails if the loop has not ticked for this long
_CLOCK_STEP_S = 1.0  # a smaller change is left alone
_STARTUP_S = 5  # after this long, systemd is told that the gateway has started even if it cannot connect
_DRAIN_S = 10
_BACKPRESSURE_BYTES = 4 << 20  # with this much in the outbox, the brokers are no longer read
_OVERFLOW_BYTES = 16 << 20  # with this much, frames from the serial ports go to the spool
_TURN_MESSAGES = 100  # a deferred device gets a turn only while the outbox holds fewer
_PAUSE_S_PER_FRAME, _MAX_PAUSE_S = 0.0002, 0.001  # after a batch of several frames
_REFUSED = "permission"  # the spool's key for frames whose results the broker refused


class EventLoop:
    """Any thread may call `stop`, `reload` and `gauges`."""

    def __init__(self, config: Config, event_log: EventLog) -> None:
        self.online, self._event_log = threading.Event(), event_log
        endpoint = Endpoint(config.results_broker(), config.broker.protocol, config.session)
        self._selector = Selector()
        wake = self._selector.wake
        self.sources = sources = Sources(config, endpoint, event_log, wake, self._note_battery)
        self._models = ModelWatcher(config, event_log, wake)
        self._router = Router(config, self._models.catalog, event_log)
        self._table = self._router.table
        self._control = Controller(config, self._table, event_log)
        self._coordinator = Coordinator(
            config, self._table, self._control, event_log, self._enqueue_messages, self._announce_again
        )
        self._publisher = Publisher(
            endpoint,
            config,
            event_log,
            wake,
            control_filters=self._coordinator.filters,
            restore_filters=self._coordinator.restore_filters,
            handle_message=self._coordinator.handle_message,
        )
        for subscription in sources.local:
            subscription.follow(self._publisher)
        self._outbox = self._publisher.outbox
        self._connections: list[Connection] = [self._publisher, *sources.subscriptions]
        self._spool = Spool(config.spool_file, int(config.limits.spool_mb * 1e6), event_log, wake)
        self._dispatcher = Dispatcher(self._control, config, self._outbox, sources, event_log, wake)
        self._stopping = self._was_ready = self._ever_ready = False
        self._ticked_at = self._started_at = 0.0
        self._clock_offset = time.time() - time.monotonic()

    def run(self) -> None:
        self._release_waiting()
        self._started_at = time.monotonic()
        while not self._stopping:
            frames_before = self._event_log.frames
            self._run_once()
            self._let_frames_gather(self._event_log.frames - frames_before)
        self._drain()

    def stop(self) -> None:
        self._stopping = True
        self._selector.wake()

    def reload(self) -> None:
        self._models.reload_requested = True
        self._selector.wake()

    def close(self) -> None:
        self.online.clear()
        with ExitStack() as stack:
            resources: list[Any] = [self._selector, self._models, self._spool.writer, self._dispatcher]
            for resource in *resources, *self.sources.ports, *self._connections:
                stack.callback(resource.close)
            self._publisher.abort()  # unless it has closed cleanly, the broker then publishes the will

    def gauges(self) -> Gauges:
        problems = list(self._event_log.problems.values())
        if time.monotonic() - self._ticked_at > _STALLED_S:
            problems.append("the event loop has stalled")
        devices = list(self._table.devices.values())
        online = [device for device in devices if device.online]
        counts = len(online), len(devices) - len(online), sum(bool(device.problem) for device in online)
        spool, models = self._spool.writer, len(self._models.catalog.served)
        fleet = fleet_gauges(self._control, self._table)
        return Gauges(problems, models, *counts, spool.frames, spool.bytes, len(self._outbox), fleet)

    def _run_once(self) -> None:
        now, publisher, sources = time.monotonic(), self._publisher, self.sources
        if now - self._ticked_at >= _TICK_S:
            self._tick(now)
        elif self._models.reload_requested:
            self._models.tick()
        if self._models.finish_loading():
            self._table.use_catalog(self._models.catalog)
            self._control.use_catalog()
            self._release_waiting()
        wake_at = self._ticked_at + _TICK_S
        for connection in self._connections:
            if not connection.client and (publisher.ready or connection not in sources.local):
                wake_at = min(wake_at, connection.poll_connect(now))
        has_room = self._outbox.size < _BACKPRESSURE_BYTES
        subscriptions = sources.subscriptions if has_room or not publisher.ready else []
        is_due = self._table.has_due or self._control.has_due
        has_work = publisher.ready and has_room and (is_due or self._may_take() or self._may_take_turn())
        timeout_s = 0 if has_work else wake_at - now
        readable = self._selector.wait([publisher, *subscriptions], self._connections, sources.ports, timeout_s)
        self._follow_clock()
        if self._spool.finish_writing():
            self._release_waiting()
        if publisher in readable:
            publisher.receive()
        self._handle_connection_changes()
        for source in sources.all:
            if source in readable:
                self._accept(source.read())
        self._handle_connection_changes()  # a subscription may have become ready, with nothing more to read
        if publisher.ready and has_room:
            if self._may_take():  # take more than the inputs can add, so that the backlog shrinks
                self._route(self._spool.take(2 * MAX_BATCH * (1 + len(sources.ports))), self._spool.deferred_devices)
            elif self._may_take_turn():
                self._route(self._spool.take_turn(), None)
            self._dispatcher.run_once()
            if self._table.has_due:
                self._enqueue(self._table.take_due(MAX_BATCH // 4, time.time()))
        self._send()
        self._spool.writer.start(now)

    def _let_frames_gather(self, last_batch: int) -> None:
        """Under load, pause so that the next batch is larger. A turn of the loop costs as much as ten frames do."""
        if last_batch >= MAX_BATCH // 2:
            return
        if len(self._outbox.in_flight) >= MAX_BATCH:  # the broker has more work than it can do during the pause
            time.sleep(_MAX_PAUSE_S)
        elif last_batch > 1 and not (self.sources.is_congested or self._outbox.has_queued):
            time.sleep(min(last_batch * _PAUSE_S_PER_FRAME, _MAX_PAUSE_S))

    def _may_take(self) -> bool:
        return self._spool.has_backlog and not self._spool.writer.is_busy

    def _may_take_turn(self) -> bool:
        return self._spool.has_turns and not self._spool.writer.is_busy and len(self._outbox) < _TURN_MESSAGES

    def _accept(self, delivery: Delivery) -> None:
        uplinks, counted_before = self._spool.without_copies(delivery.uplinks)
        self._router.skip(counted_before)
        delivery = Delivery(uplinks, delivery.confirm)
        if self._publisher.ready and not self._spool.has_backlog and self._outbox.size < _OVERFLOW_BYTES:
            self._route(delivery, self._spool.deferred_devices)
        else:
            self._spool.put([(uplink, BACKLOG) for uplink in delivery.uplinks])
            if delivery.confirm:
                self._outbox.add([], Delivery([], delivery.confirm))

    def _route(self, delivery: Delivery, deferred: set[str] | None) -> None:
        records, waiting = self._router.route(delivery.uplinks, time.time(), deferred)
        self._spool.put(waiting)
        self._enqueue(records, delivery)
        if self._control.watched:
            self._control.after_routing(delivery.uplinks, time.time())

    def _enqueue(self, records: list[RoutingRecord], delivery: Delivery | None = None) -> None:
        self._outbox.add(self._coordinator.messages_for(records), delivery)

    def _enqueue_messages(self, messages: list[Message]) -> None:
        self._outbox.add(messages)

    def _send(self) -> None:
        publisher = self._publisher
        publisher.send()
        publisher.flush()
        if publisher.refused:
            for uplink in publisher.refused:
                uplink.order = uplink.order or FrameOrder.LATE  # it has been smoothed already, and must not vote again
            self._spool.put([(uplink, _REFUSED) for uplink in publisher.refused])
            publisher.refused.clear()
        for confirm in self._outbox.completed():
            self._spool.writer.when_saved(confirm)
        for connection in self._connections:
            connection.flush()
        for port in self.sources.ports:
            port.flush()

    def _handle_connection_changes(self) -> None:
        """React when the results broker has connected or disconnected, and keep `online` up to date."""
        ready = self._publisher.ready
        if ready and not self._was_ready:
            self._spool.release([_REFUSED])
            self._control.note_connection(time.time())
            if self._ever_ready:  # the broker may have lost its retained messages
                self._table.schedule_all()
            self._ever_ready = True
        elif self._was_ready and not ready:
            self._control.note_disconnection()
            self._outbox.add([], self._spool.back_up(self._outbox.volatile_uplinks()))
            for subscription in self.sources.local:
                subscription.close()
        self._was_ready = ready
        online = ready and all(subscription.ready for subscription in self.sources.local)
        if online != self.online.is_set():
            self._table.start_listening(time.time())
            if ready:
                self._publisher.announce(ONLINE if online else OFFLINE)
                self._send()
            (self.online.set if online else self.online.clear)()
            self._notify_systemd()

    def _tick(self, now: float) -> None:
        self._ticked_at, wall_time = now, self._follow_clock()
        for connection in self._connections:
            connection.tick(now)
        for port in self.sources.ports:
            port.tick()
        self._models.tick()
        self._spool.writer.tick(now, is_congested=self.sources.is_congested)
        self._event_log.tick(now)
        if self.online.is_set() and not self._spool.has_backlog:
            self._table.sweep(wall_time)
        for subscription in self.sources.lorawan:
            subscription.check_delivery(now, self._table.has_online_devices)
        if self._coordinator.tick(now, online=self.online.is_set()) and (client := self.sources.frames.client):
            # This does not go with the results, behind which it could wait too long.
            client.publish(self._coordinator.heartbeat.topic, self._coordinator.heartbeat.payload)
        is_listening = all(source.ready for source in self.sources.all) and not self._spool.has_backlog
        self._dispatcher.tick(now, listening=is_listening and self.online.is_set())
        self._notify_systemd()

    def _follow_clock(self) -> float:
        """The time. A Raspberry Pi has no real-time clock, so its time jumps when the network sets it."""
        wall_time = time.time()
        self._clock_offset += (step_s := wall_time - time.monotonic() - self._clock_offset)
        if abs(step_s) > _CLOCK_STEP_S:
            self._event_log.incident("clock_step", f"the clock was set by {step_s:+.0f} s")
            self._table.follow_clock(step_s, wall_time)
            self._spool.follow_clock(step_s)
            self._control.follow_clock(step_s, wall_time)
        return wall_time

    def _notify_systemd(self) -> None:
        ready = self.online.is_set() or time.monotonic() - self._started_at > _STARTUP_S
        systemd.report(self._event_log.problems.values(), online=self.online.is_set(), ready=ready)

    def _announce_again(self) -> None:
        """A partner has given this gateway up, or the will of an old connection has come late."""
        if self.online.is_set() and not self._stopping:
            self._publisher.announce(ONLINE)

    def _note_battery(self, device: str, percent: float | None) -> None:
        self._table.note_battery(device, percent)

    def _release_waiting(self) -> None:
        """Retry the spooled frames that a loaded model reads, and those whose results were refused."""
        self._spool.release([_REFUSED, *map(type_text, self._models.catalog.routes)])

    def _drain(self) -> None:
        """Shut down: publish what can be published before the deadline, and spool the rest."""
        systemd.notify("STOPPING=1")
        publisher, deadline = self._publisher, time.monotonic() + _DRAIN_S
        # What a serial port or a QoS 0 source has already sent exists nowhere else, so read it all.
        while time.monotonic() < deadline - _DRAIN_S / 2:
            readable = self._selector.wait(self.sources.subscriptions, self._connections, self.sources.ports, 0)
            deliveries = [source.read() for source in self.sources.all if source in readable]
            any_volatile = any(not uplink.durable for delivery in deliveries for uplink in delivery.uplinks)
            for delivery in deliveries:
                self._accept(delivery)
            if not any_volatile:
                break
        self._table.schedule_final()
        if publisher.ready:
            self._dispatcher.finish()
            self._enqueue(self._table.take_due(len(self._table.devices), time.time()))
            publisher.announce(OFFLINE)
        self._send()
        while publisher.ready and self._outbox and time.monotonic() < deadline:
            self._selector.wait([publisher], self._connections, [], 0.1)
            publisher.receive()
            self._send()
        self._spool.back_up(self._outbox.volatile_uplinks())
        writer = self._spool.writer
        lost = writer.flush()
        self._send()
        if not self._outbox:
            publisher.close()
        self._event_log.summarise()
        if lost:
            raise BitfleetError(f"{writer.file.path} could not be written; frames lost: {lost}")
        self._event_log.info(f"stopped after {self._event_log.frames} frames; {writer.file.frames} wait in the spool")
