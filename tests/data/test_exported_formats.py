"""Edge Impulse, micro:bit, MATLAB, .npy, workbooks, .ts and ARFF, and the limits on what is unpacked."""

import gzip
import io
import json
import struct
import subprocess
import sys
import zipfile
import zlib
from contextlib import suppress
from datetime import datetime, timedelta

import cbor2
import numpy as np
import pytest
import xlsxwriter
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from loggers import log, model_of, motion, read
from scipy.io import savemat

from bitfleet._edge.errors import BitfleetError
from bitfleet.data import read_for
from bitfleet.data.tables import workbook
from bitfleet.text import reader

WINDOWS = np.float32(motion(240)).reshape(12, 20, 3)
LABELS = ["calm", "très busy"] * 6


def sample(path, values, **payload):
    sensors = [{"name": f"acc{axis}", "units": "m/s2"} for axis in "XYZ"[: values[0].size]]
    document = {
        "protected": {"ver": "v1", "alg": "none"},
        "signature": "0" * 64,
        "payload": {"device_type": "X", "interval_ms": 16, "sensors": sensors, "values": values.tolist()} | payload,
    }
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(cbor2.dumps(document) + b"\xff" * 3 if path.suffix == ".cbor" else json.dumps(document).encode())
    return path


def test_an_edge_impulse_export_trains_on_one_folder_and_tests_on_the_other(tmp_path):
    names = "training/idle.1.cbor.1q53q102.json", "training/up-down.2f8q1abc.cbor", "testing/idle.3kd92mna.json"
    for seed, name in enumerate(names):
        sample(tmp_path / name, motion(200, seed))
    data = read(tmp_path, window=200)
    assert (data.labels.tolist(), data.rate_hz, data.channels) == (["idle", "up-down"], 62.5, ("accX", "accY", "accZ"))
    np.testing.assert_array_equal(data.windows, np.float32([motion(200, 0), motion(200, 1)]))
    test = read_for(model_of(data), [tmp_path], labelled=True)
    assert test.labels.tolist() == ["idle"]
    np.testing.assert_array_equal(test.windows[0], np.float32(motion(200, 2)))


@pytest.mark.parametrize("folder", ["", "training/"])
def test_info_labels_overrides_the_names_and_may_give_several_labels(tmp_path, folder):
    parts = [{"label": "on", "startIndex": 0, "endIndex": 99}, {"label": "off", "startIndex": 100, "endIndex": 199}]
    labels = {
        "a.1.json": {"type": "label", "label": "renamed"},
        "b.1.json": {"type": "multi-label", "labels": parts},
        "c.1.json": {"type": "unlabeled"},
    }
    for name in labels:
        sample(tmp_path / "training" / name, motion(200)[:, 0])
    entries = [{"path": f"training/{name}".removeprefix(folder), "label": label} for name, label in labels.items()]
    (tmp_path / folder / "info.labels").write_text(json.dumps({"version": 1, "files": entries}))
    assert read(tmp_path, window=100, hop=100).labels.tolist() == ["renamed", "renamed", "on", "off"]


@pytest.mark.parametrize(
    ("payload", "message"),
    [({"sensors": [{"name": "x"}]}, "for each of its 1 sensors"), ({"sensors": [{}]}, "lacks the field 'name'")],
)
def test_an_invalid_sample_is_refused(tmp_path, payload, message):
    with pytest.raises(BitfleetError, match=message):
        read(sample(tmp_path / "a.json", motion(9), **payload))


def microbit(path, lengths=(20,) * 12):
    takes = [
        {"ID": number, "data": dict(zip("xyz", window[:length].T.tolist(), strict=True))}
        for number, (window, length) in enumerate(zip(WINDOWS, lengths, strict=True))
    ]
    actions = [{"ID": index, "name": LABELS[index], "recordings": takes[index::2]} for index in (0, 1)]
    path.write_text(json.dumps([*actions, {"ID": 2, "name": "", "recordings": []}]))
    return path


@pytest.mark.parametrize("lengths", [(20,) * 12, (20, 19, 18) * 4])
def test_each_microbit_recording_is_one_window(tmp_path, lengths):
    data = read(microbit(tmp_path / "samples.json", lengths))
    np.testing.assert_array_equal(data.windows, np.r_[WINDOWS[::2], WINDOWS[1::2]][:, : min(lengths)])
    assert (data.labels.tolist(), data.channels) == (sorted(LABELS), ("x", "y", "z"))


def ts(path, windows=WINDOWS):
    lines = (
        ":".join([*(",".join(map(str, axis)) for axis in window.T), label])
        for window, label in zip(windows, LABELS, strict=True)
    )
    header = (
        "# A description\n@problemName toy\n@timeStamps false\n@univariate false\n@classLabel true calm busy\n@data\n"
    )
    path.write_text(header + "\n".join(lines) + "\n", "utf-8")
    return path


def arff(path):
    samples = "".join(f"  @attribute t{index} numeric\n" for index in range(20))
    header = f"% UEA\n@relation toy\n@attribute axes relational\n{samples}@end axes\n"
    header += "@attribute kind {calm,'très busy'}\n@data\n"
    rows = ("\\n".join(",".join(map(str, axis)) for axis in window.T) for window in WINDOWS)
    path.write_text(header + "".join(f"'{row}','{label}'\n" for row, label in zip(rows, LABELS, strict=True)), "utf-8")
    return path


def mat(path):
    savemat(path, {"X": WINDOWS, "y": np.array(LABELS, object), "fs": 50}, do_compression=True)
    return path


def npy(path):
    np.save(path.with_name(path.name.replace("X", "y")), LABELS)
    np.save(path, WINDOWS)
    return path.parent


@pytest.mark.parametrize(("write", "name"), [(ts, "a.ts"), (arff, "a.arff"), (mat, "a.mat"), (npy, "X_train.npy")])
def test_windows_and_labels_come_back_as_they_went_in(tmp_path, write, name):
    data = read(write(tmp_path / name))
    np.testing.assert_array_equal(data.windows, WINDOWS)
    assert data.labels.tolist() == LABELS


def test_an_archives_folder_gives_one_format_and_one_split(tmp_path):
    ts(tmp_path / "Toy_TRAIN.ts"), ts(tmp_path / "Toy_TEST.ts", WINDOWS[::-1]), arff(tmp_path / "Toy_TRAIN.arff")
    (tmp_path / "Toy.txt").write_text("A description of the data.")
    data = read(tmp_path)
    np.testing.assert_array_equal(data.windows, WINDOWS)
    np.testing.assert_array_equal(read_for(model_of(data), [tmp_path], labelled=True).windows, WINDOWS[::-1])


def test_a_missing_value_in_a_series_leaves_its_example_out(tmp_path):
    path = ts(tmp_path / "a.ts")
    path.write_text(path.read_text("utf-8").replace(str(WINDOWS[3, 5, 1]), "?"), "utf-8")
    np.testing.assert_array_equal(read(path).windows, np.delete(WINDOWS, 3, axis=0))


def test_the_last_attribute_of_an_arff_table_is_its_class(tmp_path):
    rows = "".join(
        f"{x}, {y},{'?' if row == 4 else z},{'ab'[row % 2]},{row % 3}\n" for row, (x, y, z) in enumerate(motion(12))
    )
    (tmp_path / "a.arff").write_text(
        "@RELATION t\n@ATTRIBUTE 'sepal length' REAL\n@ATTRIBUTE b NUMERIC\n@ATTRIBUTE c NUMERIC\n"
        f"@ATTRIBUTE colour {{a,b}}\n@ATTRIBUTE grade {{0, 1, 2}}\n\n@DATA\n{rows}"
    )
    data = read(tmp_path / "a.arff")
    np.testing.assert_array_equal(data.windows[:, 0], np.float32(np.delete(motion(12), 4, axis=0)))
    assert (data.channels, data.labels[:4].tolist()) == (("sepal length", "b", "c"), [0, 1, 2, 0])


def test_matlab_signals_are_matched_across_files_that_number_their_variables(tmp_path):
    for number, name in enumerate(("Ball_0", "Normal_0")):
        x, y, _ = motion(600, number).T
        savemat(
            tmp_path / f"{name}.mat", {f"X{number}_DE_time": x[:, None], f"X{number}_FE_time": y, f"X{number}RPM": 1797}
        )
    data = read(tmp_path, rate=12_000, window=600)
    assert (data.channels, data.labels.tolist()) == (("DE_time", "FE_time"), ["Ball", "Normal"])
    np.testing.assert_array_equal(data.windows[1], np.float32(motion(600, 1)[:, :2]))
    assert "Columns not used: RPM" in data.notes


def test_a_matlab_struct_gives_signals_labels_and_rate(tmp_path):
    savemat(tmp_path / "a.mat", {"rig": {"emg": motion(600).T, "sr": 200.0}, "label": np.arange(600) // 300})
    data = read(tmp_path / "a.mat", window=300)
    np.testing.assert_array_equal(data.windows.reshape(-1, 3), np.float32(motion(600)))
    assert (data.rate_hz, data.labels.tolist()) == (200, [0, 1])


def test_an_npy_is_a_recording_unless_its_shape_leaves_that_in_doubt(tmp_path):
    np.save(tmp_path / "shake.npy", motion(400))
    np.testing.assert_array_equal(read(tmp_path, label="file", window=400).windows[0], np.float32(motion(400)))
    np.save(tmp_path / "shake.npy", motion(400).T)
    with pytest.raises(BitfleetError, match=r"--window 400.*transpose"):
        read(tmp_path, label="file")
    np.save(tmp_path / "shake.npy", np.array([{}]))
    with pytest.raises(BitfleetError, match="Python objects"):
        read(tmp_path, label="file")


def xlsx(path, rows=1200):
    with xlsxwriter.Workbook(path, {"default_date_format": "hh:mm:ss.000"}) as book:
        sheet = book.add_worksheet()
        sheet.write("B1", "Wrist logger 7")
        sheet.write_row("B3", ["time", "ax", "ay", "az", "label"])
        for row, values in enumerate(motion(rows)):
            moment = datetime(2024, 5, 15, 23, 59, 50) + timedelta(seconds=row / 50)
            sheet.write_row(3 + row, 1, [moment, *values, "walk" if row < 600 else "run"])
        sheet.write_row(4 + rows, 1, ["Total", "=SUM(C4:C1203)"])
        book.add_worksheet("Empty")
    return path


def test_a_workbook_gives_what_csv_gives(tmp_path):
    data, expected = read(xlsx(tmp_path / "a.xlsx")), read(log(tmp_path / "a.csv"))
    np.testing.assert_array_equal(data.windows, expected.windows)
    assert (data.labels.tolist(), data.rate_hz) == (expected.labels.tolist(), 50)


def test_sheets_may_be_classes(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        for name in ("walk", "run"):
            book.add_worksheet(name).write_column(0, 0, ["x", *motion(300)[:, 0]])
    assert set(read(tmp_path).labels) == {"walk", "run"}


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    writers = {"a.ts": ts, "a.arff": arff, "a.mat": mat, "m.json": microbit, "a.xlsx": lambda path: xlsx(path, 30)}
    paths = [write(folder / name) for name, write in writers.items()]
    return [*paths, sample(folder / "a.cbor", motion(30)), sample(folder / "a.json", motion(30))]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(st.integers(0, 6), st.floats(0, 1), st.integers(0, 5000), st.binary(max_size=3))
def test_a_damaged_file_gives_finite_windows_or_a_message(tmp_path, examples, index, place, length, new):
    content, path = examples[index].read_bytes(), tmp_path / examples[index].name
    start = int(place * len(content))
    path.write_bytes(content[:start] + new + content[start + length :])
    with suppress(BitfleetError):
        assert np.isfinite(read(path, label="file").windows).all()


def test_a_cell_in_a_sheets_far_corner_is_refused_before_the_sheet_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "CalamineWorkbook", None)
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", 1), sheet.write("XFD1048576", 1)
    with pytest.raises(BitfleetError, match="a sheet spans 17,179,869,184 cells"):
        read(tmp_path / "a.xlsx")


@pytest.mark.parametrize("name", ["a.zip", "a.npz", "a.xlsx"])
def test_an_archive_is_refused_on_the_sizes_that_it_states(tmp_path, name):
    with zipfile.ZipFile(tmp_path / name, "w") as archive:
        archive.writestr("X.csv", "1")
        archive.getinfo("X.csv").file_size = 2**33
    with pytest.raises(BitfleetError, match="unpacks to more than the limit"):
        read(tmp_path / name)


def test_arrays_are_refused_on_the_sizes_that_their_headers_state(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "|i1", "fortran_order": False, "shape": (10**9,)})
    (tmp_path / "a.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("X.npy", header.getvalue())
    variable = zlib.compress(struct.pack("<II", 14, 2**32 - 8))
    start = mat(tmp_path / "a.mat").read_bytes()[:128]
    (tmp_path / "a.mat").write_bytes(start + 2 * (struct.pack("<II", 15, len(variable)) + variable))
    for name in ("a.npy", "a.npz", "a.mat"):
        with pytest.raises(BitfleetError, match="more than the limit"):
            read(tmp_path / name)


def test_gzipped_text_is_measured_before_any_of_it_is_parsed(tmp_path):
    (path := tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 2**22))
    with pytest.raises(BitfleetError, match="limit of 12 MiB"):
        next(reader.read_text(path, limit=12 * 2**20))


def test_a_plain_csv_loads_no_library_for_another_format(tmp_path):
    script = f"import sys, bitfleet; bitfleet.read_data({str(log(tmp_path / 'a.csv'))!r}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "polars" in loaded
    assert not {"cbor2", "python_calamine", "charset_normalizer", "scipy.io", "matplotlib"} & {*loaded}
