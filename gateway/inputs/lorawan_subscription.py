"""The subscription to a LoRaWAN network server's uplinks, through which its downlinks go too.

A broker grants a subscription that its ACL forbids, and then delivers nothing. The gateway may not publish on the
server's topics to test them, so it reports an input that has never delivered.
"""

import time
from collections.abc import Callable

from paho.mqtt.client import Client
from paho.mqtt.reasoncodes import ReasonCode

from bitfleet._edge.service.connection import Endpoint
from bitfleet._gateway.config import LoRaWANSettings
from bitfleet._gateway.event_log import EventLog
from bitfleet._gateway.inputs.lorawan import NetworkServer, NoteBattery
from bitfleet._gateway.inputs.subscription import Subscription
from bitfleet._gateway.outputs.lorawan import downlink_message
from bitfleet._gateway.traffic import RadioPath, Uplink

_SILENT_AFTER_S = 10
_BACKLOG_STARTS_S = 1  # a broker that holds a backlog has begun to send it by then


class LoRaWANSubscription(Subscription):
    def __init__(
        self,
        endpoint: Endpoint,
        number: int,
        settings: LoRaWANSettings,
        event_log: EventLog,
        wake: Callable[[], None],
        note_battery: NoteBattery,
    ) -> None:
        self.via, self._server = settings.server, NetworkServer(settings, note_battery, number - 1)
        super().__init__(endpoint, f"LoRaWAN {number}", [self._server.topic], event_log, wake)
        self._has_delivered = self._received_since_tick = False
        self._silence = f"silence of {self.name}"
        self._may_ask_for_events = True

    def on_subscribed(self) -> None:
        """Ask for other events too, but again only after an answer, since some brokers disconnect such a client."""
        if self.ready:
            self._may_ask_for_events = True
            return
        super().on_subscribed()
        if self.client and self._server.event_topics and self._may_ask_for_events:
            self._may_ask_for_events = False
            self.subscribe(self.client, self._server.event_topics, qos=1, required=False)

    def intercept(self, topic: str, payload: bytes) -> bool:
        return self._server.read_status(topic, payload) or self._server.read_downlink_event(topic, payload)

    def take_downlink_events(self) -> list[tuple[str, bool]]:
        events, self._server.downlink_events = self._server.downlink_events, []
        return events

    def send(self, path: RadioPath, downlink: bytes) -> None:
        """Queue a downlink at the server. Without a connection it is dropped, and repeated like any that is lost."""
        if self.client and self.ready and path.topic:
            qos = 1 if self.via == "chirpstack" else 0  # The Things Stack supports only 0
            self.client.publish(path.topic, downlink_message(self.via, path, downlink), qos)
        else:
            self.event_log.incident("downlink_dropped", f"{self.name} is not connected, so a downlink was dropped")

    def on_publish(self, _client: Client, _userdata: object, mid: int, reason: ReasonCode, _properties: object) -> None:
        if reason.is_failure:
            self.event_log.incident("downlink_dropped", f"{self.name} refused a downlink: {reason}; check its ACL")

    def to_uplink(self, topic: str, payload: bytes, now: float) -> Uplink:
        self._has_delivered = self._received_since_tick = True
        self.event_log.clear_problem(self._silence)
        uplink = self._server.uplink(topic, payload, now, time.monotonic() - self.queued_after)
        if uplink.time_uncertain:
            text = f"the timestamp from {uplink.device!r} is missing or does not match its arrival; check the clocks"
            self.event_log.incident("wrong_clock", text)
        else:
            self.queued_after = max(self.queued_after, time.monotonic() - (now - uplink.time))
        return uplink

    def tick(self, now: float) -> None:
        super().tick(now)
        is_settled = self.ready and now - self.opened_at > _BACKLOG_STARTS_S
        if is_settled and not (self._received_since_tick or self.unacknowledged or self.has_input()):
            self.queued_after = now
        self._received_since_tick = False

    def check_delivery(self, now: float, has_online_devices: Callable[[str], bool]) -> None:
        """Report a silent input, unless devices that it delivered to an earlier process are still online."""
        if self._has_delivered or not self.ready or now - self.opened_at < _SILENT_AFTER_S:
            return
        if self._silence not in self.event_log.problems and not has_online_devices(self.via):
            text = f"{self.name} has never delivered an uplink on {self.filters[0]}"
            self.event_log.problem(
                self._silence,
                "subscription_silent",
                f"{text}; check lorawan.topic, and that the broker's ACL allows it",
            )
