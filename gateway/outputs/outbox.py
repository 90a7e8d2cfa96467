"""The queue of messages for the broker, and the deliveries that wait for their acknowledgements.

A delivery is confirmed once the broker has acknowledged all of its messages, and never before an earlier delivery.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import repeat

from bitfleet._gateway.outputs.messages import Message
from bitfleet._gateway.traffic import Delivery, Uplink

# Added for each message, so that a limit on `size` also limits their number.
_MESSAGE_OVERHEAD_BYTES = 2048


@dataclass(slots=True)
class _PendingDelivery:
    delivery: Delivery
    unacknowledged: int
    size: int


class Outbox:
    def __init__(self) -> None:
        self.size = 0  # an estimate of the bytes held
        self.in_flight: dict[int, tuple[Message, _PendingDelivery]] = {}  # by packet id
        self._queued: deque[tuple[Message, _PendingDelivery]] = deque()
        self._pending: deque[_PendingDelivery] = deque()

    def __len__(self) -> int:
        return len(self._queued) + len(self.in_flight)

    @property
    def has_queued(self) -> bool:
        """Whether any message has yet to be sent."""
        return bool(self._queued)

    def add(self, messages: list[Message], delivery: Delivery | None = None) -> None:
        """Queue messages, with the delivery that caused them if there is one."""
        delivery = delivery or Delivery([])
        payloads = [message.payload for message in messages] + [uplink.payload for uplink in delivery.uplinks]
        size = _MESSAGE_OVERHEAD_BYTES * len(messages) + sum(map(len, payloads))
        pending = _PendingDelivery(delivery, len(messages), size)
        self.size += size
        self._pending.append(pending)
        self._queued.extend(zip(messages, repeat(pending)))

    def send(self, publish: Callable[[list[Message]], list[int]], max_in_flight: int) -> None:
        """Publish in order until `max_in_flight` messages are unacknowledged. `publish` returns the packet ids."""
        if (count := min(len(self._queued), max_in_flight - len(self.in_flight))) > 0:
            entries = [self._queued.popleft() for _ in range(count)]
            self.in_flight.update(zip(publish([message for message, _ in entries]), entries, strict=True))

    def acknowledge(self, packet_ids: list[int]) -> list[Message]:
        """Record the broker's answers, and return the messages that they are for."""
        messages = []
        for packet_id in packet_ids:
            if entry := self.in_flight.pop(packet_id, None):
                message, pending = entry
                pending.unacknowledged -= 1
                messages.append(message)
        return messages

    def completed(self) -> Iterator[Callable[[], None]]:
        """Remove deliveries up to the first that has an unacknowledged message, and yield their `confirm`."""
        while self._pending and not self._pending[0].unacknowledged:
            pending = self._pending.popleft()
            self.size -= pending.size
            if pending.delivery.confirm:
                yield pending.delivery.confirm

    def requeue_in_flight(self) -> None:
        """After a lost connection, put the unacknowledged messages back at the front of the queue."""
        self._queued.extendleft(reversed(self.in_flight.values()))
        self.in_flight.clear()

    def volatile_uplinks(self) -> list[Uplink]:
        """The unconfirmed uplinks that exist only in this process's memory."""
        return [uplink for pending in self._pending for uplink in pending.delivery.uplinks if not uplink.durable]
