"""Each device against its own past: its usual days, its earlier codes, and what was marked as normal for it."""

from datetime import date, timedelta

import numpy as np
import pytest
from consoles import DAY, HOUR, MONDAY

from bitfleet._console.history import usual
from bitfleet._console.history.reader import Day
from bitfleet._console.history.windows import NORMAL_LABEL, UNFAMILIAR_LABEL
from bitfleet._console.teaching.annotations import Stretch
from bitfleet._console.web import queries


def live_days(rig, device, grazing_hours, *, observed_hours=24):
    """Days from Monday on, with a window each ten minutes. The clock is left just after the last."""
    for day, hours in enumerate(grazing_hours):
        end = rig.gateway.windows(device, MONDAY + day * DAY, round(6 * hours), "graze", step=600)
        is_last = day == len(grazing_hours) - 1
        rig.gateway.windows(device, end, round(6 * ((observed_hours if is_last else 24) - hours)), "rest", step=600)
    rig.now = MONDAY + len(grazing_hours) * DAY + 60


def test_a_day_that_departs_from_the_devices_own_usual_days_opens_an_alarm(either_rig):
    rig = either_rig
    live_days(rig, "lame", [9, 8.5, 9.5, 9, 8, 10, 9, 4])
    live_days(rig, "always lazy", [4, 4.5, 3.5, 4, 4, 5, 4, 4])
    live_days(rig, "erratic", [2, 12, 5, 14, 3, 9, 11, 4])
    live_days(rig, "rests on mondays", [0, 9, 9, 9, 9, 9, 9, 0])
    live_days(rig, "hardly heard", [9, 9, 9, 9, 9, 9, 9, 1], observed_hours=8)
    live_days(rig, "partly heard", [9, 9, 9, 9, 9, 9, 9, 6], observed_hours=16)
    rig.keep_up()
    assert rig.alarms() == [("totals", "lame")]
    assert "4 h of graze (usually 9 h)" in queries.open_alarms(rig.site)[0]["text"]
    rig.now = rig.gateway.windows(
        "lame", rig.gateway.windows("lame", rig.now, 54, "graze", step=600), 90, "rest", step=600
    )
    rig.keep_up()
    assert rig.alarms() == []


def test_too_few_days_say_nothing(rig):
    live_days(rig, "new", [9, 9, 9, 1])
    rig.keep_up()
    assert rig.alarms() == []


def departing(*hours):
    """The labels that depart on the last of some days, each given as the hours of each label."""
    days = [
        Day(date(2026, 3, 2) + timedelta(number), DAY, {label: HOUR * each for label, each in day.items()})
        for number, day in enumerate(hours)
    ]
    return [label for label, each in usual.compare(days[-1], days).items() if each.departs]


def test_a_healthy_device_seldom_departs_even_in_its_first_week():
    hours = np.random.default_rng(0).normal(4, 0.6, (1000, 8, 6))
    assert np.mean([bool(departing(*(dict(enumerate(day, 3)) for day in days))) for days in hours]) < 0.06


def test_rest_at_weekends_does_not_hide_a_stop_on_a_weekday():
    week = [{3: 9, 4: 15}] * 5 + [{4: 24}] * 2
    assert departing(*week, *week, {3: 2, 4: 22}) == [3, 4]


def test_neither_a_mark_of_normal_nor_a_taught_label_makes_a_day_unusual():
    assert departing(*[{3: 24}] * 7, {3: 2, NORMAL_LABEL: 22}) == []
    assert departing(*[{3: 12, 4: 12}] * 7, {3: 8, 4: 8, NORMAL_LABEL: 8}) == []
    untaught = [{3: 18, UNFAMILIAR_LABEL: 6}] * 7
    assert departing(*untaught, {3: 18, 4: 3, 5: 3}) == []
    assert departing(*untaught, {3: 6, 4: 18}) == [3, 4]
    assert departing(*untaught, {3: 6, UNFAMILIAR_LABEL: 18}) == [UNFAMILIAR_LABEL, 3]


@pytest.fixture
def drifted(rig):
    """Three devices with the same two habits. For its last hour, one sends codes that only another has sent before."""
    for device, habits in ("drifts", "ab"), ("steady", "ab"), ("always odd", "ac"):
        moment = MONDAY
        for hour in range(48):
            moment = rig.gateway.windows(device, moment, 60, like=habits[hour % 2])
        rig.now = rig.gateway.windows(device, moment, 60, like="b" if device == "steady" else "c")
    rig.keep_up()
    return rig


def test_codes_that_depart_from_the_devices_own_stay_an_alarm_until_they_return(drifted):
    rig = drifted
    assert rig.alarms() == [("codes", "drifts")]
    rig.now = rig.gateway.windows("drifts", rig.now, 2 * 24 * 60, like="c")
    rig.site.writes.commit()
    rig.restart()
    rig.gateway.status("drifts", rig.now)
    rig.now = rig.gateway.windows("drifts", rig.now, 61, like="c")
    rig.keep_up()
    assert rig.alarms() == [("codes", "drifts")]
    rig.now = rig.gateway.windows("drifts", rig.now, 61, like="a")
    rig.keep_up()
    assert rig.alarms() == []


def test_a_crash_does_not_make_a_lasting_fault_usual(drifted):
    rig = drifted
    rig.gateway.status("drifts", MONDAY + 30 * HOUR)  # later statuses change only counters, and are not stored
    rig.now = rig.gateway.windows("drifts", rig.now, 12 * 60, like="c")
    rig.site.writes.commit()
    rig.restart()
    for _ in range(2):
        rig.keep_up()
        assert rig.alarms() == [("codes", "drifts")]
        rig.now = rig.gateway.windows("drifts", rig.now, 61, like="c")


def test_the_alarm_of_a_model_that_was_removed_closes_but_not_that_of_a_silent_device(drifted):
    rig = drifted
    rig.gateway.state("drifts", rig.now)
    rig.now += 2 * DAY
    rig.keep_up()
    assert rig.alarms() == [("codes", "drifts")]
    rig.receive("bitfleet/drifts/state/m", b"")
    rig.now += DAY
    rig.keep_up()
    assert rig.alarms() == []


def test_marking_the_new_codes_as_normal_ends_their_alarm(drifted):
    drifted.site.annotations.add([Stretch("drifts", drifted.now - HOUR)], None, [])
    drifted.keep_up()
    assert drifted.alarms() == []


def test_a_reflashed_device_is_not_compared_with_another_encoders_codes(rig):
    rig.now = rig.gateway.windows("cow", rig.gateway.windows("cow", MONDAY, 48 * 60), 60, like="new", encoder="ffff")
    rig.keep_up()
    assert rig.alarms() == []


def test_a_moved_fan_is_normal_for_itself_alone_and_a_later_fault_still_shows(either_rig):
    rig = either_rig

    def run(device, like, minutes=30):
        rig.now = rig.gateway.windows(device, rig.now, minutes, like=like, novelty=1.4)
        rig.wait(90)

    for device in "fan", "other":
        rig.gateway.state(device, start := rig.now, "unknown")
        run(device, "moved")
    assert rig.alarms() == [("unfamiliar", "fan"), ("unfamiliar", "other")]
    rig.site.annotations.add([Stretch("fan", MONDAY, start)], None, [])
    rig.site.writes.commit()
    rig.restart()
    run("fan", "moved", 100)
    assert rig.alarms() == [("unfamiliar", "other")]
    assert rig.seconds(device="fan")["(normal)"] > 80 * 60
    run("fan", "bent blade")
    assert rig.alarms() == [("unfamiliar", "fan"), ("unfamiliar", "other")]
    run("fan", "moved")
    assert rig.alarms() == [("unfamiliar", "other")]
    rig.site.annotations.remove(queries.annotations(rig.site, 1)[0]["id"])
    assert rig.site.fleet.find("fan").series["m"].episode is not None
