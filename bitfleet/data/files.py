"""Expanding folders, globs, zip archives and workbooks into the files that hold data."""

import glob
import os
import re
import zipfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO, Any, Literal

from bitfleet._edge.errors import BitfleetError
from bitfleet.data.source import ReadLog
from bitfleet.data.vocabulary import SPLIT_NAMES, words
from bitfleet.text.reader import MAX_BYTES, check_unpacked

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
ARCHIVES = (".zip", *WORKBOOKS)

# A folder often holds the same data in two formats, or notes beside it, so only one family is read.
_FAMILIES = (
    (".wav",),
    (".ts",),
    (".csv", ".tsv", ".parquet", ".pq"),
    (".npz", ".vec", ".svm", ".libsvm", ".bfr"),
    (".arff",),
    (".txt", ".dat", ".data", ".log"),
    (".json", ".cbor"),
    (".mat",),
    (".npy",),
    WORKBOOKS,
    (".zip",),
)
_SIDE_FILE = re.compile(
    r"(?:^|/)(?:meta/[^/]*|(?:metadata|studymetadata|annotations?|labels|tags)\b[^/]*(?<!\.wav)"
    r"|(?:readme|licen[cs]e|changelog|notes?\b)[^/]*\.txt)$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class DataFile:
    """A file on disk, a member of a zip archive, or a workbook's sheet."""

    path: Path
    """The name for messages, which also gives labels and groups."""
    location: Path | zipfile.Path

    def __str__(self) -> str:
        return str(self.path)

    def open(self, mode: Literal["rb"] = "rb") -> IO[bytes]:
        return self.location.open(mode)

    @property
    def size(self) -> int:
        location = self.location
        return location.stat().st_size if isinstance(location, Path) else location.root.getinfo(location.at).file_size

    def beside(self, name: str, levels_up: int = 0) -> "DataFile | None":
        """The file of that name in this one's folder, or in a folder above it, if there is one."""
        other: Any = self.location  # both kinds of path have a parent of their own kind
        for _ in range(levels_up + 1):
            other = other.parent
        return DataFile(Path(str(other / name)), other / name) if (other / name).exists() else None


def suffix(path: PurePath) -> str:
    """The extension that identifies the format, in lower case and ignoring .gz."""
    return os.path.splitext(path.name.lower().removesuffix(".gz"))[1]  # noqa: PTH122 (a new Path is slow to make)


def stem(path: PurePath) -> str:
    return Path(path.name.removesuffix(".gz")).stem


def find(paths: Iterable[str | Path], log: ReadLog, split: str = "train") -> list[Path]:
    """The files in the order given, without duplicates. Those of a folder or a glob are in natural sort order.

    If a folder has both a train and a test part, `split` chooses one.
    """
    by_real_path: dict[Path, Path] = {}
    for path in map(Path, paths):
        matches = [path] if path.exists() else _natural_order(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
        if not matches:
            raise BitfleetError(f"{path}: no such file or folder")
        for match in matches:
            files = [match]
            if match.is_dir():
                inside = (DataFile(file, file) for file in match.rglob("*") if file.is_file())
                files = [file.path for file in _choose(match, inside, split, log)]
            for file in files:
                by_real_path.setdefault(file.resolve(), file)
    files = [file for file in by_real_path.values() if suffix(file) not in (".cls", ".labels")]
    log.list_passed_over(by_real_path)
    if not files:
        raise BitfleetError("no data was given: name files, a folder or a glob")
    if (size := sum(file.stat().st_size for file in files)) > MAX_BYTES:
        raise BitfleetError(
            f"the data is {size / 2**30:.1f} GiB, and the limit is {MAX_BYTES >> 30} GiB; use fewer files"
        )
    return files


def unpack(paths: Sequence[Path], log: ReadLog, split: str) -> list[DataFile]:
    """The data files, with each archive's members in its place. Nothing is written to disk."""
    files: list[DataFile] = []
    size = 0
    for path in paths:
        members = _members(path, split, log) if suffix(path) == ".zip" else [DataFile(path, path)]
        check_unpacked(path, size := size + sum(member.size for member in members))
        files += members
    return _without_side_files([sheet for file in files for sheet in _sheets(file, log)], log)


def _members(path: Path, split: str, log: ReadLog) -> list[DataFile]:
    try:
        root = zipfile.Path(path)
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise BitfleetError(f"{path}: not a zip archive, or one that is cut short") from None
    names = (name for name in root.root.namelist() if not name.endswith("/") and not name.startswith("/"))
    return _choose(path, (DataFile(path / name, root / name) for name in names), split, log)


def _sheets(file: DataFile, log: ReadLog) -> list[DataFile]:
    """A workbook's sheets, as the files of a folder. A single sheet goes by the workbook's own name."""
    if suffix(file.path) not in WORKBOOKS:
        return [file]
    from bitfleet.data.tables.workbook import sheets_as_csv

    sheets = [DataFile(file.path / f"{sheet.name}.csv", sheet) for sheet in sheets_as_csv(file)]
    sheets = _without_side_files(sheets, log)
    return [DataFile(file.path, sheets[0].location)] if len(sheets) == 1 else sheets


def _natural_order(paths: Iterable[Path]) -> list[Path]:
    return sorted(paths, key=_natural_key)


def _natural_key(path: object) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))


def _choose(folder: Path, inside: Iterable[DataFile], split: str, log: ReadLog) -> list[DataFile]:
    """Of the files in a folder or an archive, those of one family and one split."""
    files = [
        file
        for file in sorted(inside, key=_natural_key)
        if any(suffix(file.path) in family for family in _FAMILIES)
        and not any(part.startswith((".", "__", "~$")) for part in file.path.relative_to(folder).parts)
    ]
    if not files:
        raise BitfleetError(f"{folder}: it holds no file of a kind that is read, such as CSV, WAV, JSON or .npz")
    files = _without_side_files(files, log)
    sizes = {family: sum(file.size for file in files if suffix(file.path) in family) for family in _FAMILIES}
    present = [family for family in _FAMILIES if any(suffix(file.path) in family for file in files)]
    substantial = max([sizes[family] for family in present if family != (".zip",)], default=0) / 10
    family = next(family for family in present if sizes[family] >= substantial)
    files = _keep(files, lambda file: suffix(file.path) in family, "of another kind", log)
    splits = {file: _split_of(file.path.relative_to(folder)) for file in files}
    if {*splits.values()} >= {*SPLIT_NAMES}:
        other = "test" if split == "train" else "train"
        files = _keep(files, lambda file: (splits[file] or "train") == split, f"of the {other} split", log)
    return files


def _split_of(path: Path) -> str | None:
    """The split that a path such as testing/a.csv, Coffee_TEST.ts or test.csv belongs to."""
    name = words(stem(path))
    for part in (*(part.lower() for part in path.parent.parts), *name[-1:], *name[:1]):
        if split := next((split for split, names in SPLIT_NAMES.items() if part in names), None):
            return split
    return None


def _without_side_files(files: list[DataFile], log: ReadLog) -> list[DataFile]:
    def is_data(file: DataFile) -> bool:
        return not _SIDE_FILE.search(file.path.as_posix())

    return _keep(files, is_data, "of notes, metadata or labels", log) if any(map(is_data, files)) else files


def _keep(files: list[DataFile], wanted: Callable[[DataFile], bool], reason: str, log: ReadLog) -> list[DataFile]:
    log.pass_over((file.path for file in files if not wanted(file)), reason)
    return list(filter(wanted, files))
