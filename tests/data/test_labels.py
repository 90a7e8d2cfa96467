"""Labels from spans and paths, and `--relabel`."""

import re
import time

import numpy as np
import pytest
from loggers import log, model_of, motion, notes, read, table

from bitfleet._edge.errors import BitfleetError
from bitfleet.data import DataOptions, NoLabelsError, read_for, read_training

ROWS = np.arange(1000)
NOON = 1_800_014_400  # 2027-01-15 12:00 UTC


def counting_log(path, times):
    """A log at 50 Hz whose one channel is the row's index."""
    return table(path, {"x": ROWS} if times is None else {"time": times, "x": ROWS})


def labelled_rows(data):
    return {str(label): data.windows[data.labels == label, 0, 0].tolist() for label in np.unique(data.labels)}


@pytest.mark.parametrize(
    ("times", "spans"),
    [
        (ROWS / 50, "start,end,label\n2,6,a\n10,14,b\n"),
        (ROWS * 20, "Start;End;Class\n2000;6000;a\n10000;14000;b\n"),
        (NOON + ROWS / 50, "start,end,label\n2,6,a\n10,14,b\n"),
        (NOON + ROWS / 50, f"device,start,end,label\n*,{NOON + 2},{NOON + 6},a\nlog,{NOON + 10},{NOON + 14},b\n"),
        (NOON * 1000 + ROWS * 20, f"start,end,label\n{NOON + 2}000,{NOON + 6}000,a\n{NOON + 10}000,{NOON + 14}000,b\n"),
        (NOON + ROWS / 50, "label,from,to\na,2027-01-15T12:00:02Z,2027-01-15T12:00:06Z\nb,1800014410,1800014414\n"),
        (None, "2.000000\t6.000000\ta\n10.000000\t14.000000\tb\n"),
        (None, "file,first_row,last_row,label\nlog.csv,101,300,a\nlog.csv,501,700,b\nother.csv,1,999,c\n"),
        (None, "start,end,label\n101,300,a\n501,700,b\n"),
    ],
)
def test_spans_label_rows_by_time_or_number(tmp_path, times, spans):
    path = counting_log(tmp_path / "log.csv", times)
    (tmp_path / "spans.txt").write_text(spans)
    data = read(path, labels=tmp_path / "spans.txt", rate=50, window=100, hop=100)
    assert labelled_rows(data) == {"a": [100, 200], "b": [500, 600]}


def test_dates_with_no_zone_are_on_one_clock_in_the_log_and_the_spans(tmp_path, monkeypatch):
    path = counting_log(tmp_path / "log.csv", [f"2027-01-15 13:00:{row / 50:06.3f}" for row in ROWS])
    (tmp_path / "labels.csv").write_text(
        "start,end,label\n2027-01-15 13:00:02,2027-01-15 13:00:06,a\n2027-01-15T12:00:10Z,2027-01-15T12:00:14Z,b\n"
    )
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1")
        time.tzset()
        data = read(path, window=100, hop=100)
    time.tzset()
    assert labelled_rows(data) == {"a": [100, 200], "b": [500, 600]}


def test_a_labels_file_with_no_header_names_files_by_their_numbers(tmp_path):
    for sensor in ("acc", "gyro"):
        for name in ("exp01_user01", "exp02_user01", "exp03_user02"):
            np.savetxt(tmp_path / f"{sensor}_{name}.txt", np.c_[ROWS + 0.5 * (ROWS % 2), motion(1000)[:, :2]])
    (tmp_path / "labels.txt").write_text("1 1 5 101 300\n1 1 7 301 400\n3 2 5 501 600\n3 2 4 801 1000\n")
    data = read(tmp_path, rate=50, window=100, hop=100)
    assert labelled_rows(data) == {"4": [800, 900], "5": [100, 200, 500], "7": [300]}
    assert (data.windows.shape[2], set(data.groups)) == (6, {"user01", "user02"})
    assert read_for(model_of(data), [tmp_path], labelled=True).labels.tolist() == data.labels.tolist()


def test_spans_may_name_whole_files_or_the_devices_in_a_log(tmp_path):
    for name in ("x1", "x2"):
        log(tmp_path / "files" / f"{name}.csv", label=None)
    (tmp_path / "files" / "labels.csv").write_text("filename,class\nx1.csv,cat\nx2,dog\n")
    data = read(tmp_path / "files")
    assert dict(zip((path[-6:] for path in data.files), data.labels, strict=True)) == {"x1.csv": "cat", "x2.csv": "dog"}
    path = table(tmp_path / "herd.csv", {"t": ROWS // 2 / 50, "cow": ROWS % 2 + 7, "x": ROWS})
    (tmp_path / "labels.csv").write_text("device,start_s,end_s,label\n7,0,2,a\n8,0,4,b\n")
    assert labelled_rows(read(path, window=100, hop=100)) == {"a": [0], "b": [1, 201]}


@pytest.mark.parametrize(
    ("spans", "message"),
    [
        ("start,end,label\n0,9,a\n5,14,b\n", 'both "a" and "b"'),
        ("file,start,end,label\nother.csv,0,9,a\n", "for other.csv, cover no row of log.csv"),
        ("start,end,label\n9,5,a\n", "line 2: its end"),
        ("walk\nrun\n", "no line names the columns"),
        ("file,start_ms,end_ms,label\nlog,0,900,a\n", "call the spans' columns"),
    ],
)
def test_spans_that_cannot_be_right_are_refused(tmp_path, spans, message):
    (tmp_path / "spans.csv").write_text(spans)
    with pytest.raises(BitfleetError, match=message):
        read(counting_log(tmp_path / "log.csv", ROWS / 50), labels=tmp_path / "spans.csv")


def test_numbers_that_fit_as_seconds_and_as_rows_are_refused(tmp_path):
    (tmp_path / "labels.csv").write_text("start,end,label\n0,200,a\n200,450,b\n")
    with pytest.raises(BitfleetError, match=r"start_s and end_s .* first_row and last_row"):
        read(counting_log(tmp_path / "log.csv", ROWS / 2))


def files(folder, *names):
    for seed, name in enumerate(names):
        log(folder / name, rows=300, label=None, seed=seed)
    return folder


@pytest.mark.parametrize(
    ("names", "classes", "note"),
    [
        (["idle.32ro6brk.ingestion-eq-l0.csv", "up-down.4sjp5beq.ingestion-39-4o.csv"], {"idle", "up-down"}, ""),
        (["fan2.1657588594274.csv", "fan3.1657588596272.csv"], {"fan2", "fan3"}, ""),
        (["2020-01-01T100000_shake.csv", "2020-01-01T101000_still.csv"], {"shake", "still"}, ""),
        (["bus/1.csv", "car/1.csv", "train/1.csv"], {"bus", "car", "train"}, ""),
        (["Off.csv", "Speed_2.csv", "Speed_3.csv"], {"Off", "Speed_2", "Speed_3"}, "Kept Speed_2, Speed_3 as"),
        (["Off_1.csv", "Speed_2.csv", "Speed_3.csv"], {"Off", "Speed"}, "Merged names .* Speed_2, Speed_3"),
        (["walk.csv", "walk (1).csv", "run.csv"], {"walk", "run"}, "Merged names"),
    ],
)
def test_names_give_classes_and_say_what_became_of_their_numbers(tmp_path, names, classes, note):
    data = read(files(tmp_path, *names))
    assert set(data.labels) == classes
    assert re.search(note, notes(data))


def test_a_label_in_the_name_and_a_place_in_the_folder_must_be_told_apart(tmp_path):
    files(
        tmp_path,
        *(
            f"{place}/{gas}.17000{len(place)}343780{len(gas)}.csv"
            for place in ("lab", "yard")
            for gas in ("air", "beer")
        ),
    )
    with pytest.raises(NoLabelsError, match=r"lab, yard; --label folder.*air, beer; --pattern '\{label\}\.\*'"):
        read_training([tmp_path], allow_one_class=True)
    data = read(tmp_path, pattern="{label}.*")
    assert (set(data.labels), data.group_unit) == ({"air", "beer"}, "folders")


def test_files_whose_names_differ_are_one_class_only_on_request(tmp_path):
    with pytest.raises(NoLabelsError, match="--label none"):
        read_training([files(tmp_path / "words", "7_ann_0.csv", "8_bob_0.csv")], allow_one_class=True)
    assert set(read(tmp_path / "words", label="none").labels) == {"normal"}
    data = read_training([files(tmp_path / "days", "day1.csv", "day2.csv")], allow_one_class=True)
    assert "Merged day1.csv, day2.csv into one class" in notes(data)


@pytest.mark.parametrize("pattern", ["{group}_{label}*", "*{label}12", "{group}_{label}{take}"])
def test_a_pattern_takes_whole_words(tmp_path, pattern):
    files(tmp_path, "ann_Sitting12.csv", "ann_Skipping12.csv")
    assert set(read(tmp_path, pattern=pattern).labels) == {"Sitting", "Skipping"}


@pytest.mark.parametrize(
    "relabel", ["Jog=run, stairs_*=stairs, other=", {"jog": "run", "stairs*": "stairs", "other": None}]
)
def test_labels_are_merged_renamed_and_dropped(tmp_path, relabel):
    path = log(tmp_path / "a.csv", 1000, label=np.repeat(["run", "jog", "stairs_up", "stairs_down", "other"], 200))
    data = read_training([path], DataOptions.of({"relabel": relabel, "window": 400}))
    assert data.labels.tolist() == ["run", "stairs"]
    assert "Left out 200 rows with no label" in data.notes


@pytest.mark.parametrize(("relabel", "message"), [("wlak=run", 'no label is "wlak"'), ("walk", "takes OLD=NEW")])
def test_a_mistyped_relabelling_is_refused(tmp_path, relabel, message):
    with pytest.raises(BitfleetError, match=message):
        read_training([log(tmp_path / "a.csv")], DataOptions.of({"relabel": relabel}))


@pytest.mark.parametrize("header", ["start,end,label", "label_start,label_end,label"])
@pytest.mark.parametrize("per_second", [10**3, 10**6, 10**9])
def test_spans_in_unix_time_need_not_have_the_unit_of_the_time_column(tmp_path, header, per_second):
    start = 1_700_000_000
    path = log(tmp_path / "a.csv", t=start * 10**9 + np.arange(1200) * 20_000_000, label=None)
    spans = [f"{(start + at) * per_second},{(start + at + 4) * per_second},{at}s" for at in (2, 12)]
    (tmp_path / "spans.csv").write_text("\n".join([header, *spans]))
    data = read(path, labels=tmp_path / "spans.csv", window=200)
    assert data.labels.tolist() == ["2s", "12s"]
    np.testing.assert_allclose(data.first_rows, [101, 601], atol=1)


def test_the_corner_of_an_image_is_no_rival_to_the_files_name(tmp_path):
    for seed, name in enumerate(("circle", "cross")):
        pixels = np.random.default_rng(seed).integers(256, size=(100, 81))
        pixels[:, -1] = 0
        pixels[[20, 70], -1] = 9, 30
        np.savetxt(tmp_path / f"{name}.csv", pixels, "%d", ",")
    data = read(tmp_path)
    assert (data.windows.shape, {*data.labels}) == ((200, 1, 81), {"circle", "cross"})
