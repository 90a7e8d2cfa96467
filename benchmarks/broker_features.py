"""Finds what a cluster does with the parts of MQTT that the gateway and the console rely on."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.link.client import connected

_SETTLE_S, _RECOVERY_S = 1.5, 40
_CHARACTERS = " .*>$%é"


@contextmanager
def client_of(node, client_id="", will=None, **options):
    """Yields a client that never reconnects, and the list of its messages."""
    client, messages = Client(CallbackAPIVersion.VERSION2, client_id, reconnect_on_failure=False, **options), []
    node.configure(client)
    client.on_message = lambda _client, _userdata, message: messages.append(message)
    if will:
        client.will_set(will, b"offline", 1)
    client.connect(node.host, node.port)
    client.loop_start()
    time.sleep(_SETTLE_S / 3)
    try:
        yield client, messages
    finally:
        client.disconnect()
        client.loop_stop()


def heard(node, topic_filter, action=lambda: None):
    """The topics that a new subscriber receives, while an action runs."""
    messages = []
    with suppress(BitfleetError), connected(node, subscribe=[topic_filter], on_message=messages.append):
        action()
        time.sleep(_SETTLE_S)
    return [message.topic for message in messages]


def publish(node, topic, count=1, *, retain=False):
    with client_of(node) as (client, _):
        [client.publish(topic, b"%d" % number, 1, retain) for number in range(count)][-1].wait_for_publish(_SETTLE_S)


def features(cluster) -> Iterator[tuple[str, object]]:
    """Each feature with its outcome. This kills the first node."""
    first, second, third = cluster.address().nodes
    with client_of(first, protocol=MQTTProtocolVersion.MQTTv5) as (client, _):
        yield "MQTT 5", client.is_connected()

    def is_carried(character):
        topic = f"bitfleet/a{character}b/name"
        return heard(second, "bitfleet/+/name", lambda: publish(first, topic)) == [topic]

    yield "Characters that a level cannot hold", [each for each in _CHARACTERS if not is_carried(each)]
    yield "Shared subscriptions", bool(heard(second, "$share/g/bitfleet/s", lambda: publish(first, "bitfleet/s")))
    publish(first, "bitfleet/d/kept", retain=True)
    yield "Retained, on the same node", bool(heard(first, "bitfleet/d/kept"))
    yield "Retained, through a wildcard", bool(heard(first, "bitfleet/+/kept"))
    yield "Retained, on another node", bool(heard(second, "bitfleet/d/kept"))
    with client_of(first, will="bitfleet/d/will") as (client, _):
        yield (
            "A will, when its client dies",
            bool(heard(second, "bitfleet/d/will", lambda: client.socket().shutdown(2))),
        )

    with client_of(first, "lasting", clean_session=False) as (client, _):
        client.subscribe("bitfleet/+/queued", 1)
        time.sleep(2 * _SETTLE_S)
    publish(first, "bitfleet/d/queued", 100)
    with ExitStack() as stack:
        wills = []
        stack.enter_context(connected(third, subscribe=["bitfleet/d/will"], on_message=wills.append))
        stack.enter_context(client_of(first, will="bitfleet/d/will"))
        cluster.kill(0)
        time.sleep(_RECOVERY_S)
        yield "A will, when its node dies", bool(wills)
        with client_of(second, "lasting", clean_session=False) as (_, messages):
            time.sleep(2 * _SETTLE_S)
            queued = {message.payload for message in messages}
    yield "Of 100 messages queued in a session on that node, delivered on another", len(queued)
    # A cluster that lacks a node may be slow to take a subscription, or refuse it at first.
    yield "Retained, after its node has died", any(heard(second, "bitfleet/d/kept") for _ in range(5))
