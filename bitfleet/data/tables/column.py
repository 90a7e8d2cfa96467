"""The statistics of a column's first rows, by which its role is judged."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import polars as pl

from bitfleet._edge.arrays import Floats
from bitfleet._edge.inference.tables import MAX_CLASSES
from bitfleet.data import vocabulary
from bitfleet.data.tables.cells import is_blank, parse_numbers, parse_timestamps
from bitfleet.data.tables.sheet import Sheet


class Column:
    def __init__(self, name: str, cells: pl.Series, sheet: Sheet, time_format: str | None) -> None:
        self.name, self.cells, self._sheet, self._time_format = name, cells, sheet, time_format

    @cached_property
    def values(self) -> Floats:
        values: Floats = parse_numbers(self.cells, self._sheet.decimal_marks or ".").to_numpy()
        return values[np.isfinite(values)]

    @cached_property
    def n_filled(self) -> int:
        return len(self.cells) if len(self.values) == len(self.cells) else int((~is_blank(self.cells)).sum())

    @cached_property
    def is_numeric(self) -> bool:
        """A few numbers are enough, so that a damaged channel is reported rather than ignored."""
        return 20 * len(self.values) > self.n_filled

    @cached_property
    def is_integer(self) -> bool:
        return self.is_numeric and bool(np.all(self.values == np.round(self.values)))

    @cached_property
    def n_distinct(self) -> int:
        return self.cells.drop_nulls().n_unique()

    @property
    def is_nominal(self) -> bool:
        return self.is_integer or not self.is_numeric

    @property
    def is_categorical(self) -> bool:
        return self.is_nominal and 0 < self.n_distinct <= min(MAX_CLASSES, max(2, self.n_filled // 2))

    def share_among(self, classes: Sequence[str]) -> float:
        if not self.is_categorical:
            return 0.0
        values = self.cells.drop_nulls().unique().cast(pl.String).str.strip_chars().str.to_lowercase()
        return float(np.mean(values.is_in([name.lower() for name in classes]).to_numpy()))

    @property
    def is_sparse(self) -> bool:
        return 2 * self.n_filled < len(self.cells)

    @cached_property
    def dates(self) -> Floats:
        if self.is_numeric:
            return self.values[:0]
        return parse_timestamps(self.cells, self._time_format).drop_nulls().to_numpy()

    @cached_property
    def steps(self) -> Floats:
        """The differences from row to row, negated if most are negative, as when the newest row comes first."""
        steps = np.diff(self.values if self.is_numeric else self.dates)
        return -steps if np.sum(steps < 0) > np.sum(steps > 0) else steps

    def sorted_by(self, keys: Sequence["Column"]) -> "Column":
        frame = pl.DataFrame([self.cells, *(key.cells for key in keys)])
        cells = frame.sort(frame.columns[1:], maintain_order=True).to_series()
        return Column(self.name, cells, self._sheet, self._time_format)

    @cached_property
    def n_runs(self) -> int:
        return len(self.cells.rle())

    def has_runs_of(self, rows: int) -> bool:
        """Whether a value repeats for more than that many rows, on average."""
        return rows * (self.n_runs - 1) < len(self.cells)

    @property
    def advances(self) -> bool:
        """Whether the values mostly move in one direction, like a clock that may stall or restart."""
        up, down = int(np.sum(self.steps > 0)), int(np.sum(self.steps < 0))
        return up > 0 and 6 * down <= up

    @cached_property
    def even_step(self) -> float:
        """The step of a column that rises evenly, else 0."""
        if len(self.steps) < 7 or 4 * np.sum(self.steps <= 0) > len(self.steps) or vocabulary.is_axis(self.name):
            return 0.0
        low, middle, high = np.quantile(self.steps, [0.15, 0.5, 0.85])
        return float(middle) if high - low < 0.25 * middle else 0.0

    @property
    def is_counter(self) -> bool:
        rising = self.is_integer and len(self.steps) > 15 and bool(np.mean(self.steps > 0) > 0.95)
        return bool(self.even_step) or (rising and not vocabulary.is_axis(self.name))

    @property
    def is_measurement(self) -> bool:
        """Whether the column qualifies as a channel without being named in `--channels`."""
        if not self.is_numeric or self.is_sparse or self.is_counter or vocabulary.is_time(self.name):
            return False
        if vocabulary.may_be_time(self.name) and self.name != "T" and self.advances and len(self.steps) > 15:
            return False
        return not (self.is_integer and vocabulary.is_id(self.name))
