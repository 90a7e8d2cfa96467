"""One recording in several files or streams, laid out as the apps export it."""

import json
import shutil
from datetime import UTC, datetime

import numpy as np
import pytest
import xlsxwriter
from loggers import model_of, notes, read, table

from bitfleet._edge.errors import BitfleetError
from bitfleet.data import read_for

START = 1_700_000_000


def wave(seconds, level=0):
    """Three slow axes that every sensor sees alike, so that joined channels agree only if their times do."""
    return np.round(np.sin(seconds[:, None] * [1.1, 1.7, 2.3]) + level, 5)


def ticks(rate_hz, start=0.0, end=20.0):
    jitter = np.random.default_rng(int(rate_hz)).uniform(-0.02, 0.02, round((end - start) * rate_hz))
    return start + (np.arange(len(jitter)) + jitter) / rate_hz


def assert_aligned(data, first=0, second=3):
    inner = data.windows[:, 8:-8]
    np.testing.assert_allclose(inner[..., first : first + 3], inner[..., second : second + 3], atol=0.02)


def sensor_logger(folder, level):
    def write(name, seconds, **columns):
        times = {"time": START * 10**9 + (seconds * 1e9).astype(int), "seconds_elapsed": seconds}
        table(folder / f"{name}.csv", times | columns)

    for name, seconds in ("Accelerometer", ticks(100, 0.03)), ("Gyroscope", ticks(100, 0.317)):
        write(name, seconds, **dict(zip("zyx", wave(seconds, level).T, strict=True)))
    write("Barometer", ticks(1), relativeAltitude=wave(ticks(1))[:, 0], pressure=1000 + wave(ticks(1))[:, 1])
    write("Microphone", ticks(10), dBFS=wave(ticks(10))[:, 0])
    write("Network", ticks(0.2), type="wifi", isConnected="true")
    write("Annotation", np.array([3.5]), text="turn", millisecond_press_duration=80)
    (folder / "Metadata.csv").write_text(
        "version,device name,sensors,sampleRateMs\n3,phone,Accelerometer|Gyroscope,10|10"
    )
    (folder / "Tags.csv").touch()


@pytest.fixture
def export(tmp_path):
    for number, (name, level) in enumerate([("sit_1", 0), ("sit_2", 0), ("walk_1", 9), ("walk_2", 9)]):
        sensor_logger(tmp_path / "export" / f"{name}-2023-11-14_22-1{number}-20", level)
    return tmp_path / "export"


def test_sensor_loggers_folders_are_joined_and_its_side_files_listed(export):
    data = read(export)
    assert data.channels == tuple(f"{sensor}.{axis}" for sensor in ("Accelerometer", "Gyroscope") for axis in "zyx")
    assert (data.rate_hz, data.group_unit, len(set(data.groups))) == (100, "files", 4)
    assert data.labels.tolist() == np.where(data.windows.mean(axis=(1, 2)) > 5, "walk", "sit").tolist()
    assert_aligned(data)
    assert all(name in notes(data) for name in ("Metadata.csv", "Annotation.csv", "Barometer", "Microphone", "Network"))


def test_zipped_recordings_and_a_list_of_files_read_as_the_folders_do(export, tmp_path):
    for folder in export.iterdir():
        shutil.make_archive(tmp_path / "zips" / folder.name, "zip", folder)
    expected = read(export)
    whole = shutil.make_archive(tmp_path / "whole", "zip", export)
    for data in read(tmp_path / "zips"), read(whole), read(*sorted(export.glob("*/*"))):
        np.testing.assert_array_equal(data.windows, expected.windows)
        assert data.labels.tolist() == expected.labels.tolist()


def test_channels_choose_sensors_and_a_model_remembers_them(export):
    data = read(export, channels=("gyroscope", "Barometer.pressure"))
    assert (data.channels, data.rate_hz) == (("Gyroscope.z", "Gyroscope.y", "Gyroscope.x", "Barometer.pressure"), 100)
    np.testing.assert_array_equal(read_for(model_of(data), [export], labelled=True).windows, data.windows)
    data = read(export, ignore=("Gyro*", "*.x"))
    assert data.channels == ("Accelerometer.z", "Accelerometer.y")
    alone = read_for(model_of(data), [export / "*" / "Accelerometer.csv"], labelled=True)
    np.testing.assert_array_equal(alone.windows, data.windows)


def test_sensor_loggers_json_is_joined_too(tmp_path):
    records = [
        {"sensor": name, "time": str(START * 10**9 + int(time * 1e9))} | dict(zip("zyx", map(str, row), strict=True))
        for name, seconds in (("Accelerometer", ticks(50)), ("Gyroscope", ticks(50, 0.31)))
        for time, row in zip(seconds, wave(seconds), strict=True)
    ]
    (tmp_path / "walk.json").write_text(json.dumps([*records, {"sensor": "Metadata", "platform": "ios"}]))
    data = read(tmp_path, label="file")
    assert (data.windows.shape[2], data.rate_hz) == (6, 50)
    assert_aligned(data)


def metawear(folder, name, sensor, rate_hz, start, version="1.4.4", hum=0):
    seconds, unit = np.arange(start, 20, 1 / rate_hz), "g" if sensor == "Accelerometer" else "deg/s"
    values = wave(seconds) + hum * np.sin(2 * np.pi * 11 * seconds)[:, None]
    columns = {
        "epoch (ms)": np.round((START + seconds) * 1000).astype(int),
        "time (01:00)": [
            datetime.fromtimestamp(START + time, UTC).isoformat("T", "milliseconds")[:-6] for time in seconds
        ],
        "elapsed (s)": np.round(seconds - start, 3),
    }
    columns |= {f"{axis}-axis ({unit})": cells for axis, cells in zip("xyz", values.T, strict=True)}
    table(
        folder / f"{name}_MetaWear_2019-01-14T14.22.49.165_C42732BE255C_{sensor}_{rate_hz:.3f}Hz_{version}.csv", columns
    )


def test_metawears_files_are_joined_at_the_slower_rate_without_aliasing(tmp_path):
    for name in ("A-bench-heavy", "A-squat-heavy2", "B-bench-light", "B-squat-light"):
        metawear(tmp_path, name, "Accelerometer", 12.5, 1.48)
        metawear(tmp_path, name, "Gyroscope", 25, 0.1, hum=1)
    metawear(tmp_path, "A-bench-heavy", "Accelerometer", 12.5, 1.48, version="1.4.41")
    metawear(tmp_path, "C-row-heavy", "Accelerometer", 12.5, 0)
    data = read(tmp_path, pattern="{group}-{label}-*")
    assert (data.rate_hz, data.windows.shape[2]) == (12.5, 6)
    assert (set(data.labels), set(data.groups)) == ({"bench", "squat"}, {"A", "B"})
    assert_aligned(data)
    assert "1 file with no Gyroscope to join: C-row" in notes(data)
    assert "1 file that repeats a sensor" in notes(data)
    assert read(tmp_path, pattern="{group}-{label}-*", resample=25).rate_hz == 25


def phyphox(level):
    return {
        name: {"Time (s)": seconds}
        | {f"{name} {axis} ({unit})": wave(seconds, level)[:, i] for i, axis in enumerate("xyz")}
        for name, unit, seconds in (
            ("Gyroscope", "rad/s", ticks(50, 0.2)),
            ("Linear Acceleration", "m/s^2", ticks(200)),
        )
    }


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
def test_phyphox_exports_are_joined(tmp_path, kind):
    events = {"event": ["START", "PAUSE"], "experiment time": [0.0, 20.0], "system time": [START, START + 20]}
    for name, level in ("sit 2024-03-12 11-38-55", 0), ("walk 2024-03-12 11-48-05", 9):
        if kind == "csv":
            for sensor, columns in (phyphox(level) | {"meta/time": events}).items():
                table(tmp_path / name / f"{sensor}.csv", columns)
            continue
        with xlsxwriter.Workbook(tmp_path / f"{name}.xlsx") as book:
            for sensor, columns in (phyphox(level) | {"Metadata Time": events}).items():
                sheet = book.add_worksheet(sensor)
                for index, (heading, cells) in enumerate(columns.items()):
                    sheet.write_column(0, index, [heading, *cells])
    data = read(tmp_path)
    assert (data.rate_hz, data.windows.shape[2], set(data.labels)) == (50, 6, {"sit", "walk"})
    assert_aligned(data)


def test_no_window_spans_a_gap_in_any_sensor(tmp_path):
    seconds = np.arange(1000) / 50
    kept = (seconds < 8) | (seconds >= 12)
    table(tmp_path / "walk_acc.csv", {"t": seconds, "x": seconds})
    table(tmp_path / "walk_gyro.csv", {"t": seconds[kept], "x": seconds[kept]})
    data = read(tmp_path, label="file", window=100, hop=100)
    np.testing.assert_allclose(data.windows[:, 0], np.repeat([[0, 2, 4, 6, 12, 14, 16, 18]], 2, axis=0).T, atol=1e-5)
    assert set(data.labels) == {"walk"}


def test_sensors_in_folders_of_their_own_keep_their_label_and_subject_columns(tmp_path):
    for subject in (1600, 1601):
        for sensor, start in ("accel", 0), ("gyro", 0.11):
            seconds = np.r_[ticks(20, 100 + start, 120), ticks(20, start)]  # the later activity comes first
            columns = {
                "who": subject,
                "what": np.where(seconds > 50, "A", "B"),
                "ns": (9e13 + seconds * 1e9).astype(int),
            }
            path = tmp_path / sensor / f"data_{subject}_{sensor}_watch.txt"
            table(path, columns | {"xyz": wave(seconds)}, header=False)
    data = read(tmp_path)
    assert (data.rate_hz, set(data.labels), set(data.groups)) == (20, {"A", "B"}, {1600, 1601})
    assert_aligned(data)


def test_files_with_no_clock_are_joined_row_by_row_or_refused(tmp_path):
    for sensor in ("acc", "gyro"):
        np.savetxt(tmp_path / f"{sensor}_walk.txt", wave(ticks(50)))
    assert_aligned(read(tmp_path, label="file", rate=50))
    np.savetxt(tmp_path / "gyro_walk.txt", wave(ticks(25)))
    with pytest.raises(BitfleetError, match="no timestamps to join them on"):
        read(tmp_path, label="file", rate=50)


def test_sensors_with_other_names_are_joined_when_an_option_says_so(tmp_path):
    for name, seconds in ("drive", ticks(50)), ("fan", ticks(50, 0.5)):
        columns = {f"{name}{axis}": cells for axis, cells in enumerate(wave(seconds).T)}
        table(tmp_path / "good" / f"{name}.csv", {"t": seconds} | columns)
    with pytest.raises(BitfleetError, match="--sensor file"):
        read(tmp_path, label="folder")
    assert_aligned(read(tmp_path, label="folder", sensor="file"))
    assert_aligned(read(tmp_path, pattern="{label}/{sensor}"))


def test_clocks_that_share_no_time_are_refused(tmp_path):
    for sensor, start in ("Accelerometer", 0), ("Gyroscope", 50):
        table(tmp_path / f"{sensor}.csv", {"t": ticks(50, start, start + 20), "xyz": wave(ticks(50)), "label": "a"})
    with pytest.raises(BitfleetError, match="share no time"):
        read(tmp_path)


def test_sensors_that_take_turns_in_one_log_are_joined(tmp_path):
    seconds = np.r_[ticks(50), ticks(100, 0.3)]
    order, sensor = np.argsort(seconds), np.where(np.arange(len(seconds)) < 1000, "ACC", "GYRO")
    columns = {"t": seconds, "type": sensor, "xyz": wave(seconds), "label": np.where(seconds < 10, "a", "b")}
    data = read(table(tmp_path / "a.csv", {name: cells[order] for name, cells in columns.items()}))
    assert (data.rate_hz, data.channels[::3], set(data.labels)) == (50, ("ACC.ax", "GYRO.ax"), {"a", "b"})
    assert_aligned(data)


def test_long_format_becomes_a_channel_for_each_quantity_of_each_device(tmp_path):
    rows = np.arange(2400)
    seconds, device, quantity = rows // 6, rows // 3 % 2, rows % 3
    columns = {"time": START + seconds, "device": device, "variable": np.array(["volts", "amps", "rpm"])[quantity]}
    columns |= {"value": 100 * device + 10 * quantity + np.sin(seconds).round(3), "label": seconds // 200}
    data = read(table(tmp_path / "a.csv", columns))
    assert (data.channels, data.rate_hz) == (("volts", "amps", "rpm"), 1)
    np.testing.assert_allclose(data.windows.mean(axis=1), 100 * data.groups[:, None] + [0, 10, 20], atol=0.2)


def history(path, **entities):
    lines = (
        f"{entity},{state},{datetime.fromtimestamp(START + time, UTC):%Y-%m-%dT%H:%M:%S}.000Z\n"
        for entity, changes in entities.items()
        for time, state in changes
    )
    path.write_text("entity_id,state,last_changed\n" + "".join(lines).replace("__", "."))
    return path


def test_home_assistants_states_hold_until_they_change(tmp_path):
    power = [(time, "unavailable" if time == 200 else time) for time in range(0, 800, 10) if time not in (30, 40)]
    path = history(
        tmp_path / "history.csv",
        sensor__power=power,
        sensor__temp=[(0, 20.5), (95, 21.5)],
        switch__valve=[(0, "off"), (50, "on")],
        select__mode=[(0, "wash"), (400, "spin")],
    )
    data = read(path, label="select.mode", window=10, hop=10)
    assert (data.channels, data.rate_hz) == (("power", "temp", "valve"), 0.1)
    assert data.windows[0].T.tolist() == [[0, 10, 20, 20, 20, 50, 60, 70, 80, 90], [20.5] * 10, [0] * 5 + [1] * 5]
    assert data.windows[:, 0, 0].tolist() == [0, 100, 210, 400, 500, 600, 700]
    assert data.labels.tolist() == ["wash"] * 3 + ["spin"] * 4
    assert "line 20: sensor.power has no reading" in notes(data)
    assert "Columns not used: mode" in read(path, label="none").notes


@pytest.mark.parametrize("layout", ["{label}_1_{sensor}.csv", "{sensor}/{label}_1.csv", "{label}/{sensor}/1.csv"])
def test_a_sensor_may_be_named_by_the_file_or_by_its_folder(tmp_path, layout):
    for label, level in ("sit", 0), ("walk", 9):
        for sensor, seconds in ("acc", ticks(50)), ("gyro", ticks(50, 0.31)):
            path = tmp_path / "acc_and_gyro" / layout.format(label=label, sensor=sensor)
            table(path, {"t": seconds, "xyz": wave(seconds, level)})
    data = read(tmp_path)
    assert data.labels.tolist() == np.where(data.windows.mean(axis=(1, 2)) > 5, "walk", "sit").tolist()
    assert_aligned(data)


def test_classes_and_numbered_devices_are_not_taken_for_sensors(tmp_path):
    rows = np.arange(2400)
    columns = {"t": rows // 2 / 50, "sensor": np.array(["s1", "s2"])[rows % 2], "value": np.sin(rows).round(3)}
    data = read(table(tmp_path / "a.csv", columns | {"label": np.where(rows < 1200, "acceleration", "gravity")}))
    assert (data.channels, set(data.groups), len(set(data.labels))) == (("value",), {"s1", "s2"}, 2)
