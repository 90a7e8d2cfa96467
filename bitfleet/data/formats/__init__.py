"""A reader for each format. Each gives sources, and loads its library only when a file needs it."""

import re
import struct
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from bitfleet._edge.errors import BitfleetError
from bitfleet.data.files import DataFile, suffix
from bitfleet.data.formats import arrays, libsvm, wav
from bitfleet.data.options import FILE, FOLDER, NONE, DataOptions
from bitfleet.data.source import Expectations, ReadLog, Source
from bitfleet.data.vocabulary import SENSOR
from bitfleet.text.reader import read_text

if TYPE_CHECKING:
    from bitfleet.data.tables.sheet import Sheet
    from bitfleet.data.tables.table import TableReader

_UNSUPPORTED = (".jsonl", ".h5", ".hdf5", ".pkl", ".mp3", ".flac", ".sqlite", ".zip")
# What libraries raise for a damaged file. An encrypted archive gives a RuntimeError.
_DAMAGED = (OSError, EOFError, ValueError, RuntimeError, MemoryError, struct.error, zipfile.BadZipFile, zlib.error)


class FileReader:
    """Reads the files of one data set. The tables of one sensor share their columns' roles."""

    def __init__(self, options: DataOptions, expected: Expectations, log: ReadLog, split: str) -> None:
        self._options, self._expected, self._log, self._split = options, expected, log, split
        self._tables: dict[str, TableReader] = {}
        self._libsvm = libsvm.LibsvmReader(log)

    def read(self, file: DataFile, sensor: str, peers: Sequence[DataFile]) -> list[Source]:
        """The file's sources. `peers` are all the files of its sensor."""
        try:
            return [source for source in self._read(file, sensor, peers) if len(source.values)]
        except BitfleetError:
            raise
        except _DAMAGED as error:
            raise BitfleetError(f"{file}: cannot be read: {getattr(error, 'strerror', None) or error}") from None

    def finish(self) -> None:
        self._libsvm.align(self._expected)

    def _read(self, file: DataFile, sensor: str, peers: Sequence[DataFile]) -> Iterator[Source]:
        options = self._options
        for part in self._parts(file):
            if isinstance(part, Source):
                yield part
                continue
            from bitfleet.data.tables.table import TableReader

            key = part.sensor or sensor
            if key not in self._tables:
                self._tables[key] = TableReader(options, self._expected, self._log, key)
            try:
                yield from self._tables[key].read(part, self._sheets_like(file, peers))
            except BitfleetError:
                # Beside its sensors, an app logs whatever else the phone knows, such as nearby networks.
                if (
                    not key
                    or options.sensor
                    or "{sensor}" in (options.pattern or "")
                    or re.fullmatch(SENSOR, key, re.I)
                ):
                    raise
                self._log.unused = tuple(dict.fromkeys([*self._log.unused, f"{key}.*"]))

    def _sheets_like(self, first: DataFile, peers: Sequence[DataFile]) -> Iterator["Sheet"]:
        """A sample of the other tables, opened only if they are asked for."""
        from bitfleet.data.tables.delimited import open_sheet

        files = [file for file in peers if file is not first and suffix(file.path) == suffix(first.path)]
        for file in files[:: len(files) // 31 + 1]:
            chunks = read_text(file, self._options.encoding)
            yield open_sheet(file.path, next(chunks, "\n"), chunks, self._options, [])

    def _parts(self, file: DataFile) -> Sequence["Source | Sheet"]:
        options, log = self._options, self._log
        group = None if options.group in (NONE, FILE, FOLDER) else options.group
        match kind := suffix(file.path):
            case ".bfm":
                raise BitfleetError(f"{file}: this is a model, but a data file was expected")
            case ".npz":
                return [arrays.read_npz(file, self._split, group, log)]
            case ".npy":
                return arrays.read_npy(file, options, log)
            case ".vec":
                return [arrays.read_vec(file, log)]
            case ".wav":
                return [wav.read_wav(file, log)]
            case ".bfr":
                from bitfleet.data.formats.recorded import read_bfr

                return read_bfr(file.path, options, log, self._expected.model)
            case ".mat":
                from bitfleet.data.formats.matlab import read_mat

                return [read_mat(file, self._split, group, log)]
            case ".json" | ".cbor":
                from bitfleet.data.formats.documents import read_document

                return read_document(file, options, log)
            case ".ts" | ".arff":
                from bitfleet.data.formats.series import read_arff, read_ts

                return [(read_ts if kind == ".ts" else read_arff)(file, options, log)]
            case ".parquet" | ".pq":
                from bitfleet.data.tables.sheet import open_parquet

                return [open_parquet(file)]
        if kind in _UNSUPPORTED:
            raise BitfleetError(f"{file}: {kind} files are not read as data here; save it as CSV, Parquet, WAV or .npz")
        chunks = read_text(file, options.encoding)
        first = next(chunks, "\n")
        if libsvm.is_libsvm(first):
            return [self._libsvm.read(file, first + "".join(chunks))]
        from bitfleet.data.tables.delimited import open_sheet

        return [open_sheet(file.path, first, chunks, options, log.notes)]
