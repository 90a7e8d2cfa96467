import json
import shlex
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from fleets import recordings, saved, small_model

import bitfleet
from bitfleet._firmware_sim import planning, trace
from bitfleet._firmware_sim.estimate import Estimator
from bitfleet.simulation import fleet_from

FLEET = {"devices": 300, "link": "lora-eu868-sf10"}


@pytest.fixture(scope="module")
def model():
    return small_model()


@pytest.fixture(scope="module")
def plan(model):
    return lambda **options: bitfleet.plan(model, recordings(model), **{**FLEET, **options})


@pytest.fixture(scope="module")
def brute_force(model):
    """Real runs of a grid of settings that is not the planner's."""
    runs = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trace, "_MIN_FRAMES", 16)
        for send, per_frame, period in product(["bits", "compact"], [1, 3, 6, 9, 11], np.geomspace(200, 4000, 12)):
            fleet = fleet_from({**FLEET, "send": send, "per_frame": per_frame, "period": period, "hours": period / 50})
            runs.append(planning.FleetRun(model, recordings(model), fleet).metrics)
    return runs


@pytest.mark.parametrize(
    "needs",
    [
        {"fair_use": True},
        {"battery_days": 5000, "latency": 2500},
        {"delivery": 0.9, "latency": 500},
        {"delivery": 0.98},
        {"fair_use": True, "latency": 200},
    ],
)
def test_no_settings_that_brute_force_finds_beat_the_plan(plan, brute_force, needs):
    def meets(run):
        return (
            run.battery_days >= needs.get("battery_days", 0)
            and run.airtime_s_per_day <= (30 if "fair_use" in needs else np.inf)
            and run.delivery >= needs.get("delivery", 0.95)
            and run.detection_delay_s <= needs.get("latency", np.inf)
        )

    result = plan(**needs)
    windows_per_day = [86_400 / run.spacing_s * run.delivery for run in brute_force if meets(run)]
    assert result.met == meets(result) == bool(windows_per_day)
    assert result.windows_per_day >= 0.95 * max(windows_per_day, default=0)


def test_the_printed_command_repeats_the_plans_figures(model, cli, tmp_path):
    files = saved(model, tmp_path)
    options = ["--devices", 300, "--link", "lora-eu868-sf7,lora-eu868-sf9", "--set", "loss=0.1", "--scale", 1]
    arguments = ["plan", *files, *options, "--battery-days", 730, "--fair-use"]
    result, text = json.loads(cli(*arguments, "--json").stdout), cli(*arguments).stdout
    links = json.loads(cli(*shlex.split(result["simulate_command"])[1:], "--json").stdout)["links"].values()
    assert result["met"]
    assert result["battery_days"] == min(link["battery_days"] for link in links) >= 730
    assert 27 < result["airtime_s_per_day"] == max(link["airtime_s_per_day"] for link in links) <= 30
    assert result["delivery"] == min(link["delivery"] for link in links) >= 0.95 * 0.9
    assert result["simulate_command"] in text
    assert result["set_command"] in text


def test_needs_that_conflict_are_both_named_with_the_best_that_each_can_be(plan):
    result = plan(fair_use=True, latency=200, delivery=0.5)
    options = {option.binding: option for option in (result, *result.alternatives)}
    assert not result.met
    assert set(options) == {("fair_use",), ("latency",)}
    assert options["fair_use",].detection_delay_s <= 200
    assert options["latency",].airtime_s_per_day <= 30
    best_s = options["latency",].detection_delay_s
    assert [plan(fair_use=True, latency=share * best_s, delivery=0.5).met for share in (0.95, 1.01)] == [False, True]


def test_the_command_exits_with_1_and_names_the_need_that_binds(model, cli, tmp_path):
    result = cli("plan", *saved(model, tmp_path), "--accuracy", 0.9)
    assert result.exit_code == 1
    assert "--accuracy binds: with the other needs met, the best is 80.0%" in result.stdout


def test_a_device_sends_only_changes_if_nothing_else_is_quick_enough(model):
    data = recordings(model).take(np.full(200, 50))
    result = bitfleet.plan(model, data, link="lora-eu868-sf7", fair_use=True, latency=10)
    assert result.met
    assert result.settings["heartbeat"] > 0
    assert result.settings["send"] != "label"


def test_settings_that_are_given_are_kept(plan):
    settings = plan(fair_use=True, send="label", per_frame=9).settings
    assert (settings["send"], settings["per_frame"], settings["heartbeat"]) == ("label", 9, 0)


def test_an_estimate_that_flatters_is_caught_by_the_run(plan, monkeypatch):
    def flattering(self, *arguments, sweep=Estimator.sweep):
        return (
            (period, each._replace(battery_days=1.2 * each.battery_days)) for period, each in sweep(self, *arguments)
        )

    honest = plan(battery_days=5000, send="bits")
    monkeypatch.setattr(Estimator, "sweep", flattering)
    result = plan(battery_days=5000, send="bits")
    assert result.battery_days >= 5000
    assert result.windows_per_day == pytest.approx(honest.windows_per_day, rel=0.05)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"delivery": 95}, "--delivery must be a share"),
        ({"battery_days": 0}, "--battery-days must be a number above 0"),
        ({"latency": np.nan}, "--latency must be"),
        ({"send": "raw"}, "what fits"),
        ({"period": 60}, "no option period"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(plan, options, cause):
    with pytest.raises(bitfleet.BitfleetError, match=cause):
        plan(**options)


def test_an_accuracy_cannot_be_needed_without_labels(model):
    with pytest.raises(bitfleet.BitfleetError, match="--accuracy needs data with labels"):
        bitfleet.plan(model, replace(recordings(model), labels=None), accuracy=0.5)
