"""How long each class usually lasts, which the gateway's smoothing takes into account."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

MAX_MEDIAN = 1e9
MIN_SHAPE, MAX_SHAPE = 1.0, 4.0


class Duration(NamedTuple):
    """A log-logistic distribution of the lengths of a class's episodes."""

    median: float
    """In lengths of a window, so at least 1."""
    shape: float
    """From MIN_SHAPE to MAX_SHAPE. The larger it is, the closer the episodes keep to the median."""


Durations: TypeAlias = Mapping[str, Duration]
"""By the class's name. A class has no entry if its duration is not known, as after teaching."""
