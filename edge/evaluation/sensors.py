"""Which channels belong to one sensor, going by their names."""

import re
from collections import Counter, defaultdict

import numpy as np

from bitfleet._edge.arrays import Ints

_AXIS = re.compile(r"[xyz]|\d+", re.IGNORECASE)


def sensor_groups(names: tuple[str, ...], n_channels: int) -> list[list[int]]:
    """The channels of each sensor: those whose names differ only in an axis or a number. Unnamed ones go in threes."""
    if not names:
        return np.arange(n_channels).reshape(-1, n_channels if n_channels % 3 else 3).tolist()
    stems = [[(name[: axis.start()], name[axis.end() :]) for axis in _AXIS.finditer(name)] for name in names]
    sizes, groups = Counter(stem for own in stems for stem in own), defaultdict[object, list[int]](list)
    for channel, own in enumerate(stems):
        # In "imu1_x", the axis and not the number varies within a sensor.
        shared = [stem for stem in own if sizes[stem] > 1]
        axes = [stem for stem in shared if not names[channel][len(stem[0])].isdigit()]
        groups[(axes or shared)[-1] if shared else channel].append(channel)
    return list(groups.values())


def sensor_numbers(names: tuple[str, ...], n_channels: int) -> Ints:
    """For each channel, the index of its sensor in `sensor_groups`."""
    numbers = np.empty(n_channels, np.int64)
    for number, group in enumerate(sensor_groups(names, n_channels)):
        numbers[group] = number
    return numbers
