"""Keeping, labelling, plotting and exporting raw samples."""

import io

import numpy as np
import pytest
from brokers import wait_until
from consoles import DAY, HOUR, MONDAY, minutes_ago
from models import random_model

import bitfleet
from bitfleet._console.config import Retention
from bitfleet._console.samples import stored
from bitfleet._console.teaching.annotations import Stretch
from bitfleet._console.web.traces import channel_traces
from bitfleet._edge.board.fit import describe
from bitfleet._edge.board.sensors import sensors_for
from bitfleet.boards.samples import read_board
from bitfleet.data import DataOptions, read_for

COUNTS = np.random.default_rng(0).integers(-2000, 2000, (12, 32, 3))


def labels(rig):
    rig.site.writes.commit()
    return [row.shown_label for row in stored.newest(rig.site.database, None, 0, 1000)][::-1]


def test_a_sample_takes_its_episodes_label_unless_it_has_its_own_and_only_labelled_ones_outlast_the_detail(either_rig):
    rig, start = either_rig, MONDAY + HOUR
    rig.gateway.state("cow", start, "unknown")
    rig.now = rig.gateway.windows("cow", start, 10, like="limp", novelty=2)
    rig.site.annotations.add([Stretch("cow", start, rig.now)], "limping", [])
    rig.now = rig.gateway.windows("cow", rig.now, 30, like="limp", novelty=2)
    rig.gateway.state("cow", rig.now)
    times = start - 60, start + 60, start + 120, start + 180, start + 1500, start + 2 * HOUR

    def deliver():
        for number, time in enumerate(times):
            rig.gateway.sample("cow", time, COUNTS[number], number, time_uncertain=number == 3)

    deliver()
    rig.gateway.sample("pig", start + 200, COUNTS[0])
    rig.keep_up()
    stored.set_label(rig.site.database, ["1-0000000a-2"], "kicking")
    deliver()
    assert labels(rig) == [None, "limping", "kicking", None, None, "limping", None]
    rig.now += 40 * DAY
    rig.merge()
    assert labels(rig) == ["limping", "kicking", "limping"]


def test_samples_stay_within_the_stores_size(rig):
    rig.restart(keep=Retention(megabytes=0.5))
    for number in range(100):
        rig.gateway.sample("cow", MONDAY - 100 * HOUR + number * HOUR, np.ones((1024, 8)), number)
    rig.merge()
    rows = stored.newest(rig.site.database, None, 0, 100)
    assert (0.25e6 < sum(len(row.counts) for row in rows) < 0.5e6, rows[0].time) == (True, MONDAY - HOUR)


@pytest.mark.parametrize("fields", [{"frame": b"junk"}, {"scales": [1.0]}, {"time": -1.0}, {"offsets": [1 << 60] * 3}])
def test_a_malformed_sample_is_ignored(rig, fields):
    rig.gateway.sample("cow", fields.get("time", MONDAY), COUNTS[0], **{k: v for k, v in fields.items() if k != "time"})
    assert labels(rig) == []


def test_a_plot_keeps_the_one_peak_of_a_long_window_and_its_ends_differ():
    windows = np.full((2, 4000, 1), 1013.0)
    windows[1, 1234] += 0.25
    (trace,) = channel_traces(windows)
    assert (trace.low, trace.high, [f"-{trace.height}" in path for path in trace.paths]) == (
        "1013",
        "1013.25",
        [False, True],
    )


def test_an_export_is_read_with_its_units_labels_and_devices_and_no_options(serve, store, tmp_path):
    console, model, hostile = serve(store=store), random_model(), "=<b>1+1"
    api = console.api
    assert "no such samples" in api.get("/api/samples/export").text
    signal = model.encoder.signal
    board = describe(signal, b"", sensors_for(signal, [2**-10], (), (2, 1, 3))).pack()
    for number, counts in enumerate(COUNTS):
        console.gateway.sample(["cow", hostile][number // 6], minutes_ago(20 - number), counts, number, board=board)
    listed = wait_until(lambda: len(each := api.get("/api/samples").json()["samples"]) == 12 and each)[::-1]
    ids = [each["id"] for each in listed]
    assert "name what it was doing" in api.post("/api/samples/label", json={"ids": ids, "label": "Unknown"}).text
    for part, label in (ids[:5], "walk"), (ids[5:], hostile), (ids[11:], None):
        api.post("/api/samples/label", json={"ids": part, "label": label}).raise_for_status()
    page = api.get("/samples").text
    assert (page.count('<path d="M0 '), "<b>1+1" in page) == (36, False)
    assert f"{(COUNTS[:6, :, 0].max() + 256) / 1024:.3g}" in page

    (file := tmp_path / "samples.npz").write_bytes(api.get("/api/samples/export").content)
    data, order = read_for(model, [file], labelled=True), [*range(6, 11), *range(6)]
    assert np.array_equal(data.windows, (COUNTS[order] + 256) / 1024)
    assert list(data.labels) == [hostile] * 5 + ["walk"] * 5 + [hostile]
    assert len(set(data.groups)) == 2
    as_measured = read_board(model, [file], DataOptions(), "cow")
    assert np.array_equal(as_measured.windows, COUNTS[:6][..., [1, 0, 2]] + 256)
    assert bitfleet.check_sensor(model, file).findings

    console.gateway.sample("cow", minutes_ago(1), COUNTS[0, :16], 99)
    shapes = wait_until(lambda: len(each := api.get("/api/samples").json()["shapes"]) == 2 and each)
    assert "choose a shape" in api.get("/api/samples/export").text
    short = next(each["shape"] for each in shapes if each["window"] == 16)
    arrays = np.load(io.BytesIO(api.get("/api/samples/export", params={"shape": short, "device": "cow"}).content))
    assert (arrays["X"].shape, "y" in arrays) == ((1, 16, 3), False)
