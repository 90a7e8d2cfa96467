"""The earlier versions of a model's file. Sensors that were flashed with one can be read only while it exists.

They are kept in a folder beside the file, as in `watch.bfm.versions/0002-5d41402a.bfm`. The number gives their order,
and the rest is the version: a hash of the file's bytes, and so the same on every machine.
"""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.files import check_writable, write_atomically

FOLDER_SUFFIX = ".versions"
STORE_SUFFIX = ".models"  # of the folder in which a gateway keeps versions, if it cannot write beside the model
_KEPT_NAME = re.compile(r"(\d+)-[0-9a-f]+\.bfm")


def version_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:8]


def model_files(sources: Iterable[Path]) -> list[Path]:
    """The named files, and the `.bfm` files in the named folders.

    Hidden files in a folder are skipped, since tools such as rsync use them for copies in progress. So are the folders
    of earlier versions, which a shell's `models/*` would name.
    """
    files = []
    for source in (source for source in sources if source.suffix != FOLDER_SUFFIX):
        try:
            files += sorted(path for path in source.iterdir() if path.suffix.lower() == ".bfm" and path.name[0] != ".")
        except OSError:
            files.append(source)
    return list(dict.fromkeys(files))


def folders_of(path: Path, stores: Iterable[Path] = ()) -> list[Path]:
    """Where a file's earlier versions are: beside it, beside its target if it is a link, and in gateways' stores."""
    files = [path, Path(os.path.realpath(path))] if os.path.islink(path) else [path]  # noqa: PTH114 (it never raises)
    return [file.with_name(file.name + FOLDER_SUFFIX) for file in (*files, *(store / path.name for store in stores))]


def kept_in(folders: Iterable[Path]) -> list[Path]:
    """The versions in these folders, newest first."""
    paths = [path for folder in folders if os.path.isdir(folder) for path in folder.glob("*.bfm")]  # noqa: PTH112
    return sorted((path for path in paths if _KEPT_NAME.fullmatch(path.name)), key=_number, reverse=True)


def keep(data: bytes, original: os.stat_result, folder: Path, kept: list[Path]) -> Path:
    """Store a replaced file's bytes, permissions and date in `folder`, as newer than all the versions in `kept`."""
    version = version_of(data)
    copy = folder / f"{max(map(_number, kept), default=0) + 1:04d}-{version}.bfm"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(copy, data)
        copy.chmod(original.st_mode)
        os.utime(copy, ns=(original.st_atime_ns, original.st_mtime_ns))
        for older in kept:
            if older.parent == folder and older.stem.endswith(version) and older.read_bytes() == data:
                older.unlink()
    except OSError as error:
        raise BitfleetError(f"{folder}: cannot keep the earlier model there: {error.strerror}") from None
    return copy


def replace(path: str | Path, data: bytes) -> None:
    """Write a model's file atomically. What the file held becomes its newest earlier version."""
    check_writable(path := Path(path))
    try:
        earlier = path.read_bytes() if path.is_file() else b""
    except OSError as error:
        raise BitfleetError(f"{path}: cannot read the model that would be replaced: {error.strerror}") from None
    if earlier and earlier != data:
        folders = folders_of(path)
        keep(earlier, path.stat(), folders[0], kept_in(folders))
    write_atomically(path, data)


def _number(path: Path) -> int:
    return int(path.name.partition("-")[0])
