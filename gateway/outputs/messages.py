"""Serialises the router's records as MQTT messages."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple, assert_never

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.link import serialisation
from bitfleet._edge.link.frames import pack_frame
from bitfleet._gateway.config import Config
from bitfleet._gateway.outputs import home_assistant, payloads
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


class MessageWriter:
    def __init__(self, config: Config) -> None:
        self._topics, self._gateway_id = config.topics, config.id
        self._home_assistant = config.output.home_assistant
        self._diagnostics = home_assistant.Diagnostics(config.topics, config.id)
        self._pack = serialisation.packer(config.output.format)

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


def _aged_frame(forwarded: ForwardedFrame) -> bytes:
    """The frame's bytes, with the time that it spent in the gateway added to its age."""
    frame, delay_ms, uplink = forwarded
    if delay_ms > _NEGLIGIBLE_DELAY_MS:
        with suppress(BitfleetError):  # the age is too large for its field
            return pack_frame(frame._replace(age_ms=frame.age_ms + delay_ms))
    return uplink.payload
