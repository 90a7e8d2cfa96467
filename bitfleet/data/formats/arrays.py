"""Readers for the formats that hold arrays rather than named columns: .npz, .npy and libAGF's .vec."""

import math
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np

from bitfleet._edge.arrays import Array, Floats
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.inference.signal import MAX_CHANNELS
from bitfleet.data.files import DataFile
from bitfleet.data.options import DataOptions
from bitfleet.data.source import MISSING, Categorical, ReadLog, Source, check_finite, check_size, note_missing
from bitfleet.data.vocabulary import SPLIT_NAMES
from bitfleet.text.phrases import listed
from bitfleet.text.reader import check_unpacked

RATE_NAMES = ("rate_hz", "rate", "fs", "sr")
_X_OR_Y = re.compile(r"(?<![^\W_])[xy](?![^\W_])", re.IGNORECASE)
_PICKLED = "it holds Python objects, which are never loaded; save it with dtype=str or as numbers"


class _Archive:
    """The arrays of an .npz's train or test split, looked up without regard to letter case."""

    def __init__(self, path: Path, archive: Mapping[str, Array], split: str) -> None:
        self._path, self._archive = path, archive
        self._keys = {name.lower(): name for name in archive}
        other = "test" if split == "train" else "train"
        self._affixes = next(
            (affixes for affixes in (SPLIT_NAMES[split], ("",), SPLIT_NAMES[other]) if self._key("x", affixes)), ()
        )
        if not self._affixes:
            raise BitfleetError(f"{path}: no array X or X_{split}; the arrays are {listed(list(archive)) or 'none'}")

    @property
    def split(self) -> str:
        return "".join(self._affixes[:1])

    def _key(self, name: str, affixes: tuple[str, ...]) -> str | None:
        candidates = (
            candidate.strip("_")
            for affix in affixes
            for candidate in (f"{name}_{affix}", f"{affix}_{name}", name + affix)
        )
        return next((self._keys[candidate] for candidate in candidates if candidate in self._keys), None)

    def get(self, *names: str, rows: int | None = None) -> Array | None:
        """The first of these arrays that exists.

        With `rows`, the array must have that many entries and belong to the split. Without it, an array that the splits
        share, such as `scale`, is accepted too.
        """
        affixes = self._affixes if rows is not None else (*self._affixes, "")
        key = next((key for name in names if (key := self._key(name, affixes))), None)
        if key is None:
            return None
        try:
            array: Array = np.asarray(self._archive[key])
        except ValueError as error:
            raise BitfleetError(f"{self._path}: array {key}: {_PICKLED if 'pickle' in str(error) else error}") from None
        if rows is not None and array.shape[:1] != (rows,):
            raise BitfleetError(f"{self._path}: {key} has shape {array.shape}, and X has {rows:,} rows")
        if array.dtype.kind not in "biufUS":
            raise BitfleetError(f"{self._path}: {key} holds {array.dtype}, not numbers or text")
        return np.char.decode(array, errors="replace") if array.dtype.kind == "S" else array

    def number(self, *names: str) -> float:
        """A positive scalar, or 0 where there is none."""
        array = self.get(*names)
        if array is None:
            return 0.0
        if array.size != 1 or array.dtype.kind not in "iuf" or not 0 <= array.item() < math.inf:
            raise BitfleetError(f"{self._path}: {names[0]} must be one positive number")
        return float(array.item())

    def categorical(self, *names: str, rows: int) -> Categorical | None:
        array = self.get(*names, rows=rows)
        if array is not None and array.size != rows:
            raise BitfleetError(f"{self._path}: {names[0]} has shape {array.shape}, and needs one entry per row")
        return None if array is None else Categorical.of(array.ravel())


def read_npz(file: DataFile, split: str, group: str | None, log: ReadLog) -> Source:
    with file.open() as stream:
        if not zipfile.is_zipfile(stream):
            raise BitfleetError(f"{file}: not an .npz file, or one that is cut short")
        members = zipfile.ZipFile(stream)
        check_unpacked(file, sum(member.file_size for member in members.infolist()))
        for name in (name for name in members.namelist() if name.endswith(".npy")):
            with members.open(name) as member:
                _check_header(file, member)
        stream.seek(0)
        with np.load(stream) as npz:
            return read_arrays(file, npz, split, group, log)


def read_npy(file: DataFile, options: DataOptions, log: ReadLog) -> list[Source]:
    """Read a recording, or windows. A file such as X_train.npy takes its labels from the y_train.npy beside it."""
    letter = "".join(_X_OR_Y.findall(file.path.name)).lower()
    others = {"x": "yY", "y": "xX"}.get(letter, "")
    partner = next(filter(None, (file.beside(_X_OR_Y.sub(other, file.path.name)) for other in others)), None)
    if partner and letter == "y":
        return []
    x = _load_npy(file)
    if partner:
        log.label = partner.path.name
        return [read_arrays(file, {"X": x, "y": _load_npy(partner)}, "train", None, ReadLog())]
    if x.dtype.kind not in "biuf" or x.ndim not in (1, 2, 3):
        raise BitfleetError(f"{file}: it must hold numbers, shaped (samples, channels) or (windows, samples, channels)")
    if x.ndim == 2 and len(x) <= 9 and x.shape[1] > MAX_CHANNELS and str(options.window) not in ("1", str(x.shape[1])):
        raise BitfleetError(
            f"{file}: its shape is {x.shape}; if each row is a window, give --window {x.shape[1]}, "
            "and if each is a channel, save the transpose"
        )
    with np.errstate(over="ignore"):
        values = (x[:, None] if x.ndim == 1 else x).astype(np.float32)
    continuous = values.ndim == 2 and values.shape[1] <= MAX_CHANNELS
    return [note_missing(Source(file.path, values, continuous=continuous))]


def _load_npy(file: DataFile) -> Array:
    with file.open() as stream:
        if _check_header(file, stream).hasobject:
            raise BitfleetError(f"{file}: {_PICKLED}")
        stream.seek(0)
        return np.lib.format.read_array(stream)


def _check_header(file: DataFile, stream: IO[bytes]) -> np.dtype[np.generic]:
    """Refuse an array past the limit from its header alone, and return its type."""
    major, _ = np.lib.format.read_magic(stream)
    read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    try:
        shape, _, dtype = read_header(stream)
    except (TokenError, SyntaxError, TypeError):
        raise BitfleetError(f"{file}: an array's header is damaged") from None
    check_size(file, math.prod(shape))
    return dtype


def has_examples(arrays: Mapping[str, Array]) -> bool:
    """Whether there are arrays X and y, and X is more than one axis of a sensor."""
    shapes = {name.lower().split("_")[0]: array.shape for name, array in arrays.items()}
    return len(shapes.get("x", ())) > 1 and "y" in shapes and shapes["x"] != shapes["y"]


def read_arrays(file: DataFile, arrays: Mapping[str, Array], split: str, group: str | None, log: ReadLog) -> Source:
    """Read `X`, `y` and the optional arrays. If there is a train and a test split, `split` chooses one."""
    path, archive = file.path, _Archive(file.path, arrays, split)
    if archive.split:
        log.notes.append(f"Used the {archive.split} split of {path.name}")
    values = _scaled_values(path, archive.get("x"), archive.get("scale"))
    rows, channels = len(values), archive.get("channels", "feature_names")
    if channels is not None and channels.shape != values.shape[-1:]:
        raise BitfleetError(f"{path}: {channels.size} channels are named, and X has shape {values.shape}")
    groups = archive.categorical(*([group.lower()] if group else ["groups", "group", "subjects", "subject"]), rows=rows)
    if group and not groups:
        raise BitfleetError(f'{path}: no array "{group}" for --group; the arrays are {listed(list(arrays))}')
    log.label, log.group, log.recording = "array y", f"array {group or 'groups'}", "array recording"
    return Source(
        path,
        values,
        () if channels is None else tuple(map(str, channels)),
        labels=_labels(path, archive.get("y", "labels", "label", rows=rows), archive.get("classes")),
        groups=groups,
        recordings=archive.categorical("recording", "recordings", rows=rows),
        rate_hz=archive.number(*RATE_NAMES),
        hop=int(archive.number("hop")),
        boards=archive.categorical("board_descriptions", rows=rows),
    )


def _scaled_values(path: Path, x: Array | None, scale: Array | None) -> Floats:
    if x is None or x.dtype.kind == "U" or x.ndim not in (1, 2, 3) or not x.size:
        raise BitfleetError(f"{path}: X must hold numbers, shaped (rows, columns) or (windows, samples, channels)")
    check_size(path, x.size)
    x = x[:, None] if x.ndim == 1 else x
    if scale is not None and (scale.dtype.kind == "U" or scale.size not in (1, x.shape[-1])):
        raise BitfleetError(f"{path}: scale must hold one number, or one for each of {x.shape[-1]} channels")
    with np.errstate(over="ignore", invalid="ignore"):
        if scale is None:
            return check_finite(path, x.astype(np.float32, copy=False))
        return check_finite(path, np.multiply(x, scale.ravel(), out=np.empty(x.shape, np.float32), casting="unsafe"))


def _labels(path: Path, y: Array | None, classes: Array | None) -> Categorical | None:
    if y is None:
        return None
    if y.size != len(y):
        if y.ndim != 2 or y.dtype.kind == "U" or not (np.isin(y, (0, 1)).all() and np.all(y.sum(axis=1) == 1)):
            raise BitfleetError(f"{path}: y has shape {y.shape}, and needs one label per row")
        y = y.argmax(axis=1)
    labels = Categorical.of(y.ravel())
    if y.dtype.kind == "U":
        labels.codes[y.ravel() == ""] = MISSING
    if classes is None:
        return labels
    names = classes.ravel().tolist()
    if y.dtype.kind not in "Ub" and all(index in range(len(names)) for index in labels.names):
        return Categorical(labels.codes, tuple(names[int(index)] for index in labels.names), ordered=True)
    if {*labels.names} <= {*names}:
        positions = np.array([*map(names.index, labels.names), MISSING])
        return Categorical(positions[labels.codes], tuple(names), ordered=True)
    if y.dtype.kind in "Ub":
        return labels
    raise BitfleetError(f"{path}: y runs from {y.min()} to {y.max()}, which does not index the {len(names)} classes")


def read_vec(file: DataFile, log: ReadLog) -> Source:
    """Read libAGF's .vec (an int32 width, then float32 rows) and the .cls beside it (int32 classes; -1 is none)."""
    classes = file.beside(file.path.with_suffix(".CLS" if file.path.suffix.isupper() else ".cls").name)
    path, data = file.path, file.location.read_bytes()
    codes = classes.location.read_bytes() if classes else None
    width = int.from_bytes(data[:4], "little", signed=True)
    if width < 1 or len(data) <= 4 or (len(data) - 4) % (4 * width):
        raise BitfleetError(f"{path}: not a valid .vec file: its {len(data):,} bytes are not rows of {width:,} floats")
    values = check_finite(path, np.frombuffer(data, "<f4", offset=4).reshape(-1, width).astype(np.float32))
    if codes is None:
        return Source(path, values)
    if len(codes) != 4 * len(values):
        raise BitfleetError(f"{classes}: {len(codes) // 4:,} classes for the {len(values):,} rows of {path.name}")
    y = np.frombuffer(codes, "<i4")
    labels = Categorical.of(y)
    log.label = "the .cls file"
    return Source(path, values, labels=Categorical(np.where(y < 0, MISSING, labels.codes), labels.names))
