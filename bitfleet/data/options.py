"""The options for reading data, parsed and checked. Whatever is not given is detected from the files."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.inference.signal import MAX_HOP, MAX_RATE_HZ
from bitfleet.options.data import DataKeywords
from bitfleet.options.keywords import select

NONE = "none"
FOLDER = "folder"
FILE = "file"


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """How to read data. Each field is the command-line option of the same name."""

    label: str | None = None
    """A column, "folder" or "file" to use the folder's or the file's name, or "none"."""
    labels: str | Path | None = None
    """A file of spans."""
    relabel: tuple[tuple[str, str], ...] = ()
    """Pairs of a label or wildcard and its new name, which is empty to drop it."""
    group: str | None = None
    """A column, "folder", "file" or "none"."""
    time: str | None = None
    """A column, or "none"."""
    sensor: str | None = None
    """A column that names each row's sensor, "file" if a folder's files are one recording's sensors, or "none"."""
    channels: tuple[str, ...] = ()
    """Column names or wildcards, in the order that the device samples them."""
    ignore: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    """Numbers or words that stand for no reading, or "none" to take every number as a reading."""
    pattern: str | None = None
    """How a file's name holds label and group, such as "{label}_{group}_*"."""
    rate: float | None = None
    """The files' sample rate in Hz."""
    resample: float | None = None
    """The sample rate to convert to, in Hz."""
    window: int | str | None = None
    """Samples, or a duration such as "2.5s"."""
    hop: int | str | None = None
    layout: str | None = None
    """Either "interleaved" or "blocks"."""
    scale: tuple[float, ...] = ()
    """Factors that convert the files' units: one for all channels, or one each."""
    encoding: str | None = None
    delimiter: str | None = None
    """One character, or "\\t"."""
    decimal: str | None = None
    """The decimal mark, for a file whose numbers could all be read with either a point or a comma."""
    time_format: str | None = None
    """A strptime format, for dates that are ambiguous or not recognised."""

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "DataOptions":
        """From keywords as users write them, such as a column's number, a single factor or a comma-separated list."""
        fields = select(keywords, DataKeywords)
        fields |= {name: str(fields[name]) for name in fields.keys() & {"label", "group", "time", "sensor"}}
        fields |= {name: items_in(fields.get(name)) for name in ("channels", "ignore", "missing")}
        fields["relabel"] = _renamings(fields.get("relabel", {}))
        fields["scale"] = numbers_in(fields.get("scale"), "--scale")
        return cls(**fields)

    def __post_init__(self) -> None:
        for option, value in (("--rate", self.rate), ("--resample", self.resample)):
            if value is not None and not 1 / MAX_RATE_HZ <= value <= MAX_RATE_HZ:
                raise BitfleetError(f"{option} must be from {1 / MAX_RATE_HZ:g} to {MAX_RATE_HZ:g} Hz, not {value:g}")
        if self.delimiter and not re.fullmatch(r"\\t|[\t !#-/:-@|~^]", self.delimiter):
            raise BitfleetError(f'--delimiter takes one punctuation mark, a space or \\t, not "{self.delimiter}"')
        if not isinstance(self.labels, str | Path | None):
            raise BitfleetError("with data files, labels=... names a file of spans")
        if self.labels and self.label:
            raise BitfleetError("--label and --labels both say where the labels are; give one of them")
        if self.layout not in (None, "interleaved", "blocks"):
            raise BitfleetError(f'--layout takes interleaved or blocks, not "{self.layout}"')
        if self.decimal not in (None, ".", ","):
            raise BitfleetError(f'--decimal takes a point or a comma, not "{self.decimal}"')
        if not all(math.isfinite(factor) and factor for factor in self.scale):
            raise BitfleetError("--scale takes finite factors other than 0")


def items_in(value: object) -> tuple[str, ...]:
    """Parse None, one item, a sequence of items, or a string of items separated by commas."""
    if value is None:
        return ()
    items = value.split(",") if isinstance(value, str) else np.array(value, object).ravel()
    return tuple(filter(None, (str(item).strip() for item in items)))


def _renamings(value: str | Mapping[object, object]) -> tuple[tuple[str, str], ...]:
    if isinstance(value, Mapping):
        return tuple((str(old), "" if new is None else str(new)) for old, new in value.items())
    pairs = [item.partition("=") for item in items_in(value)]
    if not all(old and equals for old, equals, _ in pairs):
        raise BitfleetError(f"--relabel takes OLD=NEW, or OLD= to drop a label, with commas between, not {value!r}")
    return tuple((old.strip(), new.strip()) for old, _, new in pairs)


def numbers_in(value: object, option: str) -> tuple[float, ...]:
    """Parse None, one number, a sequence of numbers, or a string of numbers separated by commas."""
    try:
        return tuple(map(float, items_in(value)))
    except ValueError:
        raise BitfleetError(f"{option} takes numbers with commas between them, not {value!r}") from None


def samples_in(length: int | str, rate_hz: float, option: str) -> int:
    """Turn the value of `--window` or `--hop` into samples."""
    text = str(length).strip().lower()
    try:
        if not text.endswith("s"):
            count = int(text)
        else:
            seconds = float(text[:-2]) / 1000 if text.endswith("ms") else float(text[:-1])
            count = round(seconds * rate_hz)
    except (ValueError, OverflowError):
        raise BitfleetError(f'{option} takes samples (128) or a duration (2.5s, 40ms), not "{length}"') from None
    if text.endswith("s") and not rate_hz:
        raise BitfleetError(f"{option} {length} needs a sample rate, and the data states none; give --rate")
    if count < 1:
        raise BitfleetError(f"{option} {length} is less than one sample")
    if count > MAX_HOP:
        raise BitfleetError(f"{option} {length} is more than {MAX_HOP:,} samples")
    return count
