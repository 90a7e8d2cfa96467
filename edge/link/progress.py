"""What gateways publish about orders: their progress, as docs/topics.md specifies it.

Each gateway publishes an order's progress in pages, so that no message grows with the fleet. `OrderBook` joins the
pages of all gateways. Nothing here has a socket.
"""

import sys
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import orjson

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.link import serialisation
from bitfleet._edge.link.orders import Order, OrderState, read_order
from bitfleet._edge.link.serialisation import MALFORMED
from bitfleet._edge.link.topics import Topics

DeviceOutcome: TypeAlias = Literal["pending", "updated", "failed", "skipped", "needs_cable"]
OUTCOMES: tuple[DeviceOutcome, ...] = get_args(DeviceOutcome)


class DeviceProgress(NamedTuple):
    state: DeviceOutcome = "pending"
    """For every kind of order, "updated" means that the device has done what was wanted."""
    reason: str | None = None
    """What it waits for, or why it failed or was skipped."""
    done: float = 0.0
    """The share of the work that is done, from 0 to 1."""
    downlinks: int = 0
    canary: bool = False
    previous: str | None = None
    """The CRC, in hex, of the image that it ran before a rollout."""
    windows: int = 0
    """How many windows of samples have been published."""
    time: float = 0.0
    """When any other field last changed."""


class ProgressPage(NamedTuple):
    revision: int
    """The revision of the order that the gateway follows."""
    pages: int
    waits_for: str | None
    """What holds up the whole order at this gateway."""
    devices: dict[str, DeviceProgress]


def pack_page(page: ProgressPage) -> bytes:
    return orjson.dumps(page._asdict() | {"devices": {name: each._asdict() for name, each in page.devices.items()}})


def read_page(payload: bytes) -> ProgressPage:
    fields = serialisation.unpack(payload)
    devices = {sys.intern(name): _read_device(each) for name, each in fields["devices"].items()}
    return ProgressPage(int(fields["revision"]), int(fields["pages"]), _text(fields["waits_for"]), devices)


def _read_device(fields: dict[str, Any]) -> DeviceProgress:
    return DeviceProgress(
        OUTCOMES[OUTCOMES.index(fields["state"])],
        _text(fields["reason"]),
        float(fields["done"]),
        int(fields["downlinks"]),
        bool(fields["canary"]),
        _text(fields["previous"]),
        int(fields["windows"]),
        float(fields["time"]),
    )


def _text(value: object) -> str | None:
    return None if value is None else sys.intern(str(value))  # a whole fleet has only a few reasons


@dataclass(frozen=True)
class Progress:
    """An order's progress at all gateways together."""

    order: Order
    gateways: tuple[str, ...]
    """Those that follow the order's current revision."""
    waits_for: str | None
    devices: dict[str, DeviceProgress]
    replaced_by: str | None
    """The id of a later order that leaves nothing of this one."""

    @property
    def counts(self) -> dict[DeviceOutcome, int]:
        found = Counter(each.state for each in self.devices.values())
        return {outcome: found[outcome] for outcome in OUTCOMES}

    @property
    def downlinks(self) -> int:
        return sum(each.downlinks for each in self.devices.values())

    @property
    def state(
        self,
    ) -> Literal["waiting", "running", "done", "halted", "cancelled", "reversing", "reversed", "replaced"]:
        """An order that is "done" still applies to devices that appear later."""
        if self.order.state in ("halted", "cancelled"):
            return "halted" if self.order.state == "halted" else "cancelled"
        if self.replaced_by:
            return "replaced"
        is_done = self.gateways and self.devices and not self.waits_for and not self.counts["pending"]
        if self.order.state == "reversed":
            return "reversed" if is_done else "reversing"
        return "done" if is_done else "running" if self.gateways and self.devices else "waiting"

    def amended(self, state: OrderState, now: float) -> Order:
        """The order's next revision, as an operator asks for it."""
        amended = self.order.amended(state, now)
        if (later := self.replaced_by) and amended.is_active:
            raise BitfleetError(f"the order {later} has replaced {amended.id}; change that one, or give a new order")
        return amended

    @property
    def has_ended(self) -> bool:
        return self.state not in ("waiting", "running", "reversing")

    @property
    def reason(self) -> str | None:
        """Why it has stopped, or what it waits for."""
        if self.replaced_by or not self.order.is_active:
            return self.order.reason or (self.replaced_by and f"the order {self.replaced_by} has replaced it")
        if not self.gateways:
            return "no gateway has taken it up yet"
        return self.waits_for or (None if self.devices else "no device that it applies to has been heard yet")


class OrderBook:
    """The orders and their progress, as any subscriber to `filters` sees them."""

    def __init__(self, topics: Topics) -> None:
        self.orders: dict[str, Order] = {}
        self.filters = [topics.all_orders, topics.all_progress()]
        self._topics = topics
        self._pages: dict[str, dict[tuple[str, int], ProgressPage]] = {}  # by order, and then by gateway and number

    def update(self, topic: str, payload: bytes) -> str | None:
        """Apply one message, and return the id of the order that it concerns. Any other message is ignored."""
        with suppress(*MALFORMED):
            if order_id := self._topics.parse_order(topic):
                if not payload:
                    self.orders.pop(order_id, None)
                    return order_id
                order = read_order(order_id, payload)
                self.orders[order_id] = max(order, self.orders.get(order_id, order), key=lambda each: each.precedence)
                return order_id
            if place := self._topics.parse_progress(topic):
                gateway_id, order_id, number = place
                if payload:
                    self._pages.setdefault(order_id, {})[gateway_id, number] = read_page(payload)
                elif self._pages[order_id].pop((gateway_id, number)) and not self._pages[order_id]:
                    del self._pages[order_id]
                return order_id
        return None

    def find(self, order_id: str) -> Order:
        if order_id not in self.orders:
            raise BitfleetError(f"there is no order {order_id!r}; `bitfleet orders` lists those that there are")
        return self.orders[order_id]

    def newest_first(self) -> list[Order]:
        return sorted(self.orders.values(), key=lambda order: order.created, reverse=True)

    def progress(self, order_id: str) -> Progress:
        """A device that several gateways have served counts once, as it was most recently seen."""
        order, pages = self.find(order_id), self._pages.get(order_id, {})
        devices: dict[str, DeviceProgress] = {}
        for page in sorted(pages.values(), key=lambda page: -page.revision):
            for name, each in page.devices.items():
                if other := devices.get(name):
                    is_newer = page.revision >= order.revision and _recency(each) > _recency(other)
                    devices[name] = (each if is_newer else other)._replace(downlinks=each.downlinks + other.downlinks)
                else:
                    devices[name] = each
        current = {place: page for place, page in pages.items() if page.revision >= order.revision}
        gateways = sorted(
            gateway_id
            for (gateway_id, number), page in current.items()
            if number == 0 and all((gateway_id, other) in current for other in range(page.pages))
        )
        waits_for = next((text for gateway_id in gateways if (text := current[gateway_id, 0].waits_for)), None)
        replaced_by = next((other.id for other in self.orders.values() if other.replaces(order)), None)
        return Progress(order, tuple(gateways), waits_for, devices, replaced_by)


def _recency(progress: DeviceProgress) -> tuple[bool, float]:
    """Orders two gateways' views of one device. One that has seen it updated wins, whatever their clocks say."""
    return progress.state == "updated", progress.time
