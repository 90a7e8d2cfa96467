"""A broker with several addresses."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from brokers import free_port, wait_until
from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from rigs import FakeSensor, wait_for_payloads

import bitfleet
from bitfleet._edge.link.broker import Broker, Login
from bitfleet._edge.link.client import connected
from bitfleet._edge.link.topics import Topics
from bitfleet._gateway.config import Config


def unused_url():
    return f"mqtt://127.0.0.1:{free_port()}"


def test_a_list_and_commas_name_the_same_nodes(tmp_path):
    (path := tmp_path / "gateway.toml").write_text('broker.url = ["mqtts://a,b@one", "mqtts://[::1]:9"]')
    broker = Config.read(path).broker.resolve(Login())
    assert broker == Broker.parse("mqtts://a,b@one, mqtts://[::1]:9", Login())
    assert broker.nodes == [Broker("one", 8883, True, Login("a,b")), Broker("::1", 9, True, Login("a,b"))]
    assert str(broker) == "mqtts://one:8883,mqtts://[::1]:9"


@pytest.mark.parametrize(
    ("urls", "cause"),
    [
        ("mqtts://one,mqtt://two", "all be mqtts://"),
        ("mqtt://a@one,mqtt://b@two", "the same user"),
        ("mqtt://one,mqtt://a:secret@two", "list of processes"),
        ("mqtt://one,two", "commas between several"),
        ("mqtt://one:1,two:2", "commas between several"),
        ([], "must be mqtt://"),
    ],
)
def test_a_doubtful_list_is_refused(urls, cause):
    with pytest.raises(bitfleet.BitfleetError, match=cause) as raised:
        Broker.parse(urls, Login())
    assert "secret" not in str(raised.value)


def test_the_services_and_a_command_move_on_when_a_node_fails(new_broker, serve, stack, tmp_path):
    nodes = [new_broker().start(), new_broker().start()]
    urls, sensor, heard = ",".join([unused_url(), nodes[0].url, unused_url(), nodes[1].url]), FakeSensor(), []
    gateway = stack.enter_context(serve(urls))
    console = stack.enter_context(bitfleet.console(store=tmp_path / "s", listen="127.0.0.1:0", broker=urls).running())
    client = stack.enter_context(connected(Broker.parse(urls), subscribe=["bitfleet/#"], on_message=heard.append))
    client.reconnect_delay_set(0.05, 0.05)
    for seq, node in enumerate(nodes):
        log = node.folder / "mosquitto.log"
        wait_until(lambda: log.read_text().count("New client connected") == 4)  # noqa: B023
        wait_until(lambda: gateway.online.is_set() and console.online.is_set() and client.is_connected())
        client.publish("bitfleet/d/up", sensor.frame(), 1)
        wait_for_payloads(heard, "class", seq=seq)
        assert not gateway.gauges().problems
        node.stop()


def test_a_command_names_every_node_that_it_could_not_reach():
    urls = unused_url(), unused_url()
    with pytest.raises(bitfleet.BitfleetError, match=".*".join(urls)), bitfleet.watch(",".join(urls)):
        pass


def test_a_login_does_not_follow_a_referral(broker, serve, stack):
    listed, unlisted = (stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2))
    listed.settimeout(30)

    def refer():
        properties = Properties(PacketTypes.CONNACK)
        properties.ServerReference = f"127.0.0.1:{unlisted.getsockname()[1]}"
        use_another_server = b"\x00\x9c" + properties.pack()
        with listed, listed.accept()[0] as connection:
            connection.recv(1000)
            connection.sendall(bytes([0x20, len(use_another_server)]) + use_another_server)

    urls = f"mqtt://gateway@127.0.0.1:{listed.getsockname()[1]},{broker.url}"
    referral = stack.enter_context(ThreadPoolExecutor()).submit(refer)
    with serve(urls):
        referral.result()
    unlisted.setblocking(False)
    with pytest.raises(BlockingIOError):
        unlisted.accept()


@given(st.text(" .*>%2E0/aé", min_size=1))
def test_on_a_cluster_any_name_is_a_level_that_every_broker_carries_and_every_reader_understands(name):
    topics = Config.read(broker="mqtt://one,mqtt://two", gateway_id="g").topics
    assert not set(" .*>") & set(topic := topics.event(name, name, name))
    assert Topics().parse_device(topic) == (name, "event", name)
    assert topics.parse_sender(topics.up(name)) == name


def test_with_one_address_names_are_escaped_as_before():
    topics = Config.read(gateway_id="pi.local").topics
    assert topics.event("a.b", "m", "at rest") == "bitfleet/a.b/event/m/at rest"
    assert topics.parse_sender("bitfleet/a%20b/up") == "a%20b"


def test_on_a_cluster_a_subscription_that_is_refused_after_the_start_is_asked_for_again(stack, monkeypatch, caplog):
    monkeypatch.setattr("bitfleet._edge.link.client._RESUBSCRIBE_S", 0.01)
    node = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    node.settimeout(30)

    def refuse_twice():
        with node.accept()[0] as connection:
            connection.settimeout(30)
            connection.recv(1000)
            connection.sendall(b"\x20\x02\x00\x00")
            for answer in b"\x80", b"\x80", b"\x01":
                request = connection.recv(1000)
                assert b"bitfleet/d/down" in request
                connection.sendall(b"\x90\x03" + request[2:4] + answer)

    refusals = stack.enter_context(ThreadPoolExecutor()).submit(refuse_twice)
    with bitfleet.mqtt_carrier(f"mqtt://127.0.0.1:{node.getsockname()[1]},{unused_url()}") as transport:
        transport.listen({"d": print})
        refusals.result()
    assert caplog.text.count("refused a subscription to bitfleet/d/down") == 1


def test_on_a_cluster_a_gateway_repeats_that_it_is_online(broker, serve, published, monkeypatch):
    monkeypatch.setattr("bitfleet._gateway.outputs.publisher._REPEAT_ONLINE_S", (0.1, 0.2))
    with serve(f"{broker.url},{unused_url()}"):
        wait_until(lambda: sum(message.payload == b"online" for message in published) == 3)


def test_on_a_cluster_only_a_frame_that_has_waited_has_an_uncertain_time(broker, serve, published):
    urls, sensor = f"{broker.url},{unused_url()}", FakeSensor()
    with serve(urls):
        broker.publish("bitfleet/d/up", sensor.frame())
        wait_for_payloads(published, "class", seq=0, time_uncertain=False)
    broker.publish("bitfleet/d/up", sensor.frame())
    with serve(urls) as gateway:
        wait_for_payloads(published, "class", seq=1, time_uncertain=True)
        broker.publish("bitfleet/d/up", sensor.frame())
        wait_for_payloads(published, "class", seq=2, time_uncertain=False)
        assert not gateway.event_log.incidents["skipped"]
