"""Files that are parts of one run, or sensors of one recording, though nothing in their names says so."""

import numpy as np
import pytest
from loggers import model_of, motion, read, table

import bitfleet
from bitfleet._edge.errors import BitfleetError
from bitfleet.data import read_for


def save(path, start=0, rows=400, **columns):
    seed = abs(hash((start, rows, *path.name.encode())))
    return table(path, {"t": start + np.arange(rows) / 50, "xyz": motion(rows, seed)} | columns)


def save_in_parts(folder, runs, pause_s=0):
    for offset, name in enumerate(("air", "tea")):
        for run in range(runs):
            for part in range(10):
                start = 5000 * offset + 1000 * run + (2 + pause_s) * part
                save(folder / f"{name}.{1_700_000_000 + start}.csv", start, 100)


def test_one_run_of_each_class_is_not_validated_though_it_is_in_many_files(tmp_path):
    save_in_parts(tmp_path, runs=1)
    assert bitfleet.read_data(tmp_path).held_out == "stretches"
    assert bitfleet.read_data(tmp_path, group="file").held_out == "files"


@pytest.mark.parametrize(("pause_s", "groups"), [(0, 4), (3, 40)])
def test_the_parts_of_a_run_are_held_out_together(tmp_path, pause_s, groups):
    save_in_parts(tmp_path, runs=2, pause_s=pause_s)
    data = read(tmp_path)
    assert (len(data), len(set(data.groups)), len(set(data.recordings))) == (40, groups, groups)


def test_consecutive_logs_of_several_classes_stay_apart(tmp_path):
    for day in range(3):
        save(tmp_path / f"day{day}.csv", 8 * day, label=np.repeat(["a", "b"], 200))
    assert len(set(read(tmp_path).groups)) == 3


@pytest.mark.parametrize(
    ("names", "extra_rows"), [(("left", "right"), 0), (("motor", "housing"), 200)], ids=["worn", "times"]
)
def test_files_over_the_same_times_need_the_sensor_option(tmp_path, names, extra_rows):
    for number, folder in enumerate(("sit", "walk")):
        for name in names:
            save(tmp_path / folder / f"{name}.csv", rows=400 + number * extra_rows)
    with pytest.raises(BitfleetError, match=r"cover the same times.*--sensor file.*--sensor none"):
        read(tmp_path, label="folder")
    assert read(tmp_path, label="folder", sensor="none").channels == ("ax", "ay", "az")
    joined = read(tmp_path, label="folder", sensor="file")
    assert {*joined.channels} == {f"{name}.a{axis}" for name in names for axis in "xyz"}
    np.testing.assert_array_equal(read_for(model_of(joined), [tmp_path], labelled=True).windows, joined.windows)


def test_sensors_that_are_named_after_a_take_need_a_pattern(tmp_path):
    for take, folder in enumerate(("sit", "sit", "walk", "walk")):
        for name in "front", "back":
            save(tmp_path / folder / f"take{take}_{name}.csv", 100 * take)
    with pytest.raises(BitfleetError, match=r"--pattern with \{sensor\}"):
        read(tmp_path, label="folder")
    assert len(read(tmp_path, label="folder", pattern="*_{sensor}").channels) == 6


def test_takes_of_one_length_and_animals_on_one_day_are_separate_recordings(tmp_path):
    for number, name in enumerate(("daisy", "bella")):
        for day, folder in enumerate(("graze", "walk")):
            save(tmp_path / "takes" / folder / f"{name}.csv")
            save(tmp_path / "herd" / str(day) / f"{name}.csv", 900 * day, label=np.repeat([number, 1 - number], 200))
    assert read(tmp_path / "takes", label="folder").channels == read(tmp_path / "herd").channels == ("ax", "ay", "az")


@pytest.mark.parametrize("layout", ["{label}/p{subject}/s0{take}.csv", "{label}/{take}/sub_{subject}.csv"])
def test_the_subject_in_a_path_is_the_group(tmp_path, layout):
    for label in "sit", "walk":
        for subject, take in np.ndindex(3, 2):
            save(tmp_path / layout.format(label=label, subject=subject, take=take))
    data = read(tmp_path)
    assert (data.group_unit, len(set(data.groups))) == ("groups", 3)
