"""Parquet, WAV, .npz, libsvm and .vec, and the limits on size."""

import wave
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from loggers import log, model_of, motion, notes, read

from bitfleet._edge.errors import BitfleetError
from bitfleet.data import NoLabelsError, read_for
from bitfleet.text.reader import MAX_BYTES

X = motion(12).astype(np.float32)
Y = np.arange(12) % 3


def npz(tmp_path, **arrays):
    np.savez(tmp_path / "a.npz", **arrays)
    return tmp_path / "a.npz"


def wav(path, samples, width=2, rate_hz=8000):
    path.parent.mkdir(exist_ok=True)
    counts = np.round(samples * 2 ** (8 * width - 1)).astype("<i4") + 128 * (width == 1)
    with wave.open(str(path), "wb") as stream:
        stream.setparams((samples.shape[1], width, rate_hz, 0, "NONE", ""))
        stream.writeframes(counts.view(np.uint8).reshape(-1, 4)[:, :width].tobytes())
    return path


def test_parquet_gives_what_csv_gives(tmp_path):
    text = log(tmp_path / "a.csv")
    times = pl.Series("t", [datetime(2024, 5, 15) + timedelta(seconds=row / 50) for row in range(1200)])
    frame = pl.read_csv(text).with_columns(times, pl.col("label").cast(pl.Categorical), tags=pl.lit([1, 2]))
    frame.write_parquet(tmp_path / "a.parquet")
    data = read(tmp_path / "a.parquet")
    np.testing.assert_array_equal(data.windows, read(text).windows)
    assert (data.labels.tolist(), data.rate_hz) == (read(text).labels.tolist(), 50)


def test_a_null_in_parquet_is_missing_and_not_zero(tmp_path):
    pl.DataFrame({"x": [1.5, None, 2.5], "label": [3, 7, 42]}).write_parquet(tmp_path / "a.parquet")
    data = read(tmp_path / "a.parquet")
    assert (data.windows.ravel().tolist(), data.labels.tolist()) == ([1.5, 2.5], [3, 42])
    assert 'a.parquet, row 2: column "x" is empty' in notes(data)


@pytest.mark.parametrize("width", [1, 2, 3])
def test_wav_samples_are_a_fraction_of_full_scale_at_any_bit_depth(tmp_path, width):
    samples = motion(500)[:, :2] / 2
    data = read(wav(tmp_path / "hum.wav", samples, width), label="file")
    np.testing.assert_allclose(data.windows[0], samples, atol=2.0 ** (1 - 8 * width))
    assert data.rate_hz == 8000


def test_each_spoken_word_is_a_window_and_short_ones_end_in_silence(tmp_path):
    for n in range(8):
        wav(tmp_path / f"{n % 2}_{'ab'[n // 4]}_{n}.wav", np.full((2000 + 400 * n, 1), 0.5))
    (tmp_path / "metadata.csv").write_text("speaker,age\na,31\n")
    data = read(tmp_path, pattern="{label}_{group}_*")
    assert (data.windows.shape, set(data.labels), set(data.groups)) == ((8, 4096, 1), {0, 1}, {"a", "b"})
    assert data.windows[0, 1999:2001, 0].tolist() == [0.5, 0]
    assert "Added silence after 6 sounds" in notes(data)


def test_the_public_wav_and_libsvm_files_are_read(shared):
    assert read(shared / "as-found" / "7_jackson_0.wav", pattern="{label}_{group}_*").labels.tolist() == [7]
    gas = read(shared / "as-found" / "gas_batch4.dat")
    assert (gas.windows.shape, gas.windows[0, 0, 0]) == ((161, 1, 128), np.float32(79669.621))


@pytest.mark.parametrize(
    ("arrays", "labels"),
    [
        ({"X": X, "y": np.array([3, 7, 42])[Y]}, [3, 7, 42]),
        ({"x": X, "Y": np.array(["10", "2", "1"])[Y]}, ["10", "2", "1"]),
        ({"X": X, "y": Y, "Classes": np.array(["b", "走る", "B"])}, ["b", "走る", "B"]),
        ({"X": X, "y": np.array(["Up", "up", " up"])[Y]}, ["Up", "up", " up"]),
        ({"X": X, "y": np.array([3, 7, 42])[Y], "classes": np.array([3, 7, 42])}, [3, 7, 42]),
        ({"X": X, "y": np.array([b"a", b"b", b"c"])[Y, None]}, ["a", "b", "c"]),
        ({"X": X, "y": np.eye(3)[Y]}, [0, 1, 2]),
        ({"X": X, "y": Y / 2}, [0.0, 0.5, 1.0]),
    ],
)
def test_npz_rows_and_labels_come_back_as_they_went_in(tmp_path, arrays, labels):
    data = read(npz(tmp_path, **arrays))
    np.testing.assert_array_equal(data.windows[:, 0], X)
    assert data.labels.tolist() == labels * 4


def test_the_order_of_an_npzs_classes_is_kept(tmp_path):
    classes = np.array(["low", "middle", "high"])
    for y in (2 - Y, classes[2 - Y]):
        assert read(npz(tmp_path, X=X, y=y, classes=classes)).classes == ("low", "middle", "high")


def test_training_reads_the_train_split_and_other_commands_the_test_split(tmp_path):
    path = npz(tmp_path, x_TRAIN=X, y_train=Y, groups_train=Y, X_test=X[:5], y_test=Y[:5], scale=[1, 1, 2])
    data = read(path)
    np.testing.assert_array_equal(data.windows[:, 0], X * [1, 1, 2])
    assert len(read_for(model_of(data), [path], labelled=True)) == 5
    assert len(read_for(model_of(data), [path], labelled=True, training=True)) == 12


def test_the_demo_data_keeps_its_groups_recordings_and_names(demo_data):
    data, arrays = read(demo_data), np.load(demo_data)
    np.testing.assert_allclose(data.windows, arrays["X_train"] * arrays["scale"], rtol=1e-6)
    np.testing.assert_array_equal(data.groups, arrays["groups_train"])
    np.testing.assert_array_equal(np.diff(data.recordings) == 0, np.diff(arrays["recording_train"]) == 0)
    slower = read(demo_data, resample=25, channels=("a*",))
    assert (slower.windows.shape, slower.rate_hz, slower.channels) == ((1250, 64, 3), 25, ("ax", "ay", "az"))


def test_an_npz_of_samples_is_cut_when_a_window_is_given(tmp_path):
    data = read(npz(tmp_path, X=motion(400), y=np.arange(400) // 200, rate_hz=50), window="2s", hop="2s")
    assert (data.windows.shape, data.labels.tolist()) == ((4, 100, 3), [0, 0, 1, 1])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"data": X}, "no array X or X_train; the arrays are data"),
        ({"X": X}, "add an array y"),
        ({"X": X, "y": Y[:5]}, "X has 12 rows"),
        ({"X": X, "y": Y.astype(object)}, "Python objects"),
        ({"X": X, "y": Y - 1, "classes": np.array(["a", "b", "c"])}, "does not index"),
        ({"X": np.where(Y[:, None] == 2, np.nan, X), "y": Y}, r"value at \[2, 0\] is nan"),
        ({"X": X.astype(str), "y": Y}, "must hold numbers"),
        ({"X": X[:0], "y": Y[:0]}, "must hold numbers"),
        ({"X": X, "y": Y, "scale": [1, 2]}, "scale"),
        ({"X": X, "y": Y, "rate_hz": -5}, "rate_hz"),
        ({"X": X, "y": Y, "channels": ["a"]}, "1 channels are named"),
        ({"X": np.ones((12, 3, 128)), "y": Y}, r"\(windows, samples, channels\)"),
        ({"X": np.ones((12, 4097)), "y": Y}, "4096 columns"),
    ],
)
def test_an_invalid_npz_is_refused_with_its_cause(tmp_path, arrays, message):
    with pytest.raises(BitfleetError, match=message):
        read(npz(tmp_path, **arrays))


def test_libsvm_files_share_one_width(tmp_path):
    (tmp_path / "a.svm").write_text("# gas\n+1 1:0.5 3:2\n-1;10.0 2:1.5\n")
    (tmp_path / "b").write_text("1 1:1.5\n")
    data = read(tmp_path / "a.svm", tmp_path / "b")
    assert (data.windows[:, 0].tolist(), data.labels.tolist()) == ([[0.5, 0, 2], [0, 1.5, 0], [1.5, 0, 0]], [1, -1, 1])
    assert read_for(model_of(data), [tmp_path / "b"], labelled=False).windows.tolist() == [[[1.5, 0, 0]]]


@pytest.mark.parametrize(("line", "message"), [("2 1:x", "a.svm, line 3"), ("2 999999999:1", "limit of 4,096")])
def test_an_invalid_libsvm_line_is_refused(tmp_path, line, message):
    (tmp_path / "a.svm").write_text(f"1 1:1 2:2\n\n{line}\n1 1:1\n")
    with pytest.raises(BitfleetError, match=message):
        read(tmp_path / "a.svm")


def test_a_vec_file_takes_its_classes_from_the_cls_beside_it(tmp_path):
    path = tmp_path / "a.vec"
    path.write_bytes(np.int32(3).tobytes() + X.tobytes())
    with pytest.raises(NoLabelsError, match=r"\.cls beside it"):
        read(path)
    (Y - 1).astype("<i4").tofile(tmp_path / "a.cls")
    data = read(tmp_path / "a.*")
    np.testing.assert_array_equal(data.windows[:, 0], X[Y > 0])
    assert data.labels.tolist() == [0, 1] * 4
    assert len(read_for(model_of(data), [path], labelled=False)) == 12
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(BitfleetError, match="12 classes for the 11 rows"):
        read(path)


@pytest.mark.parametrize("suffix", [".npz", ".wav", ".vec", ".parquet", ".csv", ".xlsx"])
@pytest.mark.parametrize("content", [b"", b"RIFF\x10\0\0\0WAVEfmt ", b"PK\3\4" + bytes(range(256))])
def test_a_file_in_the_wrong_format_is_refused_and_named(tmp_path, suffix, content):
    (tmp_path / f"odd{suffix}").write_bytes(content)
    with pytest.raises(BitfleetError, match=f"odd{suffix}"):
        read(tmp_path / f"odd{suffix}")


def test_files_past_the_size_limit_are_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as stream:
        stream.truncate(MAX_BYTES + 1)
    with pytest.raises(BitfleetError, match="the limit is 4 GiB"):
        read(tmp_path)


def test_windows_past_the_size_limit_are_refused_before_they_are_made(tmp_path):
    path = npz(tmp_path, X=np.ones((200_000, 1), np.int8), y=np.zeros(200_000, np.int8))
    with pytest.raises(BitfleetError, match="a longer --hop"):
        read(path, window=4096, hop=1)


@pytest.mark.parametrize(("riff_size", "data_size"), [(36, 0), (0, 0), (2**32 - 1, 2**32 - 1), (None, None)])
def test_a_wav_that_is_cut_short_or_never_finalised_gives_its_whole_frames(tmp_path, riff_size, data_size):
    path = wav(tmp_path / "hum.wav", motion(500)[:, :2] / 2)
    expected, content = read(path, label="file").windows, bytearray(path.read_bytes()[:-3])
    if riff_size is not None:
        content[4:8], content[40:44] = riff_size.to_bytes(4, "little"), data_size.to_bytes(4, "little")
    path.write_bytes(content)
    data = read(path, label="file")
    np.testing.assert_array_equal(data.windows, expected[:, :-1])
    assert "cut short or was never finalised" in notes(data)


def test_a_libsvm_file_may_start_with_a_row_of_zeros(tmp_path):
    (tmp_path / "a").write_text("1\n2 \n2 1:0.5 2:2\n")
    assert read(tmp_path / "a").windows[:, 0].tolist() == [[0, 0], [0, 0], [0.5, 2]]


def test_a_model_remembers_that_its_libsvm_data_was_zero_based(tmp_path):
    (tmp_path / "train.svm").write_text("1 0:1 1:2 2:3\n2 1:4\n")
    (tmp_path / "test.svm").write_text("1 1:2 2:3\n")
    model = model_of(read(tmp_path / "train.svm"))
    assert read_for(model, [tmp_path / "test.svm"], labelled=True).windows.tolist() == [[[0, 2, 3]]]


def test_too_many_channels_are_refused_with_the_limit(tmp_path):
    with pytest.raises(BitfleetError, match="limit is 64 channels"):
        read(npz(tmp_path, X=np.ones((12, 16, 65)), y=Y))
