"""`bitfleet data` and `bitfleet.read_data`."""

import html
import json
import re

import numpy as np
from loggers import log, motion, read, table

import bitfleet


def test_the_command_shows_what_training_would_read(cli, tmp_path):
    path = log(tmp_path / "a.csv")
    expected, summary = read(path), json.loads(cli("data", path, "--json").stdout)
    np.testing.assert_array_equal(bitfleet.read_data(path).windows, expected.windows)
    assert (summary["rows"], summary["window"], summary["rate_hz"], summary["problems"]) == (1200, 128, 50, [])
    assert (summary["classes"], summary["held_out"]) == ({"run": 8, "walk": 8}, "stretches")
    assert cli("data", path).stdout.startswith("\n".join(expected.notes))


def test_what_would_stop_training_is_shown_beside_the_data(cli, tmp_path):
    values = motion(1200)
    values[5, 0] = -9999
    result = cli("data", log(tmp_path / "a.csv", xyz=values, label=None), "--report", tmp_path / "r.html")
    assert (result.exit_code, result.stdout.count("Training would stop")) == (0, 2)
    assert "--missing -9999" in (tmp_path / "r.html").read_text()


def test_the_report_plots_each_class_and_shows_names_as_text(tmp_path):
    names = ["<script>", "$x$ & y", "走る"]
    bitfleet.read_data(log(tmp_path / "a.csv", label=np.repeat(names, 400)), report=tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert sorted(map(html.unescape, re.findall("<h3>(.*?)</h3>", page))) == sorted(names)
    assert (page.count("<img"), "<script" in page) == (3, False)
    bitfleet.read_data(table(tmp_path / "b.csv", {"xyz": motion(30), "label": names * 10}), report=tmp_path / "r.html")
    assert (tmp_path / "r.html").read_text("utf-8").count("<img") == 1
