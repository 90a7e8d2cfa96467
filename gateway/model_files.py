"""Loads the model files and their earlier versions into a catalog.

Sensors in the field can be read only while their encoder exists. So if another program overwrites a served file, the
model that it held is stored as an earlier version, just as bitfleet's own commands would have stored it.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeAlias

from bitfleet._edge import blob
from bitfleet._edge.blob import versions
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.link.device_names import glob_matcher
from bitfleet._gateway.config import Config, ModelSettings
from bitfleet._gateway.routing.catalog import Catalog
from bitfleet._gateway.routing.served_model import ServedModel
from bitfleet._gateway.routing.window_batch import warm_up
from bitfleet._gateway.traffic import FrameType

_Stamp: TypeAlias = tuple[int, int, int] | None  # a file's change time, size and inode; None if it is missing


class _Loaded(NamedTuple):
    served: ServedModel
    data: bytes
    status: os.stat_result


class ModelFiles:
    """The files as they were at one moment. Those that have not changed since `previous` are not read again."""

    def __init__(self, config: Config, previous: "ModelFiles | None" = None, *, force: bool = False) -> None:
        self.errors: dict[Path, str] = {}  # why a model's file is not served
        self.warnings: list[str] = []  # why an earlier version is not served
        self._config = config
        self._stamps: dict[Path, _Stamp] = {}
        self._loaded: dict[Path, _Loaded] = {}
        self._reusable = previous._loaded if previous and not force else {}
        self._current: dict[str, Path] = {}  # each model's file, by its name
        self._files = versions.model_files(config.models)
        was_current = previous._current if previous else {}
        for path in sorted(self._files, key=lambda path: (was_current.get(path.stem) != path, _age_order(path))):
            replaced = previous._loaded.get(was_current[path.stem]) if previous and path.stem in was_current else None
            self._load_current(path, replaced)
        paths_by_name = {name: [path, *self._kept(path)] for name, path in sorted(self._current.items())}
        for name, (_, *kept) in paths_by_name.items():
            for path in kept:
                try:
                    self._loaded[path] = self._read(name, path)
                except BitfleetError as error:
                    self.warnings.append(str(error))
        serving = previous.catalog if previous else Catalog()
        refused = self._refuse_collisions(serving)
        self.catalog: Catalog = Catalog(
            {
                name: [self._loaded[path].served for path in paths if path in self._loaded and path not in refused]
                for name, paths in paths_by_name.items()
            }
        )
        self._reusable = {}
        for served in self.catalog.served:
            if served not in serving.served:
                warm_up(served)

    def have_changed(self) -> bool:
        kept = [path for current in self._current.values() for path in self._kept(current)]
        return {path: _stamp(path) for path in (*versions.model_files(self._config.models), *kept)} != self._stamps

    def _load_current(self, path: Path, replaced: _Loaded | None) -> None:
        """Load a model's file. If that fails, the model that it replaced stays."""
        self._stamps[path] = _stamp(path)
        if (older := self._current.setdefault(path.stem, path)) != path:
            self.errors[path] = f"{path} and {older} would both publish as {path.stem!r}; rename one"
            return
        try:
            if not path.stem.isprintable():
                raise BitfleetError(f"the name of {str(path)!r} is not printable text")
            loaded = self._read(path.stem, path)
            if replaced and not replaced.served.codec.digests.items() <= loaded.served.codec.digests.items():
                self._keep(replaced, path)
            self._loaded[path] = loaded
        except BitfleetError as error:
            self.errors[path] = str(error)
            if replaced:
                self._loaded[path] = replaced

    def _read(self, name: str, path: Path) -> _Loaded:
        try:
            status = path.stat()
        except OSError as error:
            self._stamps[path] = None
            raise BitfleetError(f"{path}: {error.strerror}") from None
        self._stamps[path] = _stamp_of(status)
        if (loaded := self._reusable.get(path)) and _stamp_of(loaded.status) == self._stamps[path]:
            return loaded
        model, data = blob.read(path)
        accepts = glob_matcher(self._config.model.get(name, ModelSettings()).devices)
        return _Loaded(ServedModel(name, model, versions.version_of(data), accepts), data, status)

    def _folders(self, path: Path) -> list[Path]:
        return versions.folders_of(path, [self._config.spool_file.with_suffix(versions.STORE_SUFFIX)])

    def _kept(self, path: Path) -> list[Path]:
        return versions.kept_in(self._folders(path))

    def _keep(self, replaced: _Loaded, path: Path) -> None:
        kept, (beside, *_, own_folder) = self._kept(path), self._folders(path)
        if kept and kept[0].stem.endswith(replaced.served.version):
            return
        with suppress(BitfleetError):  # the models' folder is often read-only for the gateway
            versions.keep(replaced.data, replaced.status, beside, kept)
            return
        versions.keep(replaced.data, replaced.status, own_folder, kept)

    def _refuse_collisions(self, serving: Catalog) -> set[Path]:
        """Refuse each file that gives an id another meaning than it has already, or than an older file gives it."""
        meanings = {
            frame_type: (digest, served)
            for served in serving.served
            for frame_type, digest in served.codec.digests.items()
            if any(loaded.served.codec.digests.get(frame_type) == digest for loaded in self._loaded.values())
        }
        refused = set()
        for path in sorted(self._loaded, key=lambda path: (self._loaded[path].status.st_mtime_ns, path)):
            served = self._loaded[path].served
            if not (text := next(_collisions(served, meanings), "")):
                meanings |= {frame_type: (digest, served) for frame_type, digest in served.codec.digests.items()}
                continue
            refused.add(path)
            if path in self._files:
                self.errors.setdefault(path, f"{path} {text}; train it again with another --seed")
            else:
                self.warnings.append(f"{path} {text}")
        return refused


def _collisions(served: ServedModel, meanings: dict[FrameType, tuple[bytes, ServedModel]]) -> Iterator[str]:
    for (kind, frame_id), digest in served.codec.digests.items():
        other_digest, other = meanings.get((kind, frame_id), (digest, served))
        if other_digest != digest:
            yield (
                f"and version {other.version} of {other.name!r} read {kind.name.lower()} frames differently but share "
                f"the id {frame_id:04x}, so their frames cannot be told apart"
            )


def _stamp_of(status: os.stat_result) -> _Stamp:
    return status.st_ctime_ns, status.st_size, status.st_ino


def _stamp(path: Path) -> _Stamp:
    with suppress(OSError):
        return _stamp_of(path.stat())
    return None


def _age_order(path: Path) -> tuple[int, Path]:
    """Sorts the oldest file first, by when it was written. Changing a file's permissions or owner does not move it."""
    with suppress(OSError):
        return path.stat().st_mtime_ns, path
    return 0, path
