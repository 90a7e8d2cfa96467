"""The `.bfm` file: a device image, followed by the sections that only a gateway needs. docs/blob.md specifies it."""

from pathlib import Path

from bitfleet._edge.blob import versions
from bitfleet._edge.blob.container import MAGIC, Section, check_start, join, split
from bitfleet._edge.blob.encoder import needs_version_2
from bitfleet._edge.blob.sections import device_sections, gateway_sections, read_model
from bitfleet._edge.errors import BlobError
from bitfleet._edge.inference.model import Model

MAX_BYTES = 1 << 30


def image(model: Model, *, classifier: bool = True) -> bytes:
    """The device image, which is what a device keeps in flash. Without the classifier it can encode but not label."""
    left_out = () if classifier else (Section.CLASSES, Section.CLASSIFIER, Section.EXCUSED_CAUSES)
    sections = {section: data for section, data in device_sections(model).items() if section not in left_out}
    return join(sections, 1 + needs_version_2(model.encoder))


def pack(model: Model) -> bytes:
    """The bytes of a `.bfm` file."""
    tail = gateway_sections(model)
    return image(model) + (join(tail) if tail else b"")


def unpack(data: bytes) -> Model:
    """Read a model from the bytes of a `.bfm` file, or of a bare device image."""
    sections, rest = split(memoryview(data))
    if not all(section.on_device for section in sections):
        raise BlobError("it does not start with a device image")
    if rest:
        try:
            tail, rest = split(rest)
        except BlobError as error:
            raise BlobError(f"what follows its device image cannot be read: {error}") from None
        if rest or any(section.on_device for section in tail):
            raise BlobError("other data follows the model")
        sections |= tail
    model = read_model(sections)
    if data[len(MAGIC)] == 1 and needs_version_2(model.encoder):
        raise BlobError("it has format version 1, but holds fields of version 2")
    return model


def load(path: str | Path) -> Model:
    """Read a `.bfm` file, or a bare device image."""
    return read(path)[0]


def read(path: str | Path) -> tuple[Model, bytes]:
    """Like `load`, but also return the file's bytes."""
    try:
        with Path(path).open("rb") as file:
            start = file.read(4)
            check_start(start)
            if Path(path).stat().st_size > MAX_BYTES:
                raise BlobError(f"a model takes at most {MAX_BYTES} bytes")
            data = start + file.read()
        return unpack(data), data
    except OSError as error:
        raise BlobError(f"{path}: {error.strerror}") from None
    except BlobError as error:
        raise BlobError(f"{path}: {error}") from None


def save(model: Model, path: str | Path) -> None:
    """Write a `.bfm` file atomically, after checking that it can be read back. A model that it replaces is kept."""
    data = pack(model)
    unpack(data)
    versions.replace(path, data)
