"""Columns and values that would spoil a model: ids, copies of the label, and error codes."""

import numpy as np
import polars as pl
import pytest
from loggers import AXES, log, model_of, motion, notes, read, table

import bitfleet
from bitfleet._edge.errors import BitfleetError
from bitfleet.data import DataOptions, leaks, read_for

RNG = np.random.default_rng(0)
CLASS = RNG.integers(3, size=300)
RANKS = np.argsort(np.argsort(CLASS + RNG.random(300)))
SORTED = np.sort(CLASS)


def examples(path, labels=CLASS, **columns):
    return table(path, {"xyz": motion(300), **columns, "label": np.array(["a", "b", "c"])[labels]})


@pytest.mark.parametrize(
    "extra",
    [{"uid": 3 * RANKS}, {"k": 3 * RANKS}, {"k": 10**6 * CLASS + RANKS}, {"k": CLASS}, {"k": CLASS / 4 - 1}],
    ids=["named id", "id", "id by class", "copy", "scaled copy"],
)
def test_an_id_or_a_copy_of_the_label_is_no_input(tmp_path, extra):
    path = examples(tmp_path / "a.csv", **extra)
    data = read(path)
    assert (data.channels, data.windows.shape[2]) == (AXES, 3)
    assert next(iter(extra)) in notes(data)
    np.testing.assert_array_equal(read_for(model_of(data), [path], labelled=False).windows, data.windows)
    assert read(path, channels=(*AXES, *extra)).windows.shape[2] == 4


@pytest.mark.parametrize(
    ("labels", "column"),
    [
        (CLASS, 9973 * RANKS),
        (CLASS, (CLASS == 1).astype(int)),
        (SORTED, np.cumsum(RNG.exponential(size=300)).round(3)),
        (np.arange(300) // 10 % 3, RNG.permutation(30).repeat(10)),
    ],
    ids=["sparse id", "one-hot label", "uneven clock", "subject with one label"],
)
def test_a_column_that_may_give_the_label_away_stops_training(tmp_path, labels, column):
    path = examples(tmp_path / "a.csv", labels, k=column)
    with pytest.raises(BitfleetError, match=r"column \"k\".*--ignore 'k'.*--channels '\*'"):
        read(path)
    assert (read(path, ignore=("k",)).channels, read(path, channels=("*",)).channels) == (AXES, (*AXES, "k"))


@pytest.mark.parametrize("labels", [CLASS, SORTED])
def test_a_measurement_that_separates_the_classes_is_an_input(tmp_path, labels):
    noise = np.random.default_rng(1).normal(size=300)
    columns = {"a": np.round(10 * labels + noise, 3), "b": np.round(100 * labels + 5 * noise), "c": noise > 2}
    assert read(examples(tmp_path / "a.csv", labels, **columns | {"c": columns["c"] * 1})).windows.shape[2] == 6


def test_a_leak_with_no_name_is_named_by_its_number(tmp_path):
    np.savez(tmp_path / "a.npz", X=np.c_[motion(300), RANKS], y=CLASS)
    with pytest.raises(BitfleetError, match="--ignore '4'"):
        read(tmp_path / "a.npz")
    assert read(tmp_path / "a.npz", ignore=("4",)).windows.shape == (300, 1, 3)


def test_pandas_index_and_columns_of_bytes_or_lists_are_not_channels(tmp_path):
    frame = pl.read_csv(examples(tmp_path / "a.csv")).with_columns(
        pl.col("label").cast(pl.Binary),
        __index_level_0__=pl.Series(RNG.integers(10**6, size=300)),
        raw=pl.Series([bytes([255, row % 256]) for row in range(300)]),
        spectrum=pl.Series(motion(300).tolist()),
        place=pl.struct("ax"),
    )
    frame.write_parquet(tmp_path / "a.parquet")
    data = read(tmp_path / "a.parquet")
    assert (data.channels, set(data.labels)) == (AXES, {"a", "b", "c"})
    assert "Columns not used: __index_level_0__, raw, spectrum, place" in data.notes


@pytest.mark.parametrize("code", [-9999999, -999, 65535, -127, 8888.8])
def test_an_error_code_is_named_and_can_be_left_out(tmp_path, code):
    values = motion(1200)
    values[[150, 700], 1] = code
    path = log(tmp_path / "a.csv", xyz=values)
    with pytest.raises(BitfleetError, match=f'"ay" holds {code} in 2 of its samples.*--missing {code},'):
        read(path)
    data = read(path, missing=(str(code),), window=100, hop=100)
    assert (len(data), np.abs(data.windows).max() < 3) == (10, True)
    assert "Left out 2 rows with a value missing" in notes(data)
    assert np.abs(read(path, missing=("none",)).windows).max() == np.float32(abs(code))
    assert read(path, ignore=("ay",)).channels == ("ax", "az")
    assert f"holds {code}" in notes(read_for(model_of(data), [path], DataOptions(scale=(1,)), labelled=False))


def test_a_word_can_be_an_error_code(tmp_path):
    path = log(tmp_path / "a.csv", temp=np.where(np.arange(1200) == 150, "ERR", motion(1200, 1)[:, 0]))
    with pytest.raises(BitfleetError, match="--missing"):
        read(path)
    assert "Left out 1 row with a value missing" in notes(read(path, missing=("ERR",)))


def test_a_sensor_that_is_switched_off_or_saturates_has_no_error_code(tmp_path):
    power = np.where(np.arange(1200) < 100, 0, 2000 + motion(1200)[:, 0])
    shock = np.clip(np.random.default_rng(0).standard_cauchy(1200) * 2000, -32768, 32767).round()
    assert len(read(log(tmp_path / "a.csv", power=power, shock=shock)).channels) == 5


def test_no_public_data_set_is_suspected(shared):
    for path in shared.rglob("*.npz"):
        assert read(path).windows.shape[2] == np.load(path)["X_train"].shape[-1] or path.parent.name == "signals"


def test_missing_values_do_not_make_one_run_into_several(tmp_path):
    values = motion(3000)
    values[::300] = np.nan
    assert bitfleet.read_data(log(tmp_path / "a.csv", 3000, xyz=values)).held_out == "stretches"
    assert bitfleet.read_data(log(tmp_path / "b.csv", 3000, label=np.arange(3000) // 300 % 2)).held_out == "segments"


@pytest.mark.parametrize(
    ("code", "readings"),
    [(-9999999, 400 + np.arange(1200) % 2), (-999, 400), (-250, np.sin(np.arange(1200)) * 6)],
    ids=["two", "one", "many"],
)
def test_an_error_code_is_named_however_many_values_its_channel_has(tmp_path, code, readings):
    path = log(tmp_path / "a.csv", gas=np.where(np.arange(1200) % 400 == 0, code, readings))
    with pytest.raises(BitfleetError, match=f"--missing {code},"):
        read(path)
    assert read(path, missing=(str(code),)).windows.min() > -9


@pytest.mark.parametrize("seed", range(20))
def test_the_quick_test_for_leaks_lets_every_finding_through(seed):
    rng, rows = np.random.default_rng(seed), np.arange(300)
    labels = [rows % 5, rows // 60, rng.integers(5, size=300)][seed % 3]
    noisy = np.where(rng.random(300) < 0.03, 9, labels)
    serial = rng.permutation(300) + 1000 * labels
    columns = [noisy, labels // 2, rows, -rows / 7, rows // rng.integers(3, 9) * 7 % 101, serial, rng.normal(size=300)]
    found = np.array([bool(leaks._finding(column, labels)[0]) for column in columns])
    passes = leaks._may_leak(np.column_stack(columns)[:, None], labels)
    assert found.sum() >= 3
    assert passes[found].all()
    assert not passes[-1]


def test_a_group_that_no_file_has_is_refused_in_arrays_and_in_joined_sensors(tmp_path):
    np.save(tmp_path / "X.npy", RNG.normal(size=(300, 8, 3)))
    np.save(tmp_path / "y.npy", CLASS)
    (folder := tmp_path / "sensors").mkdir()
    for sensor in "acc", "gyro":
        log(folder / f"{sensor}.csv", cow=np.arange(1200) // 600)
    assert set(read(folder, group="cow").groups) == {0, 1}
    for path in tmp_path / "X.npy", folder:
        with pytest.raises(BitfleetError, match='no column "caw" for --group'):
            read(path, group="caw")
