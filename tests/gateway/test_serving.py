"""The service on a real broker, while all is well."""

import json
import time
import urllib.error
import urllib.request
from dataclasses import replace
from types import SimpleNamespace

import pytest
from brokers import free_port, wait_until
from prometheus_client.parser import text_string_to_metric_families
from rich.console import Console
from rigs import MODEL, OTHER_MODEL, FakeSensor, payloads, wait_for_payloads

import bitfleet
from bitfleet._edge import blob
from bitfleet._edge.errors import BitfleetError
from bitfleet.cli.watch_table import watch_table

RENAMED = replace(MODEL, classes=("IDLE", "WALK", "RUN", 'F"A\nLL'))


def fetch(port, path):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://127.0.0.1:{port}{path}"
        ) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
@pytest.mark.parametrize("qos", [0, 1])
def test_frames_are_published_on_every_topic_and_nothing_is_written_to_disk(
    broker, serve, published, tmp_path, protocol, qos
):
    with serve(broker, f'[broker]\nprotocol = "{protocol}"', prefix="site/7") as gateway:
        broker.publish(
            "site/7/a/up", b"", b"garbage", bytes(300_000), *FakeSensor().frames("run", "run", "run"), qos=qos
        )
        results = wait_for_payloads(published, "class", 3)
        assert gateway.event_log.incidents == {"bad_frame": 3}
    assert [(result["seq"], result["label"], result["time_uncertain"]) for result in results] == [
        (n, "run", False) for n in range(3)
    ]
    with broker.listen("site/7/a/#", "site/7/_gateway/g/status") as retained:
        wait_until(lambda: len(retained) == 3)
    assert [message.payload for message in published if message.topic == "site/7/_gateway/g/status"] == [
        b"online",
        b"offline",
    ]
    assert (payloads(retained, "state")[0]["label"], payloads(retained, "status")[0]["frames"]) == ("run", 3)
    assert "site/7/a/event/m/run" in {message.topic for message in published}
    assert not (tmp_path / "spool").exists()


def test_payloads_that_the_broker_discards_as_too_large_do_not_stall_the_rest(broker, serve, published, monkeypatch):
    monkeypatch.setattr("bitfleet._edge.service.connection._MAX_PACKET_BYTES", 1000)
    monkeypatch.setattr("bitfleet._edge.service.connection._RECEIVE_MAXIMUM", 5)
    monkeypatch.setattr("bitfleet._gateway.inputs.device_frames._MAX_SILENT_TICKS", 15)
    with serve(broker) as gateway:
        broker.publish("bitfleet/a/up", *[bytes(2000)] * 7)
        broker.publish("bitfleet/a/up", FakeSensor().frame())
        assert wait_for_payloads(published, "class")[0]["seq"] == 0
        assert gateway.event_log.frames == 1


def test_a_retained_frame_does_not_put_a_device_online(broker, serve):
    broker.publish("bitfleet/a/up", FakeSensor().frame(), retain=True)
    with serve(broker) as gateway:
        wait_until(lambda: gateway.event_log.incidents["skipped"])
        assert gateway.gauges().devices_online == 0


def test_the_metrics_count_devices_with_a_problem(broker, serve, published):
    with serve(broker) as gateway:
        broker.publish("bitfleet/a/up", FakeSensor().frame(saturated=True))
        broker.publish("bitfleet/b/up", FakeSensor().frame())
        wait_for_payloads(published, "class", 2)
        assert (gateway.gauges().devices_online, gateway.gauges().devices_with_problems) == (2, 1)


def test_a_changed_file_swaps_the_model_with_no_frame_lost_and_a_bad_one_does_not(broker, serve, published, models):
    sensor = FakeSensor()

    def send_until(condition):
        wait_until(lambda: broker.publish("bitfleet/a/up", *sensor.frames(*["run"] * 20)) or condition())

    with serve(broker) as gateway:
        blob.save(RENAMED, models / "m.bfm")
        send_until(lambda: any(result["label"] == "RUN" for result in payloads(published, "class")))
        (models / "m.bfm").write_bytes((models / "m.bfm").read_bytes()[:-9])
        send_until(lambda: "the earlier model is still being served" in str(gateway.gauges().problems))
        send_until(lambda: True)
        results = wait_for_payloads(published, "class", sensor.seq)
        assert ([result["seq"] for result in results], results[-1]["label"]) == (list(range(sensor.seq)), "RUN")
        (models / "m.bfm").unlink()
        wait_until(lambda: any(message.topic == "bitfleet/a/state/m" and not message.payload for message in published))


def test_frames_wait_for_their_model_across_a_restart(broker, serve, published, models):
    sensor = FakeSensor(OTHER_MODEL)
    with serve(broker):
        broker.publish("bitfleet/a/up", *sensor.frames("fall", "fall", "fall"))
        (status,) = wait_for_payloads(published, "status")
    assert "wait in the spool" in status["problem"]
    with serve(broker) as gateway:
        blob.save(OTHER_MODEL, models / "new.bfm")
        results = wait_for_payloads(published, "class", 3, model="new", duplicate=False)
        assert results[0]["time"] == pytest.approx(status["last_seen"], abs=0.5)
        assert wait_for_payloads(published, "event", label="fall")
        assert wait_for_payloads(published, "status", problem=None)
        wait_until(lambda: gateway.gauges().spool_frames == 0)


def test_states_and_offline_detection_survive_a_restart(broker, serve, published):
    sensor = FakeSensor(heartbeat_s=1000)
    with serve(broker):
        broker.publish("bitfleet/dead/up", FakeSensor().frame())
        broker.publish("bitfleet/a/up", sensor.frame("walk"))
        wait_for_payloads(published, "event")
    with serve(broker, "offline_after_s = 0.3"):
        assert wait_for_payloads(published, "status", device="dead", status="offline")
        broker.publish("bitfleet/a/up", *sensor.frames("walk", "fall"))
        assert [(event["previous"], event["label"]) for event in wait_for_payloads(published, "event", 2)] == [
            (None, "walk"),
            ("walk", "fall"),
        ]


def test_two_gateways_split_a_fleet_by_prefix_or_by_name(broker, serve, published):
    with (
        serve(broker, 'devices = ["barn-*"]', gateway_id="barn"),
        serve(broker, 'devices = ["gate", "well"]', gateway_id="yard"),
        serve(broker, prefix="far/away", gateway_id="barn"),
    ):
        for topic in "bitfleet/barn-1/up", "bitfleet/well/up", "far/away/barn-2/up":
            broker.publish(topic, FakeSensor().frame())
        statuses = wait_for_payloads(published, "status", 3)
    assert {status["device"]: status["gateway"] for status in statuses} == {
        "barn-1": "barn",
        "well": "yard",
        "barn-2": "barn",
    }
    assert len(payloads(published, "class")) == 3


def test_metrics_and_health_follow_the_broker(broker, serve, published, models):
    blob.save(RENAMED, models / "m.bfm")
    with serve(broker, metrics=f"127.0.0.1:{(port := free_port())}"):
        broker.publish("bitfleet/a/up", b"junk", FakeSensor().frame("fall", "fall", "fall"))
        wait_for_payloads(published, "event")
        families = text_string_to_metric_families(fetch(port, "/metrics")[1])
        values = {
            (sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples
        }
        assert values["bitfleet_events_total", 'F"A\nLL', "m"] == values["bitfleet_incidents_total", "bad_frame"] == 1
        assert (values["bitfleet_windows_total", "m"], values["bitfleet_frames_total",]) == (3, 2)
        assert fetch(port, "/health")[0] == 200
        with pytest.raises(BitfleetError, match="cannot serve metrics"):
            bitfleet.gateway(models, broker=broker.url, metrics=f"127.0.0.1:{port}").run()
        broker.stop()
        wait_until(lambda: fetch(port, "/health")[0] == 503)
        assert broker.url in fetch(port, "/health")[1]


def test_watch_shows_the_fleet_and_purge_forgets_only_offline_devices(broker, serve, published, cli):
    with serve(broker, "[output]\nhome_assistant = true"), bitfleet.watch(broker.url) as watcher:
        broker.publish("bitfleet/[red]gone%1B/up", FakeSensor(heartbeat_s=1).frame("fall"))
        broker.publish("bitfleet/here/up", FakeSensor(heartbeat_s=999).frame("walk"))
        broker.publish("bitfleet/junk/status", b"{]")
        wait_until(lambda: any(change.value == "offline" for change in watcher.poll(0.05)))
        with (screen := Console(width=120, markup=False)).capture() as shown:
            screen.print(watch_table(watcher.view, 0, 17))
        rows = [row.split()[:4] for row in shown.get().splitlines()[4:6]]
        assert rows == [[r"[red]gone\x1b", "offline", "m", "fall"], ["here", "online", "m", "walk"]]
        assert "state here m: walk" in cli("watch", "--broker", broker.url, "--seconds", 0.5).stdout
        assert json.loads(cli("purge", "*", "--broker", broker.url, "--json").stdout) == {
            "forgotten": ["[red]gone\x1b"]
        }
        assert sum("gone" in message.topic and not message.payload for message in published) == 3
    snapshot = json.loads(cli("watch", "--broker", broker.url, "--json", "--seconds", 0.5).stdout)
    assert {name: device["status"] for name, device in snapshot["devices"].items()} == {"here": "no gateway"}


def test_the_loop_pauses_after_a_small_batch_but_not_after_a_lone_frame(broker, serve, published, line, monkeypatch):
    sensor, pauses = FakeSensor(), []
    with serve(broker, serial=[line.link]):
        clock = SimpleNamespace(time=time.time, monotonic=time.monotonic, sleep=pauses.append)
        monkeypatch.setattr("bitfleet._gateway.event_loop.time", clock)
        for count in range(1, 4):
            line.send("a", sensor.frame())
            wait_for_payloads(published, "class", count)
        assert not pauses
        line.send("a", *sensor.frames(*["run"] * 10))
        wait_until(lambda: pauses, "a pause")
