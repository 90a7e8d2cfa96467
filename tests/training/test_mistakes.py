"""A user's mistake gives a clear error and loses no file, and data with no labels is still usable."""

import subprocess
import sys

import numpy as np
import pytest
from jobs import blobs

import bitfleet
from bitfleet.data import NoLabelsError


def write_csv(path, rows, labels=None):
    cells = rows if labels is None else np.column_stack([rows, labels])
    np.savetxt(path, cells, "%.5g", ",", header="a,b,c,d,e,f" + ",label" * (labels is not None), comments="")
    return path


@pytest.mark.parametrize(
    "arguments",
    [
        "train -o {log} {data}",
        "train {folder} -o {log}",
        "train {data} -o {folder}/m.bfm --report {log}",
        "evaluate {model} --report {log} {data}",
        "simulate {model} --report {log} {data}",
        "pack {model} -o {log}",
        "pack {model} -o {log} --format image",
        "pack {model} -o {log} --format hex",
        "teach {model} -o {log} {data}",
    ],
)
def test_no_output_replaces_a_file_of_another_kind(cli, demo_blob, demo_data, tmp_path, arguments):
    log = write_csv(tmp_path / "log.csv", *blobs())
    before = log.read_bytes()
    result = cli(
        *(word.format(log=log, data=demo_data, model=demo_blob, folder=tmp_path) for word in arguments.split())
    )
    assert (result.exit_code, log.read_bytes()) == (2, before)
    assert "would be lost" in result.stderr


@pytest.mark.parametrize("budget", [{"instructions": 100_000}, {"ram": "4k"}])
@pytest.mark.parametrize("plan", ["one-vs-one", '"" 0 / 1; "" 1 / 2; "" 0 / 2; {0 1 2}'])
def test_a_budget_for_a_device_is_refused_with_a_plan_that_no_device_runs(plan, budget):
    rows, labels = blobs()
    with pytest.raises(bitfleet.BitfleetError, match="no device runs it"):
        bitfleet.train(rows, labels=labels, plan=plan, **budget)


@pytest.mark.parametrize("file_format", ["bfm", "image", "hex"])
def test_an_output_replaces_its_own_kind_under_any_name(cli, demo_blob, tmp_path, file_format):
    (tmp_path / "out").touch()
    for _ in range(2):
        assert cli("pack", demo_blob, "-o", tmp_path / "out", "--format", file_format).exit_code == 0


def test_a_model_given_as_data_is_identified_as_a_model(cli, demo_blob):
    assert "is a model" in cli("predict", demo_blob, demo_blob).stderr


def test_a_full_disk_gives_an_error_without_a_traceback(demo_blob):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        command = [sys.executable, "-m", "bitfleet", "inspect", demo_blob, "--json"]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert (result.returncode, result.stderr) == (2, "error: [Errno 28] No space left on device\n")


def test_continuous_labels_are_refused(tmp_path):
    rows, _ = blobs()
    with pytest.raises(bitfleet.BitfleetError, match="different numbers"):
        bitfleet.train(write_csv(tmp_path / "t.csv", rows, rows.sum(axis=1)))


def test_random_hyperplanes_need_no_labels_and_can_be_taught_some(tmp_path):
    rows, labels = blobs()
    unlabelled = write_csv(tmp_path / "unlabelled.csv", rows)
    model = bitfleet.train(unlabelled, sensing="random", bits=64)
    assert (model.classes, model.bits) == (("normal",), 64)
    taught = bitfleet.teach(model, model.encode(rows), labels=labels, afresh=True).model
    test_rows, test_labels = blobs(seed=1)
    assert np.mean(taught.predict(test_rows) == test_labels) > 0.9
    with pytest.raises(NoLabelsError):
        bitfleet.train(unlabelled)


def test_the_demo_does_not_overwrite_another_file_with_its_recordings(cli, demo_data, tmp_path):
    copy = tmp_path / "watch.npz"
    for _ in range(2):
        assert cli("demo", "--save-data", copy).exit_code == 0
    assert copy.read_bytes() == demo_data.read_bytes()
    copy.write_bytes(b"mine")
    assert (cli("demo", "--save-data", copy).exit_code, copy.read_bytes()) == (2, b"mine")


def test_keywords_accept_the_same_values_as_command_line_options(tmp_path):
    rows, labels = blobs()
    model = bitfleet.train(write_csv(tmp_path / "t.csv", rows, labels), label=-1, channels="a, b,c,d,e,f", bits=8)
    tenfold = write_csv(tmp_path / "tenfold.csv", 10 * rows, labels)
    for scale in 0.1, "0.1", np.full(6, 0.1):
        assert bitfleet.evaluate(model, tenfold, scale=scale).scores.accuracy > 0.95
    assert bitfleet.simulate(model, tenfold, devices=2, period=60, scale=0.1).accuracy > 0.9
    assert bitfleet.pack(model, tmp_path / "m.hex", format="hex", sensor_scale=0.1).bytes
    with pytest.raises(bitfleet.BitfleetError, match="no option lable"):
        bitfleet.evaluate(model, tenfold, lable="label")


@pytest.mark.parametrize("keywords", [{"scale": 9.8}, {"resample": 25}, {"window": 20}, {"group": "subject"}])
def test_an_option_that_an_array_would_ignore_is_refused(keywords):
    rows, labels = blobs()
    with pytest.raises(bitfleet.BitfleetError, match="array"):
        bitfleet.train(rows, labels=labels, **keywords)


def test_groups_that_files_would_ignore_are_refused(tmp_path):
    with pytest.raises(bitfleet.BitfleetError, match="group="):
        bitfleet.train(write_csv(tmp_path / "t.csv", *blobs()), groups=np.arange(120) % 4)


def test_teach_warns_of_a_class_that_it_could_not_learn(cli, demo_blob, demo_data, tmp_path):
    arrays = np.load(demo_data)
    np.savez(tmp_path / "mixed.npz", X=arrays["X_test"][::20] * arrays["scale"], y=["anything"] * 30)
    assert "Under half of anything" in cli("teach", demo_blob, tmp_path / "mixed.npz", "-o", tmp_path / "m.bfm").stderr
