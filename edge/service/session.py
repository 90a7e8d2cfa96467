"""A subscription in a persistent session. The broker keeps each message until the subscriber acknowledges it."""

from collections.abc import Callable, Sequence
from functools import partial

from paho.mqtt.client import Client
from paho.mqtt.properties import Properties

from bitfleet._edge.service.batch_client import BatchClient, ReceivedMessage
from bitfleet._edge.service.connection import Connection, Endpoint
from bitfleet._edge.service.incidents import IncidentLog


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

    def on_messages(self, messages: list[ReceivedMessage]) -> None:
        self._received += messages

    def read_messages(self) -> tuple[list[ReceivedMessage], Callable[[], None] | None]:
        """Up to a batch of the messages that have arrived, and the call that acknowledges them if any needs that.

        Waiting for more would stall the in-flight window.
        """
        client = self.client
        self.receive()
        received, self._received = self._received, []
        mids = [message.mid for message in received if message.qos]
        self.unacknowledged += len(mids)
        return received, partial(self._acknowledge, client, mids) if mids else None

    def _acknowledge(self, client: BatchClient | None, mids: list[int]) -> None:
        # On a later connection the same packet id may belong to another message.
        if client and client is self.client:
            self.unacknowledged -= len(mids)
            client.acknowledge(mids)
