"""Connects the controller to the broker, the inputs and the disk.

A LoRaWAN downlink goes only once its charge is on disk, so that no restart can exceed an allowance.
"""

import time
from collections.abc import Callable

from bitfleet._gateway.config import Config
from bitfleet._gateway.control.controller import Controller
from bitfleet._gateway.event_log import EventLog
from bitfleet._gateway.inputs.sources import Sources
from bitfleet._gateway.order_file import OrderFile
from bitfleet._gateway.outputs.messages import Message
from bitfleet._gateway.outputs.outbox import Outbox
from bitfleet._gateway.traffic import Downlink, RadioPath, SerialPath

_REVIEWS_PER_TURN = 64
_MAX_PROGRESS_DELAY_S = 5


class Dispatcher:
    def __init__(
        self,
        controller: Controller,
        config: Config,
        outbox: Outbox,
        sources: Sources,
        event_log: EventLog,
        wake: Callable[[], None],
    ) -> None:
        self._controller, self._topics, self._outbox = controller, config.topics, outbox
        self._servers, self._ports = sources.lorawan, {port.path: port for port in sources.ports}
        self._file = OrderFile(config.spool_file.with_suffix(".orders"), event_log, wake)
        self._unsaved: list[Downlink] = []  # whose charges are not being written yet
        self._being_saved: list[Downlink] = []
        self._progress_at: float | None = None  # progress is due, and goes out by then even if the reviews are not over
        self._must_save = False
        controller.restore_saved(self._file.read())

    def tick(self, now: float, *, listening: bool) -> None:
        self._controller.tick(time.time(), listening=listening)
        self._progress_at = self._progress_at or now + _MAX_PROGRESS_DELAY_S

    def run_once(self) -> None:
        """Send what the controller has decided, at the end of each turn of the loop while the broker is connected."""
        controller = self._controller
        for server in self._servers:
            for device, was_sent in server.take_downlink_events():
                controller.note_downlink_event(device, sent=was_sent, now=time.time())
        if controller.has_due:
            controller.work(_REVIEWS_PER_TURN, time.time())
        if self._progress_at and (not controller.has_due or time.monotonic() > self._progress_at):
            controller.queue_progress()
            self._progress_at, self._must_save = None, True
        if controller.downlinks or controller.jobs.to_publish:
            self._send()
        must_save = self._must_save and not controller.jobs.has_due
        if (must_save or self._unsaved or self._being_saved) and not self._file.is_busy:
            for downlink in self._being_saved:
                assert isinstance(downlink.path, RadioPath)
                self._servers[downlink.path.server].send(downlink.path, downlink.payload)
            self._being_saved, self._unsaved = self._unsaved, []
            if must_save or self._being_saved:
                self._must_save &= not must_save
                self._file.write(controller.take_unsaved(), wake=bool(self._being_saved))

    def finish(self) -> None:
        """Queue the last progress, before the gateway stops."""
        self._controller.queue_progress()
        while self._controller.jobs.has_due:
            self._controller.work(0, time.time())
        self._controller.downlinks.clear()
        self._send()

    def close(self) -> None:
        self._file.close(self._controller.take_unsaved())

    def _send(self) -> None:
        controller = self._controller
        messages = [Message(topic, payload, retain=True) for topic, payload in controller.jobs.to_publish]
        for downlink in controller.downlinks:
            if isinstance(downlink.path, RadioPath):
                self._unsaved.append(downlink)
            elif isinstance(downlink.path, SerialPath):
                self._ports[downlink.path].send(downlink.device, downlink.payload)
            else:
                messages.append(Message(self._topics.down(downlink.device), downlink.payload))
        controller.downlinks.clear()
        controller.jobs.to_publish.clear()
        self._outbox.add(messages)
