"""A gateway whose clock is set while it runs."""

import time
from contextlib import ExitStack

import pytest
from brokers import wait_until
from rigs import FakeSensor, RouterRig, payloads, wait_for_payloads


@pytest.fixture
def set_clock(monkeypatch):
    real_time = time.time
    return lambda step_s: monkeypatch.setattr(time, "time", lambda: real_time() + step_s)


@pytest.mark.parametrize("step_s", [86_400, -86_400])
def test_a_step_leaves_devices_online_and_marks_the_times_that_it_puts_in_doubt(
    broker, serve, published, set_clock, step_s
):
    sensor = FakeSensor(heartbeat_s=600)
    with serve(broker) as gateway:
        broker.publish("bitfleet/a/up", sensor.frame("walk"))
        assert not wait_for_payloads(published, "state")[0]["time_uncertain"]
        set_clock(step_s)
        wait_for_payloads(published, "state", label="walk", time_uncertain=True)
        broker.publish("bitfleet/a/up", sensor.frame("run"))
        (state,), (event,) = (wait_for_payloads(published, kind, label="run") for kind in ("state", "event"))
        assert event["time_uncertain"] == state["time_uncertain"] == (step_s < 0)
        assert gateway.event_log.incidents["clock_step"] == 1
    assert {status["status"] for status in payloads(published, "status")} == {"online"}


def test_silence_is_measured_across_a_forward_step():
    (rig := RouterRig()).send("a", FakeSensor(heartbeat_s=600).frame())
    rig.wait(1000)
    rig.now += 86_400
    rig.table.follow_clock(86_400, rig.now)
    rig.wait(799)
    assert (rig.status("a")["status"], rig.status("a")["last_seen"]) == ("online", 1000 + 86_400)
    rig.wait(2)
    assert rig.status("a")["status"] == "offline"


def test_an_event_before_the_restored_state_is_uncertain_and_the_next_is_not():
    (rig := RouterRig()).send("a", (sensor := FakeSensor(heartbeat_s=600)).frame("walk"))
    (rig := rig.restarted()).now -= 500
    rig.send("a", *sensor.frames("run", "fall"))
    assert [event["time_uncertain"] for event in rig.payloads("event")] == [True, False]


def test_a_state_keeps_its_uncertain_time_across_a_restart():
    (rig := RouterRig()).send("a", FakeSensor().frame("run", "run", "run"), time_uncertain=True)
    (rig := rig.restarted()).swap(rig.table.catalog.versions)
    assert [state["time_uncertain"] for state in rig.payloads("state")] == [True]


@pytest.mark.parametrize("restarts", [False, True])
def test_frames_that_were_spooled_before_the_clock_was_set_are_moved_with_it(
    new_broker, serve, line, set_clock, restarts
):
    broker = new_broker()
    with ExitStack() as running:
        gateway = running.enter_context(serve(broker, serial=[line.link], online=False))
        wait_until(lambda: gateway._loop.sources.ports[0].ready)
        line.send("a", FakeSensor().frame("run", "run", "run"))
        wait_until(lambda: gateway.gauges().spool_frames == 1)
        set_clock(86_400)
        if restarts:
            wait_until(lambda: gateway.event_log.incidents["clock_step"])
            running.close()
            running.enter_context(serve(broker, online=False))
        with broker.start().listen("#") as published:
            (state,) = wait_for_payloads(published, "state", time_uncertain=True)
            assert state["since"] == pytest.approx(time.time(), abs=600)
            assert wait_for_payloads(published, "status", status="online")
