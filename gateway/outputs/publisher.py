"""The connection on which results are published.

On connecting, the gateway publishes a retained claim to its id. When the claim comes back, it subscribes to it once
more. The broker sends that retained copy after the retained messages that were asked for earlier, even if it looks
them up in the background, so its arrival shows that they have all been delivered. A newer claim from another process
shows that two gateways share the id.
"""

import secrets
import time
from collections.abc import Callable, Sequence
from functools import partial

from paho.mqtt.client import Client
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from bitfleet._edge.link.topics import UNPORTABLE
from bitfleet._edge.service.batch_client import ReceivedMessage
from bitfleet._edge.service.connection import Connection, Endpoint
from bitfleet._gateway.config import Config
from bitfleet._gateway.event_log import EventLog
from bitfleet._gateway.outputs.messages import QOS, Message
from bitfleet._gateway.outputs.outbox import Outbox
from bitfleet._gateway.traffic import Uplink

ONLINE, OFFLINE = b"online", b"offline"
_MAX_IN_FLIGHT = 1000
_ASK_AGAIN_S, _CLAIM_TIMEOUT_S = 1, 5
_RESTORE_S = 10  # how long after becoming ready the gateway still takes retained states
_ACK_TIMEOUT_S = 30
_REPEAT_ONLINE_S = 25, 75  # a cluster that has lost a node may deliver an earlier `offline` after `online`
_ID_CONFLICT_BACKOFF_S = 10
_REFUSAL_PROBLEM_S = 60  # how long a refused message fails the health check
_DROPPED_TOPIC = "$SYS/broker/publish/messages/dropped"  # mosquitto's count since it started, over all its clients


class Publisher(Connection):
    def __init__(
        self,
        endpoint: Endpoint,
        config: Config,
        event_log: EventLog,
        wake: Callable[[], None],
        *,
        control_filters: Sequence[str],
        restore_filters: Sequence[str],
        handle_message: Callable[[str, bytes, bool], None],
    ) -> None:
        """`handle_message(topic, payload, retained)` receives the messages on both lists of filters.

        The subscription to `restore_filters` ends soon after the publisher first becomes ready.
        """
        super().__init__(endpoint, "results", event_log, wake)
        self.outbox = Outbox()
        self.refused: list[Uplink] = []  # the frames whose results the broker refused
        self.will = config.topics.gateway_status(config.id), OFFLINE
        self._id, self._claim_topic = config.id, config.topics.gateway_claim(config.id)
        self._control_filters, self._restore_filters = control_filters, restore_filters
        self._handle_message = handle_message
        self._process_token = secrets.token_hex(8).encode()
        self._claim, self._claimed_ns = b"", 0
        self._previous_claim_ns: int | None = None
        self._claim_sent = self._claim_returned = self._asked_again = False
        self._may_ask_for_drops, self._dropped = True, 0
        self._max_in_flight = _MAX_IN_FLIGHT
        self._progress_at = self._refused_at = 0.0
        self._repeat_at: list[float] = []
        self._acks = self._acks_at_last_tick = 0

    def on_connect(self, client: Client, session_present: bool, properties: Properties) -> None:
        self._max_in_flight = min(_MAX_IN_FLIGHT, getattr(properties, "ReceiveMaximum", _MAX_IN_FLIGHT))
        self._progress_at = time.monotonic()
        self._previous_claim_ns, self._claimed_ns = self._claimed_ns or None, time.time_ns()
        self._claim = b"%s %d" % (self._process_token, self._claimed_ns)
        self._claim_sent = self._claim_returned = self._asked_again = False
        if not self.may_retain:
            text = f"{self.name} does not allow retained messages, so states and statuses are not kept for subscribers"
            self.event_log.incident("no_retain", f"{text} or across a restart")
        self.subscribe(client, [self._claim_topic, *self._control_filters, *self._restore_filters], qos=0)

    def on_subscribed(self) -> None:
        assert self.client
        if self.ready:
            self._may_ask_for_drops = True
        elif not self._claim_sent:
            self._claim_sent = True
            self.client.publish(self._claim_topic, self._claim, QOS, self.may_retain)

    def on_messages(self, messages: list[ReceivedMessage]) -> None:
        assert self.client
        for message in messages:
            self._on_message(self.client, message)
        self.client.acknowledge([message.mid for message in messages if message.qos])

    def _on_message(self, client: Client, message: ReceivedMessage) -> None:
        payload = message.payload
        if not self.ready:  # a large fleet's retained messages must not time the handshake out
            self._progress_at = self.opened_at = time.monotonic()
        if (topic := message.topic) == _DROPPED_TOPIC:
            self._count_drops(payload)
        elif topic != self._claim_topic:
            self._handle_message(topic, payload, message.retain)
        elif payload == self._claim:
            self.event_log.clear_problem(self._claim_topic)
            if self.ready:
                return
            if self._claim_returned or not self.may_retain:
                self._finish_handshake(client)
            else:
                self._claim_returned = True
                self.subscribe(client, [self._claim_topic], qos=0)
        elif self._is_conflicting_claim(payload):
            self.retry_at = time.monotonic() + _ID_CONFLICT_BACKOFF_S
            text = f"another gateway connects to {self.endpoint.broker} as {self._id!r}; give each its own id"
            self.event_log.problem("id", "id_taken", text)

    def on_accepted(self, mids: list[int]) -> None:
        self._acks += len(mids)
        self.outbox.acknowledge(mids)

    def on_refused(self, mid: int, reason: ReasonCode) -> None:
        self._acks += 1
        for message in self.outbox.acknowledge([mid]):
            self._refused_at = time.monotonic()
            self.event_log.problems["publish"] = text = f"{self.name} refused {message.topic!r}: {reason}"
            waiting = "; its frame waits in the spool until SIGHUP or a reconnection" if message.uplink else ""
            self.event_log.incident("publish_refused", text + waiting)
            if message.uplink and not (self.refused and self.refused[-1] is message.uplink):
                self.refused.append(message.uplink)

    def on_close(self) -> None:
        self._repeat_at = []
        self.outbox.requeue_in_flight()

    def send(self) -> None:
        """Publish as much of the outbox as the in-flight window allows."""
        if self.ready and self.client:
            self.outbox.send(partial(self.client.publish_batch, may_retain=self.may_retain), self._max_in_flight)

    def announce(self, status: bytes) -> None:
        """Queue the gateway's own status, ONLINE or OFFLINE."""
        assert self.will
        self.outbox.add([Message(self.will[0], status, retain=True)])
        repeats = _REPEAT_ONLINE_S if status == ONLINE and self.endpoint.broker.other_addresses else ()
        self._repeat_at = [time.monotonic() + delay_s for delay_s in repeats]

    def tick(self, now: float) -> None:
        super().tick(now)
        if self.will and self._repeat_at and now > self._repeat_at[0]:
            del self._repeat_at[0]
            self.outbox.add([Message(self.will[0], ONLINE, retain=True)])
        if self.ready and (self._acks != self._acks_at_last_tick or not self.outbox.in_flight):
            self._progress_at, self._acks_at_last_tick = now, self._acks
        stalled_s = now - self._progress_at
        if self.ready and stalled_s > _ACK_TIMEOUT_S:
            self.reconnect_later(f"{self.name} has acknowledged no result for {_ACK_TIMEOUT_S} s")
        elif self.client and self.client.is_connected() and not self.ready:
            self._await_claim(self.client, stalled_s)
        if self.client and self.ready and self._restore_filters and now - self.opened_at > _RESTORE_S:
            self.client.unsubscribe(list(self._restore_filters))
            self._restore_filters = ()
        if now - self._refused_at > _REFUSAL_PROBLEM_S:
            self.event_log.clear_problem("publish")
        if self.ready and now - self.opened_at > 3 * _ID_CONFLICT_BACKOFF_S:
            self.event_log.clear_problem("id")

    def _closed_text(self) -> str:
        """NATS closes the connection at a topic that it cannot carry."""
        topics = [self._claim_topic, *(message.topic for message, _ in self.outbox.in_flight.values())]
        topic = next(filter(UNPORTABLE.search, topics), None)
        return super()._closed_text() + (f"; if it cannot carry {topic!r}, set portable_topics = true" if topic else "")

    def _await_claim(self, client: Client, stalled_s: float) -> None:
        """Ask for the retained claim before giving up on it, since a queue full of retained messages drops it."""
        if stalled_s > _CLAIM_TIMEOUT_S:
            if not self._claim_returned:
                text = f"a test message on {self._claim_topic} did not come back; does the broker's ACL allow it?"
                self.event_log.problem(self._claim_topic, "subscription_silent", text)
            self._finish_handshake(client)
        elif stalled_s > _ASK_AGAIN_S and self._claim_sent and not (self._claim_returned or self._asked_again):
            self._asked_again = True
            self.subscribe(client, [self._claim_topic], qos=0)

    def _finish_handshake(self, client: Client) -> None:
        self.become_ready()
        if self._may_ask_for_drops:  # some brokers disconnect a client that asks, so ask again only after an answer
            self._may_ask_for_drops = False
            self.subscribe(client, [_DROPPED_TOPIC], qos=0, required=False)

    def _count_drops(self, payload: bytes) -> None:
        """Report what the broker has dropped from full queues. It tells no client whose messages those were."""
        total = int(payload) if payload.isdigit() and len(payload) < 20 else 0
        if new := total - self._dropped if total >= self._dropped else total:
            text = f"{self.endpoint.broker} has dropped {total} messages since it started, perhaps frames among them"
            self.event_log.incident("broker_dropped", f"{text}; raise its max_queued_messages", new)
        self._dropped = total

    def _is_conflicting_claim(self, claim: bytes) -> bool:
        """Whether another process has claimed the id since this one last did. An older claim is a predecessor's."""
        token, _, claimed_ns = claim[:64].partition(b" ")
        if token == self._process_token or self._previous_claim_ns is None:
            return False
        return claimed_ns.isdigit() and int(claimed_ns) > self._previous_claim_ns
