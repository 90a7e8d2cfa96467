import base64
import json
import math
import time
from datetime import UTC, datetime

import pytest
from brokers import wait_until
from hypothesis import given
from hypothesis import strategies as st
from rigs import FakeSensor, wait_for_payloads

import bitfleet
from bitfleet._edge.errors import FrameError
from bitfleet._gateway.config import LoRaWANSettings
from bitfleet._gateway.inputs.lorawan import NetworkServer
from bitfleet._gateway.traffic import SkippedError

CHIRPSTACK_TOPIC = "application/1/device/70b3d57ed0000002/event/up"
NOW = 1714979289.25


def timestamp(seconds):
    """A time as both servers write it, with nanoseconds."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f000Z")


def things_stack(frame, **overrides):
    uplink = {
        "f_port": 2,
        "frm_payload": base64.b64encode(frame).decode(),
        "received_at": timestamp(NOW),
        "rx_metadata": [
            {"gateway_ids": {"gateway_id": "far"}, "rssi": -118, "snr": -9},
            {"rssi": -71, "snr": 8.25},
            {},
        ],
        "settings": {"data_rate": {"lora": {"bandwidth": 125000, "spreading_factor": 9}}, "frequency": "868100000"},
    }
    return {
        "end_device_ids": {"device_id": "pump", "dev_eui": "70B3D57ED0000001"},
        "uplink_message": uplink | overrides,
    }


def chirpstack(frame, **overrides):
    return {
        "time": timestamp(NOW),
        "deviceInfo": {"devEui": "70b3d57ed0000002", "deviceName": "any"},
        "fPort": 2,
        "data": base64.b64encode(frame).decode(),
        "rxInfo": [{"gatewayId": "0102", "rssi": -90}],
        "txInfo": {"frequency": 868100000, "modulation": {"lora": {"spreadingFactor": 12}}},
    } | overrides


def read(server, message, max_wait_s=0):
    return NetworkServer(LoRaWANSettings(server, topic="#"), lambda *_: None).uplink(
        "up", json.dumps(message).encode(), NOW, max_wait_s
    )


def test_both_servers_are_served_from_two_brokers_even_after_restarts(broker, new_broker, serve):
    remote, sensor = new_broker().start(), FakeSensor()
    toml = f"""
        [[lorawan]]
        server = "the-things-stack"
        f_port = 2
        broker.url = "{remote.url}"
        [[lorawan]]
        server = "chirpstack"
        names = {{ 70-B3-D5-7E-D0-00-00-02 = "well" }}
    """
    with serve(broker, toml) as gateway:
        for restarts in range(2):
            wait_until(lambda: gateway.online.is_set() and not gateway.gauges().problems)
            with broker.listen("bitfleet/#") as published:
                frame, sent = sensor.frame("run", age_ms=1000), int(time.time()) - 2
                uplinks = things_stack(b"not ours", f_port=3), things_stack(frame, received_at=timestamp(sent))
                remote.publish("v3/app@ttn/devices/pump/up", *map(json.dumps, uplinks), qos=0)
                message = chirpstack(frame, rxInfo=[{"nsTime": timestamp(sent)}])
                broker.publish(CHIRPSTACK_TOPIC, json.dumps(message))
                results = wait_for_payloads(
                    published, "class", 2, label="run", time=sent - 1, time_uncertain=False, seq=restarts
                )
                assert {result["device"] for result in results} == {"pump", "well"}
                link = {"via": "the-things-stack", "rssi": -71, "snr": 8.25, "spreading_factor": 9}
                assert wait_for_payloads(published, "status", device="pump", status="online", link=link)
            remote.stop()
            broker.stop()
            wait_until(lambda: len(gateway.gauges().problems) >= 2 and not gateway.online.is_set())
            remote.start()
            broker.start()
        assert gateway.event_log.incidents["skipped"] == 2


def test_battery_levels_reach_the_status_from_both_servers_and_survive_a_restart(broker, serve, stack):
    published = stack.enter_context(broker.listen("bitfleet/#"))
    toml, sensor = '[[lorawan]]\nserver = "the-things-stack"\n[[lorawan]]\nserver = "chirpstack"', FakeSensor()
    eui, status_topic = "70b3d57ed0000002", CHIRPSTACK_TOPIC.replace("/up", "/status")

    def report(**fields):
        broker.publish(status_topic, json.dumps({"deviceInfo": {"devEui": eui}} | fields))

    with serve(broker, toml) as gateway:
        wait_until(lambda: broker.publish(status_topic, "{") or gateway.event_log.incidents["bad_frame"])
        report(batteryLevel=88.58268)
        broker.publish(CHIRPSTACK_TOPIC, json.dumps(chirpstack(sensor.frame())))
        message = things_stack(sensor.frame(), last_battery_percentage={"f_cnt": 3, "value": 52.569168})
        broker.publish("v3/app/devices/pump/up", json.dumps(message))
        wait_for_payloads(published, "status", device="pump", battery=52.6)
        wait_for_payloads(published, "status", device=eui, battery=88.6)
    with serve(broker, toml):
        report()
        wait_for_payloads(published, "status", device=eui, battery=0)
        published.clear()
        report(externalPowerSource=True)
        assert "battery" not in wait_for_payloads(published, "status", device=eui)[0]
        broker.publish("v3/app/devices/pump/up", json.dumps(things_stack(sensor.frame(heartbeat_s=60))))
        wait_for_payloads(published, "status", device="pump", heartbeat_s=60, battery=52.6)


def test_qos_0_uplinks_are_spooled_while_the_results_broker_is_down(new_broker, serve, monkeypatch):
    monkeypatch.setenv("BITFLEET_USERNAME", "ours")
    broker, remote = new_broker(), new_broker().start()
    with serve(
        broker, f'[[lorawan]]\nserver = "the-things-stack"\nbroker.url = "{remote.url}"', online=False
    ) as gateway:
        wait_until(lambda: remote.url not in str(gateway.gauges().problems))
        message = things_stack(FakeSensor().frame("fall", "fall"), received_at=timestamp(sent := int(time.time())))
        remote.publish("v3/app/devices/pump/up", json.dumps(message), qos=0)
        wait_until(lambda: gateway.gauges().spool_frames == 1)
        with broker.start().listen("#") as published:
            assert wait_for_payloads(published, "state", label="fall", since=sent)
    assert "'ours'" in (broker.folder / "mosquitto.log").read_text()
    assert "'ours'" not in (remote.folder / "mosquitto.log").read_text()


def test_fields_that_the_server_leaves_out_are_zero_or_empty():
    bare = {"deviceInfo": {"devEui": "70b3d57ed0000002"}}
    uplink = read("chirpstack", bare | {"data": "AQI="})
    assert (uplink.device, uplink.payload, uplink.time, uplink.time_uncertain) == (
        "70b3d57ed0000002",
        b"\1\2",
        NOW,
        True,
    )
    for server, empty in ("chirpstack", bare), ("the-things-stack", {"end_device_ids": {}, "uplink_message": {}}):
        with pytest.raises(SkippedError, match="no payload"):
            read(server, empty)


json_values = st.recursive(
    st.none() | st.floats() | st.integers() | st.text(max_size=4) | st.just("\ud800"),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["rssi", "snr", "devEui", "modulation"]), inner)
    ),
    max_leaves=4,
)


@given(st.sampled_from(list(chirpstack(b""))), json_values)
def test_any_json_gives_a_valid_uplink_or_a_frame_error(key, value):
    try:
        uplink = read("chirpstack", chirpstack(b"ab") | {key: value})
    except FrameError:
        return
    assert json.dumps([uplink.device, uplink.time, *uplink.link], allow_nan=False, ensure_ascii=False).encode()


YEAR_1, YEAR_1980, YEAR_2099 = "0001-01-01T00:00:00Z", "1980-02-01T00:00:00+00:00", "2099-01-01T00:00:00+00:00"


@pytest.mark.parametrize(
    ("radio", "server", "max_wait_s", "age_s", "uncertain"),
    [
        *((wrong, None, wait_s, 0, True) for wrong in (YEAR_1, YEAR_1980, YEAR_2099) for wait_s in (0, math.inf)),
        *((timestamp(NOW), wrong, math.inf, 0, True) for wrong in (YEAR_1980, YEAR_2099)),
        (YEAR_1980, timestamp(NOW - 2), 0, 2, False),
        (timestamp(NOW - 2), None, 0, 2, False),
        (timestamp(NOW - 3600), None, 0, 0, True),
        (timestamp(NOW - 3600), None, math.inf, 3600, True),
        (YEAR_1980, timestamp(NOW - 3600), 0, 3600, True),
        (YEAR_1980, timestamp(NOW - 3600), math.inf, 3600, False),
    ],
)
def test_a_timestamp_is_certain_only_if_it_agrees_with_the_arrival(radio, server, max_wait_s, age_s, uncertain):
    messages = {"chirpstack": chirpstack(b"ab", time=radio, rxInfo=[{}, {"nsTime": server} if server else {}])}
    if server:
        messages["the-things-stack"] = things_stack(b"ab", received_at=server)
    for name, message in messages.items():
        uplink = read(name, message, max_wait_s)
        assert (NOW - uplink.time, uplink.time_uncertain) == (age_s, uncertain)


def test_a_backlog_keeps_the_servers_times_and_a_late_timestamp_after_it_is_uncertain(broker, serve, published):
    toml, sensor, now = '[[lorawan]]\nserver = "chirpstack"', FakeSensor(), int(time.time())

    def send(age_s):
        message = chirpstack(sensor.frame(), rxInfo=[{"nsTime": timestamp(now - age_s)}])
        broker.publish(CHIRPSTACK_TOPIC, json.dumps(message))

    with serve(broker, toml):
        pass
    send(3600)
    with serve(broker, toml):
        send(0)
        send(3600)
        results = wait_for_payloads(published, "class", 3)
    assert [(now - result["time"], result["time_uncertain"]) for result in results] == [
        (3600, False),
        (0, False),
        (3600, True),
    ]


def test_an_input_that_has_never_delivered_fails_the_health_check(broker, serve, published, monkeypatch):
    monkeypatch.setattr("bitfleet._gateway.inputs.lorawan_subscription._SILENT_AFTER_S", 0)
    with serve(broker, toml := '[[lorawan]]\nserver = "chirpstack"') as gateway:
        wait_until(lambda: "has never delivered an uplink on application/+" in str(gateway.gauges().problems))
        broker.publish(CHIRPSTACK_TOPIC, json.dumps(chirpstack(FakeSensor().frame())))
        wait_for_payloads(published, "status")
        assert not gateway.gauges().problems
    with serve(broker, toml) as gateway:
        time.sleep(0.2)
        assert not gateway.gauges().problems


def test_record_gets_a_lorawan_fleets_frames_with_the_default_settings(broker, serve, tmp_path):
    message = json.dumps(chirpstack(FakeSensor().frame(), time=timestamp(time.time())))
    with serve(broker, '[[lorawan]]\nserver = "chirpstack"'):
        recorded = bitfleet.record(
            tmp_path / "herd.bfr",
            broker=broker.url,
            frames=1,
            seconds=60,
            progress=lambda _: broker.publish(CHIRPSTACK_TOPIC, message),
        )
    assert recorded.devices == ("70b3d57ed0000002",)
