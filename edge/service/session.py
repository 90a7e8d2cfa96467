"""A subscription in a persistent session. The broker keeps each message until the subscriber acknowledges it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.properties import Properties

from bitfleet._edge.service.connection import Connection, Endpoint
from bitfleet._edge.service.incidents import IncidentLog

MAX_BATCH = 256  # messages in one delivery
_MAX_BATCH_BYTES = 1 << 20


class ReceivedMessage(NamedTuple):
    """The useful fields of paho's message, which refers to some 60 objects that the garbage collector would visit."""

    topic: str
    payload: bytes
    mid: int
    qos: int
    retain: bool
    dup: bool


class Session(Connection):
    persistent = True

    def __init__(
        self, endpoint: Endpoint, purpose: str, filters: Sequence[str], event_log: IncidentLog, wake: Callable[[], None]
    ) -> None:
        super().__init__(endpoint, purpose, event_log, wake)
        self.filters = filters
        self.unacknowledged = 0
        self._received: list[ReceivedMessage] = []

    @property
    def is_congested(self) -> bool:
        """Whether so many messages are unacknowledged that the broker may soon stop sending."""
        return self.unacknowledged >= self.max_unacknowledged // 2

    def on_connect(self, client: Client, session_present: bool, properties: Properties) -> None:
        self.unacknowledged = 0
        self.subscribe(client, self.filters, qos=1)

    def on_subscribed(self) -> None:
        self.become_ready()

    def on_message(self, client: Client, _userdata: object, message: MQTTMessage) -> None:
        payload = bytes(message.payload)
        self._received.append(
            ReceivedMessage(message.topic, payload, message.mid, message.qos, message.retain, message.dup)
        )

    def read_messages(self) -> tuple[list[ReceivedMessage], Callable[[], None] | None]:
        """Up to a batch of the messages that have arrived, and the call that acknowledges them if any needs that.

        Waiting for more would stall the in-flight window.
        """
        client, received, size = self.client, self._received, 0
        while len(received) < MAX_BATCH and size < _MAX_BATCH_BYTES:
            count_before = len(received)
            self.receive()
            if len(received) == count_before:
                break
            size += len(received[-1].payload)
        self._received = []
        pending_acks = [(message.mid, message.qos) for message in received if message.qos]
        self.unacknowledged += len(pending_acks)
        return received, partial(self._acknowledge, client, pending_acks) if pending_acks else None

    def _acknowledge(self, client: Client | None, pending_acks: list[tuple[int, int]]) -> None:
        # On a later connection the same packet id may belong to another message.
        if client and client is self.client:
            self.unacknowledged -= len(pending_acks)
            for mid, qos in pending_acks:
                client.ack(mid, qos)
