"""The files' side of a rollout: a new version goes into the folder that the gateway serves, and may be taken back."""

from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from bitfleet._edge import blob
from bitfleet._edge.blob import versions
from bitfleet._edge.board.fit import RefusedError, check_signal, describe
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.files import check_writable
from bitfleet._edge.inference.signal import Signal


class Staged(NamedTuple):
    path: Path
    """The model's own file, which `versions.replace` is to write."""
    version: str
    previous: str | None
    """The newest of the model's other versions."""
    image_bytes: int
    encoder_bytes: int
    """The size of the image without its classifier."""


def plan(data: bytes, folder: Path, name: str) -> Staged:
    """What storing a `.bfm` file's bytes as the model `name` would mean. Nothing is changed."""
    model, version, path = blob.unpack(data), versions.version_of(data), model_path(folder, name)
    stored = _versions(path)
    _check_boards(model.encoder.signal, name, stored.values())
    previous = next((other for other in stored if other != version), None)
    return Staged(path, version, previous, len(blob.image(model)), len(blob.image(model, classifier=False)))


def prepare_change(folder: Path, name: str, old: str, new: str) -> Callable[[], None]:
    """Check that a kept version can become the current one. The result makes it so, if that is still `old`."""
    if new not in _versions(path := model_path(folder, name)):
        raise BitfleetError(f"{folder} has no version {new} of {name!r}; is it the folder that the gateway serves?")
    check_writable(path)

    def change() -> None:
        if next(iter(stored := _versions(path))) == old:
            versions.replace(path, stored[new])

    return change


def model_path(folder: Path, name: str) -> Path:
    if not folder.is_dir():
        raise BitfleetError(f"{folder}: there is no such folder; name the one that the gateway serves models from")
    if not name.isprintable() or "/" in name or name[:1] in ("", "."):
        raise BitfleetError(f"{name!r} cannot be a model's name, which is its file's name without .bfm")
    return next((path for path in versions.model_files([folder]) if path.stem == name), folder / f"{name}.bfm")


def _check_boards(signal: Signal, name: str, stored: Collection[bytes]) -> None:
    """A board's channels and rate are fixed, so a model must have those of some version that boards may run."""
    refusals = []
    for data in stored:
        with suppress(BitfleetError):  # a damaged file may have had any
            board = describe(blob.unpack(data).encoder.signal, data)
            try:
                check_signal(signal, board)
            except RefusedError as refusal:
                refusals.append(refusal)
    if refusals and len(refusals) == len(stored):
        raise BitfleetError(
            f"a device that runs {name!r} cannot take this model, since {refusals[0]}; "
            "if the model is for other boards, give it another --name"
        )


def _versions(path: Path) -> dict[str, bytes]:
    """The bytes of each version, newest first."""
    files = [file.read_bytes() for file in (path, *versions.kept_in(versions.folders_of(path))) if file.exists()]
    return {versions.version_of(data): data for data in files}
