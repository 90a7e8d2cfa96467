"""An active gateway and its standby."""

import pytest
from brokers import wait_until
from rigs import FakeSensor, RouterRig, payloads, wait_for_payloads

import bitfleet
from bitfleet._gateway.config import Config

PAIR = ("a", "b")


class Partner(RouterRig):
    def __init__(self, name):
        super().__init__(id=name, failover=PAIR)

    def publish(self, records):
        super().publish(self.failover.publishable(records))

    def hear(self, messages, *, retained=False):
        for topic, payload, retain, _ in messages:
            if retain:
                self.reader.receive(topic, payload, self.now, retained=retained)

    def run(self, seconds, *, online=True):
        for _ in range(seconds):
            if self.failover.tick(self.now, online=online):
                self.publish(self.failover.take_over(self.now))
            self.wait(1)
        return self


@pytest.fixture
def pair():
    active, standby = Partner("a").run(12), Partner("b").run(12)
    standby.failover.note_heartbeat("a", standby.now)
    assert (active.failover.is_active, standby.failover.is_active) == (True, False)
    return active, standby


def runs(sensor, *labels):
    return [sensor.frame(label) for label in labels for _ in range(10)]


@pytest.mark.parametrize("standby_is_ahead", [True, False])
def test_a_standby_publishes_the_events_that_the_dead_gateway_did_not(pair, standby_is_ahead):
    (active, standby), sensor = pair, FakeSensor()
    active.send("d", *(frames := runs(sensor, "walk", "run")))
    standby.hear([] if standby_is_ahead else active.messages)
    standby.send("d", *frames, *runs(sensor, "walk", "run", "walk"))
    standby.hear(active.messages if standby_is_ahead else [])
    standby.run(10)
    assert (
        [result["duplicate"] for result in standby.payloads("class")] == [True] * len(standby.messages) == [True] * 50
    )
    assert standby.run(2).events() == ["walk", "run", "walk"]
    assert (standby.state("d")["label"], standby.status("d")["gateway"]) == ("walk", "b")
    assert (standby.status("d")["problem"], standby.event_log.problems) == (None, {})


def test_a_gateway_that_returns_replays_nothing_and_can_take_over_a_device_that_it_never_heard(pair):
    (active, standby), backlog = pair, runs(FakeSensor(), "walk", "run", "walk")
    active.send("d", *backlog)
    active.send("silent", *runs(FakeSensor(), "run"))
    standby.hear(active.messages, retained=True)
    standby.send("d", *backlog, time_uncertain=True)
    assert standby.run(12).events() == []
    assert standby.state("silent")["label"] == "run"
    assert standby.run(1000).status("silent")["status"] == "offline"


def test_a_gateway_that_was_cut_off_listens_before_it_acts(pair):
    for gateway in pair:
        assert not gateway.run(60, online=False).run(10).failover.is_active
        assert gateway.run(4).failover.is_active


def test_of_two_active_gateways_the_first_stays_and_publishes_its_statuses_again(pair):
    active, _ = pair
    active.send("d", FakeSensor().frame())
    active.retained.clear()
    active.failover.note_heartbeat("b", active.now)
    assert active.run(1).status("d")["gateway"] == "a"


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"gateway_id": "c"}, "must list this gateway's id"),
        ({"gateway_id": "a", "serial": "port"}, "serial port"),
        ({"gateway_id": "pi.local", "broker": "mqtt://one,mqtt://two"}, "no space, dot"),
    ],
)
def test_settings_that_cannot_work_are_refused(overrides, cause, tmp_path):
    (path := tmp_path / "gateway.toml").write_text('failover = ["a", "b", "pi.local"]')
    with pytest.raises(bitfleet.BitfleetError, match=cause):
        Config.read(path, **overrides)


def test_a_standby_takes_over_on_a_real_broker_and_keeps_the_role(broker, serve, published, stack, monkeypatch):
    for name, seconds in ("_TIMEOUT_S", 1), ("_GRACE_S", 0.1), ("_STAGGER_S", 0.1):
        monkeypatch.setattr(f"bitfleet._gateway.failover.{name}", seconds)
    settings, sensor = 'failover = ["a", "b"]', FakeSensor()

    heartbeat = "bitfleet/_gateway/a/active", b'{"partners":["b"]}'

    def change(label, gateway):
        broker.publish("bitfleet/d/up", *runs(sensor, label))
        wait_for_payloads(published, "state", label=label, gateway=gateway)

    with serve(broker, settings, gateway_id="a"):
        wait_until(lambda: heartbeat in ((message.topic, message.payload) for message in published))
        standby = stack.enter_context(serve(broker, settings, gateway_id="b"))
        change("walk", "a")
    change("run", "b")
    with serve(broker, settings, gateway_id="a") as returned:
        change("idle", "b")
        wait_for_payloads(published, "class", 2, seq=29)
        assert returned.gauges().problems == standby.gauges().problems == []
    assert [event["label"] for event in payloads(published, "event")] == ["walk", "run", "idle"]


def test_a_gateway_that_is_wrongly_called_offline_says_otherwise(broker, serve, published):
    with serve(broker):
        broker.publish("bitfleet/_gateway/g/status", b"offline", retain=True)
        wait_until(
            lambda: [m.payload for m in published if m.topic.endswith("g/status")][-2:] == [b"offline", b"online"]
        )
