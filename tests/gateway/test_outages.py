"""The service on a real broker, while things go wrong."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from brokers import NO_LOSS, wait_until
from rigs import FakeSensor, payloads, wait_for_payloads

from bitfleet._edge.link.client import connected

ANONYMOUS = "allow_anonymous true\n" + NO_LOSS


def with_acl(broker, rules):
    (broker.folder / "acl").write_text(rules)
    broker.settings = f"{ANONYMOUS}acl_file {broker.folder}/acl\n"
    return broker


class PersistentSubscriber:
    """mosquitto_sub in a persistent session: it is fast, and misses nothing while the broker restarts."""

    def __init__(self, program, broker, stack):
        self.path = broker.folder / "published"
        command = [program, "-h", "127.0.0.1", "-p", str(broker.port), "-i", "test", "-c", "-q", "1", "-v"]
        topics = ["-t", "bitfleet/+/class/+", "-t", "bitfleet/+/event/#"]
        subprocess.run([*command, *topics, "-E"], check=True)
        with self.path.open("w") as output:
            stack.callback((process := subprocess.Popen(command + topics, stdout=output)).wait)
        stack.callback(process.kill)

    def frames(self, kind):
        """The device and sequence number of each message of this kind, `class` or `event`."""
        return set(re.findall(rf'/{kind}/\S+ {{"device":"([^"]+)","model":"m","seq":(\d+)', self.path.read_text()))


def publish_fleet(broker, count, devices=20):
    """Publish frames from devices that change their label every 100 frames."""
    sensor = FakeSensor()
    frames = [sensor.frame(("walk", "run")[seq // 100 % 2]) for seq in range(count // devices)]
    with connected(broker.address) as client:
        for frame in frames:
            last = [client.publish(f"bitfleet/d{device}/up", frame, 1) for device in range(devices)][-1]
            last.wait_for_publish(60)


def test_twenty_kills_during_20_000_frames_lose_none(broker, serve, models, tmp_path, need, stack):
    subscriber = PersistentSubscriber(need("mosquitto_sub"), broker, stack)
    with serve(broker):
        pass
    publish_fleet(broker, 20_000)
    command = [sys.executable, Path(__file__).with_name("restarter.py"), models, broker.url]
    environment = os.environ | {"STATE_DIRECTORY": str(tmp_path / "spool")}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as restarter:
        for _ in range(20):
            target_size = subscriber.path.stat().st_size + 40_000
            restarter.stdin.write(b"\n") and restarter.stdin.flush()
            pid = int(restarter.stdout.readline())
            try:
                wait_until(lambda: subscriber.path.stat().st_size > target_size, "results")  # noqa: B023
            finally:
                os.kill(pid, signal.SIGKILL)
    assert len(subscriber.frames("class")) < 20_000, "the kills came too late to show anything"
    with serve(broker):
        wait_until(lambda: time.sleep(0.3) or len(subscriber.frames("class")) == 20_000, "every result")
    assert len({(device, int(seq) // 100) for device, seq in subscriber.frames("event")}) == 20 * 10
    assert not (tmp_path / "spool").exists()


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_a_clean_broker_restart_loses_no_frame(new_broker, serve, need, stack, protocol):
    broker = new_broker()
    broker.settings += f"persistence true\npersistence_location {broker.folder}/\n"
    subscriber = PersistentSubscriber(need("mosquitto_sub"), broker.start(), stack)
    with serve(broker, toml := f'[broker]\nprotocol = "{protocol}"'):
        pass
    publish_fleet(broker, 3000, devices=2)
    with serve(broker, toml) as gateway:
        wait_until(lambda: gateway.event_log.frames > 500)
        broker.restart()
        wait_until(lambda: time.sleep(0.1) or len(subscriber.frames("class")) == 3000, "every result")
        assert gateway.event_log.events.total() == 30


def test_a_frame_is_not_acknowledged_before_its_result_is(broker, serve, published, monkeypatch):
    monkeypatch.setattr("bitfleet._gateway.event_loop._DRAIN_S", 0.1)
    with monkeypatch.context() as ignoring_acks, serve(broker):
        ignoring_acks.setattr("bitfleet._gateway.outputs.outbox.Outbox.acknowledge", lambda *_: None)
        broker.publish("bitfleet/a/up", FakeSensor().frame())
        wait_for_payloads(published, "class")
    with serve(broker):
        assert [result["seq"] for result in wait_for_payloads(published, "class", 2)] == [0, 0]


def test_a_backlog_is_marked_time_uncertain_and_what_follows_is_not(broker, serve, published):
    sensor = FakeSensor()
    with serve(broker):
        pass
    broker.publish("bitfleet/a/up", *sensor.frames(*["run"] * 30))
    with serve(broker):
        broker.publish("bitfleet/a/up", sensor.frame())
        results = wait_for_payloads(published, "class", 31)
        assert [result["time_uncertain"] for result in results] == [True] * 30 + [False]


def test_it_starts_before_the_broker_and_survives_restarts_without_persistence(new_broker, serve):
    broker, sensor = new_broker(), FakeSensor(heartbeat_s=999)
    with serve(broker, "[output]\nhome_assistant = true", online=False) as gateway:
        for cycle in range(3):
            wait_until(lambda: "cannot reach" in str(gateway.gauges().problems))
            assert not gateway.online.is_set()
            broker.start()
            assert gateway.online.wait(60)
            with broker.listen("#") as published:
                broker.publish("bitfleet/a/up", sensor.frame("run"))
                assert wait_for_payloads(published, "class", seq=cycle)
                assert wait_for_payloads(published, "state", label="run")
                wait_until(lambda: sum(message.topic.endswith("/config") for message in published) == 1)
                broker.publish("homeassistant/status", b"online")
                wait_until(lambda: sum(message.topic.endswith("/config") for message in published) == 2)
            broker.stop()


def test_a_stalled_broker_is_disconnected_and_the_frames_in_flight_are_spooled(
    broker, serve, line, published, monkeypatch
):
    monkeypatch.setattr("bitfleet._gateway.outputs.publisher._ACK_TIMEOUT_S", 0.3)
    with serve(broker, serial=[line.link]) as gateway:
        broker.process.send_signal(signal.SIGSTOP)
        try:
            line.send("a", *FakeSensor().frames("run", "run"))
            wait_until(lambda: gateway.gauges().spool_frames == 2 and not gateway.online.is_set())
        finally:
            broker.process.send_signal(signal.SIGCONT)
        assert wait_for_payloads(published, "class", seq=1)
        wait_until(lambda: gateway.gauges().spool_frames == 0)


def test_a_refused_result_is_reported_and_its_frame_is_kept(new_broker, serve, caplog):
    rules = "topic readwrite bitfleet/_gateway/#\ntopic readwrite bitfleet/+/up\ntopic readwrite bitfleet/b/#\n"
    broker = with_acl(new_broker(), rules).start()
    with serve(broker) as gateway, broker.listen("#") as published:
        for device in "ab":
            broker.publish(f"bitfleet/{device}/up", FakeSensor().frame())
        assert wait_for_payloads(published, "class", device="b")
        wait_until(lambda: gateway.gauges().spool_frames == 1)
        assert "refused 'bitfleet/a/class/m': Not authorized" in caplog.text
        assert gateway.gauges().problems
        with_acl(broker, "topic readwrite #\n").process.send_signal(signal.SIGHUP)
        wait_until(lambda: gateway.reload() or time.sleep(0.2) or len(payloads(published, "class")) == 2)
        assert payloads(published, "class")[1]["device"] == "a"


def test_a_subscription_that_is_granted_but_forbidden_is_reported(new_broker, serve, monkeypatch):
    monkeypatch.setattr("bitfleet._gateway.inputs.device_frames._PROBE_AFTER_S", 0.2)
    broker = with_acl(new_broker(), "topic readwrite bitfleet/_gateway/g/#\ntopic readwrite allowed/#\n").start()
    with serve(broker, prefix="allowed") as allowed, serve(broker) as forbidden:
        wait_until(lambda: "nothing arrives on bitfleet/+/up" in str(forbidden.gauges().problems))
        wait_until(lambda: not allowed.gauges().problems)
        assert allowed.event_log.frames == 0


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_another_gateway_with_the_same_id_is_reported(broker, serve, protocol):
    toml = f'[broker]\nprotocol = "{protocol}"'
    with serve(broker, toml) as first, serve(broker, toml, online=False):
        wait_until(lambda: "another gateway connects" in str(first.gauges().problems))


def test_a_crash_of_the_event_loop_takes_the_gateway_offline(broker, serve, published, monkeypatch):
    monkeypatch.setattr("bitfleet._gateway.model_files.warm_up", lambda _: None)
    monkeypatch.setattr("bitfleet._gateway.routing.window_batch.WindowBatch.classify", lambda *_: 1 / 0)

    def run():
        with serve(broker) as gateway:
            broker.publish("bitfleet/a/up", FakeSensor().frame())
            wait_until(lambda: not gateway.online.is_set())

    with pytest.raises(ZeroDivisionError):
        run()
    wait_until(lambda: any(message.payload == b"offline" for message in published), "the will")
