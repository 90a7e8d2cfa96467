"""`predict` and `evaluate` on recordings of codes, and with a second model."""

import csv
import io
import json
from dataclasses import replace

import numpy as np
import pytest
from models import random_model
from recordings import NOON, frames_of, raw_frames, received_from, save

import bitfleet
from bitfleet.recording.spans import iso_time


@pytest.fixture(scope="module")
def taught(model, shaking):
    return bitfleet.teach(model, model.encode(shaking[:50]), labels=np.full(50, "shaking")).model


@pytest.fixture
def fleet(model, unseen, shaking, tmp_path):
    """A recording of two devices, and a file that labels all but the first four windows of one."""
    codes = model.encode(unseen.windows[unseen.labels == "abduction"][:40]), model.encode(shaking[50:80])
    received = received_from("gym", frames_of(model, codes[0])) + received_from("home", frames_of(model, codes[1], 3))
    spans = ("gym", NOON + 45, "Abduction"), ("home", NOON, "shaking")
    lines = [f"{device},{iso_time(start)},{iso_time(NOON + 999)},{label}" for device, start, label in spans]
    (tmp_path / "labels.csv").write_text("\n".join(["device,start,end,label", *lines]))
    return save(tmp_path / "fleet.bfr", received), tmp_path / "labels.csv", np.vstack(codes)


def test_predict_gives_each_recorded_window_its_label_device_and_time(cli, demo_blob, model, fleet):
    path, _, codes = fleet
    rows = list(csv.DictReader(io.StringIO(cli("predict", demo_blob, path).stdout)))
    assert [row["label"] for row in rows] == model.labels(model.classify(codes)).tolist()
    assert [row["device"] for row in rows] == ["gym"] * 40 + ["home"] * 30
    assert [float(row["time"]) - NOON for row in rows[39:43]] == pytest.approx([400, 4.88, 7.44, 10])
    np.testing.assert_array_equal(bitfleet.predict(model, path).novelty, model.novelty(codes))


def test_evaluate_scores_the_labelled_windows_and_compares_two_models(cli, demo_blob, model, taught, fleet, tmp_path):
    path, labels, codes = fleet
    bitfleet.save(taught, other := tmp_path / "taught.bfm")
    truth = np.repeat(["abduction", "shaking"], [36, 30])
    before, after = (each.labels(each.classify(codes[4:])) == truth for each in (model, taught))
    arguments = "evaluate", demo_blob, path, "--labels", labels, "--compare", other
    result = cli(*arguments, "--json", "--report", tmp_path / "report.html")
    fields = json.loads(result.stdout)
    assert (fields["windows"], fields["accuracy"], fields["compared"]["accuracy"]) == (66, before.mean(), after.mean())
    assert (fields["only_this_right"], fields["only_compared_right"]) == (sum(before > after), sum(after > before))
    assert fields["only_compared_right"] > 20
    assert "4 windows with no label" in result.stderr
    assert "by evidence (default)" in (tmp_path / "report.html").read_text()
    assert f"only {other} gets right: {sum(after > before)}" in cli(*arguments).stdout
    assert bitfleet.evaluate(model, path, labels=labels, relabel="shaking=").scores.windows == 36
    assert bitfleet.evaluate(model, path, labels=labels, relabel="*=abduction").scores.windows == 66


def test_two_models_are_compared_on_a_class_that_only_one_has(model, taught, fleet, tmp_path):
    path, options = fleet[0], {"labels": fleet[1], "relabel": "abduction="}
    before = bitfleet.evaluate(model, path, compare=taught, report=tmp_path / "report.html", **options)
    after = bitfleet.evaluate(taught, path, compare=model, **options)
    assert before.scores.accuracy == after.compared.scores.accuracy == 0
    assert before.only_compared_right == after.only_this_right > 20
    with pytest.raises(bitfleet.BitfleetError, match="no label in the data"):
        bitfleet.evaluate(model, path, compare=model, **options)


def test_a_devices_name_matches_however_its_accents_are_stored(model, unseen, tmp_path):
    path = save(tmp_path / "one.bfr", received_from("caf\u00e9", frames_of(model, model.encode(unseen.windows[:5]))))
    span = f"cafe\u0301,{iso_time(NOON)},{iso_time(NOON + 999)},pendulum"
    (tmp_path / "labels.csv").write_text(f"device,start,end,label\n{span}", "utf-8")
    assert bitfleet.evaluate(model, path, labels=tmp_path / "labels.csv").scores.windows == 5


def test_evaluate_scores_the_labels_that_predict_gives_after_a_model_of_one_class_is_taught(tmp_path):
    rng, kinds = np.random.default_rng(0), {"healthy": (1, 1), "loose": (3, 1), "rubbing": (1, 3)}
    windows = {label: rng.normal(size=(90, 32, 2)) * spreads for label, spreads in kinds.items()}
    healthy = bitfleet.train(windows["healthy"], labels=np.full(90, "healthy"))
    taught = bitfleet.teach(healthy, healthy.encode(windows["loose"]), labels=np.full(90, "loose")).model
    test = np.concatenate([*windows.values(), np.zeros((2, 32, 2))])
    labels = np.repeat([*kinds, "rubbing"], [90, 90, 90, 2])
    np.savez(path := tmp_path / "test.npz", X=test, y=labels)
    evaluation = bitfleet.evaluate(taught, path, report=tmp_path / "report.html")
    right = taught.predict(test) == np.where(labels == "rubbing", "unknown", labels)
    assert (evaluation.correct.tolist(), evaluation.faulty >= 2) == (right.tolist(), True)
    assert evaluation.scores.recalls["unknown"] > 0.8


def test_predict_puts_a_second_models_labels_beside_the_first(cli, demo_blob, taught, fleet, tmp_path):
    bitfleet.save(taught, other := tmp_path / "taught.bfm")
    columns = json.loads(cli("predict", demo_blob, fleet[0], "--compare", other, "--json").stdout)
    assert columns["compared_label"] == taught.labels(taught.classify(fleet[2])).tolist() != columns["label"]


def test_two_models_are_compared_on_data_files_too(model, taught, demo_data):
    evaluation = bitfleet.evaluate(model, demo_data, compare=taught)
    gain = evaluation.compared.scores.accuracy - evaluation.scores.accuracy
    assert evaluation.only_compared_right - evaluation.only_this_right == round(gain * evaluation.scores.windows)


def test_a_recording_of_raw_samples_gives_the_labels_of_its_codes(model, unseen, tmp_path):
    windows = unseen.windows[:20]
    raw = save(tmp_path / "raw.bfr", [model, *received_from("a", raw_frames(model, windows))])
    coded = save(tmp_path / "coded.bfr", received_from("b", frames_of(model, model.encode(windows), saturated=True)))
    both = bitfleet.predict(model, [raw, coded])
    assert both.labels.tolist() == 2 * bitfleet.predict(model, raw).labels.tolist()
    assert (both.files[[0, -1]].tolist(), both.saturated.sum()) == ([str(raw), str(coded)], 20)


def test_mistakes_with_recordings_are_named(model, unseen, fleet, demo_data, tmp_path):
    path, stranger = fleet[0], random_model()
    for call, text in (
        (lambda: bitfleet.evaluate(model, path), "no window has a label"),
        (lambda: bitfleet.predict(stranger, path), "not from this model's encoder"),
        (lambda: bitfleet.predict(model, path, compare=stranger), "--compare: .* not from this model's encoder"),
        (lambda: bitfleet.predict(model, [path, demo_data]), "give them separately"),
        (lambda: bitfleet.predict(model, path, scale=9.8), "--scale does not apply"),
    ):
        with pytest.raises(bitfleet.BitfleetError, match=text):
            call()
    slower = replace(model, encoder=replace(model.encoder, signal=replace(model.encoder.signal, hop=64)))
    np.save(log := tmp_path / "log.npy", np.vstack(unseen.windows))
    with pytest.raises(bitfleet.BitfleetError, match="reads other windows"):
        bitfleet.predict(model, log, compare=slower, rate=50)
