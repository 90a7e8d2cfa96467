"""The training report's comparison of models with and without each sensor."""

from dataclasses import replace

import numpy as np
import pytest
from jobs import tones

import bitfleet
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.learn.options import Options
from bitfleet._edge.learn.training import fit
from bitfleet.reports import sensors
from bitfleet.reports.page import Page


@pytest.mark.usefixtures("few_filters")
def test_a_kept_encoder_is_not_compared_with_new_ones(tmp_path):
    windows, labels = tones(24, 16)
    options = {"labels": labels, "channels": "ax,gx"}
    first = bitfleet.train(windows, sensing="random", bits=4, **options)
    bitfleet.train(windows, encoder=first, report=tmp_path / "r.html", **options)
    page = (tmp_path / "r.html").read_text()
    assert "needs a new encoder" in page
    assert "Left out" not in page


@pytest.mark.usefixtures("few_filters")
def test_the_report_is_written_even_if_fewer_channels_do_not_fit_the_budget(tmp_path):
    windows, labels = tones(30, 32, channels=3)
    bitfleet.train(windows, labels=labels, channels="ax,ay,p", sensing="none", bits=384, report=tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert "Not measured without p: --sensing none sends 16 bits a feature" in page
    assert "<td>ax, ay</td>" in page


@pytest.mark.usefixtures("few_filters")
def test_models_that_were_validated_on_different_folds_are_compared_on_the_same_windows(tmp_path, monkeypatch):
    dataset = Dataset(*tones(24, 16), channels=("ax", "gx"))
    training = fit(dataset, Options(sensing="random", bits=4))
    labels, is_easy = training.task.labels, training.split.held_out(0)
    on_all_folds = replace(training, predicted=np.where(is_easy, labels, (labels + 1) % 3))
    on_one_fold = replace(training, held_out=np.flatnonzero(is_easy), predicted=labels[is_easy])
    monkeypatch.setattr(sensors, "fit", lambda *_: on_all_folds)
    sensors.sensors_section(page := Page("Report", ""), on_one_fold, dataset)
    page.write(tmp_path / "r.html")
    assert (tmp_path / "r.html").read_text().count("<td>100.0%</td><td>100.0%</td><td>+0.0 points</td>") == 2
