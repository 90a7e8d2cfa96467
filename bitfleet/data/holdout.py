"""`--test`: setting named groups or files aside before training, for a final figure."""

import fnmatch
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet.data import files
from bitfleet.data.source import ReadLog
from bitfleet.text.phrases import counted, listed


def with_test_files(paths: Sequence[Path], names: Sequence[str]) -> list[Path]:
    """The paths, with any other file that `names` asks for: one elsewhere, or one in a folder's test split."""
    if not names:
        return list(paths)
    in_test_split = (file for file in files.find(paths, ReadLog(), "test") if any(_fits(name, file) for name in names))
    elsewhere = (Path(name) for name in names if Path(name).is_file() or ("/" in name and Path(name).is_dir()))
    return [*paths, *in_test_split, *elsewhere]


def split_off(data: Dataset, names: Sequence[str]) -> tuple[Dataset, Dataset]:
    """The windows to train on, and those of the named groups or files. No copy of one of the latter is trained on."""
    group_names, group_codes = np.unique(() if data.groups is None else data.groups.astype(str), return_inverse=True)
    paths, path_codes = np.unique(() if data.files is None else data.files, return_inverse=True)
    is_test = np.zeros(len(data), np.bool_)
    for name in names:
        if any(fits := [fnmatch.fnmatchcase(group.casefold(), name.casefold()) for group in group_names.tolist()]):
            is_test |= np.array(fits)[group_codes]
        elif any(fits := [_fits(name, Path(path)) for path in paths]):
            is_test |= np.array(fits)[path_codes]
        else:
            known = [
                *(group_names.tolist() if data.group_unit == "groups" else ()),
                *(Path(path).name for path in paths),
            ]
            raise BitfleetError(
                f'--test: no group or file is "{name}"; there are {listed(known) or "none to choose from"}'
            )
    originals = data.originals()
    is_copy = np.zeros(len(data), np.bool_) if originals is None else np.isin(originals, originals[is_test]) & ~is_test
    if np.all(is_test | is_copy):
        raise BitfleetError("--test leaves nothing to train on")
    notes = [f"Test: {listed(names)}; {counted(int(is_test.sum()), 'window')} set aside"]
    if is_copy.any():
        notes.append(f"Left out {counted(int(is_copy.sum()), 'window')} that the test windows repeat")
    return replace(data.take(~is_test & ~is_copy), notes=(*data.notes, *notes)), data.take(is_test)


def _fits(name: str, file: Path) -> bool:
    """Whether the name or wildcard is that of the file, with or without its suffix, or of a folder that holds it."""
    if Path(name).exists() and file.resolve().is_relative_to(Path(name).resolve()) and name != ".":
        return True
    return bool(name.strip("./")) and any(path.match(name) for path in (file, file.with_suffix(""), *file.parents))
