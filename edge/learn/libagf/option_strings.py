"""libAGF's option strings, which come from `--border-options` and from the quoted strings in a plan."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.inference.borders import MAX_POINTS
from bitfleet._edge.inference.tables import MAX_WIDTH


@dataclass(frozen=True)
class NodeOptions:
    """The options for one set of borders or one node of tables. None lets the trainer choose."""

    points: int | None = None  # the number of border points (-s)
    weight: float = 20.0  # AGF's total weight (-W)
    neighbours: int | None = None  # AGF's number of neighbours (-k)
    tolerance: float = 1e-5  # the root finder's relative tolerance (-t)
    iterations: int = 100  # the root finder's iteration limit (-i or -N)
    threshold: float = 0.0  # the value of R at the border (-r)
    step: float = 0.01  # the step of a numerical gradient (-h)
    levels: int | Literal["auto"] | None = None  # the levels of counted tables (-L)


# Each option's field, type and range. Those with no field are accepted and ignored: most of them control libAGF's
# search for the filter's width, which is solved exactly here.
_OPTIONS: dict[str, tuple[str, Callable[[str], float], float, float]] = {
    "s": ("points", int, 1, MAX_POINTS),
    "W": ("weight", float, 1e-3, 1e9),
    "k": ("neighbours", int, 1, 1e9),
    "t": ("tolerance", float, 1e-15, 1),
    "i": ("iterations", int, 1, 10_000),
    "N": ("iterations", int, 1, 10_000),
    "r": ("threshold", float, -0.999, 0.999),
    "h": ("step", float, 1e-9, 10),
    "L": ("levels", int, 1, MAX_WIDTH),
    **dict.fromkeys("vVlIqT", ("", float, 0, 1e30)),
}
_ALWAYS_ON = "nu"  # inputs are standardised, and borders are stored in the inputs' own units
_UNSUPPORTED = {
    "S": "project the inputs before training",
    "a": "the scaling is part of the model",
    **dict.fromkeys("OZAMKU", "no other program is run; give MultiBordersClassifier a source"),
}


def read_node_options(text: str) -> NodeOptions:
    """Parse options such as `-s 100 -W 40 -k 400`. The text is split into words, and never passed to a shell."""
    try:
        words = shlex.split(text)
    except ValueError:
        raise BitfleetError(f"the options {text!r} have an unclosed quote") from None
    options = NodeOptions()
    while words:
        word = words.pop(0)
        letter = word[1:2] if word.startswith("-") else ""
        if letter in _UNSUPPORTED:
            raise BitfleetError(f"libAGF's option -{letter} is not supported: {_UNSUPPORTED[letter]}")
        if letter and set(word[1:]) <= set(_ALWAYS_ON):
            continue
        if letter not in _OPTIONS:
            raise BitfleetError(f"{word[:40]!r} is not an option; the usual ones are -s, -W, -k and, for tables, -L")
        field, convert, low, high = _OPTIONS[letter]
        argument = word[2:] or (words.pop(0) if words else "")
        try:
            value = argument if (letter, argument) == ("L", "auto") else convert(argument)
        except ValueError:
            value = np.nan
        if not isinstance(value, str) and not low <= value <= high:
            number = "a whole number" if convert is int else "a number"
            raise BitfleetError(f"option -{letter} takes {number} from {low:g} to {high:g}, not {argument[:40]!r}")
        if field:
            options = replace(options, **{field: value})  # type: ignore[arg-type]
    return options
