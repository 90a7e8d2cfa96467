"""MATLAB files: either X and y as in an .npz, or a variable for each signal."""

import re
import struct
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from scipy.io import matlab

from bitfleet._edge.arrays import Array
from bitfleet._edge.errors import BitfleetError
from bitfleet.data.files import DataFile
from bitfleet.data.formats.arrays import RATE_NAMES, has_examples, read_arrays
from bitfleet.data.source import ReadLog, Source, check_size, check_width
from bitfleet.data.tables.sheet import Sheet, frame_sheet
from bitfleet.text.reader import check_unpacked

_COMPRESSED = 15  # the type of a data element that holds a zlib stream


def read_mat(file: DataFile, split: str, group: str | None, log: ReadLog) -> Source | Sheet:
    variables = dict(_flattened(_load(file)))
    if has_examples(variables):
        return read_arrays(file, variables, split, group, log)
    arrays = {name: array for name, array in variables.items() if array.ndim in (1, 2) and array.size > 1}
    if not arrays:
        raise BitfleetError(f"{file}: no variable is a vector or a matrix of numbers")
    rows = max(max(array.shape) for array in arrays.values())
    signals = {name: array if len(array) == rows else array.T for name, array in arrays.items() if rows in array.shape}
    check_size(file, sum(array.size for array in signals.values()))
    check_width(file, sum(array.size for array in signals.values()) // rows)
    rates = [name for name in variables if name.lower().split(".")[-1] in RATE_NAMES and variables[name].size == 1]
    unused = _short_names([name for name in variables if name not in signals and name not in rates], [*signals])
    log.unused = tuple(dict.fromkeys([*log.unused, *unused]))
    columns = {
        f"{name}_{index + 1}" if array.ndim == 2 else name: column
        for name, array in zip(_short_names([*signals], [*signals]), signals.values(), strict=True)
        for index, column in enumerate(array.reshape(rows, -1).T)
    }
    rate_hz = max(float(variables[rates[0]].item()), 0) if rates else 0
    if rate_hz:
        log.time = f'the variable "{rates[0]}"'
    return replace(frame_sheet(file.path, pl.DataFrame(columns)), rate_hz=rate_hz)


def _short_names(names: list[str], signals: list[str]) -> list[str]:
    """Names without a numbered prefix that all signals share, such as run12_, which differs from file to file."""
    prefixes = {match[1] if (match := re.match(r"([A-Za-z]*\d+)[_.][A-Za-z]", name)) else "" for name in signals}
    prefix = prefixes.pop() if len(prefixes) == 1 else ""
    return [name.removeprefix(prefix).lstrip("_.") for name in names]


def _load(file: DataFile) -> Mapping[str, Any]:
    try:
        with file.open() as stream:
            major, _ = matlab.matfile_version(stream)
            if major == 2:
                raise BitfleetError(f"{file}: MATLAB's version 7.3 is not read; save it with the option -v7")
        if major == 1:
            check_unpacked(file, _unpacked_bytes(file))
        with file.open() as stream:
            variables: Mapping[str, Any] = matlab.loadmat(stream, simplify_cells=True)
            return variables
    except (matlab.MatReadError, TypeError, LookupError, ArithmeticError, UnboundLocalError) as error:
        raise BitfleetError(f"{file}: cannot be read as a MATLAB file: {error}") from None


def _unpacked_bytes(file: DataFile) -> int:
    """Each variable states its size in its first eight bytes, so only those are unpacked."""
    total = 0
    with file.open() as stream:
        tag = "<II" if stream.read(128).endswith(b"IM") else ">II"
        while len(header := stream.read(8)) == 8:
            kind, size = struct.unpack(tag, header)
            end = stream.tell() + size
            if kind == _COMPRESSED:
                _, size = struct.unpack(tag, zlib.decompressobj().decompress(stream.read(1024), 8))
            total += size
            stream.seek(end)
    return total


def _flattened(variables: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Array]]:
    """The arrays of real numbers or text. A struct's fields are named as MATLAB names them."""
    for name, value in variables.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}.")
        elif not name.startswith("__") and isinstance(value, np.ndarray | int | float):
            array = np.asarray(value)
            if array.dtype.kind == "O" and all(isinstance(cell, str) for cell in array.flat):
                array = array.astype(str)
            if array.dtype.kind in "biufU":
                yield prefix + name, np.char.strip(array) if array.dtype.kind == "U" else array
