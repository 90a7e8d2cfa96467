"""Serialises the router's records as MQTT messages, and reads statuses and states back."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple, assert_never

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.link import serialisation
from bitfleet._edge.link.frames import pack_frame
from bitfleet._edge.link.progress import MALFORMED
from bitfleet._gateway.config import Config
from bitfleet._gateway.event_log import EventLog
from bitfleet._gateway.failover import Failover
from bitfleet._gateway.outputs import home_assistant, payloads
from bitfleet._gateway.routing.device_table import DeviceTable
from bitfleet._gateway.routing.records import (
    DeviceRemoved,
    DeviceState,
    DeviceStatus,
    ForwardedFrame,
    FrameResult,
    RoutingRecord,
    StateCleared,
    StateDeclared,
    StateEvent,
    StateRemoved,
)
from bitfleet._gateway.traffic import Uplink

QOS = 1  # of every message that the gateway publishes
_CLEAR = b""  # an empty retained message deletes the one before it
_NEGLIGIBLE_DELAY_MS = 100


class Message(NamedTuple):
    topic: str
    payload: bytes
    retain: bool = False
    uplink: Uplink | None = None  # the frame to spool if the broker refuses this message


class MessageCodec:
    def __init__(self, config: Config, event_log: EventLog) -> None:
        self._topics, self._gateway_id, self._event_log = config.topics, config.id, event_log
        self._home_assistant = config.output.home_assistant
        self._diagnostics = home_assistant.Diagnostics(config.topics, config.id)
        self._pack = serialisation.packer(config.output.format)
        self._own_ending = self._pack({"gateway": config.id})[1:]  # in either format, the first byte opens the map

    def serialise(self, records: Iterable[RoutingRecord]) -> list[Message]:
        """The messages for these records, in the same order."""
        topics, pack, messages = self._topics, self._pack, list[Message]()
        add = messages.append
        for record in records:
            if isinstance(record, FrameResult):
                topic = topics.result(record.device, record.model)
                add(Message(topic, pack(payloads.result_fields(record)), False, record.uplink))
            elif isinstance(record, StateEvent):
                topic = topics.event(record.state.device, record.state.model, record.state.label)
                add(Message(topic, pack(payloads.event_fields(record)), False, record.uplink))
            elif isinstance(record, DeviceState):
                topic = topics.state(record.device, record.model)
                add(Message(topic, pack(payloads.state_fields(record, self._gateway_id)), True))
            elif isinstance(record, DeviceStatus):
                add(Message(topics.status(record.device), pack(payloads.status_fields(record, self._gateway_id)), True))
                if self._home_assistant:
                    messages += [Message(*config, True) for config in self._diagnostics.declare(record)]
            elif isinstance(record, ForwardedFrame):
                add(Message(topics.forwarded_frame(record.uplink.device), _aged_frame(record), False, record.uplink))
            elif isinstance(record, StateDeclared):
                if self._home_assistant:
                    self._diagnostics.repeat(record.device)
                    topic = home_assistant.config_topic(topics, record.device, record.model)
                    add(Message(topic, home_assistant.config_payload(topics, self._gateway_id, record), True))
            elif isinstance(record, StateCleared | StateRemoved):
                add(Message(topics.state(record.device, record.model), _CLEAR, True))
                if self._home_assistant and isinstance(record, StateRemoved):
                    add(Message(home_assistant.config_topic(topics, record.device, record.model), _CLEAR, True))
            elif isinstance(record, DeviceRemoved):
                add(Message(topics.status(record.device), _CLEAR, True))
                messages += [Message(topic, _CLEAR, True) for topic in self._diagnostics.remove(record.device)]
            else:
                assert_never(record)
        return messages

    def is_own(self, payload: bytes) -> bool:
        """Whether a payload is one of this gateway's statuses or states, all of which the broker sends back to it."""
        return payload.endswith(self._own_ending)

    def receive(
        self,
        table: DeviceTable,
        topic: str,
        payload: bytes,
        now: float,
        *,
        retained: bool,
        failover: Failover | None = None,
    ) -> None:
        """Pass a retained status or state to the table, or one that another gateway has just published."""
        parsed = self._topics.parse_device(topic)
        if not (payload and parsed and table.may_restore(parsed.device)):
            return
        try:
            fields = serialisation.unpack(payload)
            gateway = fields["gateway"]
            self._pack(fields)  # raises an error for a value that could not be published again
            record = (
                payloads.read_status(parsed.device, fields)
                if parsed.kind == "status"
                else payloads.read_state(parsed.device, parsed.model, fields)
            )
        except MALFORMED as error:
            self._event_log.incident("bad_retained", f"ignored the message on {topic!r}: {error!r}")
            return
        if gateway == self._gateway_id:
            table.restore(record, now)
        elif failover and gateway in failover.partners:
            failover.note_report(record, now, retained=retained)
        elif isinstance(record, DeviceState):
            table.note_other_state(record)
        elif not retained:
            table.notice_other_gateway(str(gateway), record, now)


def _aged_frame(forwarded: ForwardedFrame) -> bytes:
    """The frame's bytes, with the time that it spent in the gateway added to its age."""
    frame, delay_ms, uplink = forwarded
    if delay_ms > _NEGLIGIBLE_DELAY_MS:
        with suppress(BitfleetError):  # the age is too large for its field
            return pack_frame(frame._replace(age_ms=frame.age_ms + delay_ms))
    return uplink.payload
