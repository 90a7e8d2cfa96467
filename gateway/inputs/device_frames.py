"""The subscription to the devices' `up` topics.

MQTT does not say how long a message waited in the broker. So while frames arrive, the gateway publishes a marker with
a timestamp to itself each second: whatever is delivered after a marker reached the broker after that timestamp. During
a silence, a marker every few seconds shows that the subscription still delivers.

A cluster falls silent while it elects a leader, and may queue each topic filter apart. There a marker is sent every
second, on a topic that matches the frames' own filter.
"""

import math
import secrets
import time
from collections.abc import Callable

from paho.mqtt.client import Client
from paho.mqtt.properties import Properties

from bitfleet._edge.service.connection import Endpoint
from bitfleet._gateway.config import Config
from bitfleet._gateway.event_log import EventLog
from bitfleet._gateway.inputs.subscription import Subscription
from bitfleet._gateway.traffic import LinkInfo, SkippedError, Uplink

_PROBE_AFTER_S = 3
_MAX_CERTAIN_DELAY_S = 3  # a frame that may have waited longer in the broker is marked `time_uncertain`
_MAX_SILENT_TICKS = 15
_LINK = LinkInfo("mqtt")


class FrameSubscription(Subscription):
    def __init__(self, endpoint: Endpoint, config: Config, event_log: EventLog, wake: Callable[[], None]) -> None:
        self._topics = topics = config.topics
        self._marker_topic, self._probe_topic = topics.gateway_marker(config.id), topics.probe
        self._is_clustered = bool(endpoint.broker.other_addresses or config.failover)
        self._uses_wildcard = any(letter in "*?[" for pattern in config.devices for letter in pattern)
        filters = [topics.all_uplinks] if self._uses_wildcard else [topics.up(device) for device in config.devices]
        if self._is_clustered and self._uses_wildcard:
            self._marker_topic = self._probe_topic
        else:
            filters.append(self._marker_topic)
        super().__init__(endpoint, "frames", filters, event_log, wake)
        self._nonce = b""  # identifies this connection's markers
        self._received_at = self._ticked_at = -math.inf
        self._probe_sent = self._marker_seen = False
        self._silent_ticks = 0

    def on_connect(self, client: Client, session_present: bool, properties: Properties) -> None:
        super().on_connect(client, session_present, properties)
        self._nonce, self._probe_sent, self._silent_ticks = secrets.token_hex(4).encode(), False, 0
        self._received_at, self._ticked_at = -math.inf, time.monotonic()
        self._send_marker(client)

    def intercept(self, topic: str, payload: bytes) -> bool:
        if topic == self._marker_topic:
            self._marker_seen, self._silent_ticks = True, 0
            nonce, _, sent_ns = payload.partition(b" ")
            if nonce == self._nonce and sent_ns.isdigit():
                self.queued_after = max(self.queued_after, int(sent_ns) / 1e9)
            return True
        self._received_at = time.monotonic()
        return topic == self._probe_topic

    def tick(self, now: float) -> None:
        super().tick(now)
        if not (self.client and self.ready):
            return
        busy = self._received_at >= self._ticked_at or self.unacknowledged or self.has_input()
        tick_is_late = now - self._ticked_at >= _MAX_CERTAIN_DELAY_S
        if not (busy or tick_is_late or self._is_clustered):  # the broker's queue has been empty since the last tick
            self.queued_after = max(self.queued_after, self._ticked_at)
        if busy or tick_is_late or self._is_clustered or self._silent_ticks == _MAX_SILENT_TICKS // 3:
            self._send_marker(self.client)
        self._ticked_at = now
        self._silent_ticks = 0 if busy else self._silent_ticks + 1
        # mosquitto leaks an in-flight slot for each oversized message that it discards, until none remain.
        if self._silent_ticks > _MAX_SILENT_TICKS and self._marker_seen:
            self.reconnect_later(f"{self.name} has stopped delivering")
        else:
            self._check_access(self.client, now)

    def _check_access(self, client: Client, now: float) -> None:
        """Probe a silent subscription: mosquitto grants one that its ACL forbids, and then delivers nothing."""
        if self._received_at > -math.inf or not self._uses_wildcard or (self._is_clustered and self._marker_seen):
            self.event_log.clear_problem(self._probe_topic)
        elif now - self.opened_at > _PROBE_AFTER_S and not self._probe_sent:
            self._probe_sent = True
            client.publish(self._probe_topic, b"", qos=1)
        elif now - self.opened_at > 2 * _PROBE_AFTER_S and self._probe_topic not in self.event_log.problems:
            text = f"nothing arrives on {self.filters[0]}, not even a test message; does the broker's ACL allow it?"
            self.event_log.problem(self._probe_topic, "subscription_silent", text)

    def _send_marker(self, client: Client) -> None:
        client.publish(self._marker_topic, b"%s %d" % (self._nonce, time.monotonic_ns()), qos=1)

    def to_uplink(self, topic: str, payload: bytes, now: float) -> Uplink:
        if (device := self._topics.parse_sender(topic)) is None:
            raise SkippedError(f"{topic!r} is not a device's topic")
        time_uncertain = self._received_at - self.queued_after > _MAX_CERTAIN_DELAY_S
        return Uplink(device, payload, now, _LINK, time_uncertain)
