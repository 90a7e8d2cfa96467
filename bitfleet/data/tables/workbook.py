"""Turning a workbook's sheets into CSV, so that titles, units and headers are found as they are in text."""

import csv
import io
import re
import zipfile
import zlib
from datetime import date

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from bitfleet._edge.errors import BitfleetError
from bitfleet.data.files import DataFile
from bitfleet.data.source import MAX_DOCUMENT_BYTES
from bitfleet.text.reader import check_unpacked

_MAX_CELLS = 50_000_000
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?r="([A-Z]+)(\d+)"[^>]*(?<!/)>')


def sheets_as_csv(file: DataFile) -> list[zipfile.Path]:
    """The visible sheets that hold anything, as the members of an archive in memory."""
    archive = zipfile.ZipFile(io.BytesIO(), "w")
    archive.filename = str(file)
    try:
        _check_size(file)
        with file.open() as stream, CalamineWorkbook.from_filelike(stream) as book:
            for sheet in book.sheets_metadata:
                cells = book.get_sheet_by_name(sheet.name, load_merged_cells=False)
                if sheet.visible == SheetVisibleEnum.Visible and cells.height:
                    with io.TextIOWrapper(archive.open(sheet.name, "w"), "utf-8", newline="") as text:
                        csv.writer(text).writerows(map(_cell, row) for row in cells.iter_rows())
    except BitfleetError:
        raise
    except (
        CalamineError,
        zipfile.BadZipFile,
        zlib.error,
        OSError,
        EOFError,
        ValueError,
        RuntimeError,
    ) as error:
        raise BitfleetError(f"{file}: cannot be read as a workbook: {error}") from None
    if not archive.namelist():
        raise BitfleetError(f"{file}: there are no rows of data")
    return [zipfile.Path(archive, name) for name in archive.namelist()]


def _cell(value: object) -> object:
    """A workbook keeps every number as a float, and the library gives midnight as a date with no time."""
    if type(value) is date:
        return f"{value} 00:00:00"
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _check_size(file: DataFile) -> None:
    """A sheet is unpacked into a full rectangle, so one cell in its far corner would take all the memory there is."""
    check_unpacked(file, file.size, MAX_DOCUMENT_BYTES)
    with file.open() as stream:
        if not zipfile.is_zipfile(stream):
            return
        archive = zipfile.ZipFile(stream)
        check_unpacked(file, sum(member.file_size for member in archive.infolist()), MAX_DOCUMENT_BYTES)
        for name in (name for name in archive.namelist() if "worksheets/" in name):
            letters, rows = set(), 0
            for cell in _FILLED_CELL.finditer(archive.read(name)):
                letters.add(cell[1])
                rows = max(rows, int(cell[2]))
            columns = (sum((letter - 64) * 26**place for place, letter in enumerate(text[::-1])) for text in letters)
            if (cells := rows * max(columns, default=0)) > _MAX_CELLS:
                raise BitfleetError(f"{file}: a sheet spans {cells:,} cells, and the limit is {_MAX_CELLS:,}")
