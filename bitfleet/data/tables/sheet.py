"""A table that is being read, in blocks of rows that keep their line numbers."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from bitfleet._edge.errors import BitfleetError
from bitfleet.data.files import DataFile
from bitfleet.data.source import check_size, check_width

LINE = "line"
_BLOCK_CELLS = 2**21


@dataclass(frozen=True)
class Sheet:
    """A block's columns are called "0", "1" and so on, and `LINE`."""

    path: Path
    header: tuple[str, ...] | None
    width: int
    blocks: Iterator[pl.DataFrame]
    delimiter: str = ""
    unterminated_line: int = 0
    """The number of the last line, if it has no line ending and so may be truncated. Otherwise 0."""
    decimal_marks: str = ""
    """The decimal marks that the file is known to use."""
    has_preamble: bool = False
    """Whether lines of text come before the table, as they do in an instrument's log."""
    label: str | None = None
    """The column that the format itself makes the label."""
    sensor: str = ""
    """The sensor, if the file holds a table for each."""
    rate_hz: float = 0.0
    """The rate, if the file states it apart from the table."""
    numeric: set[int] = field(default_factory=set)
    """Its reader adds the columns that it takes as plain numbers. Later blocks may then hold those as floats."""

    @property
    def names(self) -> tuple[str, ...]:
        """The header, or if there is none the columns' numbers, from 1."""
        return self.header or tuple(str(column + 1) for column in range(self.width))

    def place(self, line: int) -> str:
        return f"{self.path}, {'line' if self.delimiter else 'row'} {line}"


def frame_sheet(path: Path, frame: pl.DataFrame | pl.LazyFrame, label: str | None = None) -> Sheet:
    """A sheet of typed columns. Lists and bytes are no readings, so a word stands in for each such cell."""

    def blocks() -> Iterator[pl.DataFrame]:
        step = max(1000, _BLOCK_CELLS // len(schema))
        for start in range(0, rows, step):
            try:
                yield cells.slice(start, step).collect().with_row_index(LINE, start + 1)
            except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
                raise BitfleetError(f"{path}: it is damaged: {error}") from None

    def plain(index: int, kind: pl.DataType) -> pl.Expr:
        if kind.is_nested() or kind == pl.Object:
            return pl.repeat("a list", pl.len())
        if kind == pl.Binary:
            return pl.nth(index).map_batches(_as_text, pl.String, is_elementwise=True)
        return pl.nth(index).cast(pl.String) if kind in (pl.Categorical, pl.Enum) else pl.nth(index)

    schema, rows = frame.lazy().collect_schema(), frame.lazy().select(pl.len()).collect().item()
    check_width(path, len(schema) - 3)
    check_size(path, rows * len(schema))
    cells = frame.lazy().select(plain(index, kind).alias(str(index)) for index, kind in enumerate(schema.values()))
    return Sheet(path, tuple(schema), len(schema), blocks(), label=label)


def _as_text(cells: pl.Series) -> pl.Series:
    """Some writers store labels as bytes."""
    try:
        return cells.cast(pl.String)
    except pl.exceptions.PolarsError:
        return pl.repeat("bytes", len(cells), eager=True)


def open_parquet(file: DataFile) -> Sheet:
    try:
        source = file.location.absolute() if isinstance(file.location, Path) else file.location.read_bytes()
        return frame_sheet(file.path, pl.scan_parquet(source, glob=False))
    except (pl.exceptions.PolarsError, OSError) as error:
        raise BitfleetError(f"{file}: cannot be read as Parquet: {str(error).splitlines()[0]}") from None
