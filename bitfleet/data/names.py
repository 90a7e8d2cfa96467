"""The names of labels and groups: `--relabel`, and one spelling across all files and the model's classes."""

import fnmatch
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from bitfleet._edge.arrays import Array
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.spreadsheet import unescape_cell
from bitfleet.data.options import DataOptions
from bitfleet.data.source import MISSING, Categorical, ReadLog
from bitfleet.text.phrases import listed

Name = str | int | float
_MISSING_NAMES = ("", "NaN", "nan", "N/A", "n/a", "#N/A", "?")  # "none", "null" and "NA" may well be classes
_INTEGER = re.compile(r"\+?(-?(?:0|[1-9]\d{0,17}))(?:\.0*(?:e\+00)?)?", re.ASCII)


def relabel(columns: Sequence[Categorical | None], options: DataOptions, log: ReadLog, *, strict: bool = False) -> None:
    """Rename the labels in place. If `strict`, refuse a name that no label has, since it is probably mistyped."""
    used: dict[str, dict[str, None]] = {old: {} for old, _ in options.relabel}

    def renamed(name: Name) -> str:
        text = str(int(name) if isinstance(name, float) and name.is_integer() else name).strip()
        for old, new in options.relabel:
            fits_wildcard = text not in _MISSING_NAMES and fnmatch.fnmatchcase(text.casefold(), old.casefold())
            if fits_wildcard or text.casefold() == old.casefold():
                used[old][f'"{text}" to "{new}"' if new else f'"{text}" dropped'] = None
                return new
        return text

    for column in filter(None, columns) if options.relabel else ():
        column.names, column.from_text = tuple(map(renamed, column.names)), True
    if strict and (unused := [old for old, changes in used.items() if not changes]):
        names = dict.fromkeys(str(name) for column in columns if column for name in column.names if name)
        raise BitfleetError(f'--relabel: no label is "{unused[0]}"; there are {listed(list(names))}')
    if changes := [change for changes in used.values() for change in changes]:
        log.notes.append(f"Relabelled: {listed(changes)}")


def unify_names(optional_columns: Sequence[Categorical | None], log: ReadLog, classes: Sequence[Name] = ()) -> Array:
    """Recode the columns in place so that they share one array of names, and return that array."""
    columns = [column for column in optional_columns if column]
    row_counts: Counter[Name] = Counter()
    cleaned = []
    for column in columns:
        names = [_clean(str(name)) if column.from_text else name for name in column.names]
        counts = np.bincount(column.codes[column.codes != MISSING], minlength=len(names))
        cleaned.append([name if count else None for name, count in zip(names, counts, strict=True)])
        for name, count in zip(cleaned[-1], counts, strict=True):
            if name is not None:
                row_counts[name] += int(count)
    from_text = any(column.from_text for column in columns)
    exact = {str(name): name for name in classes}
    preferred = {
        _comparison_key(name, from_text): name for name in (*sorted(row_counts, key=row_counts.__getitem__), *classes)
    }
    spelling = {name: exact.get(str(name), preferred[_comparison_key(name, from_text)]) for name in row_counts}
    index = {name: code for code, name in enumerate(dict.fromkeys(spelling.values()))}
    unified = _array(list(index), from_text, classes)
    shared = tuple(unified.tolist())
    for column, column_names in zip(columns, cleaned, strict=True):
        recoded = [MISSING if name is None else index[spelling[name]] for name in column_names]
        column.codes, column.names = np.array([*recoded, MISSING], np.int32)[column.codes], shared
    if merged := [f'"{name}" as "{other}"' for name, other in spelling.items() if str(name) != str(other)]:
        log.notes.append(f"Read {listed(merged, 6)}")
    return unified


def _clean(text: str) -> str | None:
    name = unescape_cell(unicodedata.normalize("NFC", text).strip().strip("\0"))
    if len(name) > 1 and name[0] == name[-1] == '"':  # the CSV parser keeps quotes that follow a space
        name = name[1:-1]
    if name in _MISSING_NAMES:
        return None
    return integer[1] if (integer := _INTEGER.fullmatch(name)) else name


def _comparison_key(name: Name, from_text: bool) -> str:
    """A key that all spellings of a name share. Single letters keep their case: in ECG data "a" and "A" differ."""
    text = str(name)
    if not from_text and isinstance(name, str):
        return text
    if integer := _INTEGER.fullmatch(text):
        return integer[1]
    text = text.rstrip(".,;") or text
    return unicodedata.normalize("NFKC", text).casefold() if len(text) > 1 else text


def _array(names: list[Name], from_text: bool, classes: Sequence[Name]) -> Array:
    """The names as an array. Text that spells integers becomes integers, unless the model's classes are text."""
    if any(isinstance(name, str) for name in classes):
        return np.array(names, str)
    if from_text and all(isinstance(name, int) or _INTEGER.fullmatch(str(name)) for name in names):
        return np.array([int(name) for name in names], np.int64)
    return np.array(names)
