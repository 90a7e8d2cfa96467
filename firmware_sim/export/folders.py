"""The files of each kind of exported folder, and which of them an export may replace."""

import re
from collections.abc import Iterable, Iterator
from importlib.resources import files
from pathlib import Path

from bitfleet import __version__
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.files import check_writable, write_atomically
from bitfleet._firmware_sim.export.sources import Sources

_MARK = b"Written by bitfleet pack, which replaces this file each time."
"""It stands in the first line of every file that a later export may replace."""


def write_folder(target: Path, form: str, sources: Sources) -> tuple[list[Path], list[Path]]:
    """Export the runtime, a model and what goes with them. Return the files written, and the user's that were left."""
    contents, left = _source_files(target if form == "c" else target / "src", sources), []
    try:
        if path := next(_users_files(contents), None):
            raise BitfleetError(f"{path}: bitfleet did not write this file, so will not replace it; move it away")
        for extra in _extras(target, form, sources):
            if path := next(_users_files(extra), None):
                left.append(path)
            else:
                contents |= extra
        for folder in dict.fromkeys([target, *(path.parent for path in contents)]):
            folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        cause = "is a file; name a folder" if isinstance(error, FileExistsError) else error.strerror
        raise BitfleetError(f"{error.filename}: {cause}") from None
    for path in contents:
        check_writable(path)
    for path, data in contents.items():
        write_atomically(path, data)
    return list(contents), left


def _users_files(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        is_generated = path.is_file() and _MARK in path.read_bytes().partition(b"\n")[0]
        if (path.exists() or path.is_symlink()) and not is_generated:
            yield path


def _source_files(folder: Path, sources: Sources) -> dict[Path, bytes]:
    runtime = files("bitfleet._firmware_sim") / "c"
    texts = {file.name: file.read_bytes() for file in runtime.iterdir() if file.is_file()}
    texts |= {f"{sources.name}_{suffix}": sources.fill(suffix) for suffix in ("model.h", "model.c", "selftest.c")}
    return {folder / name: b"/* %b */\n%b" % (_MARK, text) for name, text in sorted(texts.items())}


def _extras(target: Path, form: str, sources: Sources) -> Iterator[dict[Path, bytes]]:
    """Groups of files that the sources can do without. A group is not written if any file of it is the user's.

    Examples have no mark, so they are the user's from the first export on.
    """
    if form == "arduino":
        yield {target / f"{_sketch_name(target)}.ino": sources.fill("sketch.ino", header_folder="src/")}
        return
    yield {
        target / "CMakeLists.txt": sources.fill("CMakeLists.txt", source_folder="" if form == "c" else "/src"),
        target / "zephyr" / "module.yml": sources.fill("module.yml"),
    }
    if form == "c":
        yield {target / "example.c": sources.fill("example.c")}
        return
    for manifest in "library.properties", "library.json":
        yield {target / manifest: sources.fill(manifest, version=__version__)}
    yield {target / "examples" / "serial_port" / "serial_port.ino": sources.fill("sketch.ino", header_folder="")}
    for example in (files("bitfleet") / "_examples").iterdir():
        if example.is_dir():
            yield {
                target / "examples" / example.name / file.name: _renamed(file.read_bytes(), sources.name)
                for file in example.iterdir()
                if file.is_file()
            }


def _renamed(text: bytes, name: str) -> bytes:
    """The examples are written for a model named watch."""
    prefixes = {b"watch": name.encode(), b"WATCH": name.upper().encode()}
    return re.sub(rb"\b(watch|WATCH)(?=_)", lambda match: prefixes[match[0]], text)


def _sketch_name(folder: Path) -> str:
    """Arduino's tools require a sketch to be named after its folder, and restrict the characters in that name."""
    name = folder.resolve().name
    if not re.fullmatch(r"\w[\w.-]{0,62}", name, re.ASCII):
        raise BitfleetError(f"{folder}: Arduino names a sketch with up to 63 ASCII letters, digits, '_', '-' and '.'")
    return name
