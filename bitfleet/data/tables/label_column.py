"""Finding the column of labels when no option names it: by its name, by a model's classes, or by its values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.inference.signal import MAX_CHANNELS
from bitfleet.data import vocabulary
from bitfleet.data.source import Expectations
from bitfleet.data.tables.column import Column
from bitfleet.data.tables.sheet import Sheet
from bitfleet.data.vocabulary import normalised, rank
from bitfleet.text.phrases import listed


@dataclass(frozen=True)
class LabelFinder:
    sheet: Sheet
    columns: Sequence[Column]
    unclaimed: Sequence[Column]
    paths: pl.Series
    """The file that each of the columns' rows came from."""
    expected: Expectations
    is_signal: bool

    def by_name(self) -> Column | None:
        """The column that is called a label. One that holds the model's classes comes first, whatever its name."""
        expected = self.expected
        ranked = {
            column: order for column in self.unclaimed if (order := rank(column.name, vocabulary.LABELS)) is not None
        }
        named = [
            column
            for column in sorted(ranked, key=ranked.__getitem__)
            if ranked[column] < 4 or column.is_nominal or column.n_distinct < 20
        ]
        if expected.classes and expected.labelled:
            known = [column for column in self.unclaimed if column.share_among(expected.classes) > 0.7]
            named = [column for column in named if column in known] or named
            has_no_rival = not (named or expected.path_labels) and expected.channels
            if len(known) == 1 and (not known[0].is_numeric or has_no_rival):
                return known[0]
        return next(iter(named), None)

    def by_values(self) -> Column | None:
        """The one column that could be the label. If another column or the path could be too, the user must choose."""
        choices, path = self._choices(), self.sheet.path
        names = listed([column.name for column in choices])
        if len(choices) > 1 and self.expected.labelled:
            raise BitfleetError(f"{path}: any of the columns {names} could be the label; choose with --label")
        if choices and choices[0].is_numeric and re.search(r"[^\W\d_]", "".join(self.expected.path_labels.values())):
            raise BitfleetError(
                f"{path}: column {names} could be the label, and so could the path; "
                f"choose with --label {names}, --label folder or --label file"
            )
        return choices[0] if len(choices) == 1 else None

    def _choices(self) -> list[Column]:
        y_is_axis = {"x", "z"} <= {normalised(column.name) for column in self.columns}
        choices = [
            column
            for column in self.unclaimed
            if column.is_categorical
            and rank(column.name, vocabulary.NOT_LABELS) is None
            and not (y_is_axis and normalised(column.name) == "y")
        ]
        edges = [column for column in choices if self._is_placed_like_a_label(column) and self._has_few_values(column)]
        if self.expected.path_labels:
            choices = [column for column in choices if column.n_distinct > 1 and not column.is_numeric]
        likely = [column for column in choices if rank(column.name, vocabulary.LIKELY_LABELS) is not None]
        texts = [column for column in choices if not column.is_numeric and not len(column.dates)]
        # A likely name decides by itself only in a signal where the column changes rarely, as a label does.
        in_doubt = any(not (self.is_signal and column.has_runs_of(8)) for column in likely)
        choices = list(dict.fromkeys([*likely, *edges] if in_doubt else likely or texts or edges))
        return [column for column in choices if column.n_distinct > 1] or choices

    def _is_placed_like_a_label(self, column: Column) -> bool:
        """Whether a column is last, or first with no header, and says something that the files' paths do not."""
        sheet, path_labels = self.sheet, self.expected.path_labels
        if sheet.header:
            return column is self.columns[-1] and not path_labels
        if sheet.has_preamble or column not in (self.columns[0], self.columns[-1]):  # an instrument writes no labels
            return False
        pairs = pl.DataFrame([self.paths, column.cells]).unique().rows()
        if column is self.columns[0]:  # one number for each file is as likely to be its subject's
            return not path_labels and len(pairs) > self.paths.n_unique()
        by_path = {str(path): label for path, label in path_labels.items()}
        differs = len({(by_path.get(path), value) for path, value in pairs}) > column.n_distinct
        # In a wide table, a last column that is nearly constant is more likely an image's corner than a second label.
        is_corner = sheet.width > MAX_CHANNELS and max(column.cells.unique_counts()) > 0.85 * len(column.cells)
        return not path_labels or (differs and column.has_runs_of(8) and not is_corner)

    def _has_few_values(self, column: Column) -> bool:
        """Whether a column of integers has far fewer values than the others and, in a signal, changes rarely."""
        if column.n_distinct < 2 or vocabulary.is_axis(column.name) or not column.is_measurement:
            return False
        inner = [other.n_distinct for other in self.columns[1:-1][:: len(self.columns) // 16 + 1] if other.is_numeric]
        return bool(3 * column.n_distinct < np.median(inner or [0]) and (column.has_runs_of(8) or not self.is_signal))
