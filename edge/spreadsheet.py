"""Writing CSV that is safe from formula injection: a spreadsheet shows each cell, and never runs it."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from types import NoneType, SimpleNamespace
from typing import TextIO

_FORMULA = re.compile(r"'*(?:\s*[=+\-@]|[\t\r])")
_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?")
_HARMLESS = {int, float, bool, NoneType}


def escape_cell(value: object) -> str:
    """The value as text, with an apostrophe in front if it would start a formula. Numbers are left as they are."""
    text = str(value)
    return "'" + text if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unescape_cell(text: str) -> str:
    """Undo `escape_cell`, for files that bitfleet wrote and a user filled in."""
    return text[1:] if escape_cell(text[1:]) == text else text


def csv_lines(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """A header and rows, each ending in a line feed. None is an empty cell."""
    lines: list[str] = []
    # The writer quotes a carriage return, which would start a row in a spreadsheet, only if its own lines end in one.
    writer = csv.writer(SimpleNamespace(write=lines.append), lineterminator="\r\n")
    for row in chain([header], rows):
        writer.writerow([cell if type(cell) in _HARMLESS else escape_cell(cell) for cell in row])
        yield lines.pop().removesuffix("\r\n") + "\n"


def write_csv(stream: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a header and rows. Open a file for this with `newline=""`."""
    stream.writelines(csv_lines(header, rows))
