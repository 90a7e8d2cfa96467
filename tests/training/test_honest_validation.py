"""What is held out, what the result says of it, and `--test`."""

import json

import numpy as np
import pytest
from jobs import blobs

import bitfleet
from bitfleet._edge import blob
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.learn.validation import split

QUICK = {"sensing": "random", "method": "counted", "bits": 64}
QUICK_FLAGS = ("--sensing", "random", "--method", "counted", "--bits", 64)


def write(path, rows, labels, **columns):
    path.parent.mkdir(exist_ok=True)
    header = ",".join([*(f"c{index}" for index in range(rows.shape[1])), "label", *columns])
    np.savetxt(path, np.column_stack([rows, labels, *columns.values()]), "%.5g", ",", header=header, comments="")
    return path


def test_repeated_rows_do_not_raise_the_score():
    rng = np.random.default_rng(0)
    rows, labels, order = rng.normal(size=(400, 30)), np.arange(400) % 2, rng.permutation(2400) % 400
    folds = split(Dataset(rows[order, None]), labels[order], 0).folds
    assert all(len(set(folds[order == row])) == 1 for row in range(400))
    assert bitfleet.train_and_validate(rows[order], labels=labels[order], **QUICK).scores.accuracy < 0.65


def test_a_group_that_repeats_another_is_not_trained_on_while_that_is_held_out():
    rows, labels = blobs(120)
    rows[90:], groups = rows[:30], np.arange(120) // 30
    result = split(Dataset(rows[:, None], labels, groups), labels, 0)
    assert result.unit == "groups"
    assert set(groups[result.training(result.folds[0])]) == {1, 2}


def test_rows_that_must_recur_are_not_taken_for_copies():
    rows = np.random.default_rng(0).integers(2, size=(200, 1, 3)).astype(float)
    assert Dataset(rows).originals() is None


def test_whole_runs_of_a_drifting_table_are_held_out():
    walks, labels = np.random.default_rng(0).normal(size=(1200, 5)).cumsum(axis=0), np.arange(1200) // 100 % 3
    result = split(Dataset(walks[:, None]), labels, 0)
    assert (result.unit, np.ptp(result.folds.reshape(12, 100), axis=1).max()) == ("runs", 0)


def test_examples_that_are_only_sorted_by_class_are_validated():
    rows, labels = blobs()
    result = bitfleet.train_and_validate(rows[np.argsort(labels)], labels=np.sort(labels), **QUICK)
    assert (result.held_out, result.validated) == ("examples", True)


def test_one_unbroken_run_of_each_class_is_not_validated(cli, tmp_path):
    walks = np.random.default_rng(0).normal(size=(900, 5)).cumsum(axis=0)
    command = "train", write(tmp_path / "a.csv", walks, np.arange(900) // 300), "-o", tmp_path / "m.bfm", *QUICK_FLAGS
    last_line = cli(*command, "--report", tmp_path / "r.html").stdout.splitlines()[-1]
    assert last_line.startswith("Not validated")
    assert "One unbroken run" in last_line
    assert "%" not in last_line
    page = (tmp_path / "r.html").read_text()
    assert (last_line in page, "<span>accuracy" in page) == (True, False)
    summary = json.loads(cli(*command, "--json").stdout)
    assert (summary["validated"], summary["held_out"]) == (False, "stretches")


@pytest.fixture
def herd(tmp_path):
    for number in range(8):
        write(tmp_path / "logs" / f"{number}.csv", *blobs(30, seed=number), tag=np.full(30, number // 2))
    return tmp_path / "logs"


def test_files_are_not_called_groups(cli, herd, tmp_path):
    command = "train", herd, "-o", tmp_path / "m.bfm", "--ignore", "tag", *QUICK_FLAGS
    last_line = cli(*command, "--report", tmp_path / "r.html").stdout.splitlines()[-1]
    assert "held-out files (2 of 8)" in last_line
    assert "cannot show how a new person, animal or machine will do" in last_line
    assert last_line in (tmp_path / "r.html").read_text()
    summary = json.loads(cli(*command, "--json").stdout)
    assert (summary["held_out"], summary["validation_caveat"] in last_line) == ("files", True)
    assert json.loads(cli(*command, "--group", "tag", "--json").stdout)["held_out"] == "groups"


def test_a_class_that_could_not_be_held_out_is_named():
    rows, labels = blobs(200, classes=5)
    groups = np.where(labels == 4, 0, np.arange(200) // 50)
    assert (
        "No window of 4 was scored" in bitfleet.train_and_validate(rows, labels=labels, groups=groups, **QUICK).caveat
    )


@pytest.mark.parametrize(("test", "unit"), [("3", "groups"), ("6.csv,7.*", "groups")])
def test_test_groups_or_files_are_kept_out_of_training_and_scored(herd, test, unit):
    result = bitfleet.train_and_validate(herd, group="tag", test=test, **QUICK)
    without = bitfleet.train([herd / f"{number}.csv" for number in range(6)], group="tag", **QUICK)
    assert blob.pack(result.model) == blob.pack(without)
    expected = bitfleet.evaluate(without, herd / "[67].csv").scores
    assert (result.test_scores.confusion.tolist(), result.test_held_out) == (expected.confusion.tolist(), unit)


def test_a_test_file_of_a_subject_that_was_trained_on_is_called_a_file(cli, herd, tmp_path):
    command = "train", herd, "-o", tmp_path / "m.bfm", "--group", "tag", "--test", herd / "7.csv", *QUICK_FLAGS
    assert cli(*command).stdout.splitlines()[-1].startswith("On 30 windows of the test files")
    summary = json.loads(cli(*command, "--json").stdout)
    assert (summary["test_windows"], summary["test_held_out"]) == (30, "files")


def test_a_test_folder_may_be_named_and_its_copies_are_not_trained_on(tmp_path):
    rows, labels = blobs(150)
    write(tmp_path / "training" / "a.csv", rows[:120], labels[:120])
    write(tmp_path / "testing" / "b.csv", rows[90:], labels[90:])
    result = bitfleet.train_and_validate(tmp_path, test="testing", **QUICK)
    assert blob.pack(result.model) == blob.pack(
        bitfleet.train(write(tmp_path / "c.csv", rows[:90], labels[:90]), **QUICK)
    )
    assert result.test_scores.windows == 60


@pytest.mark.parametrize(("test", "message"), [("ann", 'no group or file is "ann"'), ("*", "nothing to train on")])
def test_a_test_that_names_nothing_or_everything_is_refused(herd, test, message):
    with pytest.raises(bitfleet.BitfleetError, match=message):
        bitfleet.train(herd, group="tag", test=test)
