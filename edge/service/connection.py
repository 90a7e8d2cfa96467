"""A connection to a broker that reconnects automatically. A service's event loop drives paho.

Each attempt gets a new client, so no packet id or queued message outlives its connection. Only connecting runs on
another thread, since DNS, TCP and TLS may each block for seconds. A failure moves the connection to the broker's next
address.
"""

import math
import queue
import select
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from paho.mqtt.client import Client, ConnectFlags
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from bitfleet._edge.link.broker import KEEPALIVE_S, Broker
from bitfleet._edge.service.batch_client import BatchClient, ReceivedMessage
from bitfleet._edge.service.incidents import IncidentLog

_MAX_PACKET_BYTES = 16 << 20  # several copies of a whole packet are held in memory
_RECEIVE_MAXIMUM = 1000
_NEVER_EXPIRES = 0xFFFFFFFF
_RETRY_S = (0.1, 5.0)  # the range of the exponential backoff
_STABLE_AFTER_S = 10  # a connection that lasted this long resets the backoff
_HANDSHAKE_TIMEOUT_S = 30
_MQTT_5_TIMEOUT_S = 3  # amqtt neither answers an MQTT 5 CONNECT nor closes the socket


@dataclass(frozen=True)
class Endpoint:
    broker: Broker
    protocol: str  # "5", "3.1.1" or "auto"
    client_id: str


class Connection:
    """The base class of all connections. A subclass overrides the `on_*` hooks, and calls `become_ready`."""

    persistent = False  # whether the broker keeps the subscriptions, and queues messages, between connections
    will: tuple[str, bytes] | None = None

    def __init__(self, endpoint: Endpoint, purpose: str, event_log: IncidentLog, wake: Callable[[], None]) -> None:
        self.endpoint, self.event_log, self._wake = endpoint, event_log, wake
        self._purpose, self._component = purpose, f"{endpoint.broker} ({purpose})"
        self._nodes = deque(endpoint.broker.nodes)  # the first is in use
        self._leader: Connection | None = None
        self.client: BatchClient | None = None
        self.ready = False
        self.retry_at = 0.0
        self.opened_at = 0.0
        self._use_mqtt_5 = endpoint.protocol != "3.1.1"
        self.may_retain = True  # False while the broker is known to refuse retained messages
        self._may_fall_back = endpoint.protocol == "auto"
        self._accepted = False  # the broker has accepted the current connection
        self._connecting = False
        self._connect_outcomes: queue.SimpleQueue[BatchClient | Exception] = queue.SimpleQueue()
        self._backoff_s = _RETRY_S[0]
        self._failure: str | None = None
        self._filters: Sequence[str] = ()
        event_log.problems[self._component] = f"{self._component} is not connected yet"

    def on_connect(self, client: Client, session_present: bool, properties: Properties) -> None:
        raise NotImplementedError

    def on_messages(self, messages: list[ReceivedMessage]) -> None:
        raise NotImplementedError

    def on_subscribed(self) -> None:
        pass

    def on_publish(self, _client: Client, _userdata: object, mid: int, reason: ReasonCode, _properties: object) -> None:
        """The answer to the client's `publish`."""

    def on_accepted(self, mids: list[int]) -> None:
        """Answers to the client's `publish_batch`."""

    def on_refused(self, mid: int, reason: ReasonCode) -> None:
        pass

    def on_close(self) -> None:
        pass

    @property
    def name(self) -> str:
        return f"{self._nodes[0]} ({self._purpose})"

    @property
    def max_unacknowledged(self) -> int:
        """How many messages the broker sends ahead. Under MQTT 3.1.1 that is its choice, and this is mosquitto's."""
        return _RECEIVE_MAXIMUM if self._use_mqtt_5 else 20

    def socket(self) -> Any:
        return self.client.socket() if self.client else None

    def has_buffered_input(self) -> bool:
        """Whether there is input that `select` cannot see."""
        return self.client is not None and self.client.has_buffered_input

    def has_input(self) -> bool:
        """Whether there is anything to read."""
        return self.has_buffered_input() or bool(select.select([self.socket()], [], [], 0)[0])

    def follow(self, leader: "Connection") -> None:
        """Always use the address and the MQTT version that another connection has settled on."""
        self._leader, self._may_fall_back = leader, False

    def poll_connect(self, now: float) -> float:
        """Start an attempt if one is due, or collect the outcome of the last. Returns the time to call again."""
        if not self._connecting and now >= self.retry_at:
            self._connecting = True
            if leader := self._leader:
                self._nodes, self._use_mqtt_5 = deque([leader._nodes[0]]), leader._use_mqtt_5
            threading.Thread(target=self._connect_in_background, daemon=True).start()
        with suppress(queue.Empty):
            outcome = self._connect_outcomes.get_nowait()
            self._connecting, self.opened_at = False, now
            if isinstance(outcome, BatchClient):
                self.client = outcome
            else:
                self._use_mqtt_5 |= self._may_fall_back
                self._schedule_retry(f"cannot reach {self.name}: {outcome}")
        return math.inf if self._connecting or self.client else self.retry_at

    def receive(self) -> None:
        """Read up to a batch of messages. The `on_*` hooks are called from here."""
        if self.client:
            try:
                self.client.read()
            except OSError:
                self._failure = self._failure or self._closed_text()
            except (ValueError, LookupError) as error:
                self._failure = f"{self.name} sent data that is not MQTT: {error!r}"
            if self._failure or not self.client.socket():
                self.reconnect_later(self._failure or self._closed_text())

    def flush(self) -> None:
        """Write the queued packets."""
        if self.client and self.client.want_write():
            self.client.loop_write()
            if not self.client.socket():
                self.reconnect_later(f"{self.name} closed the connection")

    def tick(self, now: float) -> None:
        if self.client:
            self.client.loop_misc()
            trying_mqtt_5 = self._may_fall_back and self._use_mqtt_5 and not self._accepted
            if not self.client.socket() or (not self.ready and now - self.opened_at > _HANDSHAKE_TIMEOUT_S):
                self.reconnect_later(f"{self.name} stopped answering")
            elif trying_mqtt_5 and now - self.opened_at > _MQTT_5_TIMEOUT_S and not self.has_input():
                self.reconnect_later(f"{self.name} does not answer MQTT 5; trying 3.1.1")

    def subscribe(self, client: Client, filters: Sequence[str], qos: int, *, required: bool = True) -> None:
        """Subscribe, and call `on_subscribed` when the broker answers. Refusing a required filter is a failure."""
        self._filters = filters if required else ()
        client.subscribe([(topic_filter, qos) for topic_filter in filters])

    def become_ready(self) -> None:
        self.ready = True
        self.event_log.clear_problem(self._component)
        self.event_log.info(f"connected to {self.name} with MQTT {'5' if self._use_mqtt_5 else '3.1.1'}")

    def reconnect_later(self, cause: str) -> None:
        """Abort this connection, and schedule a new attempt."""
        self.abort()
        if self._may_fall_back:  # some brokers reject MQTT 5 by closing the socket, so try each in turn
            self._use_mqtt_5 = self._accepted or not self._use_mqtt_5
        self.may_retain |= self._accepted  # the broker may come back with other settings
        self._accepted, self._failure = False, None
        self._schedule_retry(cause)
        self.on_close()

    def close(self) -> None:
        if self.client:
            self.client.disconnect()
            self.client.loop_write()
        self.abort()

    def abort(self) -> None:
        """Close the socket without a DISCONNECT packet, so that the broker publishes the will."""
        if connection := self.socket():
            connection.close()
        self.client, self.ready = None, False

    def _closed_text(self) -> str:
        """MQTT 3.1.1 has no way to say that a will cannot be retained, so such a broker just closes the connection."""
        may_refuse_retain = self.will and self.endpoint.protocol == "3.1.1" and not self._accepted
        hint = '; if it does not allow retained messages, allow them or set broker.protocol = "5"'
        return f"{self.name} closed the connection{hint if may_refuse_retain else ''}"

    def _schedule_retry(self, cause: str) -> None:
        now = time.monotonic()
        min_s, max_s = _RETRY_S
        self._backoff_s = min_s if now - self.opened_at > _STABLE_AFTER_S else min(1.5 * self._backoff_s, max_s)
        self.retry_at = max(self.retry_at, now + self._backoff_s)
        self.event_log.problem(self._component, "broker_away", cause)
        if self._use_mqtt_5 or not self._may_fall_back:  # otherwise this node has yet to be tried with 3.1.1
            self._nodes.rotate(-1)

    def _connect_in_background(self) -> None:
        try:
            self._connect_outcomes.put(self._connect())
        except Exception as error:  # noqa: BLE001 (the loop must learn of any failure, or it would never retry)
            self._connect_outcomes.put(error)
        self._wake()

    def _connect(self) -> BatchClient:
        broker, session = self._nodes[0], dict[str, Any]()
        options: dict[str, Any] = {"reconnect_on_failure": False}
        if self._use_mqtt_5:
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.ReceiveMaximum = _RECEIVE_MAXIMUM
            properties.MaximumPacketSize = _MAX_PACKET_BYTES
            properties.SessionExpiryInterval = _NEVER_EXPIRES if self.persistent else 0
            options["protocol"] = MQTTProtocolVersion.MQTTv5
            session = {"clean_start": not self.persistent, "properties": properties}
        else:
            options["clean_session"] = not self.persistent
        broker.configure(client := BatchClient(CallbackAPIVersion.VERSION2, self.endpoint.client_id, **options))
        client.on_connect, client.on_subscribe = self._on_connect, self._on_subscribe
        client.on_messages, client.on_publish = self.on_messages, self.on_publish
        client.on_accepted, client.on_refused = self.on_accepted, self.on_refused
        client.on_disconnect = self._on_disconnect
        if self.will:
            client.will_set(*self.will, qos=1, retain=self.may_retain)
        client.connect(broker.host, broker.port, KEEPALIVE_S, **session)
        return client

    def _on_connect(self, client: Client, _: object, flags: ConnectFlags, reason: ReasonCode, properties: Any) -> None:
        if reason.is_failure:
            self._failure = f"{self.name} refused the connection: {reason}"
            if reason == "Retain not supported":
                self.may_retain = self._may_fall_back = False
        else:
            self._accepted = True
            self.may_retain = bool(getattr(properties, "RetainAvailable", self.may_retain))
            self._may_fall_back &= not self._use_mqtt_5
            self.on_connect(client, flags.session_present, properties)

    def _on_subscribe(self, _client: Client, _: object, _mid: int, reasons: list[ReasonCode], _properties: Any) -> None:
        for topic, reason in zip(self._filters, reasons, strict=False):
            if reason.is_failure:
                self._failure = f"{self.name} refused the subscription to {topic}: {reason}"
        if not self._failure:
            self.on_subscribed()

    def _on_disconnect(self, _client: Client, _: object, flags: Any, reason: ReasonCode, _properties: Any) -> None:
        if flags.is_disconnect_packet_from_server:
            self._failure = f"{self.name} ended the connection: {reason}"
            if reason == "Session taken over":
                self._failure += "; another process has this id, or the listener allows one connection for each login"
