"""The orders at the broker, whoever gave them, and those that the console is giving. It has no socket.

Nothing here is stored, since the broker retains it all. Callers hold `Writes.lock`, except for `give`.
"""

import math
import threading
from collections.abc import Mapping
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from bitfleet._console.fleet import NotFoundError
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.link.orders import Order, pack_order
from bitfleet._edge.link.progress import OrderBook, Progress
from bitfleet._edge.link.topics import Topics

_ANSWER_S = 5
_SETTLED_S = 60  # by this long after it has connected, the console has been sent all that the broker retains


class BrokerError(BitfleetError):
    """The broker has not taken an order."""


class Placed(NamedTuple):
    """An order, and the key of its prefix in `Config.topics`. Its pattern and progress name devices without it."""

    qualifier: str
    order: Order


@dataclass(eq=False)
class Outgoing:
    """An order on its way to the broker. `error` becomes None once the broker is known to have it."""

    topic: str
    payload: bytes
    is_sent: bool = False
    error: Future[str | None] = field(default_factory=Future)

    def settle(self, error: str | None) -> None:
        """The first outcome holds."""
        with suppress(InvalidStateError):
            self.error.set_result(error)

    def refuse(self, how: str) -> None:
        self.settle(
            f"the broker {how}. Its ACL must let the console's login write {self.topic.rpartition('/')[0]}/+, "
            "as deploy/mosquitto/bitfleet.acl does"
        )


class OrderDesk:
    def __init__(self, prefixes: Mapping[str, Topics], lock: threading.RLock) -> None:
        self._prefixes, self._lock = prefixes, lock
        self._books = {qualifier: OrderBook(topics) for qualifier, topics in prefixes.items()}
        self.filters = [each for book in self._books.values() for each in book.filters]
        self.outbox: list[Outgoing] = []
        self.revision = 0  # rises with each change, as `Writes.revision` does
        self.connected_at = math.inf  # the time since which the console has been subscribed

    def receive(self, topic: str, payload: bytes) -> None:
        self.revision += any(book.update(topic, payload) for book in self._books.values())
        for outgoing in self.outbox:
            if (outgoing.topic, outgoing.payload) == (topic, payload):
                outgoing.settle(None)

    def newest_first(self) -> list[Placed]:
        placed = [Placed(key, order) for key, book in self._books.items() for order in book.orders.values()]
        return sorted(placed, key=lambda each: each.order.created, reverse=True)

    def find(self, order_id: str) -> Placed:
        for qualifier, book in self._books.items():
            if order_id in book.orders:
                return Placed(qualifier, book.orders[order_id])
        raise NotFoundError(f"there is no order {order_id}; one that has finished is removed after a week")

    def progress(self, placed: Placed) -> Progress:
        return self._books[placed.qualifier].progress(placed.order.id)

    def qualifier_of(self, name: str) -> str:
        """That of the prefix which a device's name, or a pattern, lies under."""
        return max((qualifier for qualifier in self._books if name.startswith(qualifier)), key=len)

    def halted(self) -> dict[str, str | None]:
        """Each rollout by its id, with what to tell if it has stopped by itself."""
        return {
            order.id: f"The rollout of {rollout.model} {rollout.version} has stopped: {order.reason}"
            if order.state == "halted"
            else None
            for book in self._books.values()
            for order in book.orders.values()
            if (rollout := order.rollout)
        }

    def is_settled(self, now: float) -> bool:
        """Whether an order that is not here has been removed, and is not just yet to arrive."""
        return now - self.connected_at >= _SETTLED_S

    def give(self, placed: Placed) -> None:
        """Publish an order, and return once the broker has it. Under MQTT 3.1.1, a refusal shows only as silence."""
        outgoing = Outgoing(self._prefixes[placed.qualifier].order(placed.order.id), pack_order(placed.order))
        with self._lock:
            self.outbox.append(outgoing)
        wait([outgoing.error], _ANSWER_S)
        with self._lock:
            self.outbox.remove(outgoing)
            outgoing.refuse(f"has not passed the order on in {_ANSWER_S} s")
            if error := outgoing.error.result():
                raise BrokerError(error)
            self.receive(outgoing.topic, outgoing.payload)  # the broker's copy may be behind a backlog
