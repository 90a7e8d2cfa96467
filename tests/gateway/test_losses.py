"""Frames that could be lost, doubled or delayed: failing disks, full queues, two gateways and bursts."""

import resource
import socket
import sys
import threading
import time
from contextlib import suppress

import pytest
from brokers import NO_LOSS, Mosquitto, wait_until
from hypothesis import given
from hypothesis import strategies as st
from rigs import MODEL, OTHER_MODEL, FakeSensor, RouterRig, payloads, wait_for_payloads

from bitfleet._edge import blob
from bitfleet._edge.errors import BitfleetError
from bitfleet._gateway.spool_file import SpoolFile
from bitfleet._gateway.traffic import LinkInfo, Uplink
from bitfleet.launch import running_gateway


def seqs(published, device):
    return [result["seq"] for result in payloads(published, "class") if result["device"] == device]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can set another process's limits")
@pytest.mark.parametrize("recovers", [True, False])
def test_a_full_disk_loses_no_frame(broker, published, models, tmp_path, recovers):
    arguments, sensor = [models, "--broker", broker.url, "--metrics", "off"], FakeSensor(OTHER_MODEL)
    with running_gateway(arguments, tmp_path) as process:
        broker.publish("bitfleet/a/up", *sensor.frames(*["run"] * 100))
        wait_for_payloads(published, "status", device="a")
        # This limit stops the spool from growing, but is above the size of the log.
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (4000, resource.RLIM_INFINITY))
        broker.publish("bitfleet/a/up", *sensor.frames(*["run"] * 100))
        wait_until(lambda: "spool_failed" in (tmp_path / "gateway.log").read_text())
        broker.publish("bitfleet/b/up", FakeSensor().frame())
        wait_for_payloads(published, "class", device="b")
        if recovers:
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
            wait_until(lambda: "can be written again" in (tmp_path / "gateway.log").read_text())
    assert process.returncode == 0
    blob.save(OTHER_MODEL, models / "new.bfm")
    with running_gateway(arguments, tmp_path):
        wait_until(lambda: set(seqs(published, "a")) == set(range(200)), "every result")


@pytest.mark.parametrize("source", ["serial", "mqtt"])
def test_frames_that_a_dead_disk_loses_are_an_error_at_the_end(
    broker, serve, line, published, tmp_path, monkeypatch, source
):
    monkeypatch.setattr("bitfleet._gateway.spool_writer._MIN_HOLD_S", 0.1)
    monkeypatch.setattr("bitfleet._edge.service.connection._RECEIVE_MAXIMUM", 5)
    (tmp_path / "spool").touch()
    frames = FakeSensor(OTHER_MODEL).frames(*["run"] * 20)

    def run():
        with serve(broker, serial=[line.link]) as gateway:
            line.send("a", *frames) if source == "serial" else broker.publish("bitfleet/a/up", *frames)
            broker.publish("bitfleet/b/up", *FakeSensor().frames(*["run"] * 20))
            wait_for_payloads(published, "class", 20, device="b")
            wait_until(lambda: "frames wait in memory" in str(gateway.gauges().problems))

    with pytest.raises(BitfleetError, match=r"frames lost: 20$"):
        run()


def test_a_slow_disk_delays_no_result_and_no_frame_is_acknowledged_before_it_is_saved(
    broker, serve, published, monkeypatch
):
    may_write, write = threading.Event(), SpoolFile.write
    monkeypatch.setattr(SpoolFile, "write", lambda *arguments: may_write.wait(90) and write(*arguments))
    with serve(broker) as gateway:
        try:
            for number, frame in enumerate(FakeSensor().frames("run", "run", "run"), 1):
                broker.publish("bitfleet/stranger/up", FakeSensor(OTHER_MODEL, seq=number).frame())
                broker.publish("bitfleet/a/up", frame)
                wait_for_payloads(published, "class", number)
            assert gateway._loop.sources.frames.unacknowledged >= 6
        finally:
            may_write.set()
        wait_until(lambda: gateway._loop.sources.frames.unacknowledged == 0)


def test_a_write_that_hangs_fails_the_health_check_and_stops_neither_results_nor_the_exit(
    broker, serve, published, monkeypatch, stack
):
    stack.callback((may_write := threading.Event()).set)
    monkeypatch.setattr(SpoolFile, "write", lambda *_: may_write.wait())
    monkeypatch.setattr("bitfleet._gateway.spool_writer._MIN_HOLD_S", 0.1)
    monkeypatch.setattr("bitfleet._gateway.spool_writer.STUCK_S", 0.2)
    monkeypatch.setattr("bitfleet._edge.service.connection._RECEIVE_MAXIMUM", 6)

    def run():
        with serve(broker) as gateway:
            broker.publish("bitfleet/stranger/up", FakeSensor(OTHER_MODEL).frame())
            broker.publish("bitfleet/a/up", *FakeSensor().frames(*["run"] * 50))
            wait_for_payloads(published, "class", 50)
            wait_until(lambda: "a write has taken over" in str(gateway.gauges().problems))

    with pytest.raises(BitfleetError, match=r"frames lost: 1$"):
        run()


def test_frames_that_were_saved_but_not_acknowledged_are_served_once(broker, serve, published, models, monkeypatch):
    sensor = FakeSensor(OTHER_MODEL)
    with monkeypatch.context() as killed, serve(broker) as gateway:
        killed.setattr("bitfleet._gateway.inputs.subscription.Subscription._acknowledge", lambda *_: None)
        broker.publish("bitfleet/a/up", *sensor.frames(*["run"] * 300))
        wait_until(lambda: gateway.gauges().spool_frames == 300)
    blob.save(OTHER_MODEL, models / "new.bfm")
    with serve(broker):
        broker.publish("bitfleet/a/up", sensor.frame())
        wait_for_payloads(published, "class", seq=300)
    assert (seqs(published, "a"), payloads(published, "status")[-1]["lost"]) == (list(range(301)), 0)


def test_devices_that_burst_together_are_deferred_after_one_heavy_frame_each():
    rig, deferred, sensors = RouterRig(), set(), [FakeSensor(heartbeat_s=999) for _ in range(100)]
    uplinks = [
        Uplink(str(number), sensor.frame(*["run", "walk"] * 50), rig.now, LinkInfo("mqtt"))
        for _ in range(3)
        for number, sensor in enumerate(sensors)
    ]
    assert 170 < len(rig.router.route(uplinks, rig.now, deferred).waiting) < 200
    assert len(deferred) == 100


def test_a_burst_of_long_frames_does_not_delay_a_quiet_device_and_is_served_in_order(broker, serve, published):
    loud = FakeSensor(heartbeat_s=999)
    with serve(broker):
        pass
    broker.publish("bitfleet/loud/up", *(loud.frame(*["walk"] * 235, *["run", "walk"] * 10) for _ in range(300)))
    broker.publish("bitfleet/quiet/up", FakeSensor().frame())
    with serve(broker):
        wait_for_payloads(published, "class", device="quiet")
    with serve(broker) as gateway:
        broker.publish("bitfleet/loud/up", loud.frame("walk"))
        wait_until(lambda: time.sleep(0.2) or len(seqs(published, "loud")) == 301, "every result")
        wait_until(lambda: gateway.gauges().spool_frames == 0)
    results = payloads(published, "class")
    assert [result["device"] for result in results].index("quiet") < 100
    assert (seqs(published, "loud"), any(result["late"] for result in results)) == (list(range(301)), False)
    assert len(payloads(published, "event")) == 1 + 300 * 20


def test_what_a_stock_broker_drops_while_the_gateway_is_down_is_counted(new_broker, serve, stack):
    broker, quiet, loud = new_broker("allow_anonymous true\nsys_interval 1\n").start(), FakeSensor(), FakeSensor()
    published = stack.enter_context(broker.listen("bitfleet/+/status", "bitfleet/quiet/#"))
    with serve(broker):
        broker.publish("bitfleet/quiet/up", quiet.frame())
        wait_for_payloads(published, "class")
    broker.publish("bitfleet/loud/up", *loud.frames(*["run"] * 1100))
    broker.publish("bitfleet/quiet/up", *quiet.frames(*["run"] * 30))
    with serve(broker) as gateway:
        wait_until(lambda: gateway.event_log.incidents["broker_dropped"] >= 130 and gateway.event_log.frames > 990)
        broker.publish("bitfleet/quiet/up", quiet.frame())
        assert wait_for_payloads(published, "status", device="quiet", lost=30)


@given(
    served=st.integers(1, 300),
    dropped=st.integers(0, 300),
    interval_s=st.sampled_from([0, 1, 7, 300]),
    clean=st.booleans(),
)
def test_losses_across_a_restart_are_exact_after_a_stop_and_never_overstated_after_a_crash(
    served, dropped, interval_s, clean
):
    rig, sensor = RouterRig(), FakeSensor(seq=65_400)
    for _ in range(served):
        rig.send("a", sensor.frame())
        rig.wait(min(interval_s, 1))
        rig.now += max(interval_s - 1, 0)
    if clean:
        rig.stop()
    sensor.seq += dropped + 2 * 65_536
    (rig := rig.restarted()).send("a", sensor.frame())
    is_exact = clean or (interval_s == 300 and served > 1)
    assert dropped - (0 if is_exact else 64) <= rig.status("a")["lost"] <= dropped


def test_two_gateways_that_serve_one_device_both_say_so_and_only_one_publishes_its_events(broker, serve, published):
    sensor = FakeSensor(heartbeat_s=999)
    with serve(broker, gateway_id="yard") as yard:
        with serve(broker, gateway_id="barn") as barn:
            broker.publish("bitfleet/a/up", sensor.frame("walk"))
            for gateway, other in (yard, "barn"), (barn, "yard"):
                wait_until(lambda: f"the gateway {other!r} serves it too" in str(gateway.gauges().problems))  # noqa: B023
            broker.publish("bitfleet/a/up", sensor.frame("fall"))
            results = wait_for_payloads(published, "class", 2, label="fall")
            assert sorted(result["duplicate"] for result in results) == [False, True]
        wait_until(lambda: not yard.gauges().problems)
        broker.publish("bitfleet/a/up", sensor.frame("idle"))
        wait_for_payloads(published, "event", label="idle", previous="fall")
        with serve(broker, gateway_id="barn"):
            wait_for_payloads(published, "class", label="idle", duplicate=True)
    assert [event["label"] for event in payloads(published, "event")][-3:] == ["walk", "fall", "idle"]


def overhear(listener, speaker):
    listener.reader.receive(topic := "bitfleet/a/status", speaker.retained[topic], listener.now, retained=False)


def test_a_gateway_keeps_the_events_of_a_model_that_the_other_lacks_and_a_device_may_move_between_them():
    first, second, sensor = (
        RouterRig(id="1"),
        RouterRig({"m": MODEL, "own": MODEL}, id="2"),
        FakeSensor(heartbeat_s=999),
    )
    for rig in second, first:
        rig.send("a", frame := sensor.frame("walk"))
    overhear(second, first)
    assert not second.event_log.problems
    second.send("a", frame)
    overhear(second, first)
    second.send("a", sensor.frame("fall"))
    assert [event["model"] for event in second.payloads("event") if event["label"] == "fall"] == ["own"]
    for _ in range(4):  # the other gateway has stopped hearing the device
        second.wait(999)
        second.send("a", sensor.frame("fall"))
    second.wait(1)
    assert (second.event_log.problems, second.state("a")["label"]) == ({}, "fall")
    assert [event["model"] for event in second.payloads("event") if event["label"] == "fall"] == ["own", "m"]


class LateRetainedProxy:
    """Passes a broker's packets on, but those that hold retained messages 200 ms late, as a clustered broker may."""

    def __init__(self, broker: Mosquitto, stack):
        self.server, self.port = stack.enter_context(socket.create_server(("127.0.0.1", 0))), broker.port
        self.url = f"mqtt://127.0.0.1:{self.server.getsockname()[1]}"
        self.start(self.accept)

    def start(self, function, *arguments):
        def run():
            with suppress(OSError, IndexError):
                function(*arguments)

        threading.Thread(target=run, daemon=True).start()

    def accept(self):
        while True:
            client, upstream = self.server.accept()[0], socket.create_connection(("127.0.0.1", self.port))
            self.start(self.forward, client, upstream)
            self.start(self.forward, upstream, client, threading.Lock())

    def drops(self, packet):
        return False

    def forward(self, source, target, delay_lock=None):
        reader, held = source.makefile("rb"), []

        def send_held():
            time.sleep(0.2)
            with delay_lock:
                target.sendall(held.pop(0))

        with target:
            while packet := reader.read(2):
                while packet[-1] & 0x80:
                    packet += reader.read(1)
                packet += reader.read(sum((byte & 0x7F) << 7 * place for place, byte in enumerate(packet[1:])))
                if delay_lock and self.drops(packet):
                    continue
                if delay_lock and packet[0] & 0xF1 == 0x31:
                    held.append(packet)
                    self.start(send_held)
                else:
                    with delay_lock or threading.Lock():
                        target.sendall(packet)


def test_a_restart_recalls_devices_whose_retained_messages_come_late(broker, serve, published, stack):
    sensor = FakeSensor(heartbeat_s=999)
    with serve(broker):
        broker.publish("bitfleet/dead/up", FakeSensor().frame())
        broker.publish("bitfleet/a/up", sensor.frame("walk"))
        wait_for_payloads(published, "event")
    broker.publish("bitfleet/a/up", *sensor.frames("walk", "fall"))
    with serve(LateRetainedProxy(broker, stack), "offline_after_s = 0.3"):
        assert wait_for_payloads(published, "status", device="dead", status="offline")
        assert [event["previous"] for event in wait_for_payloads(published, "event", 2)] == [None, "walk"]


class FullQueueProxy(LateRetainedProxy):
    """Drops the first claim on its way back, as mosquitto does while a large fleet's states fill its queue."""

    claims = 0

    def drops(self, packet):
        self.claims += b"/claim" in packet
        return b"/claim" in packet and self.claims == 1


def test_a_full_queue_at_the_start_is_not_blamed_on_the_acl(broker, serve, stack, caplog):
    with serve(proxy := FullQueueProxy(broker, stack)) as gateway:
        assert (gateway.gauges().problems, "ACL" in caplog.text, proxy.claims) == ([], False, 3)


def test_a_broker_without_retained_messages_still_gets_results_and_the_log_says_what_is_missing(
    new_broker, serve, caplog
):
    broker = new_broker(f"allow_anonymous true\nretain_available false\n{NO_LOSS}").start()
    with serve(broker) as gateway, broker.listen("#") as published:
        broker.publish("bitfleet/a/up", FakeSensor().frame("run", "run", "run"))
        assert wait_for_payloads(published, "state", label="run")
        assert ("does not allow retained messages" in caplog.text, gateway.gauges().problems) == (True, [])
    with serve(broker, '[broker]\nprotocol = "3.1.1"', online=False) as gateway:
        wait_until(lambda: "if it does not allow retained messages" in str(gateway.gauges().problems))
