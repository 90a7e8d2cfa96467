"""libsvm text, whose rows are sparse: an absent value is zero by definition."""

import io
import re
from bisect import bisect_left
from typing import Any

import numpy as np

from bitfleet._edge.errors import BitfleetError
from bitfleet.data.files import DataFile
from bitfleet.data.source import Categorical, Expectations, ReadLog, Source, check_finite, check_size, check_width

_LABEL = r"[ \t]*[-+]?[\d.]+(?:;[\d.]+)?"
_START = re.compile(
    rf"(?>(?:{_LABEL})?[ \t]*(?:#.*)?\n){{0,1000}}+"  # comments, and rows that are all zero
    rf"{_LABEL}[ \t]+(?:qid:\d+[ \t]+)?\d+:[-+\d.eE]+(?:\s+\d+:|\s*(?:#|$))",
    re.MULTILINE,
)


def is_libsvm(text: str) -> bool:
    """Whether the first row that has any values has them as index:value."""
    return bool(_START.match(text))


class LibsvmReader:
    """Reads files that must end up with one width and one first index, neither of which a file states."""

    def __init__(self, log: ReadLog) -> None:
        self._log = log
        self._sources: list[Source] = []
        self._zero_based = False

    def read(self, file: DataFile, text: str) -> Source:
        from sklearn.datasets import load_svmlight_file

        def parse(lines: list[str]) -> Any:
            try:
                return load_svmlight_file(io.BytesIO("\n".join(lines).encode()), zero_based=True, dtype=np.float32)
            except (ValueError, OverflowError) as error:
                return error

        lines = re.sub(r"(?m)^([^\s;]+);\S+", r"\1", text).split("\n")  # gas sensor data has "label;concentration"
        if isinstance(parsed := parse(lines), Exception):
            line = bisect_left(range(len(lines)), True, key=lambda count: isinstance(parse(lines[:count]), Exception))
            raise BitfleetError(f'{file}, line {line}: not libsvm\'s "label index:value ...": {parsed}')
        x, y = parsed
        check_width(file, x.shape[1] - 1)
        check_size(file, x.shape[0] * x.shape[1])
        self._log.label = "each line's first number"
        self._zero_based |= 0 in x.indices
        integers = np.all((np.abs(y) < 2**53) & (y == np.round(y)))
        labels = Categorical.of(y.astype(np.int64) if integers else y)
        self._sources.append(Source(file.path, check_finite(file, x.toarray()), labels=labels))
        return self._sources[-1]

    def align(self, expected: Expectations) -> None:
        """Pad the files to one width, of at least the model's.

        Zero-based features are named by their index. That is how a model remembers the base, for later files that
        happen never to use feature 0.
        """
        first = 0 if self._zero_based or expected.channels[:1] == ("0",) else 1
        width = max([expected.n_channels, 1, *(source.values.shape[1] - first for source in self._sources)])
        for source in self._sources:
            source.values = np.pad(source.values[:, first:], ((0, 0), (0, width + first - source.values.shape[1])))
            if not first and expected.channels[:1] in ((), ("0",)):
                source.channels = tuple(map(str, range(width)))
