"""Parsing a column's cells as numbers, timestamps or names. A cell that cannot be parsed becomes null, never zero."""

import re
from collections.abc import Iterable

import numpy as np
import polars as pl

from bitfleet._edge.arrays import Ints
from bitfleet._edge.errors import BitfleetError
from bitfleet.data.source import MISSING, Categorical

BLANKS = ("", "nan", "-nan", "na", "n/a", "#n/a", "null", "none", "?", "-", "--")
"""How people write that a number is missing."""

AMBIGUOUS_NUMBER = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
"""A number such as 1,234, whose separator may be a decimal mark or a thousands separator."""

_GROUPING = " \xa0\u202f'\u2019"  # spaces and apostrophes, which are only ever thousands separators
_FRACTIONS = {
    mark: re.compile(
        rf"(?m)^ *(?!{AMBIGUOUS_NUMBER} *$)[-+]?(?:\d[\d{other}{_GROUPING}]*)?[{mark}]\d+(?:[eE][-+]?\d+)? *$"
    )
    for mark, other in (".,", ",.")
}
_DATE_FORMATS = (
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%Y",
    "%d-%m-%Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%B %d, %Y",
)
_TIME_FORMATS = (
    "%H:%M:%S%.f",
    "%H:%M:%S%.f%#z",
    "%H:%M:%S%.f %#z",
    "%H:%M:%S:%3f",
    "%I:%M:%S%.f %p",
    "%H:%M",
    "%I:%M %p",
)
_FORMATS = (
    *(f"{day} {hour}" for day in (*_DATE_FORMATS, "%Y%m%d") for hour in _TIME_FORMATS),
    "%a %b %e %H:%M:%S%.f %Y",
    *_DATE_FORMATS,
)
_TIMESTAMP = re.compile(r"\d:\d\d|\d[-/.]\d\d?[-/.]\d|\d[ -][A-Za-z]{3}[ -]\d")


def decimal_marks(cells: Iterable[str]) -> str:
    """The decimal marks that the cells use: ".", ",", both or neither. "1,234" is no evidence either way."""
    text = "\n".join(cells)
    return "".join(mark for mark, fraction in _FRACTIONS.items() if mark in text and fraction.search(text))


def parse_numbers(cells: pl.Series, file_marks: str) -> pl.Series:
    """Cells as floats. "1,234" is read by the decimal mark of the column's other numbers, or else by the file's."""
    if cells.dtype != pl.String:
        is_numeric = cells.dtype.is_numeric() or cells.dtype == pl.Boolean
        return cells.cast(pl.Float64) if is_numeric else pl.repeat(None, len(cells), dtype=pl.Float64, eager=True)
    values = cells.cast(pl.Float64, strict=False)
    if values.null_count() == cells.null_count() and file_marks != ",":
        return values
    text = cells.str.strip_chars(' \t;"\xa0\0').str.replace("\u2212", "-", literal=True)
    column_marks = decimal_marks(text.gather_every(len(text) // 200 + 1).drop_nulls())
    comma = (column_marks or file_marks) == "," or (
        not column_marks and file_marks == ".," and text.str.contains(",", literal=True).any()
    )
    mark, other = ",." if comma else ".,"
    separator = f"[{other}{_GROUPING}]"
    if text.str.contains(separator).any():
        grouped = text.str.contains(rf"^[-+]?[1-9]\d{{0,2}}({separator}\d{{3}})+([{mark}]\d*)?$")
        unambiguous = grouped & ~text.str.contains(f"^{AMBIGUOUS_NUMBER}$")
        if (column_marks or file_marks != mark) and not unambiguous.any():
            grouped = unambiguous
        text = text.str.replace_all(separator, "").zip_with(grouped.fill_null(False), text)
        text = text.set(text.str.contains(other, literal=True).fill_null(False), None)
    return (text.str.replace(",", ".", literal=True) if comma else text).cast(pl.Float64, strict=False)


def is_blank(cells: pl.Series) -> pl.Series:
    if cells.dtype != pl.String:
        return cells.is_null()
    return cells.str.strip_chars(' \t;"\0').str.to_lowercase().is_in(BLANKS).fill_null(True)


def parse_timestamps(cells: pl.Series, time_format: str | None) -> pl.Series:
    """Dates and times of day as Unix seconds. Those with no time zone are taken as UTC."""
    if cells.dtype == pl.String:
        cells = _parse_datetimes(cells, time_format)
    if cells.dtype == pl.Date:
        cells = cells.cast(pl.Datetime)
    if cells.dtype == pl.Time:
        return cells.to_physical() / 1e9
    if cells.dtype.is_temporal():
        return cells.dt.cast_time_unit("us").to_physical() / 1e6
    return pl.repeat(None, len(cells), dtype=pl.Float64, eager=True)


def has_time_zone(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return bool(getattr(cells.dtype, "time_zone", None))
    return bool(cells.drop_nulls().head(9).str.contains(r":\d\d[\d.,]* ?(?:Z|UTC|[-+]\d\d)").any())


def _parse_datetimes(cells: pl.Series, time_format: str | None) -> pl.Series:
    def read(text: pl.Series, candidate: str) -> pl.Series:
        return text.str.to_datetime(candidate, time_unit="us", strict=False, cache=False)

    text = cells.str.strip_chars(" \t'\"[]")
    if time_format:
        day = "" if re.search("%[djFDe]", time_format) else "1970-01-01 "
        try:
            return read(day + text, (day and "%F ") + time_format.replace(".%f", "%.f"))
        except pl.exceptions.PolarsError as error:
            raise BitfleetError(f'--time-format "{time_format}": {str(error).splitlines()[0]}') from None
    example = text.drop_nulls().head(3).to_list()[-1:]
    if not example or not _TIMESTAMP.search(example[0]):
        return pl.Series([None] * len(cells), dtype=pl.Null)
    if re.fullmatch(r"[\d:.,]+( [AP]M)?", example[0]) and ":" in example[0]:
        text = ("1970-01-01 00:" if re.fullmatch(r"\d+:\d+[.,]\d+", example[0]) else "1970-01-01 ") + text
    if re.search(r"\dT\d|\d,\d|UTC$", example[0]):
        text = text.str.strip_suffix(" UTC").str.replace("T", " ", literal=True).str.replace(r"(\d),(\d)", "$1.$2")
    sample = text.gather_every(len(text) // 50 + 1).drop_nulls()
    failures = {}
    for candidate in _FORMATS:
        failures[candidate] = read(sample, candidate).null_count()
        if not failures[candidate]:
            break
    return read(text, min(failures, key=failures.__getitem__))


class NameCollector:
    """Builds a `Categorical` from a column of labels, groups or recordings, one block of rows at a time."""

    def __init__(self) -> None:
        self._codes: dict[str | int | float, int] = {}
        self._blocks: list[Ints] = []
        self._from_text = False

    def add(self, cells: pl.Series) -> None:
        if cells.dtype.is_float():
            cells = cells.fill_nan(None)
        elif not cells.dtype.is_integer():
            cells, self._from_text = cells.cast(pl.String), True
        runs = cells.rle().struct.unnest()
        known = self._codes
        codes = [MISSING if name is None else known.setdefault(name, len(known)) for name in runs["value"].to_list()]
        self._blocks.append(np.repeat(np.array(codes, np.int32), runs["len"].to_numpy()))

    def categorical(self) -> Categorical:
        return Categorical(np.concatenate(self._blocks), tuple(self._codes), self._from_text)
