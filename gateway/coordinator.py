"""Handles what other programs tell a gateway through the broker, apart from frames.

They are other gateways, with their statuses and heartbeats; this gateway's earlier process, with what it left retained;
Home Assistant; and the commands that give orders or purge devices.
"""

import time
from collections.abc import Callable

import orjson

from bitfleet._gateway.config import Config
from bitfleet._gateway.control.controller import Controller
from bitfleet._gateway.event_log import EventLog
from bitfleet._gateway.failover import Failover
from bitfleet._gateway.inputs.statuses import StatusReader
from bitfleet._gateway.outputs.messages import Message, MessageWriter
from bitfleet._gateway.outputs.publisher import OFFLINE, ONLINE
from bitfleet._gateway.routing.device_table import DeviceTable
from bitfleet._gateway.routing.records import RoutingRecord


class Coordinator:
    """It answers through `publish`, and calls `on_said_offline` when the broker states that this gateway is offline."""

    def __init__(
        self,
        config: Config,
        table: DeviceTable,
        controller: Controller,
        event_log: EventLog,
        publish: Callable[[list[Message]], None],
        on_said_offline: Callable[[], None],
    ) -> None:
        self._id, self._table, self._controller = config.id, table, controller
        self._publish, self._on_said_offline = publish, on_said_offline
        self._topics = topics = config.topics
        self._writer, self._failover = MessageWriter(config), Failover(config, table, event_log)
        self._reader = StatusReader(config, table, self._failover, event_log)
        partners = self._failover.partners
        self._forget_topics = [topics.gateway_forget(gateway) for gateway in (config.id, *partners)]
        self._partners_by_heartbeat = {topics.gateway_heartbeat(partner): partner for partner in partners}
        self._birth_topic = topics.discovery_birth
        self.heartbeat = Message(topics.gateway_heartbeat(config.id), orjson.dumps({"partners": partners}))
        self.filters = [
            topics.all_orders,
            *map(topics.all_progress, (config.id, *partners)),
            f"{topics.boards}+",
            *self._forget_topics,
            *self._partners_by_heartbeat,
            topics.all_gateway_statuses,
            topics.all_statuses,
            *([topics.all_states] if partners else []),
            *([self._birth_topic] if config.output.home_assistant else []),
        ]
        self.restore_filters = [] if partners else [topics.all_states]
        """Those that are needed only until the retained messages have come."""

    def messages_for(self, records: list[RoutingRecord]) -> list[Message]:
        """What this gateway may publish of these records. A standby leaves most of them to the active gateway."""
        return self._writer.serialise(self._failover.publishable(records))

    def handle_message(self, topic: str, payload: bytes, retained: bool) -> None:
        if topic in self._forget_topics:
            self._publish(self.messages_for(self._table.forget(payload.decode(errors="replace"))))
        elif not retained and self._reader.is_own(payload):
            return
        elif topic == self._birth_topic:
            if payload == ONLINE:
                self._table.schedule_all()
        elif partner := self._partners_by_heartbeat.get(topic):
            if self._failover.note_heartbeat(partner, time.monotonic()):
                self._publish([self.heartbeat])
        elif (gateway_id := self._topics.parse_gateway_status(topic)) is None:
            self._controller.receive(topic, payload)
            self._reader.receive(topic, payload, time.time(), retained=retained)
        elif payload != ONLINE:
            self._table.forget_other_gateway(gateway_id)
            self._failover.note_offline(gateway_id, time.monotonic())
            if gateway_id == self._id:
                self._on_said_offline()

    def tick(self, now: float, *, online: bool) -> bool:
        """Take over from a partner if it is time to. Returns whether a heartbeat is due."""
        failover = self._failover
        if failover.partners and failover.tick(now, online=online):
            if failover.last_active:  # the broker may have lost its will
                self._publish([Message(self._topics.gateway_status(failover.last_active), OFFLINE, retain=True)])
            self._publish(self.messages_for(failover.take_over(now)))
        self._controller.set_active(failover.is_active)
        return bool(failover.partners) and failover.is_active and online
