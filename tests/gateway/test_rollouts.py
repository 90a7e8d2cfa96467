"""Rollouts, with the real controller and the Python updater in virtual time."""

from dataclasses import replace

import pytest
from models import random_model
from rigs import FakeSensor
from virtual_air import Air, Radio, model_of_size, version

from bitfleet._edge import blob
from bitfleet._edge.link.description import FirmwareLimits, Traits
from bitfleet._edge.link.device_facts import read_facts
from bitfleet._edge.link.order_cost import estimate
from bitfleet._edge.link.orders import new_order
from bitfleet._gateway.config import Config
from bitfleet._gateway.control.budget import Budget, Charge
from bitfleet._gateway.traffic import LinkInfo, Uplink

OLD, NEW, NEWER = (model_of_size(seed) for seed in (1, 2, 3))
HOUR, DAY = 3600, 86_400
THIN = FirmwareLimits(downlink_bytes=128)  # so that a transfer takes a while


def fleet(size, period_s=10.0, *, limits=None, **options):
    air = Air(OLD, **options)
    air.add(size, period_s, **({"limits": limits} if limits else {}))
    air.run(2 * period_s)
    return air


def sent_to(air):
    return {each.device for each in air.aired}


@pytest.mark.parametrize("radio", [Radio(per_day=10), Radio(next_uplink=True), Radio(next_uplink=True, tells=False)])
def test_a_kibibyte_takes_six_downlinks_on_a_clean_link_as_the_estimate_says(radio):
    air = fleet(5, 300, radio=radio, tick_s=60)
    assert len(blob.image(NEW)) == 1024
    order = new_order("rollout", "*", {"model": "m", "version": version(NEW)}, air.now)
    cost = estimate(order, {name: read_facts(air.status(name)) for name in air.nodes}, 1024)
    progress = air.finish(air.roll_out(NEW), DAY)
    assert air.running(NEW) == set(air.nodes)
    assert {tuple(air.commands(name)) for name in air.nodes} == {("Start", *["Fragment"] * 4, "Confirm")}
    assert cost.downlinks == progress.downlinks == 30
    assert air.status("d0")["model_version"] == version(NEW)


@pytest.mark.parametrize("next_uplink", [False, True])
def test_a_lossy_fleet_ends_on_the_new_version_with_few_downlinks_and_within_all_limits(next_uplink):
    air = Air(OLD, radio=Radio(per_day=10, next_uplink=next_uplink), loss=0.2, seed=1, tick_s=300)
    air.add(60, 1800)
    air.run(10 * HOUR)
    order = new_order("rollout", "*", {"model": "m", "version": version(NEW)}, started := air.now)
    cost = estimate(order, {name: read_facts(air.status(name)) for name in air.nodes}, 1024)
    assert air.finish(air.roll_out(NEW), 5 * DAY).counts["updated"] == 60
    assert cost.downlinks == pytest.approx(len(air.aired), rel=0.1)
    assert cost.days == pytest.approx((air.now - started) / DAY, abs=1)
    assert air.running(NEW) == set(air.nodes)
    assert len(air.aired) <= 1.15 * 60 * 6 / 0.8
    assert 20 < air.busiest_hour_s() <= 36
    assert air.busiest_day() <= 10


def test_the_allowance_holds_across_restarts_of_the_gateway_and_an_empty_broker():
    air = fleet(1, 1800, radio=Radio(spreading_factor=9, per_day=3, next_uplink=True), tick_s=600)
    order = air.roll_out(NEW)
    while not air.run(5 * HOUR, lambda: air.running(NEW)):
        air.retained.clear()
        air.start_gateway()
    assert (air.busiest_day(), len(air.aired)) == (3, 11)
    assert air.finish(order).counts["updated"] == 1


@pytest.mark.parametrize("successor", ["g", "standby"])
def test_the_allowance_holds_when_the_file_is_lost_or_a_standby_takes_over(successor):
    air = fleet(1, 1800, radio=Radio(spreading_factor=9, per_day=3), tick_s=600)
    order = air.roll_out(NEW)
    air.run(5 * HOUR)
    air.config, air.disk = Config(id=successor, failover=("g", "standby")), {}
    air.start_gateway()
    air.control.set_active(True)
    assert air.finish(order, 5 * DAY).counts["updated"] == 1
    assert (air.busiest_day(), len(air.aired)) == (3, 11)


def test_a_standby_follows_the_count_of_its_partner_up_and_down():
    budget = Budget()
    budget.queue("d", Charge("roof", 1.0, 0.0), repeats_request=False)
    budget.mark_sent("d", 0.0)
    for stated, counted in (3, 3), (5, 5), (2, 2), (0, 1):
        budget.inherit("d", stated, HOUR)
        assert budget.used_today("d", HOUR) == counted
    budget.inherit("d", 4, HOUR)
    assert [budget.used_today("d", time) for time in (DAY - 1, DAY + 1, DAY + HOUR + 1)] == [4, 3, 0]


def test_the_estimate_counts_the_allowance_that_is_already_used():
    air = fleet(1, 300, radio=Radio(per_day=6), tick_s=60)
    air.finish(air.give("settings", per_frame=2))
    order = new_order("rollout", "*", {"model": "m", "version": version(NEW)}, started := air.now)
    stated = estimate(order, {"d0": read_facts(air.status("d0"))}, 1024).days
    air.finish(air.roll_out(NEW), 2 * DAY)
    assert stated == pytest.approx((air.now - started) / DAY, abs=0.02)


def test_a_short_trial_starts_only_when_the_allowance_has_room_for_its_confirmation():
    air = fleet(1, 600, limits=FirmwareLimits(trial_s=4 * HOUR), radio=Radio(per_day=5), tick_s=600)
    assert air.finish(air.roll_out(NEW), 2 * DAY).counts["updated"] == 1


@pytest.mark.parametrize("tells", [True, False])
def test_a_server_that_uses_only_the_second_window_gets_smaller_fragments(tells):
    air = fleet(1, 60, radio=Radio(rx2_only=True, tells=tells), tick_s=60)
    assert air.finish(air.roll_out(NEW), DAY).counts["updated"] == 1
    assert air.status("d0")["downlinks"]["max_bytes"] == 222


def test_links_of_eleven_bytes_carry_a_rollout_despite_loss():
    old, new = model_of_size(1, 400), model_of_size(2, 400)
    air = Air(old, loss=0.2, tick_s=60)
    air.add(2, 60, limits=FirmwareLimits(uplink_bytes=11, downlink_bytes=11))
    air.run(HOUR)
    assert air.finish(air.roll_out(new), DAY).counts["updated"] == 2
    assert max(each.size for each in air.aired) == 11


def test_canaries_go_first_and_a_healthy_fleet_finishes_within_a_few_frames():
    air = fleet(20)
    order, started = air.roll_out(NEW), air.now
    air.run(HOUR, lambda: any(each.command == "Confirm" for each in air.aired))
    assert len(first := sent_to(air)) == 3
    progress = air.finish(order)
    assert {name for name, each in progress.devices.items() if each.canary} == first
    assert air.now - started < 10 * 10
    air.run(5)
    assert not air.control.watched


@pytest.mark.parametrize(
    ("fault", "cause"), [("falls_silent", "fell silent"), ("saturates", "beyond the model's range")]
)
def test_a_bad_canary_halts_the_rollout(fault, cause):
    air = fleet(10)
    for node in air.nodes.values():
        setattr(node, fault, lambda model: version(model) != version(OLD))
    progress = air.finish(order := air.roll_out(NEW))
    assert (progress.state, cause in progress.reason) == ("halted", True)
    air.retained.clear()
    air.start_gateway()
    air.run(600)
    assert (len(sent_to(air)), air.running(NEW)) == (3, set())
    assert len(air.running(OLD)) == (10 if fault == "saturates" else 7)
    for node in air.nodes.values():
        setattr(node, fault, lambda model: False)
    air.run(120)
    air.amend(order, "running")
    assert air.finish(order).counts["updated"] == 10


def test_a_canary_that_refuses_the_model_or_keeps_rebooting_halts_the_rollout():
    air = Air(OLD)
    air.add(5, verify=lambda image, signature: signature == b"ok")
    air.run(20)
    assert "signed models" in air.finish(air.roll_out(NEW)).devices["d0"].reason
    assert not air.aired
    assert "did not accept the signature" in air.finish(air.roll_out(NEW, signature=b"no".hex())).reason
    order = air.roll_out(NEW, signature=b"ok".hex(), canaries=1)
    air.run(60, lambda: any(node.updater.report.phase == 2 for node in air.nodes.values()))
    for node in 4 * list(air.nodes.values()):
        node.reboot(0)
    assert "kept rebooting" in air.finish(order).reason


def test_trouble_after_the_canaries_halts_the_rollout_too():
    air = fleet(3)
    order = air.roll_out(NEW)
    air.finish(order)
    for node in air.add(4):
        node.saturates = lambda model: version(model) != version(OLD)
    air.run(300)
    assert "did badly on trial" in air.book.progress(order).reason
    assert len(air.running(OLD)) == 4


def test_a_canary_that_hears_nothing_makes_way_for_another():
    air = fleet(4)
    order = air.roll_out(NEW, canaries=1)
    air.deaf = set(air.nodes)
    air.run(20)
    air.deaf = sent_to(air)
    air.run(1200)
    assert air.running(NEW) == set(air.nodes) - air.deaf
    assert air.book.progress(order).counts["pending"] == 1


def test_a_canary_that_stops_hearing_in_mid_transfer_makes_way_too():
    air = fleet(3, limits=THIN)
    air.roll_out(NEW, canaries=1)
    air.tick_s = 0.05
    air.run(60, lambda: air.aired)
    air.deaf, air.tick_s = sent_to(air), 5
    air.run(3000)
    assert air.running(NEW) == set(air.nodes) - air.deaf


def test_a_resumed_rollout_prefers_other_canaries_to_one_that_failed():
    air = fleet(3)
    air.add(1, 4)
    air.run(20)
    order = air.roll_out(NEW, "d*", canaries=4)
    air.nodes["d3"].saturates = lambda model: version(model) != version(OLD)
    assert "'d3' failed" in air.finish(order).reason
    air.run(60)
    air.aired.clear()
    air.amend(order, "running")
    air.run(25)
    assert "d3" not in sent_to(air)


def test_other_names_for_the_channels_need_the_operators_word_once():
    def named(model, name):
        return replace(model, encoder=replace(model.encoder, signal=replace(model.encoder.signal, channels=name)))

    air = fleet(1)
    assert air.finish(air.roll_out(named(NEW, ()))).counts["updated"] == 1
    assert "--renamed-channels" in air.finish(air.roll_out(renamed := named(NEWER, ("x",)))).devices["d0"].reason
    assert air.finish(air.roll_out(renamed, renamed_channels=True)).counts["updated"] == 1
    assert air.finish(air.roll_out(named(NEW, ("x",)))).counts["updated"] == 1


def test_devices_that_cannot_or_should_not_take_the_model_are_sent_nothing():
    air = fleet(2)
    air.add(limits=FirmwareLimits(slot_bytes=0))
    air.add(limits=FirmwareLimits(uplink_bytes=11))
    air.add(model=random_model(9))
    air.nodes["d1"].updater.battery = 5
    air.run(400)
    air.route([Uplink("flashed", FakeSensor(OLD).frame(), air.now, LinkInfo("mqtt"))])
    progress = air.finish(order := air.roll_out(wide := random_model(7, bits=64, channels=1)))
    states = {name: each.state for name, each in progress.devices.items()}
    assert states == {"d0": "updated", "d1": "skipped", "d2": "needs_cable", "d3": "failed", "flashed": "needs_cable"}
    assert sent_to(air) == {"d0"}
    assert air.status("flashed")["needs_cable"]
    assert air.status("d1")["wanted"] == {"model_version": version(wide)}
    air.nodes["d1"].updater.battery = 90
    air.run(600)
    assert air.book.progress(order).devices["d1"].state == "updated"


def test_nothing_is_sent_until_the_gateway_serves_the_version():
    air = fleet(2)
    order = air.give("rollout", model="m", version=version(NEW))
    air.run(60)
    assert "does not serve" in air.book.progress(order).reason
    assert not air.aired
    air.serve(NEW)
    assert air.finish(order).counts["updated"] == 2


@pytest.mark.parametrize("lost", [(), ("retained",), ("disk",)])
def test_a_rollout_resumes_after_a_restart_without_repeating_itself(lost):
    air = fleet(6, 60, limits=THIN, radio=Radio(), tick_s=5)
    order = air.roll_out(NEW)
    for downlinks in 10, 45:
        air.run(DAY, lambda downlinks=downlinks: len(air.aired) >= downlinks)
        for name in lost:
            getattr(air, name).clear()
        air.start_gateway()
    progress = air.finish(order, DAY)
    assert (progress.counts["updated"], sum(each.canary for each in progress.devices.values())) == (6, 3)
    assert len(air.aired) <= 6 * 10 + 2


def test_cancelling_abandons_transfers_and_reversing_costs_one_downlink_each():
    air = fleet(8, 60, limits=THIN, radio=Radio(), tick_s=5)
    order = air.roll_out(NEW)
    air.run(DAY, lambda: len(sent_to(air)) > 4)
    air.amend(order, "cancelled")
    air.run(600)
    assert (len(air.running(NEW)), len(air.running(OLD))) == (3, 5)
    assert air.status("d0")["wanted"] == {}
    air.aired.clear()
    air.amend(order, "reversed")
    assert air.finish(order).state == "reversed"
    assert (len(air.running(OLD)), [each.command for each in air.aired]) == (8, ["Revert"] * 3)


def test_a_second_rollout_replaces_an_unfinished_one_and_reverses_to_what_each_device_ran():
    air = fleet(8, 60, limits=THIN, radio=Radio(), tick_s=5)
    first = air.roll_out(NEW)
    air.run(DAY, lambda: len(sent_to(air)) > 4)
    canaries, second = air.running(NEW), air.roll_out(NEWER)
    assert air.finish(second, DAY).counts["updated"] == len(air.running(NEWER)) == 8
    assert air.book.progress(first).state == "replaced"
    air.amend(second, "reversed")
    air.finish(second)
    assert (air.running(NEW), len(air.running(OLD))) == (canaries, 5)
    air.tick_s = HOUR
    air.nodes.clear()
    air._events.clear()
    air.run(8 * DAY)
    assert set(air.book.orders) == {second}
    assert not any(first in key for key in (*air.retained, *air.disk))


def test_a_reversal_sends_the_earlier_model_to_a_device_that_no_longer_has_it():
    air = Air(NEW, OLD)
    air.add(model=NEW)
    order = air.give("rollout", model="m", version=version(NEW), previous=version(OLD))
    assert air.finish(order).downlinks == 0
    air.amend(order, "reversed")
    air.finish(order)
    assert air.running(OLD) == {"d0"}


def test_a_device_that_was_flashed_with_a_later_version_is_left_alone():
    air = fleet(1)
    air.finish(order := air.roll_out(NEW))
    air.serve(NEWER)
    air.add(model=NEWER)
    air.run(60)
    assert "later version" in air.book.progress(order).devices["d1"].reason
    assert sent_to(air) == {"d0"}


def test_the_encoder_goes_alone_only_to_a_device_that_needs_no_classifier():
    air = fleet(1)
    air.add(limits=FirmwareLimits(traits=Traits(0)))
    air.run(20)
    air.roll_out(NEW, encoder_only=True, canaries=0)
    air.run(11)
    sizes = {each.device: each.size for each in reversed(air.aired)}
    assert sizes["d1"] < len(blob.image(NEW, classifier=False)) + 16 < sizes["d0"]
