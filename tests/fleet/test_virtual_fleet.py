import json
import math
import re
from dataclasses import replace

import pytest
from fleets import recordings, saved, small_model
from models import random_windows
from virtual_air import Air, Radio, model_of_size

import bitfleet
from bitfleet._edge.blob import image, save
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._firmware_sim import medium
from bitfleet._firmware_sim.firmware import report_load


@pytest.fixture(scope="module")
def model():
    return small_model()


@pytest.fixture(scope="module")
def simulate(model):
    return lambda **options: bitfleet.simulate(model, recordings(model), **{"send": "bits", **options})


@pytest.fixture(scope="module")
def files(model, tmp_path_factory):
    return saved(model, tmp_path_factory.mktemp("fleet"))


@pytest.mark.parametrize(("devices", "channels"), [(1000, 8), (5000, 8), (400, 1)])
def test_collisions_are_within_two_percent_of_pure_aloha(simulate, devices, channels):
    options = {"link": "lora-eu868-sf10", "period": 300, "one_way": True, "constants": {"channels": channels}}
    result = simulate(devices=devices, hours=30_000 / devices, **options)
    survival = math.exp(-2 * (devices - 1) * 0.370688 / 300 / channels)
    assert result.airtime_ms == pytest.approx(370.688)
    assert result.sent == pytest.approx(360_000, rel=0.005)
    assert result.delivered / result.sent == pytest.approx(survival, rel=0.02)
    assert result.collided / result.sent == pytest.approx(1 - survival, rel=0.02)


def test_reports_add_to_the_airtime_the_charge_and_the_collisions(simulate):
    """On the thinnest link a report takes three frames of 11 bytes, after every 32nd frame of windows."""
    options = {"link": "lora-us915-sf10", "period": 300, "devices": 1000, "hours": 30}
    result, one_way = simulate(**options), simulate(one_way=True, **options)
    assert result.airtime_s_per_day / one_way.airtime_s_per_day == pytest.approx(35 / 32)
    assert result.current_ua["radio"] - 0.6 == pytest.approx((one_way.current_ua["radio"] - 0.6) * 35 / 32)
    assert result.delivery == pytest.approx(one_way.delivery ** (35 / 32), abs=0.003)
    assert one_way.update is None


def test_an_update_takes_longer_under_an_allowance_a_duty_cycle_or_loss(model, simulate, tmp_path):
    save(new := small_model(bits=400), tmp_path / "new.bfm")

    def update(link="lora-eu868-sf7", devices=3, **constants):
        return simulate(link=link, devices=devices, period=600, update=tmp_path / "new.bfm", constants=constants).update

    cost, per_device = update(), 1 + math.ceil(len(image(new)) / 216)
    assert (cost.image_bytes, cost.downlinks) == (len(image(new)), 3 * per_device)
    assert update(downlinks_per_day=1).days >= per_device - 1 > 10 * update(downlinks_per_day=0).days
    assert update(loss=0.5).downlinks == pytest.approx(2 * cost.downlinks, rel=0.2)
    large, no_duty_cycle = update(devices=10_000), update("lora-us915-sf7", 10_000)
    assert large.deaf_s <= 0.01 * large.days * 86_400
    assert no_duty_cycle.days < large.days / 10
    assert large.lost_frames > large.deaf_s * 10_000 / 600


def test_the_cost_of_an_update_agrees_with_the_gateways_own_scheduler():
    (old, new), link, reports = (model_of_size(seed) for seed in (1, 2)), bitfleet.LINKS["lora-eu868-sf10"], []
    air = Air(old, radio=Radio(10, per_day=10), loss=0.2, tick_s=600)
    nodes = air.add(12, 3600)
    air.run(43_200)
    for node in nodes:
        node.management_frame = lambda ms, send=node.management_frame: reports.append(frame := send(ms)) or frame
    start = air.now
    air.finish(air.roll_out(new), 10 * 86_400)
    seconds = air.now - start
    airtime_s = sum(link.airtime_s(len(frame)) for frame in reports if frame) / 12
    options = {"link": link.name, "devices": 12, "period": 3600, "constants": {"loss": 0.2}}
    cost = bitfleet.simulate(new, Dataset(random_windows(new, 20)), **options).update
    assert cost.downlinks == pytest.approx(len(air.aired), rel=0.05)
    assert cost.deaf_s == pytest.approx(sum(link.downlink_airtime_s(each.size) for each in air.aired), rel=0.05)
    assert cost.days == pytest.approx(seconds / 86_400, rel=0.3)
    assert cost.airtime_s == pytest.approx(airtime_s - report_load(link, 3600).airtime_share * seconds, rel=0.25)


def test_an_update_that_the_devices_cannot_run_is_refused(simulate, tmp_path):
    save(small_model(channels=2), tmp_path / "new.bfm")
    with pytest.raises(bitfleet.BitfleetError, match="it has 3 channels, and the model 2"):
        simulate(update=tmp_path / "new.bfm")


def test_a_fleet_of_the_stated_capacity_delivers_95_percent(simulate):
    options = {"link": "lora-us915-sf7=3,lora-us915-sf9", "period": 600, "per_frame": 4, "send": "compact"}
    result = simulate(devices=simulate(devices=4, **options).capacity, hours=24, **options)
    assert result.delivery == pytest.approx(0.95, abs=0.003)
    assert result.links["lora-us915-sf7"].delivery > result.links["lora-us915-sf9"].delivery
    assert result.battery_days == result.links["lora-us915-sf9"].battery_days


def test_the_same_seed_gives_the_same_result(simulate):
    options = {"link": "lora-eu868-sf9", "period": 100, "constants": {"noise": 0.1, "reboots_per_day": 50}}
    assert simulate(seed=1, **options) == simulate(seed=1, **options)
    assert simulate(seed=1, **options).collided != simulate(seed=2, **options).collided


def test_splitting_a_run_into_many_kernel_calls_changes_no_count(simulate, monkeypatch):
    options = {"link": "lora-eu868-sf9", "period": 100, "constants": {"channels": 1}}
    in_one_call = simulate(**options)
    monkeypatch.setattr(medium, "_FRAMES_PER_KERNEL_CALL", 100)
    assert simulate(**options) == in_one_call


def test_every_kind_is_equally_accurate_and_smaller_frames_improve_capacity_battery_and_delivery(simulate):
    kinds = simulate(link="lora-eu868-sf7", devices=1000, hours=24, period=600, per_frame=8).kinds
    assert list(kinds) == ["raw", "features", "bits", "compact", "label"]
    assert [kind.accuracy for kind in kinds.values()] == pytest.approx([0.8] * 5, abs=0.01)
    assert [kind.spacing_s for kind in kinds.values()] == pytest.approx([75] * 5, rel=0.01)
    assert (kinds["raw"].windows_per_frame, kinds["bits"].windows_per_frame) == (1, 8)
    for figure in "capacity", "battery_days", "delivery":
        values = [getattr(kinds[send], figure) for send in ("raw", "features", "bits", "label")]
        assert values == sorted(set(values))


def test_a_plain_link_has_the_loss_and_delay_that_are_set(simulate):
    constants = {"loss": 0.25, "delay_ms": 700, "rate_bps": 7200}
    result = simulate(link="plain", devices=1, hours=10, constants=constants)
    assert result.lost / result.sent == pytest.approx(0.25, abs=0.01)
    assert result.latency_s == pytest.approx(0.71)
    assert result.capacity == 0


def test_latency_counts_the_wait_for_a_full_frame(simulate):
    result = simulate(link="plain", devices=1, per_frame=5)
    assert (result.latency_s, result.worst_latency_s) == pytest.approx((2 * 0.64, 4 * 0.64), abs=0.001)


def test_an_overloaded_plain_link_carries_its_rate_and_no_more(simulate):
    result = simulate(link="plain", devices=128, one_way=True, constants={"rate_bps": 7200})
    assert result.delivered == pytest.approx(3600 * 100, rel=0.01)
    assert result.crowded_out == result.sent - result.delivered
    assert result.capacity == int(64 / 0.95)


def test_with_a_heartbeat_a_lost_frame_leaves_a_stale_label_until_the_next_frame(simulate):
    lossless, lossy = (simulate(link="plain", heartbeat=600, constants={"loss": loss}) for loss in (0, 0.5))
    assert lossless.sent < 100 * 3600 / 0.64 / 20
    assert lossless.accuracy == pytest.approx(0.8, abs=0.01)
    assert 0.4 < lossy.accuracy < 0.7


def test_ble_pays_for_its_connection_events_and_rarer_ones_cost_latency(simulate):
    usual, rare = (simulate(period=3600, hours=5, constants={"connection_ms": ms}) for ms in (30, 3000))
    assert (usual.current_ua["radio"], rare.current_ua["radio"]) == pytest.approx((100.6, 1.6), abs=0.01)
    assert (usual.latency_s, rare.latency_s) == pytest.approx((0.015, 1.5), abs=0.002)
    assert usual.battery_days == pytest.approx(0.85 * 2600 / 24 / sum(usual.current_ua.values()) * 1000)


def test_windows_that_are_far_apart_never_replay_as_neighbours(simulate):
    """The recordings hold 200 windows in runs of 20, so a stride of 201 windows would stay within one run."""
    wrapped, other = (simulate(send="compact", per_frame=16, period=16 * 0.64 * hops) for hops in (201, 277))
    assert wrapped.frame_bytes == other.frame_bytes


def test_devices_with_flat_batteries_stop_sending(simulate):
    result = simulate(hours=24, period=60, constants={"battery_mah": 0.6})
    assert 0.1 < result.battery_days < 0.3
    assert result.sent == pytest.approx(100 * result.battery_days * 1440, rel=0.01)
    assert any("run flat" in note for note in result.notes)


def test_a_note_on_a_mixed_fleet_names_the_link_and_a_figure_that_the_tables_show(simulate, cli, files):
    result = simulate(link="lora-eu868-sf7=9,lora-eu868-sf12", period=1800)
    airtime_s = result.links["lora-eu868-sf12"].airtime_s_per_day
    assert result.airtime_s_per_day < 30 < airtime_s
    (note,) = (note for note in result.notes if "fair use" in note)
    assert note.endswith(f"takes {airtime_s:.3g} s on lora-eu868-sf12.")
    table = cli("simulate", *files, "--link", "lora-eu868-sf7=9,lora-eu868-sf12", "--period", 1800, "--send", "bits")
    assert re.search(rf"lora-eu868-sf12 .* {airtime_s:.3g} s ", table.stdout)
    assert not any("fair use" in note for note in simulate(link="lora-eu868-sf7", period=1800).notes)
    (note,) = (note for note in simulate(link="lora-eu868-sf7=99,lora-eu868-sf12", period=60).notes if "skip" in note)
    assert ("sf7" in note, "sf12" in note) == (False, True)


def test_the_note_on_dropped_windows_names_the_causes_that_occurred(simulate):
    result = simulate(per_frame=8, constants={"reboots_per_day": 1000})
    assert f"Devices dropped {result.dropped_share:.1%} of the measured windows (reboot)." in result.notes


def test_unlabelled_data_and_models_without_bits_or_a_rate_are_simulated():
    model = small_model(sensing="none", rate_hz=0.0)
    result = bitfleet.simulate(model, replace(recordings(model), labels=None), devices=10)
    assert (result.send, result.sent, result.accuracy) == ("features", pytest.approx(36_000, abs=10), None)
    assert set(result.refusals) == {"bits", "compact"}


def test_the_command_and_the_function_have_the_same_defaults(cli, files):
    printed, result = json.loads(cli("simulate", *files, "--json").stdout), bitfleet.simulate(*files)
    assert (result.devices, list(result.links), result.fleet.hours, result.windows_per_frame) == (100, ["ble"], 1, 1)
    assert (printed["sent"], printed["latency_s"]) == (result.sent, result.latency_s)


def test_seconds_override_hours(simulate):
    assert simulate(hours=5, seconds=1800) == simulate(hours=0.5)


def test_an_unknown_keyword_is_refused_with_the_nearest_option(simulate):
    with pytest.raises(bitfleet.BitfleetError, match="did you mean devices"):
        simulate(device=5)


def test_the_command_prints_a_table_or_json_and_writes_a_self_contained_report(cli, files, tmp_path):
    options = ["--devices", 60, "--link", "lora-eu868-sf10,lora-eu868-sf12", "--hours", 2]
    table = cli("simulate", *files, *options, "--report", tmp_path / "fleet.html").stdout
    result = json.loads(cli("simulate", *files, *options, "--json").stdout)
    page = (tmp_path / "fleet.html").read_text()
    assert 0 < result["delivered"] < result["sent"]
    assert result["battery_days"] == result["kinds"]["compact"]["battery_days"]
    for text in table, page:
        assert f"{result['sent']:,}" in text
        assert f"{result['accuracy']:.1%}" in text
        assert "No raw column" in text
        assert "devices skip" in text
    assert [source[:5] for source in re.findall(r'(?:src|href)="([^"]*)', page)] == ["data:"] * 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--send raw --link lora-us915-sf10", "what fits: --send bits, or --link lora-us915-sf7"),
        ("--send video", "one of raw, features"),
        ("--devices 0", "1 to 1,000,000 devices"),
        ("--devices 1000000 --hours 10000", "the limit is 2,000,000,000"),
        ("--hours nan", "hours"),
        ("--period 0", "the period"),
        ("--per-frame 256", "1 to 255 windows"),
        ("--per-frame 2 --heartbeat 60", "one window per frame"),
        ("--seed -1", "seed"),
        ("--set batery_mah=5", "choose from battery_mah"),
        ("--set loss=2", "loss must be a number from 0 to 1"),
        ("--set channels=1.5", "a whole number"),
        ("--set loss", "NAME=NUMBER"),
        ("--report no/such/folder.html", "no folder"),
        ("--serial no/such/port", "cannot open the serial port"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(cli, files, options, cause):
    result = cli("simulate", *files, *options.split())
    assert result.exit_code == 2
    assert cause in " ".join(result.stderr.split())
