"""`bitfleet.models`: the versions of model files, and going back to one."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bitfleet._edge import blob
from bitfleet._edge.blob import versions
from bitfleet._edge.errors import BitfleetError, BlobError
from bitfleet._edge.inference.model import Classes
from bitfleet._gateway.routing.catalog import Catalog
from bitfleet._gateway.routing.served_model import ServedModel
from bitfleet.options.keywords import takes_options
from bitfleet.text.phrases import listed


@dataclass(frozen=True)
class ModelVersion:
    """One version of a model. Its fields are the keys of each entry in `bitfleet models --json`."""

    name: str
    """The name that a gateway publishes it under."""
    version: str
    current: bool
    """Whether it is in the model's own file."""
    served: bool
    """Whether a gateway uses it, since it is current or reads frames that no later version reads."""
    written: float
    """When its file was written, in Unix seconds."""
    encoder_id: int
    classes: Classes
    path: Path
    image_bytes: int
    """The size of its device image, which a rollout sends."""
    encoder_bytes: int
    """The same without the classifier."""


@takes_options
def models(*paths: str | Path, use: str | None = None, spool: str | Path | None = None) -> list[ModelVersion]:
    """List the versions of these model files, or of those in these folders, with each model's newest first.

    The default is the working folder. `use` first makes that version the current one. The version that it replaces is
    kept, like any other. `spool` is a gateway's spool folder, where it keeps the versions that it cannot write beside
    the model.
    """
    paths = paths or (Path(),)
    files = versions.model_files(map(Path, paths))
    if not files:
        raise BitfleetError(f"there is no .bfm file in {listed(list(map(str, paths)))}")
    stores = [] if spool is None else [path for path in Path(spool).iterdir() if path.suffix == versions.STORE_SUFFIX]
    if use is not None:
        _go_back({file: list(versions_of(file, stores)) for file in files}, use)
    return [version for file in files for version in versions_of(file, stores)]


def versions_of(file: Path, stores: Sequence[Path] = ()) -> Iterator[ModelVersion]:
    """The versions of one file, newest first. Those that cannot be read are left out, unless there is no other."""
    loaded: dict[str, tuple[Path, ServedModel]] = {}
    for path in file, *versions.kept_in(versions.folders_of(file, stores)):
        with suppress(BlobError):
            model, data = blob.read(path)
            version = versions.version_of(data)
            loaded.setdefault(version, (path, ServedModel(file.stem, model, version)))
    if not loaded:
        blob.load(file)  # raises the error that says why
    in_use = Catalog({file.stem: [each for _, each in loaded.values()]}).served
    for version, (path, each) in loaded.items():
        written, classes = path.stat().st_mtime, each.model.classes
        sizes = len(blob.image(each.model)), len(blob.image(each.model, classifier=False))
        yield ModelVersion(
            file.stem, version, path == file, each in in_use, written, each.encoder_id, classes, path, *sizes
        )


def _go_back(known: dict[Path, list[ModelVersion]], version: str) -> None:
    matches = {file: each for file in known for each in known[file] if each.version == version.lower()}
    if not matches:
        raise BitfleetError(f"no model has the version {version!r}; `bitfleet models` lists those that there are")
    if len(matches) > 1:
        raise BitfleetError(f"{listed(list(map(str, matches)))} all have the version {version}; name one of them")
    ((file, match),) = matches.items()
    versions.replace(file, match.path.read_bytes())
