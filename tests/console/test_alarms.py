"""Alarms and their messages, on a fake clock, and then their delivery to a webhook."""

import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from brokers import wait_until
from consoles import HOUR, FakeGateway, minutes_ago, webhook

from bitfleet._console.alarms.rules import Rule
from bitfleet._console.config import NotifySettings
from bitfleet._console.web import queries


@pytest.mark.parametrize(
    ("kind", "trouble"),
    [
        ("silence", {"status": "offline"}),
        ("problem", {"problem": "its samples are flat"}),
        ("battery", {"battery": 20}),
    ],
)
def test_an_alarm_opens_survives_restarts_is_acknowledged_and_closes(either_rig, kind, trouble):
    rig = either_rig

    def restart():
        rig.site.writes.commit()
        rig.restart()

    rig.gateway.status("pump", rig.now, battery=21)
    rig.wait(60)
    assert rig.alarms() == []
    rig.gateway.status("pump", rig.now, **trouble)
    rig.wait(1)
    restart()
    rig.wait(60)
    rig.site.alarms.acknowledge(rig.site.alarms.open[0], "Admin", rig.now)
    restart()
    rig.gateway.status("pump", rig.now, **trouble)
    rig.wait(HOUR, 10)
    assert [(alarm["kind"], alarm["acknowledged_by"]) for alarm in queries.open_alarms(rig.site)] == [(kind, "Admin")]
    assert len(rig.sent) == 1
    rig.gateway.status("pump", rig.now, battery=90)
    assert (rig.alarms(), len(queries.closed_alarms(rig.site, 9))) == ([], 1)
    restart()
    rig.wait(HOUR, 10)
    restart()
    rig.wait(HOUR, 10)
    assert [title.endswith(" is over: pump") for title, _ in rig.sent] == [False, True]


def test_flapping_is_one_alarm_and_one_message(rig):
    for turn in range(300):
        rig.gateway.status("pump", rig.now, "online" if turn % 2 else "offline")
        rig.wait(300, 10)
    assert (len(rig.sent), [alarm["count"] for alarm in queries.closed_alarms(rig.site, 9)]) == (1, [150])


def test_a_battery_that_wavers_at_its_limit_stays_one_open_alarm(rig):
    for level in 19, 23, 18, 24:
        rig.gateway.status("pump", rig.now, battery=level)
        rig.wait(6 * HOUR, 600)
    assert (rig.alarms(), len(rig.sent)) == ([("battery", "pump")], 1)


def test_a_gateways_outage_is_one_message_and_its_restart_none(rig):
    devices = [f"cow-{number}" for number in range(300)]

    def report(status, names=devices):
        for device in names:
            rig.gateway.status(device, rig.now, status, interval_s=300)

    FakeGateway(rig.receive, "retired").announce("offline")
    report("online")
    for away_s, expected in (10, []), (HOUR, [("gateway", "barn")]):
        rig.gateway.announce("offline")
        rig.wait(away_s, 5)
        assert rig.alarms() == expected
        rig.gateway.announce("online")
    rig.wait(60)
    report("offline")  # their next frames are not due yet
    rig.wait(240)
    report("online", devices[1:])
    rig.wait(600, 5)
    assert [title for title, _ in rig.sent] == ["Gateway offline: barn", "Silence: cow-0"]


@pytest.mark.parametrize("restarts_again", [False, True])
def test_a_power_cut_that_publishes_no_will_is_no_devices_silence(rig, restarts_again):
    def restart():
        rig.site.writes.commit()
        rig.restart()
        rig.wait(1)
        rig.site.recorder.receive("bitfleet/_gateway/barn/status", b"online", rig.now, retained=True)

    rig.gateway.announce("online")
    rig.now += HOUR
    restart()
    rig.gateway.announce("online")
    rig.wait(60)
    for device in "slow", "dead":
        rig.gateway.status(device, rig.now - HOUR, "offline", interval_s=300)
    if restarts_again:
        restart()
    rig.wait(240)
    rig.gateway.status("slow", rig.now, interval_s=300)
    rig.wait(600, 5)
    assert [title for title, _ in rig.sent] == ["Silence: dead"]


def test_a_lost_standby_has_an_alarm_until_its_partner_no_longer_lists_it(rig):
    rig.gateway.announce("online")
    rig.receive("bitfleet/_gateway/barn/active", b'{"partners":["spare"]}')
    FakeGateway(rig.receive, "spare").announce("offline")
    rig.site.writes.commit()
    rig.restart()
    rig.wait(60)
    assert rig.alarms() == [("gateway", "spare")]
    assert "cannot stand by" in rig.sent[0][1]
    rig.gateway.announce("online")
    rig.wait(60)
    assert rig.alarms() == []


def test_a_gateway_whose_status_is_cleared_is_forgotten(rig):
    rig.gateway.status("cow", rig.now)
    rig.gateway.announce("offline")
    rig.wait(60)
    assert rig.alarms() == [("gateway", "barn")]
    rig.gateway.announce("")
    rig.site.writes.commit()
    rig.restart()
    rig.wait(1)
    assert (rig.alarms(), rig.site.fleet.gateways) == ([], {})


def test_a_rule_matches_a_label_as_a_phone_types_it_and_a_name_that_looks_like_a_pattern(rig):
    rig.site.alarms.set_rule(None, Rule("label", "ward[1]", "Chute\N{COMBINING ACUTE ACCENT} "), rig.now)
    rig.gateway.state("ward[1]", rig.now, "chuté")
    rig.wait(1)
    assert rig.alarms() == [("label", "ward[1]")]


def test_a_delay_does_not_start_again_when_the_console_does(rig):
    rig.site.alarms.set_rule(None, Rule("label", label="idle", after_s=12 * HOUR), rig.now)
    rig.gateway.state("pump", rig.now, "idle")
    rig.wait(11 * HOUR, 600)
    rig.site.writes.commit()
    rig.restart()
    rig.wait(HOUR, 600)
    assert rig.alarms() == [("label", "pump")]


def test_hundreds_of_devices_that_fall_silent_one_by_one_are_one_message(rig):
    for number in range(400):
        rig.gateway.status(f"cow-{number}", rig.now, "offline")
        rig.wait(0.25, 0.25)
    rig.wait(600, 5)
    ((title, body),) = rig.sent
    assert (title, body.splitlines()[-1], len(rig.alarms())) == ("Silence: cow-0 and 399 more", "and 385 more", 400)


def test_a_momentary_label_stays_open_until_acknowledged_and_a_later_one_is_told_again(rig):
    def fall(device):
        for label in "fall", "walk":
            rig.now += 0.1
            rig.gateway.state(device, rig.now, label)
        rig.wait(20)

    rig.site.alarms.set_rule(None, Rule("label", "ward-*, hall", "fall", quiet_s=300), rig.now)
    for device in "gym", "hall", "hall":
        fall(device)
    rig.wait(HOUR, 10)
    assert (rig.alarms(), len(rig.sent)) == ([("label", "hall")], 1)
    fall("hall")
    assert len(rig.sent) == 2
    rig.site.alarms.acknowledge(rig.site.alarms.open[0], "Admin", rig.now)
    rig.wait(HOUR, 10)
    assert (rig.alarms(), len(rig.sent)) == ([], 2)


def test_a_label_counts_from_a_device_that_wakes_and_not_from_one_that_is_silent(rig):
    rig.gateway.state("silent", rig.now - HOUR, "fall")
    for device in "silent", "wakes":
        rig.gateway.status(device, rig.now - HOUR, "offline")
    rig.site.alarms.set_rule(None, Rule("label", label="fall"), rig.now)
    rig.gateway.result("wakes", rig.now)
    rig.gateway.state("wakes", rig.now - 1, "fall")
    rig.gateway.state("wakes", rig.now, "walk")
    rig.gateway.status("wakes", rig.now)
    rig.wait(1)
    assert rig.alarms() == [("label", "wakes"), ("silence", "silent")]


def test_a_delay_is_judged_by_when_things_happened_even_in_a_backlog(rig):
    rig.site.alarms.set_rule(None, Rule("label", label="idle", after_s=600), rig.now)
    for device, lasted_s in ("brief", 500), ("long", 700):
        rig.gateway.state(device, rig.now - HOUR, "idle")
        rig.gateway.state(device, rig.now - HOUR + lasted_s, "walk")
    rig.wait(1)
    assert rig.alarms() == [("label", "long")]


def test_messages_that_come_again_after_a_crash_change_nothing(rig):
    rig.site.alarms.set_rule(None, Rule("label", label="fall", quiet_s=0), rig.now)
    start = rig.now
    for _ in range(2):
        for seconds, label in enumerate(["walk", "fall", "walk"]):
            rig.gateway.state("hall", start + seconds, label)
        rig.wait(HOUR, 10)
        rig.site.writes.commit()
        rig.restart()
    assert (len(rig.sent), len(queries.events(rig.site, rig.site.fleet.find("hall"), 1e10, 9))) == (1, 3)


def test_switching_a_rule_off_or_purging_a_device_closes_its_alarms(rig):
    rig.gateway.status("a", rig.now, "offline")
    rig.gateway.status("b", rig.now, battery=3)
    rig.wait(1)
    rig.receive("bitfleet/a/status", b"")
    numbers = {rule.kind: number for number, rule in rig.site.alarms.rules.items()}
    rig.site.alarms.set_rule(numbers.pop("battery"), Rule("battery", enabled=False), rig.now)
    assert rig.alarms() == []
    for number in numbers.values():
        rig.site.alarms.delete_rule(number, rig.now)
    rig.wait(60)
    rig.site.writes.commit()
    rig.restart()
    assert (rig.sent, list(rig.site.alarms.rules.values())) == ([], [Rule("battery", enabled=False)])


def test_a_device_that_has_moved_to_another_gateway_is_not_silent(rig):
    FakeGateway(rig.receive, "field").status("cow", rig.now)
    rig.gateway.status("cow", rig.now - 300, "offline")
    rig.wait(60)
    assert rig.alarms() == []


def test_a_message_is_tried_again_across_a_restart_and_its_url_stays_secret(serve, stack, caplog, monkeypatch):
    monkeypatch.setattr("bitfleet._console.alarms.delivery._RETRY_S", (0.05, 0.1))
    caplog.set_level(logging.DEBUG)
    with webhook() as failing, webhook() as working:
        failing.is_down, name = True, "<b>hall</b>\r\nBcc: x"
        settings = f'[[notify]]\nurl = "{failing.url}"\n[[notify]]\nurl = "{working.url}?format=html"'
        console = serve(settings)
        console.api.post("/api/rules", json={"kind": "label", "label": "fall"}).raise_for_status()
        console.gateway.state(name, minutes_ago(0), "fall")
        wait_until(lambda: len(failing.refused) >= 2 and working.taken)
        page = console.api.get("/alarms").text
        stack.close()
        failing.is_down = False
        console = serve(settings)
        console.api.post("/api/alarms/test").raise_for_status()
        wait_until(lambda: len(failing.taken) == len(working.taken) == 2)
    titles = ["Label: <b>hall</b>\\r\\nBcc: x", "A test from bitfleet"]
    assert [message["title"] for message in failing.taken] == [message["title"] for message in working.taken] == titles
    assert "&lt;b&gt;hall" in working.taken[0]["message"]
    assert "It does not take messages" in page
    assert "1. JSON did not take a message" in caplog.text
    assert "s3cret" not in page + caplog.text


def test_a_long_message_is_cut_to_fit_and_one_that_is_refused_holds_up_no_other(rig, stack, monkeypatch):
    monkeypatch.setattr("bitfleet._console.alarms.delivery._RETRY_S", (0.05, 0.1))
    receiver, stopping = stack.enter_context(webhook()), threading.Event()
    rig.restart(notify=(NotifySettings(f"mmost://127.0.0.1:{receiver.server_port}/token"),))
    delivery = rig.site.delivery
    for title, body in ("first", "disliked"), ("second", "x" * 9000), ("third", "short"):
        delivery.send(title, body, "info", time.time())
    stack.enter_context(ThreadPoolExecutor()).submit(delivery.run, delivery.targets[0], stopping)
    stack.callback(stopping.set)
    wait_until(lambda: len(delivery.targets[0].queue) == 1)
    assert [message["text"].split()[0] for message in receiver.taken] == ["second", "third"]
