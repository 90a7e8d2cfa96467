"""Parsing delimited text into blocks of rows that keep their line numbers.

The first lines show the layout, and polars parses the rows. Every cell stays text until its column has a role.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path

import polars as pl

from bitfleet._edge.errors import BitfleetError
from bitfleet.data.options import DataOptions
from bitfleet.data.source import check_width
from bitfleet.data.tables.cells import decimal_marks
from bitfleet.data.tables.sheet import LINE, Sheet
from bitfleet.data.vocabulary import LABELS, is_time, normalised
from bitfleet.text.reader import CHUNK_CHARACTERS

_DELIMITERS = "\t;,| "  # in order of preference, since numbers may hold commas, and dates spaces
_HEAD_LINES = 200
_HEAD_CELLS = 4000
_TAIL_LINES, _TAIL_CHARACTERS = 10, 2**20
_TOTAL = re.compile(r'[\s,;|"]*((?:grand )?totals?|sum|mean|average|median|min(?:imum)?|max(?:imum)?|count)\b', re.I)
_WORD = re.compile(r"\w")
_NUMBER = re.compile(r"\s*[-+\u2212]?(?:\d+(?:[., '\xa0\u202f\u2019]\d{3})*(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?;?\s*")


def open_sheet(path: Path, first: str, rest: Iterator[str], options: DataOptions, notes: list[str]) -> Sheet:
    """Detect the delimiter, header and decimal mark from a file's first chunk of text."""
    head = first.split("\n", _HEAD_LINES)[:_HEAD_LINES]
    filled = sorted((_strip_padding(line, "").strip(" ").rstrip(";") for line in filter(_WORD.search, head)), key=len)
    if not filled:
        return Sheet(path, None, 0, iter(()))
    delimiter = options.delimiter.replace("\\t", "\t") if options.delimiter else _sniff(filled)
    try:
        rows = [next(csv.reader([_strip_padding(line, delimiter)], delimiter=delimiter), []) for line in head]
    except csv.Error as error:
        raise BitfleetError(f"{path}: not a table: {error}") from None
    header, width, skip = _find_header(rows)
    check_width(path, width - 3)  # time, label and group come on top of the limit
    is_whole_file = len(first) < CHUNK_CHARACTERS
    unterminated_line = first.count("\n") + 1 if is_whole_file and not first.endswith("\n") else 0
    body = "".join(first.split("\n", skip)[skip:])
    marks = options.decimal or decimal_marks(islice(chain.from_iterable(rows[skip:]), _HEAD_CELLS))
    if not marks and delimiter == ";":  # semicolons are usually chosen because the numbers hold commas
        marks = ".,"
    chunks = (_without_totals(path, chunk, notes) for chunk in chain([body], rest))
    numeric: set[int] = set()
    blocks = _blocks(path, chunks, delimiter, width, skip, numeric)
    has_preamble = sum(bool(re.match(r"[^#%]*\w", line)) for line in head[:skip]) > 1 + bool(header)
    return Sheet(path, header, width, blocks, delimiter, unterminated_line, marks, has_preamble, numeric=numeric)


def _without_totals(path: Path, chunk: str, notes: list[str]) -> str:
    """Empty the rows that a spreadsheet's user adds below the data, such as "Total" and "Average"."""
    _, *tail = chunk[-_TAIL_CHARACTERS:].rsplit("\n", _TAIL_LINES)
    original = "\n".join(tail)
    for index, line in enumerate(tail):
        if (match := _TOTAL.match(line)) and chunk.count(match[1]) == 1:
            notes.append(f'Left out the row "{match[1]}" at the end of {path}')
            tail[index] = ""
    kept = "\n".join(tail)
    return chunk if kept == original else chunk.removesuffix(original) + kept


def _sniff(by_length: Sequence[str]) -> str:
    """Detect the delimiter from the line of median length, which is neither a title nor truncated."""
    line = re.sub(r"\"[^\"]*\"|'", "", by_length[len(by_length) // 2])
    return next((delimiter for delimiter in _DELIMITERS if delimiter in line), ",")


def _strip_padding(text: str, delimiter: str) -> str:
    """Remove the timestamp that Arduino's serial monitor puts before each line, and spaces that align columns."""
    if ">" in text:
        text = re.sub(r"(?m)^\d\d:\d\d:\d\d\.\d{3} -> ", "", text)
    return re.sub(r"(?m)^ | $", "", re.sub(r"[ \t]{2,}|\t", " ", text)) if delimiter == " " else text


def _find_header(rows: Sequence[Sequence[str]]) -> tuple[tuple[str, ...] | None, int, int]:
    """The header, the number of columns and the number of lines above the data.

    The data starts at the first row of numbers. A title, metadata and units may come before it, and the fullest of
    those lines is the header.
    """
    filled = [row for row in rows if any(map(str.strip, row))]
    typical = max(filled[len(filled) // 2 :][:9], key=lambda row: sum(map(_is_number, row)))
    numeric = [column for column, cell in enumerate(typical) if _is_number(cell)]
    text_lines: list[int] = []
    start = len(rows)
    for line, row in enumerate(rows):
        cells = [row[column].strip() for column in numeric if column < len(row)]
        numbers = sum(map(_is_number, cells))
        names = [cell.strip() for cell in row if cell.strip()]
        numbered = not text_lines and len(names) > 2 and names == [str(column) for column in range(len(names))]
        if numbered or (not text_lines and any(normalised(name) in LABELS[:4] for name in names)):
            text_lines.append(line)
        elif 2 * numbers > len(numeric) or (2 * numbers > sum(map(bool, cells)) and len(row) >= len(typical)):
            start = line
            break
        elif (
            numbers
            and text_lines
            and len(names) == len(typical) > 2
            and _header_score(rows[text_lines[-1]])[0] == len(names)
        ):
            start = line  # a damaged first row, right below the header
            break
        elif names:
            text_lines.append(line)
    best = max(text_lines, key=lambda line: _header_score(rows[line]), default=None)
    if best is None or 2 * _header_score(rows[best])[0] <= sum(map(bool, typical)):
        return None, len(typical), start
    header = [cell.strip().strip("\"'") for cell in rows[best]]
    header[0] = header[0].lstrip("#% ")
    if not header[0] and len(header) > len(typical):  # numpy.savetxt's "# " in a table of spaces
        del header[0]
    elif len(header) == len(typical) - 1 and typical[-1].strip() and _starts_with_row_numbers(rows[start:]):
        header.insert(0, "")  # R writes no name for its row numbers
    return tuple(_deduplicated(header)), len(header), start


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _starts_with_row_numbers(rows: Sequence[Sequence[str]]) -> bool:
    first_cells = [int(row[0]) for row in rows[:3] if row and row[0].isdecimal() and len(row[0]) < 10]
    return len(first_cells) == 3 and first_cells[0] + 2 == first_cells[1] + 1 == first_cells[2]


def _deduplicated(header: Sequence[str]) -> Iterator[str]:
    """Names, with a number after each that repeats an earlier one."""
    seen: Counter[str] = Counter()
    for name in header:
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} ({seen[name]})".lstrip()


def _header_score(row: Sequence[str]) -> tuple[int, bool, bool]:
    names = [cell.strip() for cell in row if cell.strip()]
    return len(names), any(is_time(name) or normalised(name) in LABELS for name in names), len(set(names)) == len(names)


def _blocks(
    path: Path, chunks: Iterator[str], delimiter: str, width: int, line: int, numeric: set[int]
) -> Iterator[pl.DataFrame]:
    for chunk in chunks:
        last = chunk[chunk.rfind("\n") + 1 :]
        text = _strip_padding(chunk + '"' * (last.count('"') % 2), delimiter)
        try:
            block = _parse(text, delimiter, width, numeric).with_row_index(LINE, line + 1)
        except pl.exceptions.PolarsError:
            stray_quote = re.search(r'(?m)^[^"\n]*(?:"[^"\n]*"[^"\n]*)*"[^"\n]*$', text) or re.search('"', text)
            bad_line = line + 1 + text.count("\n", 0, stray_quote.start() if stray_quote else 0)
            raise BitfleetError(f"{path}, line {bad_line}: a quotation mark is out of place") from None
        line += chunk.count("\n") if '"' in chunk else len(block)
        if block["beyond"].null_count() < len(block):
            too_long = block.filter(pl.col("beyond").str.strip_chars() != "")
            if len(too_long):
                raise BitfleetError(
                    f"{path}, line {too_long[LINE][0]}: more than the table's {width} cells; "
                    f"if {delimiter!r} is not what separates them, give --delimiter"
                )
        yield _without_empty_rows(block)


def _parse(text: str, delimiter: str, width: int, numeric: set[int]) -> pl.DataFrame:
    """Parse the `numeric` columns as floats, which is quicker. Once one holds anything else, all stay text."""
    names = [*map(str, range(width)), "beyond"]
    data, schema = f"{delimiter.join(names)}\n{text}".encode(), dict.fromkeys(names, pl.String)
    read = partial(pl.read_csv, data, separator=delimiter, truncate_ragged_lines=True)
    if numeric:
        with suppress(pl.exceptions.PolarsError):
            return read(schema=schema | dict.fromkeys(map(str, numeric), pl.Float64))
        numeric.clear()
    return read(schema=schema)


def _without_empty_rows(block: pl.DataFrame) -> pl.DataFrame:
    first = block["0"]
    is_padded = first.dtype == pl.String and str(first.min()) < "!"  # blanks sort before all that prints
    if not (is_padded or first.null_count()):
        return block
    return block.filter(pl.any_horizontal(pl.col(pl.String).str.strip_chars() != "", pl.col(pl.Float64).is_not_null()))
