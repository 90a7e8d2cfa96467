"""Reports, settings and samples, with the real controller and the Python updater in virtual time."""

import io
import json
import re
import threading
import zlib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jinja2 import Template
from rich.console import Console
from rigs import FakeSensor
from virtual_air import START, Air, Node, Radio, model_of_size, version, window_of

from bitfleet._edge.link.description import FirmwareLimits
from bitfleet._edge.link.device_facts import read_facts
from bitfleet._edge.link.frames import parse_frame, read_raw
from bitfleet._edge.link.order_cost import estimate
from bitfleet._edge.link.orders import new_order, pack_order
from bitfleet._firmware_sim.updater import python_board
from bitfleet._gateway.config import Config, OutputSettings
from bitfleet._gateway.control.reporter import Boards, Reporter
from bitfleet._gateway.event_log import EventLog
from bitfleet._gateway.order_file import OrderFile
from bitfleet._gateway.outputs.messages import MessageWriter
from bitfleet._gateway.routing.records import DeviceRemoved
from bitfleet._gateway.traffic import LinkInfo, Uplink
from bitfleet._gateway.view import FleetView
from bitfleet.cli.watch_table import watch_table

MODEL = model_of_size(1)
DAY = 86_400


def test_reports_reach_the_status_and_survive_a_restart_with_nothing_on_disk():
    air = Air(MODEL)
    air.add()[0].updater.battery = 87
    air.run(30)
    expected = {"battery": 87, "firmware": "1.0", "model_version": version(MODEL), "needs_cable": False, "lost": 0}
    expected["settings"] = {"period_s": 10.0, "per_frame": 1, "send": "bits", "heartbeat_s": 0}
    assert air.status("d0").items() >= expected.items()
    assert (air.event_log.incidents, air.event_log.frames, air.control.watched) == ({}, air.nodes["d0"].seq, set())
    air.start_gateway()
    air.router.table.schedule_all()
    air.tick()
    assert air.status("d0").items() >= expected.items()
    assert (air.disk, air.aired) == ({}, [])


def test_watch_and_home_assistant_show_what_a_device_reports():
    air = Air(MODEL)
    air.add()[0].updater.battery = 87
    air.run(30)
    air.route([Uplink("flashed", frame, air.now, LinkInfo("mqtt")) for frame in FakeSensor(MODEL).frames("run", "run")])
    air.run(2)
    view, screen = FleetView(air.config.topics), Console(file=io.StringIO(), width=200)
    lines = [change.value for message in air.retained.items() for change in view.update(*message)]
    assert (lines[0], lines[1][:25], lines[-1]) == ("online", "battery 87%, firmware 1.0", "needs a cable")
    screen.print(watch_table(view, air.now, 20))
    assert re.search(rf"87% +1\.0 +{version(MODEL)}.*needs a cable", screen.file.getvalue(), re.S)
    narrow = Console(file=io.StringIO(), width=80)
    narrow.print(watch_table(view, air.now, 20, 80))
    assert ("87%" in narrow.file.getvalue(), "…" in narrow.file.getvalue()) == (True, False)
    writer, table = MessageWriter(Config(output=OutputSettings(home_assistant=True))), air.router.table
    status = table.report_status(table.devices["d0"], air.now)
    configs = [
        json.loads(message.payload) for message in writer.serialise([status, status]) if "config" in message.topic
    ]
    values = [Template(config["value_template"]).render(value_json=air.status("d0")) for config in configs]
    assert values == ["87", "1.0", version(MODEL)]
    assert [message.payload for message in writer.serialise([DeviceRemoved("d0")])] == [b""] * 4


def test_a_standby_sends_nothing_and_carries_on_from_its_partners_progress():
    air = Air(MODEL)
    air.add(limits=FirmwareLimits(sample_bytes=160))
    order = air.give("samples", windows=4)
    air.run(60, air.samples)
    air.config, air.disk = Config(id="standby", failover=("g", "standby")), {}
    air.start_gateway()
    air.run(400)
    assert len(air.aired) == 2
    air.control.set_active(True)
    assert air.finish(order).downlinks == len(air.aired) == 3
    assert len(air.samples()) == 4


def test_a_gateway_that_starts_later_asks_one_of_many_like_devices_for_its_description():
    air = Air(MODEL)
    air.add(20)
    air.run(100)
    air.retained.clear()
    air.start_gateway()
    air.run(400)
    assert [each.command for each in air.aired] == ["Describe"]
    assert {air.status(name)["firmware"] for name in air.nodes} == {"1.0"}


def test_two_descriptions_with_one_crc_are_not_shared(monkeypatch):
    boards, contents = Boards(), [python_board(MODEL, FirmwareLimits(firmware=name)).pack() for name in "ab"]
    monkeypatch.setattr(zlib, "crc32", lambda data: 7)
    report = Air(MODEL).add()[0].updater.report._replace(description_crc=7)
    first = Reporter(report, own_board=boards.add(contents[0]))
    assert boards.of(Reporter(report)) is first.own_board
    second = Reporter(report, own_board=boards.add(contents[1]))
    assert [boards.of(each).limits.firmware for each in (first, second)] == ["a", "b"]
    assert boards.of(Reporter(report)) is None


def test_settings_are_repeated_until_confirmed_and_reach_devices_that_appear_later():
    air = Air(MODEL, loss=0.4, seed=3)
    air.add(5)
    order = air.give("settings", "d*", period_s=600, per_frame=2)
    air.deaf = {"d0"}
    air.run(1000)
    assert air.status("d0")["wanted"] == {"period_s": 600, "per_frame": 2}
    air.deaf = set()
    air.add(2)
    air.run(8000)
    assert air.book.progress(order).counts["updated"] == 7
    assert {node.updater.settings for node in air.nodes.values()} == {(600_000, 0, 2, "bits")}
    assert air.status("d0")["wanted"] == {}


def test_a_longer_period_does_not_put_a_device_offline():
    air = Air(MODEL, tick_s=10)
    air.add()
    air.run(60)
    air.give("settings", period_s=3600)
    assert not air.run(8000, lambda: air.status("d0")["status"] == "offline")


@pytest.mark.parametrize(
    ("limits", "wanted", "state", "cause"),
    [
        (FirmwareLimits(max_period_ms=60_000), {"period_s": 61}, "failed", "periods of 0 to 60 s"),
        (FirmwareLimits(), {"send": "compact"}, "failed", "no codebook"),
        (FirmwareLimits(uplink_bytes=51), {"send": "raw"}, "failed", "its link carries 51"),
        (FirmwareLimits(sends=0), {"period_s": 5}, "needs_cable", "takes no settings"),
    ],
)
def test_settings_that_a_device_would_refuse_cost_no_downlink(limits, wanted, state, cause):
    air = Air(MODEL)
    air.add(limits=limits)
    entry = air.finish(air.give("settings", **wanted)).devices["d0"]
    assert (entry.state, cause in entry.reason, air.aired) == (state, True, [])


def test_the_newest_order_holds_for_each_setting_even_once_it_is_cancelled():
    air = Air(MODEL, tick_s=600)
    air.give("settings", period_s=3000, per_frame=3)
    newest = air.give("settings", "d1", period_s=6000)
    air.add(2, 600)
    air.finish(newest, DAY)
    air.amend(newest, "cancelled")
    air.run(8 * DAY)
    assert [node.updater.settings[::2] for node in air.nodes.values()] == [(3_000_000, 3), (6_000_000, 3)]


@pytest.mark.parametrize(("loss", "uplink_bytes", "most_downlinks"), [(0, 1024, 3), (0.2, 51, 9), (0.2, 11, 25)])
def test_samples_come_whole_in_few_downlinks_over_thin_and_lossy_links(loss, uplink_bytes, most_downlinks):
    air = Air(MODEL, radio=Radio(next_uplink=True), loss=loss, seed=2, tick_s=60)
    air.add(1, 60, limits=FirmwareLimits(uplink_bytes=uplink_bytes, sample_bytes=160))  # two windows at a time
    air.run(3600)
    progress = air.finish(air.give("samples", windows=5), DAY)
    samples = air.samples()
    assert (progress.counts["updated"], [sample.number for sample in samples]) == (1, [0, 1, 2, 3, 4])
    assert progress.downlinks <= most_downlinks
    for sample in samples:
        assert np.array_equal(read_raw(parse_frame(sample.frame).body)[0], window_of(MODEL))
        assert (sample.version, START + 3600 < sample.time < air.now) == (version(MODEL), True)
    assert samples[1].time - samples[0].time == pytest.approx(60, abs=8)


def test_sampling_survives_reboots_and_restarts_and_is_removed_a_week_after_it_expires():
    air = Air(MODEL)
    (node,) = air.add(limits=FirmwareLimits(sample_bytes=160))
    first, second = air.give("samples", windows=6), air.give("samples", windows=1)
    air.run(25)
    node.reboot(0)
    air.run(35)
    air.start_gateway()
    air.finish(second)
    assert (air.book.progress(first).state, len(air.samples())) == ("done", 7)
    air.tick_s = 3600
    air._events.clear()
    air.run(DAY)
    air.add()
    air.run(3600)
    assert not air.commands("d1")
    air._events.clear()
    air.run(7 * DAY)
    assert (air.samples(), air.book.orders, air.disk) == ([], {}, {})


def test_a_stale_or_malformed_order_changes_nothing():
    air = Air(MODEL)
    order = air.book.orders[air.give("settings", period_s=5)]
    topic = air.config.topics.order(order.id)
    air.amend(order.id, "cancelled")
    for payload in pack_order(order), b"{", pack_order(replace(order, devices="other", revision=9)):
        air.control.receive(topic, payload)
    air.tick()
    assert (json.loads(air.retained[topic])["state"], air.event_log.incidents) == ("cancelled", {"bad_order": 2})


def test_an_order_that_was_removed_while_the_gateway_was_away_stays_removed():
    air = Air(MODEL)
    order = air.give("settings", period_s=5)
    air.tick()
    del air.retained[air.config.topics.order(order)]
    air.start_gateway()
    air.tick()
    assert air.retained == air.disk == {}


@settings(max_examples=40, deadline=None)
@given(st.lists(st.tuples(st.sampled_from([0xA8, 0xA9, 0xAA, 0xB0, 0xB1, 0xB2, 0xB3]), st.binary(max_size=30))))
def test_malformed_reports_and_uploads_harm_no_other_device(frames):
    air = Air(MODEL)
    air.add()
    order = air.give("samples", windows=1)
    for first, rest in frames:
        air.route([Uplink("noise", bytes([first]) + rest, air.now, LinkInfo("mqtt"))])
    air.control.downlinks.clear()
    air.run(25)
    assert air.book.progress(order).devices["d0"].state == "updated"


def test_a_damaged_description_with_a_true_crc_harms_no_other_device():
    for at in range(1, len(python_board(MODEL, FirmwareLimits()).pack()) - 8, 2):
        air = Air(MODEL, tick_s=10)
        updater = air.add(2)[1].updater
        updater.board, content = replace(updater.board), bytearray(updater.board.pack())
        content[at : at + 8] = b"\xff" * 8
        vars(updater.board).update(pack=content.copy, crc=zlib.crc32(content))
        updater._state.description_crc = updater.board.crc
        order = air.give("samples", windows=1)
        air.give("settings", per_frame=2)
        air.run(120)
        assert air.book.progress(order).devices["d0"].state == "updated"


@pytest.mark.parametrize("loss", [0, 0.2])
def test_a_gateway_that_starts_late_says_who_needs_a_cable_only_once_it_knows(loss):
    air, flashed = Air(MODEL, loss=loss, tick_s=300), FakeSensor(MODEL)
    air.add(10, 900)
    air.run(1000)
    air.retained.clear()
    flashed.frame()
    air.start_gateway()
    order, verdicts = air.give("settings", per_frame=2), []
    for _ in range(34):
        air.route([Uplink("flashed", flashed.frame(), air.now, LinkInfo("mqtt"))])
        air.run(900)
        verdicts.append((air.status("flashed").get("needs_cable"), air.book.progress(order).counts["needs_cable"]))
        assert not any(air.status(name).get("needs_cable") for name in air.router.table.devices if name != "flashed")
    assert verdicts == [(None, 0)] * 32 + [(True, 1)] * 2
    air.start_gateway()
    air.router.table.schedule_all()
    air.tick()
    assert air.status("flashed")["needs_cable"]


def test_samples_keep_to_their_daily_airtime_across_a_restart_as_the_estimate_says():
    air = Air(MODEL, radio=Radio(sample_s_per_day=0.3), tick_s=600)
    air.add(1, 600)
    air.run(3600)
    cost = estimate(new_order("samples", "*", {"windows": 5}, air.now), {"d0": read_facts(air.status("d0"))})
    order, started = air.give("samples", windows=5), air.now
    air.run(DAY / 2)
    air.start_gateway()
    air.run(DAY / 3)
    assert (len(air.samples()), "airtime" in air.book.progress(order).devices["d0"].reason) == (2, True)
    assert air.finish(order, 2 * DAY).downlinks == cost.downlinks == 3
    assert (cost.days, cost.airtime_s) == pytest.approx(((air.now - started) / DAY, 5 * 0.12), abs=0.05)
    air.radio = Radio(12, sample_s_per_day=0.3)
    air.run(3600)
    assert "sample_s_per_day" in air.finish(air.give("samples", windows=1), DAY).devices["d0"].reason


def test_samples_keep_to_their_daily_airtime_if_the_gateway_lacks_the_model():
    air = Air(MODEL, radio=Radio(sample_s_per_day=0.3), tick_s=600)
    air.add(1, 600, model=model_of_size(2))
    air.run(3600)
    air.give("samples", "d0", windows=9)
    fetched = []
    for _ in range(3):
        air.run(DAY * 0.9 if not fetched else DAY * 1.05)
        fetched.append(len(air.samples()))
    assert fetched == [1, 3, 5]


def test_a_device_that_keeps_changing_its_description_crowds_out_no_other(monkeypatch):
    monkeypatch.setattr("bitfleet._gateway.control.reporter._MAX_SHARED_BOARDS", 5)
    air = Air(MODEL)
    air.give("settings", "none", per_frame=2)
    for number in range(30):
        node = Node("odd", MODEL, 10, FirmwareLimits(firmware=f"\x1b{number}"))
        air.route([Uplink("odd", node.management_frame(0), air.now, LinkInfo("mqtt")) for _ in range(2)])
        air.tick()
    air.add()
    air.run(20)
    for kept in air.retained, air.disk:
        assert sum(key.startswith(air.config.topics.boards) for key in kept) <= 5
    assert air.config.topics.board(air.nodes["d0"].updater.board.crc) in air.retained
    assert air.status("odd")["firmware"] == "?29"


def test_a_disk_that_hangs_fails_the_health_check_and_does_not_hold_up_the_exit(tmp_path, monkeypatch):
    released, event_log = threading.Event(), EventLog()
    for name, value in ("OrderFile._write", lambda self: released.wait()), ("STUCK_S", 0), ("_CLOSING_S", 0.05):
        monkeypatch.setattr(f"bitfleet._gateway.order_file.{name}", value)
    file = OrderFile(tmp_path / "g.orders", event_log, lambda: None)
    file.write({"key": b"value"})
    file.close({"other": b"value"})
    assert (file.is_busy, "has taken over" in str(event_log.problems)) == (True, True)
    released.set()
