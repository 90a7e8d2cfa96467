"""The batch client, held to plain paho on the same bytes. These tests fail if the internals that it uses change."""

import select
import socket
from contextlib import suppress

import numpy as np
import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from bitfleet._edge.service.batch_client import MAX_BATCH, BatchClient
from bitfleet._gateway.outputs.messages import Message

V3, V5 = MQTTProtocolVersion.MQTTv311, MQTTProtocolVersion.MQTTv5
# The lengths of these packets take one, two and three bytes, with every length around each limit.
SIZES = [0, 1, *range(105, 125), *range(16362, 16382), 200_000]
MESSAGES = [Message(f"fleet/größe/{size % 7}", bytes([size % 256]) * size, size % 2 == 1) for size in SIZES]


class Wire:
    """A connected client, and the broker's end of its socket. `heard` lists what the client's callbacks were given."""

    def __init__(self, stack, kind, protocol):
        self.client, self.heard = kind(CallbackAPIVersion.VERSION2, "c", protocol=protocol), []
        self.client.max_inflight_messages = 0
        self.client.on_messages = self.client.on_accepted = self.heard.extend
        self.client.on_refused = lambda mid, reason: self.heard.append((mid, str(reason)))
        self.client.on_publish = lambda _c, _u, mid, *_: self.heard.append(("published", mid))
        self.client.on_subscribe = lambda *_: self.heard.append("subscribed")
        with socket.create_server(("127.0.0.1", 0)) as server:
            self.client.connect(*server.getsockname())
            self.broker = stack.enter_context(server.accept()[0])
        stack.enter_context(self.client.socket())
        self.broker.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.written()

    def written(self):
        data = b""
        while self.client.want_write() or select.select([self.broker], [], [], 0.05)[0]:
            self.client.loop_write()
            with suppress(BlockingIOError):
                data += self.broker.recv(1 << 20, socket.MSG_DONTWAIT)
        return data

    def feed(self, *pieces):
        for piece in pieces:
            self.broker.sendall(piece)
            select.select([self.client.socket()], [], [], 10)
            while self.client.has_buffered_input or select.select([self.client.socket()], [], [], 0)[0]:
                self.client.read()


@pytest.mark.parametrize("protocol", [V3, V5])
def test_it_writes_the_bytes_that_paho_writes(stack, protocol):
    plain, batched = Wire(stack, Client, protocol), Wire(stack, BatchClient, protocol)
    plain.client.manual_ack_set(True)
    mids = [plain.client.publish(each.topic, each.payload, 1, each.retain).mid for each in MESSAGES]
    assert batched.client.publish_batch(MESSAGES, may_retain=True) == mids
    plain.client.publish("not/retained", b"", 1)
    batched.client.publish_batch([Message("not/retained", b"", retain=True)], may_retain=False)
    for mid in 1, 256, 65535:
        plain.client.ack(mid, 1)
    batched.client.acknowledge([1, 256, 65535])
    assert batched.written() == plain.written()


@pytest.mark.parametrize(("protocol", "property_bytes"), [(V3, 0), (V5, 0), (V5, 5), (V5, 300)])
def test_it_reads_what_paho_writes_however_the_stream_is_cut(stack, protocol, property_bytes):
    plain, batched, properties = Wire(stack, Client, protocol), Wire(stack, BatchClient, protocol), None
    if property_bytes:
        properties = Properties(PacketTypes.PUBLISH)
        properties.UserProperty = "key", "v" * property_bytes
    expected, rng, pieces = [], np.random.default_rng(0), []
    for index, (topic, payload, retain, _) in enumerate(MESSAGES):
        mid = plain.client.publish(topic, payload, qos := index % 2, retain, properties).mid
        expected.append((topic, payload, mid * qos, qos, retain, False))
    data, at = plain.written(), 0
    while at < len(data):
        size = 1 if at < 1000 else int(rng.integers(1, 9000))
        pieces.append(data[at : (at := at + size)])
    batched.feed(*pieces)
    assert [(m.topic, m.payload, m.mid, m.qos, m.retain, m.dup) for m in batched.heard] == expected


def test_each_answer_reaches_its_own_callback_and_other_packets_keep_their_place(stack):
    wire = Wire(stack, BatchClient, V5)
    assert wire.client.publish_batch([Message("t", b"")] * 3, may_retain=True) == [1, 2, 3]
    assert wire.client.publish("t", qos=1).mid == 4
    refused, accepted, no_subscriber, single = b"\x40\3\0\1\x87", b"\x40\2\0\2", b"\x40\4\0\3\x10\0", b"\x40\2\0\4"
    redelivered, subscribed = b"\x3a\7\0\1t\1\2\0!", b"\x90\4\0\5\0\1"
    wire.feed(refused + accepted + no_subscriber + single + redelivered + subscribed)
    *answers, message, last = wire.heard
    assert answers == [(1, "Not authorized"), 2, 3, ("published", 4)]
    assert (message.payload, message.mid, message.dup, last) == (b"!", 258, True, "subscribed")


def test_a_read_gives_one_batch_and_the_end_of_the_connection_loses_none_of_the_rest(stack):
    wire = Wire(stack, BatchClient, V3)
    wire.broker.sendall(b"\x30\3\0\1t" * (MAX_BATCH + 1))
    wire.broker.close()
    select.select([wire.client.socket()], [], [], 10)
    wire.client.read()
    assert (len(wire.heard), wire.client.has_buffered_input) == (MAX_BATCH, True)
    wire.client.read()
    assert len(wire.heard) == MAX_BATCH + 1
    with pytest.raises(ConnectionResetError):
        wire.client.read()


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"\x30\xff\xff\xff\xff\1", "four bytes"), (b"\x30\3\0\2t\x30\0", "shorter"), (b"\x34\5\0\1t\0\1", "QoS")],
)
def test_a_malformed_packet_is_an_error(stack, data, cause):
    with pytest.raises(ValueError, match=cause):
        Wire(stack, BatchClient, V3).feed(data)
