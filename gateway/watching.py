"""Connects a `FleetView` to a broker, for `watch` and `purge`."""

import queue
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from paho.mqtt.client import Client, MQTTMessage

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.link.broker import Broker
from bitfleet._edge.link.client import connected
from bitfleet._edge.link.topics import Topics
from bitfleet._gateway.view import FleetChange, FleetView

_MAX_QUEUED_MESSAGES = 100_000
_SETTLE_S = 1.0  # the retained messages are taken to be complete once no new device has appeared for this long
_PURGE_TIMEOUT_S = 10
_PURGE_DEVICES_PER_S = 200  # the timeout grows with the number of devices at this rate


class FleetWatcher:
    """A view of the fleet that `poll` keeps up to date."""

    def __init__(self, view: FleetView, client: Client, inbox: "queue.Queue[MQTTMessage]") -> None:
        self.view, self.client, self._inbox = view, client, inbox

    def poll(self, seconds: float) -> list[FleetChange]:
        """Receive messages for this long, and return what changed."""
        changes, deadline = [], time.monotonic() + seconds
        with suppress(queue.Empty):
            while (remaining_s := deadline - time.monotonic()) > 0:
                message = self._inbox.get(timeout=remaining_s)
                changes += self.view.update(message.topic, bytes(message.payload))
        return changes


@contextmanager
def watching(broker: Broker, topics: Topics, pattern: str = "*") -> Iterator[FleetWatcher]:
    view, inbox = FleetView(topics, pattern), queue.Queue[MQTTMessage](_MAX_QUEUED_MESSAGES)

    def enqueue(message: MQTTMessage) -> None:
        with suppress(queue.Full):  # a watcher that is never polled must not grow without bound
            inbox.put_nowait(message)

    with connected(broker, subscribe=view.filters, qos=0, on_message=enqueue) as client:
        yield FleetWatcher(view, client, inbox)


def purge(broker: Broker, topics: Topics, pattern: str) -> list[str]:
    """Ask the gateways to forget the offline devices that match a pattern, and return those devices' names."""
    with watching(broker, topics, pattern) as watcher:
        view, device_count = watcher.view, -1
        while device_count < len(view.devices):
            device_count = len(view.devices)
            watcher.poll(_SETTLE_S)
        owners = {name: device.gateway or "" for name, device in view.devices.items() if device.status == "offline"}
        if offline := sorted({owner for owner in owners.values() if view.gateways.get(owner) != "online"}):
            raise BitfleetError(
                f"the gateway {offline[0]!r} is offline; start it, since only it can forget its devices"
            )
        for name, owner in owners.items():
            watcher.client.publish(topics.gateway_forget(owner), name.encode(), qos=1)
        deadline = time.monotonic() + _PURGE_TIMEOUT_S + len(owners) / _PURGE_DEVICES_PER_S
        while any(name in view.devices and view.devices[name].status == "offline" for name in owners):
            if time.monotonic() > deadline:
                raise BitfleetError(
                    f"the gateway did not answer; is this login allowed to publish under {topics.gateways}?"
                )
            watcher.poll(0.1)
        return sorted(name for name in owners if name not in view.devices)
