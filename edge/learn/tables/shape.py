"""The dimensions of hyperplanes and tuned tables, and how many tables fit into a number of bytes."""

from bisect import bisect_left
from dataclasses import dataclass, replace

import numpy as np

from bitfleet._edge.blob import sizes
from bitfleet._edge.cost import instructions
from bitfleet._edge.errors import BitfleetError

_MAX_TABLES = 1024


@dataclass(frozen=True)
class Shape:
    """The dimensions that decide a model's size, before it is trained."""

    bits: int
    features: int = 0
    """The number of input features; 0 if the encoder is fixed."""
    weight_bits: int = 4
    density: float = 1.0
    """The fraction of the hyperplanes' weights that are not 0."""
    tables: int = 1
    width: int = 4
    """The number of taps of each table."""
    cell_bits: int = 4
    stumps: int = 0
    """How many of the bits are decision stumps, which test a single feature."""

    def hyperplanes_bytes(self) -> int:
        return sizes.hyperplanes_bytes(self.bits, self.features, self.weight_bits, self.density, self.stumps)

    def hyperplanes_instructions(self) -> float:
        density = 1 - self.stumps / self.bits * (1 - 1 / self.features) if self.stumps else self.density
        return instructions.hyperplanes_instructions(self.bits, self.features, density, self.weight_bits)

    def tables_instructions(self, n_classes: int) -> float:
        return instructions.tables_instructions(
            self.tables, self.tables * self.width, n_classes, self.bits, self.cell_bits
        )

    def tables_bytes(self, n_classes: int) -> int:
        return sizes.uniform_tables_bytes(self.tables, self.width, self.bits, n_classes, self.cell_bits)


def tables_within(shape: Shape, n_classes: int, max_bytes: float | None, max_instructions: float = np.inf) -> Shape:
    """The shape with as many tables as are useful and fit into these limits.

    If the bytes hold too few to tap every bit, the tables are made narrower and their cells less precise.
    """
    shape = replace(shape, width=min(shape.width, shape.bits))
    max_bytes = np.inf if max_bytes is None else max_bytes
    while True:
        storable, count = (_affordable_tables(shape, n_classes, max_bytes, most) for most in (np.inf, max_instructions))
        is_enough = storable * shape.width >= shape.bits or storable == _useful_tables(shape, n_classes)
        if (is_enough and count) or (shape.width == 1 and shape.cell_bits <= 2):
            break
        narrower = shape.width > 2 or shape.cell_bits <= 2
        shape = replace(shape, width=shape.width - narrower, cell_bits=shape.cell_bits - (not narrower))
    if not count:
        needed = min_tables_bytes(shape.bits, n_classes)
        raise BitfleetError(f"tables need {needed} bytes, and only {max_bytes:.0f} are left")
    return replace(shape, tables=count)


def min_tables_bytes(bits: int, n_classes: int) -> int:
    return Shape(bits, width=1, cell_bits=2).tables_bytes(n_classes)


def min_tables_instructions(bits: int, n_classes: int) -> float:
    return Shape(bits, width=1, cell_bits=2).tables_instructions(n_classes)


def _useful_tables(shape: Shape, n_classes: int) -> int:
    """The number of tables beyond which more do not help. More classes need more."""
    return min(max(1, round(max(shape.bits, 32) * min(1.5 * np.sqrt(n_classes), 4) / shape.width)), _MAX_TABLES)


def _affordable_tables(shape: Shape, n_classes: int, max_bytes: float, max_instructions: float) -> int:
    def is_too_many(count: int) -> bool:
        tables = replace(shape, tables=count)
        return (
            tables.tables_bytes(n_classes) > max_bytes
            or tables.tables_instructions(n_classes) > max_instructions + 1e-6
        )

    return bisect_left(range(1, _useful_tables(shape, n_classes) + 1), True, key=is_too_many)
