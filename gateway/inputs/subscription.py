"""Reads uplinks from a broker in a persistent session. A message is acknowledged only when the gateway confirms it."""

import math
import time
from collections.abc import Callable, Sequence

from paho.mqtt.client import Client
from paho.mqtt.properties import Properties

from bitfleet._edge.errors import FrameError
from bitfleet._edge.link.envelope import MAX_ENVELOPE_BYTES
from bitfleet._edge.service.connection import Endpoint
from bitfleet._edge.service.session import Session
from bitfleet._gateway.event_log import EventLog
from bitfleet._gateway.traffic import Delivery, SkippedError, Uplink


class Subscription(Session):
    """Subscribes to `filters`. A subclass turns each message into an uplink."""

    event_log: EventLog

    def __init__(
        self,
        endpoint: Endpoint,
        purpose: str,
        filters: Sequence[str],
        event_log: EventLog,
        wake: Callable[[], None],
    ) -> None:
        super().__init__(endpoint, purpose, filters, event_log, wake)
        self.queued_after = -math.inf  # the next message reached the broker after this moment

    def on_connect(self, client: Client, session_present: bool, properties: Properties) -> None:
        self.queued_after = -math.inf if session_present else self.opened_at
        super().on_connect(client, session_present, properties)

    def to_uplink(self, topic: str, payload: bytes, now: float) -> Uplink:
        raise NotImplementedError

    def intercept(self, topic: str, payload: bytes) -> bool:
        """Called for every message. Returns True for one that is not a frame, and has been dealt with."""
        return False

    def read(self) -> Delivery:
        received, acknowledge = self.read_messages()
        uplinks, now = [], time.time()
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
                uplink.time_uncertain |= dup and uplink.link.via == "mqtt"  # NATS repeats a frame after newer ones
                uplinks.append(uplink)
        return Delivery(uplinks, acknowledge)
