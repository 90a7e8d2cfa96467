"""Which columns are detected as time, label, group and channel when no option names them."""

import numpy as np
import pytest
from loggers import AXES, log, model_of, motion, notes, read, table

from bitfleet._edge.errors import BitfleetError
from bitfleet.data import NoLabelsError, read_for

ROWS = np.arange(1200)


def test_the_watch_recordings_need_no_option(shared):
    data = read(shared / "recordings" / "watch")
    assert (data.windows.shape[1:], data.hop, data.rate_hz) == ((128, 6), 64, 50)
    assert data.channels == ("ax", "ay", "az", "wx", "wy", "wz")
    assert (len(set(data.labels)), set(data.groups)) == (7, set(range(1, 11)))


def test_the_gaps_between_hapt_activities_are_counted(shared):
    data = read(shared / "recordings" / "hapt")
    assert len(set(data.labels)) == 12
    assert "Left out 41,510 rows with no label" in data.notes


def test_a_cattle_collar_is_labelled_by_its_file_name(shared):
    with pytest.raises(NoLabelsError, match="--pattern"):
        read(shared / "as-found" / "*.csv")
    data = read(shared / "as-found" / "*.csv", pattern="*_{label}_{group}_*_*")
    assert (set(data.labels), data.rate_hz, len(data.channels)) == ({"Grazing"}, 10, 25)


@pytest.mark.parametrize(
    "extra",
    [
        {"": ROWS},
        {"Unnamed: 0": ROWS},
        {"n": ROWS + 500},
        {"pkt": ROWS % 256},
        {"deviceId": ROWS // 700},
        {"sn": 4711},
        {"code": ROWS // 600},
        {"label_id": ROWS // 600},
        {"timestamp_ms": 1715780483000 + 20 * ROWS},
        {"gps_time": 5e5 + ROWS // 50},
        {"date": "2024-05-15"},
        {"comment": "left wrist"},
        {"heart": np.where(ROWS % 50, "", "71")},
    ],
    ids=lambda extra: next(iter(extra)),
)
def test_ids_counters_and_clocks_are_not_channels(tmp_path, extra):
    data = read(log(tmp_path / "a.csv", **extra))
    assert (data.channels, data.rate_hz, set(data.labels)) == (AXES, 50, {"walk", "run"})


def test_measurements_with_the_names_of_ids_are_channels(tmp_path):
    noise = motion(1200, seed=1).T
    data = read(log(tmp_path / "a.csv", t=None, time=ROWS / 50, id=noise[0], T=noise[1] + 20, y=noise[2]))
    assert data.channels == (*AXES, "id", "T", "y")


def test_a_counter_is_a_channel_when_asked_for(tmp_path):
    assert read(log(tmp_path / "a.csv", n=ROWS), channels=("N", "a[zx]")).channels == ("n", "ax", "az")


@pytest.mark.parametrize("name", ["Activity", "CLASS", "behaviour", "gesture_name", "state", "Tätigkeit"])
def test_the_label_is_found_under_other_names(tmp_path, name):
    data = read(log(tmp_path / "a.csv", label=None, side="L", **{name: np.repeat(["a", "b"], 600)}))
    assert set(data.labels) == {"a", "b"}


def test_two_possible_label_columns_are_refused_until_one_is_named(tmp_path):
    path = log(tmp_path / "a.csv", label=None, floor=np.repeat(["wood", "tile"], 600), shoe=np.repeat(["a", "b"], 600))
    with pytest.raises(BitfleetError, match=r"floor, shoe .* --label"):
        read(path)
    assert set(read(path, label="Floor").labels) == {"wood", "tile"}
    with pytest.raises(BitfleetError, match='no column "flor" for --label'):
        read(path, label="flor")


def test_a_subject_is_preferred_to_a_recording(tmp_path):
    path = log(tmp_path / "a.csv", recording=ROWS // 150, participant_id=ROWS // 300 % 2)
    assert (len(set(read(path).groups)), "No subject" in notes(read(path))) == (2, False)
    assert len(set(read(path, group="recording").groups)) == 8
    assert read(path, group="none").groups is None


def test_without_subjects_files_are_the_groups_and_the_user_is_told(tmp_path):
    data = read(*(log(tmp_path / f"day{day}.csv", seed=day) for day in range(3)))
    assert len(set(data.groups)) == 3
    assert "No subject is held out" in notes(data)


@pytest.mark.parametrize(
    ("layout", "options", "groups"),
    [
        ("{label}/{n}.csv", {}, 4),
        ("{label}_{n}.csv", {}, 4),
        ("{label}.{n}.CSV", {}, 4),
        ("{label}/user{n}.csv", {}, 2),
        ("subject_0{n}/{label}.csv", {}, 2),
        ("P{n}_{label}.csv", {}, 2),
        ("{label}/{n}/Accelerometer.csv", {}, 4),
        ("2024_{label}_cow{n}x_final.csv", {"pattern": "*_{label}_{group}_*"}, 2),
        ("farm{n}/{label} (1).csv", {"pattern": "{group}/{label} (*)"}, 2),
        ("farm{n}/{label}.csv", {"label": "file", "group": "folder"}, 2),
    ],
)
def test_paths_give_labels_and_groups(tmp_path, layout, options, groups):
    for label, level in (("walk", 1), ("run", 9)):
        for n in (1, 2):
            log(tmp_path / layout.format(label=label, n=n), rows=600, label=None, xyz=motion(600) + level)
    (tmp_path / "README.txt").write_text("Recorded in May.")
    (tmp_path / "._walk.csv").write_bytes(b"\0\5\x16\xff")
    data = read(tmp_path, **options)
    assert data.labels.tolist() == np.where(data.windows.mean(axis=(1, 2)) > 5, "run", "walk").tolist()
    assert len(set(data.groups)) == groups


@pytest.mark.parametrize(
    "names", [("train.csv", "test.csv"), ("user1/a.csv", "user2/a.csv"), ("ann/sit.csv", "ann/run.csv", "bo/run.csv")]
)
def test_splits_and_subjects_are_not_taken_for_classes(tmp_path, names):
    for name in names:
        log(tmp_path / name, label=None)
    with pytest.raises(NoLabelsError, match="--label"):
        read(tmp_path)


def test_later_files_may_reorder_their_columns_but_not_lack_one(tmp_path):
    first, xyz = log(tmp_path / "1.csv"), motion(1200)
    reordered = {
        "Label": np.repeat(["walk", "run"], 600),
        "AZ": xyz[:, 2],
        "AY": xyz[:, 1],
        "AX": xyz[:, 0],
        "T": ROWS / 50,
    }
    np.testing.assert_array_equal(*np.split(read(first, table(tmp_path / "2.csv", reordered)).windows, 2))
    del reordered["AY"]
    with pytest.raises(BitfleetError, match=r'2.csv: no column "ay"'):
        read(first, table(tmp_path / "2.csv", reordered))


def test_a_file_named_twice_is_read_once(tmp_path):
    path = log(tmp_path / "a [1].csv")
    assert len(read(path, tmp_path, tmp_path / "*.csv")) == len(read(path))


def test_a_sorted_feature_table_has_one_example_per_row(tmp_path):
    columns = {"Id": range(30), "xyz": motion(30), "species": np.repeat(["a", "b", "c"], 10)}
    data = read(table(tmp_path / "a.csv", columns))
    np.testing.assert_array_equal(data.windows[:, 0], motion(30).astype(np.float32))
    assert "--rate or --window" in notes(data)


def test_timestamped_examples_are_not_a_recording(tmp_path):
    assert read(log(tmp_path / "a.csv", label=["a", "b", "b"] * 400)).windows.shape == (1200, 1, 3)
    assert read(log(tmp_path / "b.csv"), window=1).windows.shape == (1200, 1, 3)


@pytest.mark.parametrize("delimiter", [",", "\t", "  "])
@pytest.mark.parametrize("first", [True, False])
def test_a_table_with_no_header_has_its_label_at_one_edge(tmp_path, delimiter, first):
    beats = dict(enumerate(np.random.default_rng(0).normal(size=(96, 40)).round(3)))
    label = {"y": ["1.0000000e+00", "-1.0000000e+00", "2.0000000e+00", "1.0000000e+00"] * 10}
    path = table(tmp_path / "beats.txt", label | beats if first else beats | label, delimiter, header=False)
    assert (read(path).windows.shape, read(path).labels[:3].tolist()) == ((40, 1, 96), [1, -1, 2])
    assert read(path, label="1" if first else "-1", window=96).windows.shape == (40, 96, 1)


def test_a_header_of_numbers_is_a_header(tmp_path):
    columns = dict(zip(("400", "402.5", "405"), motion(30).T, strict=True)) | {"class": [0, 1] * 15}
    assert read(table(tmp_path / "a.csv", columns)).channels == ("400", "402.5", "405")


def test_a_log_with_no_header_is_read_by_column_numbers(tmp_path):
    columns = {"who": ROWS // 600, "what": np.tile(np.repeat(["a", "b"], 300), 2), "ns": 49e12 + ROWS * 5e7}
    path = table(tmp_path / "raw.txt", columns | {"xyz": motion(1200)}, header=False)
    path.write_text(path.read_text().replace("\n", ";\n"))
    for data in read(path), read(path, group="1", label="2", time="3"):
        assert (data.windows.shape[2], data.rate_hz, set(data.labels)) == (3, 20, {"a", "b"})


def test_two_columns_of_one_name_are_both_kept(tmp_path):
    path = log(tmp_path / "a.csv")
    expected = read(path).windows
    path.write_text(path.read_text().replace("ay", "ax", 1))
    assert read(path).channels == ("ax", "ax (2)", "az")
    np.testing.assert_array_equal(read(path).windows, expected)


def test_row_numbers_that_r_leaves_unnamed_shift_no_column(tmp_path):
    path = table(tmp_path / "a.csv", {"row": ROWS + 140, "xyz": motion(1200), "label": ROWS % 2})
    path.write_text(path.read_text().removeprefix("row,"))
    np.testing.assert_array_equal(read(path).windows[:, 0], motion(1200).astype(np.float32))


def test_timestamped_statistics_are_examples_and_not_samples(tmp_path):
    features = dict(zip(("acc_mean", "accStd", "peak"), motion(1200).T, strict=True))
    assert read(log(tmp_path / "a.csv", xyz=None, **features)).windows.shape == (1200, 1, 3)


def test_a_temperature_that_rises_is_not_a_clock(tmp_path):
    warming = 20 + np.sqrt(ROWS).round(3)
    data = read(table(tmp_path / "a.csv", {"T": warming, "T_out": warming, "time": ROWS / 2, "label": "on"}))
    assert (data.channels, data.rate_hz) == (("T", "T_out"), 2)


def test_a_label_column_with_no_name_is_found_though_the_first_file_has_one_label(tmp_path):
    for person in ("11111-1", "22222-1"):
        for gesture in range(3):
            columns = {"xyz": (motion(1200, gesture) * 50).round(), "label": ROWS // 300 % 2 * gesture}
            table(tmp_path / "numbered" / person / f"{gesture}.txt", columns, header=False)
    data = read(tmp_path / "numbered", rate=200)
    assert (set(data.labels), data.group_unit, "Channels: columns 1, 2, 3" in data.notes) == (
        {0, 1, 2},
        "folders",
        True,
    )
    for labelled in (True, False):
        assert read_for(model_of(data), [tmp_path / "numbered/*/0.txt"], labelled=labelled).windows.shape[2] == 3
    for old, new in ("11111-1", "ann"), ("22222-1", "bob"):
        (tmp_path / "numbered" / old).rename(tmp_path / "numbered" / new)
    with pytest.raises(BitfleetError, match="--label 4, --label folder"):
        read(tmp_path / "numbered", rate=200)


@pytest.mark.parametrize("options", [{"rate": 20}, {}])
def test_a_subjects_number_with_no_name_is_the_group(tmp_path, options):
    for subject in (700, 701):
        columns = {"who": subject, "what": np.repeat(["A", "B"], 600), "xyz": motion(1200, subject)}
        table(tmp_path / f"data_{subject}_accel.txt", columns, header=False)
    data = read(tmp_path, **options)
    assert (set(data.groups), "Channels: columns 3, 4, 5" in data.notes) == ({700, 701}, True)
    alone = read_for(model_of(data), [tmp_path / "data_700_accel.txt"], labelled=True)
    np.testing.assert_array_equal(alone.windows, data.windows[data.groups == 700])


def test_an_instruments_step_count_is_not_a_label(tmp_path):
    path = table(tmp_path / "day.csv", {"xyz": (motion(1200) * 500).round(), "steps": ROWS // 20 % 3}, header=False)
    path.write_text(
        "---- File made by a logger ----\nSerial Number: X0\nStart Time 10:00:00\n-----\n" + path.read_text()
    )
    with pytest.raises(NoLabelsError):
        read(path)
    assert "Channels: columns 1, 2, 3, 4" in read(path, label="none").notes


def test_subjects_numbers_are_not_taken_for_classes(tmp_path):
    for subject in (700, 701):
        table(tmp_path / f"data_{subject}.txt", {"who": subject, "xyz": motion(1200, subject)}, header=False)
    with pytest.raises(NoLabelsError):
        read(tmp_path, rate=20)
