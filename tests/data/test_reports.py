"""The reports on training and evaluation."""

import base64
import html
import re
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from loggers import model_of, read
from models import random_model, random_windows

import bitfleet
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.evaluation.encoded_windows import EncodedWindows
from bitfleet._edge.evaluation.sensors import sensor_groups
from bitfleet._edge.evaluation.smoothing import Smoother, Smoothing
from bitfleet._edge.evaluation.window_scores import WindowScores
from bitfleet.reports.evaluation import write_evaluation_report
from bitfleet.reports.events import EventStats, replay
from bitfleet.results import evaluate_windows
from tests.training.jobs import tones

SECTIONS = [
    "How the data was split",
    "Confusion matrix",
    "Recall by class",
    "The worst group",
    "Calibration",
    "False events and detection delay",
    "Where the bytes go",
    "More or fewer bits",
]


def write_report(path, model, data):
    windows = EncodedWindows.of(model, data)
    write_evaluation_report(path, model, windows, *evaluate_windows(model, windows))


def rows_of(page):
    cells = (re.findall("<td>(.*?)</td>", row) for row in page.split("<tr>"))
    return {html.unescape(row[0]): row[1:] for row in cells if row}


def replayed(truth, predicted, windows, devices=None):
    truth, predicted = (np.array(list(map("abc".index, text))) for text in (truth, predicted))
    devices = np.zeros(len(truth), int) if devices is None else np.array(devices)
    smoother = Smoother(random_model(classes="abc"), Smoothing(windows))
    return replay(truth, WindowScores.of_labels(predicted, 3), devices, smoother, window_s=2, hop_s=1)


def test_smoothing_trades_false_events_for_delay():
    truth, predicted = "aaaaaaaabbbbbbbb", "aaaacaaaabbbbbbb"
    assert replayed(truth, predicted, 1) == EventStats(16, false_events=1, delays_s=(2, 3), missed=0)
    assert replayed(truth, predicted, 5) == EventStats(16, false_events=0, delays_s=(4, 5), missed=0)


def test_a_label_that_never_wins_is_missed():
    assert replayed("aaaabbaaaa", "aaaabbaaaa", 5).missed == 1


def test_each_device_is_smoothed_separately():
    assert replayed("abababab", "abababab", 5, devices=[0, 1] * 4) == EventStats(8, 0, (4, 4), 0)


def test_the_daily_rate_of_false_events_has_an_exact_poisson_interval():
    assert EventStats(3600, 0, (), 0).false_per_day_interval == pytest.approx((0, 24 * 3.689), rel=1e-3)
    assert EventStats(86_400, 10, (), 0).false_per_day_interval == pytest.approx((4.795, 18.39), rel=1e-3)


def test_the_evaluation_report_shows_the_models_own_figures(tmp_path, demo_data):
    data = read(demo_data)
    model = model_of(data)
    write_report(tmp_path / "r.html", model, data)
    page, right = (tmp_path / "r.html").read_text(), model.predict(data.windows) == data.labels
    assert re.findall("<h2>(.*?)</h2>", page) == SECTIONS
    assert f"<b>{right.mean():.1%}</b>" in page
    for label in model.classes:
        assert rows_of(page)[label][1] == f"{right[data.labels == label].mean():.1%}"
    worst = min(set(data.groups), key=lambda group: right[data.groups == group].mean())
    assert f"groups is “{worst}”" in page
    assert not re.search(r'(src|href)="(?!data:)|<script', page)


def test_markup_in_names_is_shown_as_text_in_a_browser(tmp_path, need):
    names = ("<script>document.title='run'</script>", '"><img src=x>', "$\\frac$ & \x1b[31m", "走る")
    model = random_model(classes=names)
    labels = np.array([*names, "</td>never trained"] * 8)
    data = Dataset(random_windows(model, 40), labels, groups=labels, notes=names)
    write_report(tmp_path / "r.html", model, data)
    page = (tmp_path / "r.html").read_text()
    assert {*labels} <= {*rows_of(page)}
    assert "Not measured: the data does not say which windows follow each other" in page
    for drawing in re.findall('base64,([^"]+)', page):
        assert ElementTree.fromstring(base64.b64decode(drawing)).tag.endswith("svg")
    options = ["--headless", "--no-sandbox", "--disable-background-networking", f"--user-data-dir={tmp_path}"]
    command = [need("chromium"), *options, "--dump-dom", (tmp_path / "r.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "<title>Evaluation report</title>" in dom
    assert (dom.count("<img"), dom.count("<script")) == (page.count("<figure>"), 0)


def test_a_hundred_classes_fit_on_a_page(tmp_path):
    model = random_model(classes=range(100))
    data = Dataset(random_windows(model, 300), np.arange(300) % 100)
    write_report(tmp_path / "r.html", model, replace(data, groups=np.arange(300)))
    assert len(rows_of((tmp_path / "r.html").read_text())) == 100


def test_the_training_report_agrees_with_the_command(tmp_path, cli):
    rng, labels = np.random.default_rng(0), np.arange(240) // 10 % 3
    x = rng.normal(size=(240, 4)) + 2 * np.eye(4)[labels]
    np.savez(tmp_path / "a.npz", X=x, y=labels, groups=np.array(["ann", "bo", "cy", "di"])[np.arange(240) // 60])
    result = cli("train", tmp_path / "a.npz", "-o", tmp_path / "m.bfm", "--bits", 8, "--report", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert re.findall("<h2>(.*?)</h2>", page) == SECTIONS
    assert f"<b>{re.search(r'accuracy ([0-9.]+%)', result.stdout)[1]}</b><span>accuracy on held-out groups" in page
    assert ["60", "180"] in rows_of(page).values()
    assert "Bytes on air" in page


@pytest.mark.parametrize(
    ("names", "groups"),
    [
        ("ax ay az wx wy wz", [[0, 1, 2], [3, 4, 5]]),
        ("x_acc x_gyro y_acc y_gyro pressure", [[0, 2], [1, 3], [4]]),
        ("GyroX GyroY AxisX AxisY", [[0, 1], [2, 3]]),
        ("imu1_x imu1_y imu2_x imu2_y", [[0, 1], [2, 3]]),
        ("emg1 emg2 emg10", [[0, 1, 2]]),
        ("", [[0, 1, 2], [3, 4, 5]]),
    ],
)
def test_channels_are_grouped_into_sensors_by_their_names(names, groups):
    assert sensor_groups(tuple(names.split()), len(names.split()) or 6) == groups


@pytest.mark.usefixtures("few_filters")
def test_the_training_report_shows_which_sensor_can_be_left_out(tmp_path):
    windows, labels = tones(60, 32)
    windows = np.dstack([windows, np.random.default_rng(0).normal(size=windows.shape)])
    bitfleet.train(windows, labels=labels, channels="ax,ay,gx,gy", bits=8, report=tmp_path / "r.html")
    rows = rows_of((tmp_path / "r.html").read_text())
    assert float(rows["ax, ay"][0].rstrip("%")) < 60
    assert float(rows["gx, gy"][0].rstrip("%")) > 95
