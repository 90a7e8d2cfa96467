"""Rates, breaks, windows and resampling."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from loggers import log, model_of, motion, notes, read, table
from scipy.ndimage import gaussian_filter

from bitfleet._edge.errors import BitfleetError
from bitfleet.data import read_for

ROWS = np.arange(3000)
JITTER = np.random.default_rng(0).uniform(-0.4, 0.4, 3000)


@pytest.mark.parametrize(
    ("name", "times", "rate_hz"),
    [
        ("t", (ROWS + JITTER) / 50, 50),
        ("t", np.round(ROWS / 128, 3), 128),
        ("t", np.round(ROWS / 44100, 9), 44100),
        ("Time (ms)", ROWS, 1000),
        ("time_us", ROWS * 80, 12500),
        ("millis", 5000 + ROWS * 16, 62.5),
        ("timestamp", ROWS * 20, 50),
        ("timestamp", 1715780483 + (ROWS + 7) // 25, 25),
        ("timestamp", 1715780483 + ROWS * 8, 0.125),
        ("timestamp", 1715780483000 + ROWS * 10, 100),
        ("time", 1715780483 * 10**9 + ROWS * 10**7, 100),
        ("time", ROWS // 10 * 0.2 + ROWS % 10 * 1e-4, 50),
        ("Zeit", ROWS / 200, 200),
    ],
)
def test_the_rate_comes_from_clocks_that_jitter_stall_or_come_in_packets(tmp_path, name, times, rate_hz):
    data = read(log(tmp_path / "a.csv", 3000, **{"t": None, name: times}), window=100, hop=100)
    assert data.rate_hz == pytest.approx(rate_hz, rel=1e-9)
    assert len(data) == 30


def test_a_logger_that_often_loses_a_sample_keeps_its_rate_and_its_windows(tmp_path):
    data = read(log(tmp_path / "a.csv", 3000, t=np.cumsum(1 + (JITTER > 0.37)) / 50), window=100, hop=100)
    assert (data.rate_hz, len(data)) == (50, 30)


def test_a_guessed_time_unit_is_reported_and_rate_overrides_it(tmp_path):
    path = log(tmp_path / "a.csv", 3000, t=ROWS * 20)
    assert "taken to be in milliseconds (--rate overrides this)" in notes(read(path))
    assert read(path, rate=0.05).rate_hz == 0.05


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(
    st.lists(
        st.tuples(st.integers(110, 200), st.sampled_from(["gap", "lost", "restart", "label", "blank", "subject"])),
        min_size=2,
        max_size=5,
    ),
    st.integers(2, 100),
    st.integers(1, 120),
)
def test_windows_are_exactly_those_that_span_no_break(tmp_path, segments, window, hop):
    rows, expected, tick, label, subject = [], [], 0, 0, 0
    for length, cause in segments:
        expected += range(len(rows), len(rows) + length - window + 1, hop)
        rows += [((tick + step) / 50, label, subject) for step in range(length)]
        rows += [((tick + length) / 50, "", subject)] * (cause == "blank")
        tick = 0 if cause == "restart" else tick + length + {"gap": 500, "lost": 1, "blank": 1}.get(cause, 0)
        label, subject = label + (cause == "label"), subject + (cause == "subject")
    columns = dict(zip(("t", "label", "subject"), zip(*rows, strict=True), strict=True)) | {"x": range(len(rows))}
    data = read(table(tmp_path / "a.csv", columns), window=window, hop=hop)
    np.testing.assert_array_equal(data.windows[:, :, 0], np.array(expected)[:, None] + np.arange(window))
    assert (data.rate_hz, len(set(data.recordings))) == (50, len(segments))


def test_windows_do_not_span_files(tmp_path):
    paths = [log(tmp_path / f"{n}.csv", 150, label="a", t=(ROWS[:150] + 150 * n) / 50) for n in range(2)]
    assert len(read(*paths, window="2s", hop="2000ms")) == 2


def test_devices_that_share_a_file_are_separated(tmp_path):
    xyz = motion(3000) + 10 * (ROWS % 2)[:, None]
    data = read(log(tmp_path / "a.csv", 3000, t=ROWS // 2 / 50, xyz=xyz, device=ROWS % 2))
    assert data.rate_hz == 50
    np.testing.assert_array_equal(data.windows.min(axis=(1, 2)) > 5, data.groups == 1)


@pytest.mark.parametrize("name", ["device", "sensor_id", "node"])
@pytest.mark.parametrize(("devices", "packet"), [(2, 1), (10, 1), (2, 3), (3, 100)])
def test_devices_that_take_turns_in_a_log_are_each_unbroken(tmp_path, name, devices, packet):
    device, sample = ROWS // packet % devices, ROWS // (packet * devices) * packet + ROWS % packet
    columns = {"t": sample / 50, "x": sample + 0.5 * (sample % 2), "label": np.array(["a", "b"])[device % 2]}
    data = read(table(tmp_path / "a.csv", columns | {name: device}), window=100, hop=100)
    assert (data.rate_hz, len(data), len(set(data.groups)), data.channels) == (50, 30, devices, ("x",))
    np.testing.assert_array_equal(np.diff(np.floor(data.windows[..., 0])), 1)


def test_one_subjects_devices_are_separated_too(tmp_path):
    xyz = motion(3000) + 10 * (ROWS % 2)[:, None]
    data = read(log(tmp_path / "a.csv", 3000, t=ROWS // 2 / 50, xyz=xyz, user=ROWS // 750 % 2, device=ROWS % 2))
    assert (data.rate_hz, set(data.groups)) == (50, {0, 1})
    assert np.ptp(data.windows, axis=(1, 2)).max() < 5


def test_a_column_that_may_tell_devices_apart_is_named(tmp_path):
    path = log(tmp_path / "a.csv", 3000, t=ROWS // 2 / 50, addr=ROWS % 2 + 7)
    with pytest.raises(BitfleetError, match="--group 'addr'"):
        read(path)
    assert read(path, group="addr").rate_hz == 50


@pytest.mark.parametrize("times", [ROWS / 50, 1715780483 + ROWS // 50, ROWS * 20])
def test_a_log_with_the_newest_row_first_gives_the_same_windows(tmp_path, times):
    columns = {"timestamp": times, "xyz": motion(3000), "label": ROWS // 1000}
    expected = read(table(tmp_path / "a.csv", columns))
    data = read(table(tmp_path / "b.csv", {name: cells[::-1] for name, cells in columns.items()}))
    np.testing.assert_array_equal(data.windows, expected.windows)
    assert (data.rate_hz, data.first_rows[0]) == (50, 3000)
    np.testing.assert_array_equal(read(tmp_path / "b.csv", window=1).windows[:, 0], np.float32(motion(3000)[::-1]))


@pytest.mark.parametrize(
    ("rate_hz", "window"), [(1 / 60, 32), (1, 32), (10, 64), (50, 128), (100, 256), (360, 1024), (12_000, 4096)]
)
def test_the_default_window_follows_the_rate(tmp_path, rate_hz, window):
    rows = 8 * window
    data = read(
        table(tmp_path / "a.csv", {"x": motion(rows)[:, 0], "label": np.repeat([0, 1], rows // 2)}), rate=rate_hz
    )
    assert (data.windows.shape[1], data.hop) == (window, window // 2)


def test_the_default_window_shrinks_to_keep_a_brief_class(tmp_path):
    data = read(log(tmp_path / "a.csv", 3000, label=np.where(ROWS % 500 < 40, "fall", "walk")))
    assert (data.windows.shape[1], np.sum(data.labels == "fall")) == (32, 6)


def test_a_class_that_is_too_brief_for_the_window_is_named(tmp_path):
    data = read(log(tmp_path / "a.csv", 3000, label=np.where(ROWS % 500 < 40, "fall", "walk")), window=128)
    assert "No segment of fall is as long as a window" in notes(data)
    assert "Left out 240 rows in 6 segments shorter than a window" in data.notes


def test_a_gesture_in_a_file_of_its_own_is_one_window(tmp_path):
    for n in range(8):
        log(tmp_path / ("ring", "wing")[n % 2] / f"{n}.csv", 119 + n % 3, t=None, label=None)
    assert read(tmp_path).windows.shape == (8, 119, 3)


@pytest.mark.parametrize("line_end", ["\n", "\n\n", "\r\r\n"])
def test_gestures_between_empty_lines_are_a_window_each(tmp_path, line_end):
    for name in ("punch", "flex"):
        clips = ("".join(f"{x},{y},{z}\n" for x, y, z in motion(119, seed)) for seed in range(10))
        (tmp_path / f"{name}.csv").write_text(("aX,aY,aZ\n" + "\n".join(clips)).replace("\n", line_end), newline="")
    data = read(tmp_path)
    assert data.windows.shape == (20, 119, 3)
    np.testing.assert_array_equal(data.windows[9], np.float32(motion(119, 9)))


def test_a_lost_value_costs_only_its_own_clip(tmp_path):
    values = motion(714)
    values[50, 0] = np.nan
    assert read(log(tmp_path / "a.csv", 714, t=None, label="a", xyz=values, trial=ROWS[:714] // 119)).windows.shape == (
        5,
        119,
        3,
    )


def waves(lines, samples, axes):
    """Slow sines, with an offset for each axis."""
    phases = np.random.default_rng(0).uniform(0, 7, (lines, 1, axes))
    return np.float32(np.round(300 * np.sin(np.arange(samples)[:, None] / 5 + phases) + 500 * np.arange(axes)))


def test_a_line_of_interleaved_axes_is_a_window(tmp_path):
    windows = waves(20, 64, 3)
    for name in ("good", "worn"):
        np.savetxt(tmp_path / f"{name}.csv", windows.reshape(20, -1), "%d")
    with pytest.raises(BitfleetError, match="3 interleaved axes; give --window 64"):
        read(tmp_path)
    data = read(tmp_path, window=64, rate=100)
    np.testing.assert_array_equal(data.windows[:20], windows)
    np.testing.assert_array_equal(read_for(model_of(data), [tmp_path], labelled=True).windows, data.windows)


def test_a_line_of_one_axis_after_another_is_refused_until_that_is_confirmed(tmp_path):
    windows = waves(20, 64, 3)
    np.savetxt(tmp_path / "good.csv", windows.transpose(0, 2, 1).reshape(20, -1), "%d")
    with pytest.raises(BitfleetError, match="--layout blocks"):
        read(tmp_path, window=64, label="file")
    np.testing.assert_array_equal(read(tmp_path, window=64, label="file", layout="blocks").windows, windows)


def test_a_long_line_of_one_signal_is_a_window_and_one_of_features_or_pixels_is_not(tmp_path):
    noise = np.random.default_rng(0).normal(size=(20, 256))
    features = noise * np.random.default_rng(1).lognormal(0, 2, 256)
    images = gaussian_filter(noise.reshape(20, 16, 16), (0, 2, 2)).reshape(20, 256)
    for lines, is_signal in (waves(20, 256, 1)[..., 0], True), (features, False), (noise, False), (images, False):
        np.savetxt(tmp_path / "off.csv", lines)
        np.savetxt(tmp_path / "on.csv", lines[::-1])
        assert read(tmp_path).windows.shape == ((40, 256, 1) if is_signal else (40, 1, 256))
        assert ("give --window 256" in notes(read(tmp_path))) != is_signal
        assert read(tmp_path, rate=100).windows.shape == (40, 256, 1)


@pytest.mark.parametrize("name", ["trial", "sample_id"])
def test_gestures_numbered_in_a_column_are_a_window_each(tmp_path, name):
    data = read(log(tmp_path / "a.csv", 3000, t=None, label=ROWS // 75 % 4, **{name: ROWS // 75}))
    assert data.windows.shape == (40, 75, 3)


def test_resampling_keeps_slow_signals_and_removes_what_would_alias(tmp_path):
    seconds = ROWS / 100
    slow, fast = 1000 + np.sin(2 * np.pi * seconds), np.sin(2 * np.pi * 24 * seconds)
    data = read(
        table(tmp_path / "a.csv", {"t": seconds, "x": slow + fast, "label": "a"}), resample=25, window="10s", hop=250
    )
    assert (data.rate_hz, data.windows.shape) == (25, (3, 250, 1))
    np.testing.assert_allclose(data.windows[1, :, 0], slow[1000:2000:4], atol=0.01)


def test_files_at_different_rates_need_resampling(tmp_path):
    paths = log(tmp_path / "slow.csv", 1200, 50), log(tmp_path / "fast.csv", 2400, 100)
    with pytest.raises(BitfleetError, match=r"slow.csv: the rate is 50 Hz.*--resample 100"):
        read(*paths)
    assert len(read(*paths, resample=50, window=100, hop=100)) == 24


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 700}, "has 600 samples, and a window needs 700"),
        ({"window": 4097}, "1 to 4096 samples"),
        ({"window": "soon"}, "--window takes samples"),
        ({"hop": 0}, "less than one sample"),
        ({"window": "2s", "time": "none"}, "give --rate"),
        ({"resample": 25, "time": "none"}, "give --rate"),
        ({"hop": "1e30s"}, "more than 1,073,741,824 samples"),
        *(({name: hz}, "from 1e-12 to 1e.12 Hz") for name in ("rate", "resample") for hz in (-1, 1e-308, 1e308)),
        ({"resample": 1e9}, "limit"),
        ({"scale": (1, 2)}, "one for each of 3"),
        ({"pattern": "{label}_{group}"}, "does not fit --pattern"),
        ({"encoding": "klingon"}, "not a known encoding"),
        ({"delimiter": "ab"}, "--delimiter"),
    ],
)
def test_an_option_that_cannot_work_says_why(tmp_path, options, message):
    with pytest.raises(BitfleetError, match=message):
        read(log(tmp_path / "a.csv"), **options)


def test_interleaved_axes_of_different_scales_are_not_taken_for_one_axis(tmp_path):
    np.savetxt(tmp_path / "good.csv", (waves(20, 64, 3) * [1, 0.1, 0.01]).reshape(20, -1))
    with pytest.raises(BitfleetError, match="3 interleaved axes; give --window 64"):
        read(tmp_path, label="file", rate=100)
