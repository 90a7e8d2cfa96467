import csv
import io
import json
import subprocess
import sys

import numpy as np
import pytest
from jobs import blobs

import bitfleet
from bitfleet._edge import blob
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._edge.link.frames import parse_frame


def run_json(cli, *arguments):
    result = cli(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def test_the_default_model_classifies_unseen_people_from_eight_bytes(cli, demo_blob, demo_data):
    scores, inspection = run_json(cli, "evaluate", demo_blob, demo_data), run_json(cli, "inspect", demo_blob)
    assert scores["windows"] == 583
    assert min(scores["accuracy"], scores["balanced_accuracy"]) >= 0.8
    assert 0.6 < scores["uncertainty_coefficient"] < 1
    assert inspection["bits"] <= 64
    assert inspection["bytes"] == sum(inspection["sections"].values())


def test_train_reads_only_the_train_part_and_evaluate_only_the_test_part(cli, tmp_path):
    (rows, labels), (test_rows, test_labels) = blobs(), blobs(30, seed=1)
    data, model = tmp_path / "d.npz", tmp_path / "m.bfm"
    np.savez(data, X_train=rows, y_train=labels, X_test=test_rows, y_test=(test_labels + 1) % 3)
    summary = run_json(cli, "train", data, "-o", model, "--bits", 12, "--flash", "0.5k")
    assert summary["validation_accuracy"] >= 0.95
    assert (summary["bytes"], summary["bits"]) == (len(blob.image(bitfleet.load(model))), 12)
    assert blob.pack(bitfleet.train(data, bits=12, flash=512)) == model.read_bytes()
    scores = run_json(cli, "evaluate", model, data)
    assert (scores["windows"], scores["accuracy"]) == (30, 0)


def test_predict_and_encode_agree_with_the_model(cli, demo_blob, demo_data):
    model, arrays = bitfleet.load(demo_blob), np.load(demo_data)
    windows = arrays["X_test"] * arrays["scale"]
    rows = list(csv.DictReader(io.StringIO(cli("predict", demo_blob, demo_data).stdout)))
    assert [row["label"] for row in rows] == model.predict(windows).tolist()
    assert [float(row["confidence"]) for row in rows] == pytest.approx(model.predict_proba(windows).max(1), abs=1e-4)
    lines = cli("encode", demo_blob, demo_data, "--per-frame", 4).stdout.split()
    frames = [parse_frame(bytes.fromhex(line)) for line in lines]
    assert [frame.seq for frame in frames] == list(range(len(frames)))
    assert b"".join(frame.body for frame in frames) == model.encode(windows).tobytes()


def test_predict_says_where_each_window_starts(cli, demo_blob, demo_data, tmp_path):
    arrays = np.load(demo_data)
    samples = (arrays["X_test"][:3] * arrays["scale"]).reshape(-1, 6)
    for name, gap in ("a.csv", 0), ("b.csv", 60):
        seconds = np.arange(len(samples)) / 50 + gap * (np.arange(len(samples)) >= 200)
        table = np.column_stack([seconds, samples])
        np.savetxt(tmp_path / name, table, delimiter=",", header="t,ax,ay,az,wx,wy,wz", comments="")
    predictions = run_json(cli, "predict", demo_blob, tmp_path)
    assert predictions["row"] == [1, 129, 257, 1, 201]
    assert predictions["file"] == 3 * [str(tmp_path / "a.csv")] + 2 * [str(tmp_path / "b.csv")]


def test_a_device_image_predicts_as_its_model_does(cli, demo_blob, demo_data, tmp_path):
    summary = run_json(cli, "pack", demo_blob, "-o", tmp_path / "m.bin", "--format", "image")
    assert summary["bytes"] == (tmp_path / "m.bin").stat().st_size < demo_blob.stat().st_size
    assert (
        bitfleet.predict(tmp_path / "m.bin", demo_data).labels == bitfleet.predict(demo_blob, demo_data).labels
    ).all()


def test_pack_says_how_it_read_the_data(cli, demo_blob, demo_data, tmp_path):
    notes = cli("evaluate", demo_blob, demo_data).stderr
    assert "Rate: 50 Hz" in notes
    assert cli("pack", demo_blob, demo_data, "-o", tmp_path / "m.bfm").stderr == notes


def test_models_lists_the_working_folder_by_default(demo_blob, tmp_path, monkeypatch):
    (tmp_path / "watch.bfm").write_bytes(demo_blob.read_bytes())
    monkeypatch.chdir(tmp_path)
    assert [version.name for version in bitfleet.models()] == ["watch"]


def test_shrinking_keeps_the_encoder_and_reports_the_loss_of_accuracy(cli, demo_blob, demo_data, tmp_path):
    before = run_json(cli, "inspect", demo_blob)
    flash = before["bytes"] - before["sections"]["classifier"] * 2 // 3
    summary = run_json(cli, "pack", demo_blob, demo_data, "-o", tmp_path / "m.bfm", "--flash", flash)
    assert summary["bytes"] <= flash
    assert summary["accuracy"] == run_json(cli, "evaluate", tmp_path / "m.bfm", demo_data)["accuracy"]
    assert summary["accuracy"] > summary["accuracy_before"] - 0.04
    assert PayloadCodec(bitfleet.load(tmp_path / "m.bfm")).encoder_id == before["encoder_id"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("inspect {folder}/none.bfm", "none.bfm"),
        ("inspect {data}", "not a bitfleet"),
        ("predict {model} {folder}/none.csv", "none.csv"),
        ("train {data} -o {folder}/no/m.bfm", "no/m.bfm"),
        ("train {data} -o {data}", "would be lost"),
        ("train {data} -o {folder}/m.bfm --flash 30", "the smallest that works"),
        ("train {data} -o {folder}/m.bfm --encoder {model} --bits 8", "--bits cannot change it"),
        ("evaluate {model} {data} --report {model}", "would be lost"),
        ("pack {model} -o {model} --format image", "would be lost"),
        ("pack {model} -o {folder}/m.bfm --flash 100", "must stay"),
        ("pack {model} -o {folder}/m --format c --sensor-scale g", "takes numbers"),
        ("encode {model} {data} --send compact", "codebook"),
    ],
)
def test_a_mistake_exits_2_names_its_cause_and_writes_nothing(cli, demo_blob, demo_data, tmp_path, arguments, cause):
    result = cli(*(word.format(model=demo_blob, data=demo_data, folder=tmp_path) for word in arguments.split()))
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr
    assert not list(tmp_path.iterdir())


def test_help_loads_no_numerical_library():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "bitfleet", "--help"], capture_output=True, text=True, check=True
    )
    assert "demo" in result.stdout
    assert not {line.split()[-1] for line in result.stderr.splitlines()} & {"numpy", "numba", "polars", "paho"}


def test_every_public_name_resolves():
    assert all(getattr(bitfleet, name) is not None for name in bitfleet.__all__)
