"""A paho client on its own thread, for the commands and emulated devices. Services use `service/connection.py`."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import cycle
from typing import TYPE_CHECKING

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.link.broker import KEEPALIVE_S, Broker

if TYPE_CHECKING:
    from paho.mqtt.client import Client, MQTTMessage
    from paho.mqtt.reasoncodes import ReasonCode

_REPLY_TIMEOUT_S = 20
_RESUBSCRIBE_S = 5
_SHORT_LIVED_S = 10  # a client that was evicted reconnects sooner than this, and evicts the other in turn


class _EvictionWarning:
    """Warns when the broker closes two connections in a row soon after accepting them."""

    def __init__(self, broker: Broker) -> None:
        self._broker, self._short_lived = broker, 0
        self._accepted_at: float | None = None

    def accepted(self) -> None:
        self._accepted_at = time.monotonic()

    def closed(self) -> None:
        if self._accepted_at is not None:
            self._short_lived = self._short_lived + 1 if time.monotonic() - self._accepted_at < _SHORT_LIVED_S else 0
            self._accepted_at = None
            if self._short_lived == 2:
                logging.getLogger("bitfleet").warning(
                    f"{self._broker} keeps closing the connection, so messages are being lost. A listener with "
                    "use_username_as_clientid allows one connection for each login; use another listener or login"
                )


@contextmanager
def connected(
    broker: Broker,
    *,
    client_id: str = "",
    subscribe: Sequence[str] = (),
    qos: int = 1,
    on_message: Callable[["MQTTMessage"], None] | None = None,
) -> Iterator["Client"]:
    """A client on its own thread, connected and subscribed. After an outage it reconnects and resubscribes.

    `on_message` runs on that thread and must not raise: a queue's `put` is the usual choice. A program that only
    looks on should give `qos=0`, since NATS refuses other subscriptions at random while one of its nodes is down.
    """
    nodes, failures = broker.nodes, []
    with ExitStack() as stack:
        for first in range(len(nodes)):
            try:
                client = stack.enter_context(
                    _connected(nodes[first:] + nodes[:first], client_id, subscribe, qos, on_message)
                )
                break
            except BitfleetError as error:
                failures.append(str(error))
        else:
            raise BitfleetError("; ".join(failures))
        yield client


@contextmanager
def _connected(
    nodes: list[Broker],
    client_id: str,
    subscribe: Sequence[str],
    qos: int,
    on_message: Callable[["MQTTMessage"], None] | None,
) -> Iterator["Client"]:
    """A client of the first node. Once that has accepted it, each failure moves it to the next."""
    broker = next(turns := cycle(nodes))
    has_started = was_refused = False
    failures: queue.SimpleQueue[str | None] = queue.SimpleQueue()  # None reports success
    evictions = _EvictionWarning(broker)

    def report(request: str, reason: "ReasonCode") -> None:
        failures.put(f"refused {request}: {reason}" if reason.is_failure else None)

    def move_on(client: "Client", _userdata: object = None) -> None:
        if has_started:
            node = next(turns)
            client.connect_async(node.host, node.port, KEEPALIVE_S)

    def on_connect(
        client: "Client", _userdata: object, _flags: object, reason: "ReasonCode", _properties: object
    ) -> None:
        if not reason.is_failure:
            evictions.accepted()
        if subscribe and not reason.is_failure:
            client.subscribe([(topic, qos) for topic in subscribe])
        else:
            report("the connection", reason)

    def on_subscribe(client: "Client", _userdata: object, _mid: int, reasons: list["ReasonCode"], _: object) -> None:
        nonlocal was_refused
        reason = max(reasons)
        if not has_started:
            report("a subscription", reason)
        elif reason.is_failure:
            if not was_refused:
                logging.getLogger("bitfleet").warning(f"the broker refused a subscription to {', '.join(subscribe)}")
            if len(nodes) > 1:  # NATS refuses one while it lacks a leader
                retry = threading.Timer(_RESUBSCRIBE_S, client.subscribe, [[(topic, qos) for topic in subscribe]])
                retry.daemon = True
                retry.start()
        was_refused = reason.is_failure

    def on_disconnect(
        client: "Client", _userdata: object, _flags: object, reason: "ReasonCode", _properties: object
    ) -> None:
        needs = "a client certificate (BITFLEET_CERT_FILE, BITFLEET_KEY_FILE)" if broker.tls else "TLS (mqtts://)"
        failures.put(f"closed the connection without an answer; it may need {needs}")
        if reason.is_failure and len(nodes) > 1:
            move_on(client)
        elif reason.is_failure:
            evictions.closed()

    client = broker.client(client_id)
    client.on_connect, client.on_disconnect, client.on_connect_fail = on_connect, on_disconnect, move_on
    client.on_subscribe = on_subscribe
    if on_message:
        client.on_message = lambda _c, _u, message: on_message(message)
    client.reconnect_delay_set(1, 5)
    try:
        client.connect(broker.host, broker.port, KEEPALIVE_S)
    except OSError as error:
        raise BitfleetError(f"cannot reach the broker at {broker}: {error}") from None
    client.loop_start()
    try:
        try:
            failure = failures.get(timeout=_REPLY_TIMEOUT_S)
        except queue.Empty:
            failure = f"gave no MQTT answer in {_REPLY_TIMEOUT_S} s"
        if failure:
            raise BitfleetError(f"{broker} {failure}")
        has_started = True
        yield client
    finally:
        client.disconnect()
        client.loop_stop()
