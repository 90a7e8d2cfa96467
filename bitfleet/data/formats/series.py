"""The formats of the time series archives: .ts and ARFF, in which each line is one example."""

import io
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from bitfleet._edge.errors import BitfleetError
from bitfleet.data.files import DataFile
from bitfleet.data.options import DataOptions
from bitfleet.data.source import Categorical, ReadLog, Source, check_size, note_missing
from bitfleet.text.reader import read_text

if TYPE_CHECKING:
    from bitfleet.data.tables.sheet import Sheet


def from_examples(file: DataFile, examples: Sequence[Sequence[Any]], labels: Sequence[str] | None) -> Source:
    """A source from examples shaped (channels, samples): windows if they have one length, and otherwise clips."""
    if not examples:
        raise BitfleetError(f"{file}: there are no rows of data")
    check_size(file, sum(len(channel) for example in examples for channel in example))
    clips = []
    for number, example in enumerate(examples, 1):
        if len(example) != len(examples[0]) or len({len(channel) for channel in example}) != 1:
            raise BitfleetError(f"{file}: example {number} needs {len(examples[0])} channels of one length")
        with np.errstate(over="ignore"):
            clip = np.array(example, np.float32).reshape(len(example), len(example[0])).T
        # The archives pad a short series with missing values.
        clips.append(clip[: 1 + np.flatnonzero(~np.isnan(clip).all(axis=1)).max(initial=0)])
    names = None if labels is None else Categorical.of_text(np.array(labels, object))
    if len({len(clip) for clip in clips}) == 1:
        return note_missing(Source(file.path, np.stack(clips), labels=names))
    rows = np.repeat(np.arange(len(clips)), [len(clip) for clip in clips])
    source = Source(file.path, np.concatenate(clips), labels=names and names.take(rows), continuous=True, clips=True)
    return note_missing(replace(source, recordings=Categorical.of(rows + 1)))


def read_ts(file: DataFile, options: DataOptions, log: ReadLog) -> Source:
    """Read aeon's and sktime's format: commas between samples, colons between channels, and the label last."""
    header: dict[str, list[str]] = {}
    examples, labels = [], []
    lines = (line for chunk in read_text(file, options.encoding) for line in chunk.removesuffix("\n").split("\n"))
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line or line[0] in "#%":
            continue
        if line[0] == "@":
            tag, *values = line.split()
            header[tag.lower()] = values
            continue
        if "@data" not in header or _is_set(header, "@timestamps"):
            cause = "timestamps are not read; save it without them" if "@data" in header else "it comes before @data"
            raise BitfleetError(f"{file}, line {number}: {cause}")
        channels = line.split(":")
        if _is_set(header, "@classlabel") or _is_set(header, "@targetlabel"):
            labels.append(channels.pop().strip())
        try:
            examples.append([np.array(channel.replace("?", "nan").split(","), float) for channel in channels])
        except ValueError as error:
            raise BitfleetError(f"{file}, line {number}: {error}") from None
    log.label = "each line's last field"
    return from_examples(file, examples, labels or None)


def _is_set(header: dict[str, list[str]], tag: str) -> bool:
    return "".join(header.get(tag, ())[:1]).lower() == "true"


def read_arff(file: DataFile, options: DataOptions, log: ReadLog) -> "Source | Sheet":
    """Read Weka's format. The class is the last attribute, and a relational attribute holds a row for each channel."""
    import polars as pl
    from scipy.io import arff

    from bitfleet.data.tables.sheet import frame_sheet

    # scipy keeps nominal values as ASCII, and takes no space around a line.
    text = "".join(read_text(file, options.encoding)).encode("ascii", "backslashreplace").decode()
    try:
        rows, meta = arff.loadarff(io.StringIO(re.sub(r"(?m)^[ \t]+|[ \t]+$", "", text)))
    except (arff.ArffError, ValueError, NotImplementedError, StopIteration, IndexError) as error:
        cause = str(error) or "it has no @data"
        raise BitfleetError(f"{file}: cannot be read as ARFF: {cause}; save it as CSV") from None
    kinds = dict(zip(meta.names(), meta.types(), strict=True))
    nominal = {
        name: [cell.decode("unicode_escape") for cell in rows[name]] for name in kinds if kinds[name] == "nominal"
    }
    label = next((name for name in meta.names()[-1:] if name in nominal), None)
    if len(rows) and (series := next((name for name in kinds if kinds[name] == "relational"), None)):
        if any(rows[series][0].dtype[name].kind != "f" for name in rows[series][0].dtype.names):
            raise BitfleetError(f'{file}: the relational attribute "{series}" must hold only numbers')
        log.label = f'the attribute "{label}"'
        return from_examples(file, [example.tolist() for example in rows[series]], nominal.get(label))
    columns = {
        name.encode().decode("unicode_escape"): nominal[name] if name in nominal else rows[name].astype(float)
        for name in kinds
    }
    return frame_sheet(file.path, pl.DataFrame(columns), label and list(columns)[-1])
