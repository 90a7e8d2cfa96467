"""Reads uplinks from a broker in a persistent session. A message is acknowledged only when the gateway confirms it."""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.properties import Properties

from bitfleet._edge.errors import FrameError
from bitfleet._edge.link.envelope import MAX_ENVELOPE_BYTES
from bitfleet._gateway.connection import Connection, Endpoint
from bitfleet._gateway.event_log import EventLog
from bitfleet._gateway.traffic import Delivery, SkippedError, Uplink

MAX_BATCH = 256  # messages in one delivery
_MAX_BATCH_BYTES = 1 << 20


class _ReceivedMessage(NamedTuple):
    """The useful fields of paho's message, which refers to some 60 objects that the garbage collector would visit."""

    topic: str
    payload: bytes
    mid: int
    qos: int
    retain: bool
    dup: bool


class Subscription(Connection):
    """Subscribes to `filters`. A subclass turns each message into an uplink."""

    persistent = True

    def __init__(
        self,
        endpoint: Endpoint,
        purpose: str,
        filters: Sequence[str],
        event_log: EventLog,
        wake: Callable[[], None],
    ) -> None:
        super().__init__(endpoint, purpose, event_log, wake)
        self.filters = filters
        self.unacknowledged = 0
        self.queued_after = -math.inf  # the next message reached the broker after this moment
        self._received: list[_ReceivedMessage] = []

    @property
    def is_congested(self) -> bool:
        """Whether so many messages are unacknowledged that the broker may soon stop sending."""
        return self.unacknowledged >= self.max_unacknowledged // 2

    def on_connect(self, client: Client, session_present: bool, properties: Properties) -> None:
        self.unacknowledged, self.queued_after = 0, -math.inf if session_present else self.opened_at
        self.subscribe(client, self.filters, qos=1)

    def on_subscribed(self) -> None:
        self.become_ready()

    def on_message(self, client: Client, _userdata: object, message: MQTTMessage) -> None:
        payload = bytes(message.payload)
        self._received.append(
            _ReceivedMessage(message.topic, payload, message.mid, message.qos, message.retain, message.dup)
        )

    def to_uplink(self, topic: str, payload: bytes, now: float) -> Uplink:
        raise NotImplementedError

    def intercept(self, topic: str, payload: bytes) -> bool:
        """Called for every message. Returns True for one that the gateway sent to itself, which is not a frame."""
        return False

    def read(self) -> Delivery:
        """Up to a batch of the messages that have arrived. Waiting for more would stall the in-flight window."""
        client, received, size = self.client, self._received, 0
        while len(received) < MAX_BATCH and size < _MAX_BATCH_BYTES:
            count_before = len(received)
            self.receive()
            if len(received) == count_before:
                break
            size += len(received[-1].payload)
        self._received, uplinks, now = [], [], time.time()
        for topic, payload, _, qos, retain, dup in received:
            try:
                if self.intercept(topic, payload):
                    continue
                if retain:  # it is delivered again at each subscription, and would keep a dead sensor online
                    raise SkippedError(f"the message on {topic!r} is retained")
                # What is left of a longer payload is still too long for a frame, and is held against its sender.
                uplink = self.to_uplink(topic, payload[:MAX_ENVELOPE_BYTES], now)
            except FrameError as error:
                self.event_log.frames += 1
                self.event_log.incident("skipped" if isinstance(error, SkippedError) else "bad_frame", str(error))
            else:
                uplink.durable, uplink.redelivered = qos > 0, dup
                uplinks.append(uplink)
        pending_acks = [(message.mid, message.qos) for message in received if message.qos]
        self.unacknowledged += len(pending_acks)
        return Delivery(uplinks, partial(self._acknowledge, client, pending_acks) if pending_acks else None)

    def _acknowledge(self, client: Client | None, pending_acks: list[tuple[int, int]]) -> None:
        # On a later connection the same packet id may belong to another frame.
        if client and client is self.client:
            self.unacknowledged -= len(pending_acks)
            for mid, qos in pending_acks:
                client.ack(mid, qos)
