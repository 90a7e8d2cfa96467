"""The models in the gateway's folder: their versions, the candidates that are taught from labels, and uploads.

A candidate or an upload stays in the store until it is made live, so no gateway can load it, and it publishes nothing.
"""

import os
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sqlalchemy import delete, insert, select, update

from bitfleet._console.fleet import Fleet, NotFoundError
from bitfleet._console.store.database import upsert
from bitfleet._console.store.tables import annotations, candidates, series, uploads
from bitfleet._console.store.writes import Writes
from bitfleet._console.teaching.children import Children
from bitfleet._console.teaching.examples import write_examples
from bitfleet._console.teaching.progress import OPENING, Progress
from bitfleet._edge.errors import BitfleetError

_WORKER = "bitfleet._console.teaching.worker"
_BUSY = "a model is being taught or replaced; wait until that has finished"


@dataclass
class ModelFile:
    path: Path
    stamp: object
    """Changes whenever the file or its folder of versions does."""
    versions: list[dict[str, Any]] = field(default_factory=list)
    """As in `bitfleet models --json`, newest first."""
    error: str | None = None

    @property
    def current(self) -> dict[str, Any] | None:
        return next((version for version in self.versions if version["current"]), None)


class Models:
    def __init__(self, folder: Path | None, writes: Writes, fleet: Fleet) -> None:
        self.folder, self._writes, self._database, self._fleet = folder, writes, writes.database, fleet
        self.files: dict[str, ModelFile] = {}
        self.progress: Progress | None = None  # of the teaching that is going on, or that has failed
        self._children, self._busy, self._refreshing = Children(), threading.Lock(), threading.Lock()

    @property
    def classes(self) -> list[str]:
        currents = filter(None, (file.current for file in self.files.values()))
        return sorted({str(label) for current in currents for label in current["classes"]})

    def close(self) -> None:
        """Stop any teaching, and wait until it has cleaned up."""
        self._children.close()
        with self._busy:
            pass

    def refresh(self) -> None:
        """List again the versions of each file that has changed."""
        with self._refreshing:
            files = {}
            for path in sorted(self.folder.absolute().glob("[!.]*.[bB][fF][mM]")) if self.folder else ():
                file, stamp = self.files.get(path.stem), _stamp(path)
                if file is None or file.stamp != stamp:
                    file = ModelFile(path, stamp)
                    try:
                        file.versions = self._children.run("bitfleet", "models", "--json", path)["versions"]
                    except BitfleetError as error:
                        file.error = str(error)
                files[path.stem] = file
            self.files = files

    def candidate(self, name: str) -> dict[str, Any] | None:
        """The report on the model's candidate."""
        with self._database.reading() as connection:
            report: dict[str, Any] | None = connection.scalar(select(candidates.c.fields).where(_is_candidate(name)))
        return report

    def live_version(self, name: str) -> str | None:
        current = name in self.files and self.files[name].current
        return current["version"] if current else None

    def upload(self, name: str, data: bytes) -> str:
        """Keep a model that may be rolled out under this name, in place of an earlier upload. Returns its version."""
        self._file(name)
        with tempfile.TemporaryDirectory(prefix="bitfleet-") as folder:
            (file := Path(folder, "upload.bfm")).write_bytes(data)
            try:
                (fields,) = self._children.run("bitfleet", "models", "--json", file)["versions"]
            except BitfleetError as error:
                raise BitfleetError(f"that file cannot be used: {str(error).removeprefix(f'{file}: ')}") from None
        fields |= {"name": name, "current": False, "served": False, "path": None}
        with self._database.writing() as connection:
            upsert(connection, uploads, [{"model": name, "fields": fields, "blob": data}])
        return str(fields["version"])

    def choices(self, name: str) -> list[dict[str, Any]]:
        """The versions that can be rolled out: any upload, whose `path` is None, and then those in the folder."""
        versions = self._file(name).versions
        with self._database.reading() as connection:
            uploaded = connection.scalars(select(uploads.c.fields).filter_by(model=name)).all()
        return [each for each in uploaded if each["version"] not in (kept["version"] for kept in versions)] + versions

    def staged(self, name: str, version: str) -> tuple[dict[str, Any], str | None]:
        """One of `choices`, and the newest of the other versions in the folder, which a reversal goes back to."""
        if not (found := [each for each in self.choices(name) if each["version"] == version]):
            raise NotFoundError(f"the model {name} has no version {version}")
        others = (each["version"] for each in self._file(name).versions if each["version"] != version)
        return found[0], next(others, None)

    def untaught(self, name: str) -> list[Any]:
        """The annotations that the live version can learn from and has not: each one's id, series, label and count."""
        if (current := self._file(name).current) is None:
            return []
        with self._database.reading() as connection:
            installed = select(candidates.c.fields).filter_by(model=name, blob=None)
            reports = {report["version"]: report for report in connection.scalars(installed)}
            query = (
                select(
                    annotations.c.id, annotations.c.series, annotations.c.label, annotations.c["count"].label("size")
                )
                .join(series, series.c.id == annotations.c.series)
                .where(series.c.model == name, annotations.c.encoder == current["encoder_id"])
            )
            rows = connection.execute(query.where(annotations.c.label.is_not(None))).all()
        taught, version = set[int](), current["version"]
        while report := reports.pop(version, None):
            taught, version = taught | set(report["annotations"]), report["base"]
        return [row for row in rows if row.id not in taught]

    def teach(self, name: str) -> None:
        """Start to teach a candidate. `progress` follows it."""
        if not (ids := [row.id for row in self.untaught(name)]):
            raise BitfleetError("there are no new labels for this model; label an episode or a stretch of a timeline")
        self._acquire()
        self.progress = Progress(name)
        threading.Thread(target=self._teach, args=(self.progress, ids), name="teaching").start()

    def discard(self, name: str) -> None:
        with self._database.writing() as connection:
            connection.execute(delete(candidates).where(_is_candidate(name)))

    def check_replaceable(self) -> None:
        """Raise the errors that `make_live` is most likely to."""
        if self._busy.locked():
            raise BitfleetError(_BUSY)
        if self.folder and not os.access(self.folder, os.W_OK):
            raise BitfleetError(f"the console may not write to its folder of models, {self.folder}")

    def make_live(self, name: str, version: str) -> None:
        """Put the candidate, the upload or an earlier version in the model's file. What it replaces is kept."""
        self.refresh()
        path = self._file(name).path
        if version == self.live_version(name):
            return
        with self._database.reading() as connection:
            row = connection.execute(select(candidates).where(_is_candidate(name))).first()
            upload = connection.execute(select(uploads).filter_by(model=name)).first()
        self._acquire()
        with self._working() as folder:
            if row and row.fields["version"] == version:
                (folder / "candidate").write_bytes(row.blob)
                self._children.run(_WORKER, "install", folder / "candidate", path, row.fields["base"])
                with self._database.writing() as connection:
                    connection.execute(update(candidates).filter_by(id=row.id).values(blob=None))
            elif upload and upload.fields["version"] == version:
                (folder / "upload").write_bytes(upload.blob)
                self._children.run(_WORKER, "install", folder / "upload", path, "")
                with self._database.writing() as connection:
                    connection.execute(delete(uploads).filter_by(model=name))
            else:
                self._children.run("bitfleet", "models", "--json", f"--use={version}", path)
        self.refresh()

    def _teach(self, progress: Progress, ids: list[int]) -> None:
        name = progress.model
        try:
            with self._working() as folder:
                with self._writes.lock:
                    known = self._fleet.series.items()
                    devices = {number: device.name for number, (device, each) in known if each.model == name}
                write_examples(folder / "examples.npz", self._database, ids, devices)
                progress.begin(OPENING)

                def advance(line: dict[str, Any]) -> None:
                    if "stage" in line:
                        progress.begin(line["stage"], line.get("done"))

                files = self._file(name).path, folder / "examples.npz", folder / "candidate"
                report = self._children.run(_WORKER, "teach", *files, on_line=advance)
                fields, blob = report | {"annotations": ids, "created": time.time()}, files[2].read_bytes()
                with self._database.writing() as connection:
                    connection.execute(delete(candidates).where(_is_candidate(name)))
                    connection.execute(insert(candidates), {"model": name, "fields": fields, "blob": blob})
            if self.progress is progress:  # the candidate can be made live only now that the work has ended
                self.progress = None
        except Exception as error:  # noqa: BLE001 (the page must learn of any failure, or its bar would never end)
            progress.error = str(error)

    def _file(self, name: str) -> ModelFile:
        if name not in self.files:
            raise NotFoundError(f"there is no model called {name} in the console's folder of models")
        return self.files[name]

    def _acquire(self) -> None:
        if not self._busy.acquire(blocking=False):
            raise BitfleetError(_BUSY)

    @contextmanager
    def _working(self) -> Iterator[Path]:
        """A temporary folder for the work that `_acquire` has admitted."""
        try:
            with tempfile.TemporaryDirectory(prefix="bitfleet-") as folder:
                yield Path(folder)
        finally:
            self._busy.release()


def _is_candidate(name: str) -> Any:
    """A row keeps its blob until it is made live. After that it only records which labels its version has learnt."""
    return (candidates.c.model == name) & candidates.c.blob.is_not(None)


def _stamp(path: Path) -> object:
    stamps = []
    for each in path, path.with_name(f"{path.name}.versions"):
        with suppress(OSError):
            status = each.stat()
            stamps.append((status.st_ino, status.st_ctime_ns))
    return stamps
