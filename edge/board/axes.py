"""The axis map of `--axes`, which says for each of a model's channels where in a board's sample it lies.

A map lists the board's channels, counted from 1 and negative if inverted. The board's channels go by the model's names
for the same positions, so `ay,-ax,az` takes ax from the second value of a sample, and ay from minus the first.
"""

from collections.abc import Sequence
from typing import TypeAlias

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.inference.signal import MAX_CHANNELS, Signal

AxisMap: TypeAlias = tuple[int, ...]


def identity(n_channels: int) -> AxisMap:
    return tuple(range(1, n_channels + 1))


def parse_axes(signal: Signal, items: Sequence[str]) -> AxisMap:
    """The map that these names or numbers spell. With none, every channel stays where it is."""
    count = signal.n_channels
    if not items:
        return identity(count)
    if len(items) != count:
        raise BitfleetError(f"--axes lists all {count} channels, as in {format_axes(signal, identity(count))}")
    positions = {str(number): number for number in identity(count)}
    positions |= {name: number for number, name in enumerate(signal.channels, 1)}
    positions = {sign + name: int(f"{sign}{at}") for sign in "+-" for name, at in positions.items()} | positions
    if unknown := [item for item in items if item not in positions]:
        raise BitfleetError(f'--axes: no channel "{unknown[0]}"; they are {format_axes(signal, identity(count))}')
    axes = tuple(positions[item] for item in items)
    if unused := sorted(set(identity(count)) - set(map(abs, axes))):
        raise BitfleetError(f"--axes must name each channel once, and leaves out {format_axes(signal, unused)}")
    if count > MAX_CHANNELS and tuple(map(abs, axes)) != identity(count):
        raise BitfleetError(f"--axes can reorder at most {MAX_CHANNELS} channels, and this model has {count}")
    return axes


def format_axes(signal: Signal, axes: Sequence[int]) -> str:
    """Spell a map with the channels' names, or with their numbers if the names could not be read back."""
    names = signal.channels
    if len(set(names)) < signal.n_channels or any(
        "," in name or name.strip(" +-") != name or not name for name in names
    ):
        return ",".join(map(str, axes))
    return ",".join("-" * (axis < 0) + names[abs(axis) - 1] for axis in axes)
