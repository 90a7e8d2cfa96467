"""A command's connection to the broker, through which it reads the fleet, gives an order and follows it."""

import queue
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from paho.mqtt.client import Client, MQTTMessage

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.link import serialisation
from bitfleet._edge.link.broker import Broker
from bitfleet._edge.link.client import connected
from bitfleet._edge.link.device_facts import DeviceFacts, read_facts
from bitfleet._edge.link.fetched import FetchedSample, read_sample
from bitfleet._edge.link.orders import Order, pack_order
from bitfleet._edge.link.progress import OrderBook, Progress
from bitfleet._edge.link.serialisation import MALFORMED
from bitfleet._edge.link.topics import Topics

_SETTLE_S = 0.4  # the retained messages are taken to be complete once none has come for this long
_POLL_S = 0.1
_ECHO_S = 5
_TAKE_UP_S = 3  # how long a gateway that is online gets to take an order up
_NEWCOMERS_S = 3  # while devices are still appearing, an order is not done until none has for this long


class OrderSession:
    def __init__(self, broker: Broker, topics: Topics, client: Client, inbox: "queue.SimpleQueue[MQTTMessage]") -> None:
        self.book = OrderBook(topics)
        self.fleet: dict[str, DeviceFacts] = {}
        self.online_gateways: set[str] = set()
        self.samples: dict[tuple[str, int], FetchedSample] = {}  # by device and number
        self._broker, self._topics, self._client, self._inbox = broker, topics, client, inbox

    def settle(self) -> None:
        """Receive the retained messages."""
        while self._poll(_SETTLE_S):
            pass

    def give(self, order: Order) -> None:
        """Publish an order and wait until it comes back, since MQTT 3.1.1 acknowledges even a forbidden message."""
        self._client.publish(self._topics.order(order.id), pack_order(order), 1, retain=True)
        deadline = time.monotonic() + _ECHO_S
        while order.id not in self.book.orders or self.book.orders[order.id].precedence < order.precedence:
            if time.monotonic() > deadline:
                raise BitfleetError(
                    f"{self._broker} did not take the order. The login must be allowed to write retained messages to "
                    f"{self._topics.all_orders}, as `operator` is in the shipped ACL"
                )
            self._poll(_POLL_S / 5)

    def collect_samples(self, order_id: str) -> None:
        self._client.subscribe(self._topics.all_samples(order_id), qos=0)
        self.settle()

    def follow(self, order_id: str, seconds: float, show: Callable[[Progress], object]) -> None:
        """Receive until the order has ended, or this time has passed, or Ctrl-C."""
        started = time.monotonic()
        known, quiet_at = set(self.fleet) if self.online_gateways else set(), started
        with suppress(KeyboardInterrupt):
            while True:
                progress, now = self.book.progress(order_id), time.monotonic()
                if not known.issuperset(self.fleet):
                    known, quiet_at = set(self.fleet), now + _NEWCOMERS_S
                show(progress)
                has_ended = progress.has_ended and (progress.state != "done" or now >= quiet_at)
                is_taken_up = self.online_gateways <= set(progress.gateways) and not progress.waits_for
                is_unanswered = not is_taken_up and now - started < _TAKE_UP_S
                if not is_unanswered and (has_ended or now - started >= seconds):
                    return
                self._poll(_POLL_S + len(progress.devices) / 10_000)

    def _poll(self, seconds: float) -> bool:
        """Receive for this long, and return whether any message was a retained one."""
        deadline, any_retained = time.monotonic() + seconds, False
        with suppress(queue.Empty):
            while (remaining_s := deadline - time.monotonic()) > 0:
                message = self._inbox.get(timeout=remaining_s)
                any_retained |= message.retain
                with suppress(*MALFORMED):
                    self._apply(message.topic, bytes(message.payload))
        return any_retained

    def _apply(self, topic: str, payload: bytes) -> None:
        if status := self._topics.parse_device(topic):
            self.fleet.pop(status.device, None)
            self.fleet[status.device] = read_facts(serialisation.unpack(payload))
        elif sample := read_sample(self._topics, topic, payload):
            self.samples[sample.device, sample.number] = sample
        elif not self.book.update(topic, payload) and (gateway_id := self._topics.parse_gateway_status(topic)):
            (self.online_gateways.add if payload == b"online" else self.online_gateways.discard)(gateway_id)


@contextmanager
def order_session(broker: Broker, topics: Topics) -> Iterator[OrderSession]:
    inbox = queue.SimpleQueue[MQTTMessage]()
    filters = [*OrderBook(topics).filters, topics.all_gateway_statuses, topics.all_statuses]
    with connected(broker, subscribe=filters, qos=0, on_message=inbox.put) as client:
        session = OrderSession(broker, topics, client, inbox)
        session.settle()
        yield session
