"""Turns windows of samples into the lines of a plot."""

import math
from typing import NamedTuple

import numpy as np

from bitfleet._edge.arrays import Floats

_MAX_CHANNELS = 16
_HEIGHT = 100
_MAX_POINTS = 256


class Trace(NamedTuple):
    """One channel, on a scale that all its windows share."""

    low: str
    high: str
    """The ends of the scale, in enough digits to tell them apart."""
    width: int
    height: int
    paths: list[str]
    """For each window, SVG's path within `width` and `height`."""


def channel_traces(windows: Floats) -> list[Trace]:
    """The first channels of windows that are shaped (windows, samples, channels)."""
    windows = windows[..., :_MAX_CHANNELS]
    if windows.shape[1] == 1:
        windows = windows.repeat(2, axis=1)
    elif windows.shape[1] > _MAX_POINTS:  # the least and the greatest of each run, so that no peak is lost
        starts = np.linspace(0, windows.shape[1], _MAX_POINTS // 2, endpoint=False).astype(int)
        extremes = np.minimum.reduceat(windows, starts, 1), np.maximum.reduceat(windows, starts, 1)
        windows = np.stack(extremes, 2).reshape(len(windows), _MAX_POINTS, -1)
    return [_trace(values) for values in np.moveaxis(windows, 2, 0)]


def _trace(values: Floats) -> Trace:
    low, high = float(values.min()), float(values.max())
    shares = (high - values) / (high - low) if high > low else np.full(values.shape, 0.5)
    heights = np.rint(_HEIGHT * shares).astype(int)
    paths = [
        f"M0 {first}l1 " + " 1 ".join(map(str, steps))
        for first, steps in zip(heights[:, 0].tolist(), np.diff(heights).tolist(), strict=True)
    ]
    digits = 3 + int(math.log10(max(max(-low, high) / (high - low), 1))) if high > low else 4
    bottom, top = (np.format_float_positional(end, digits, fractional=False, trim="-") for end in (low, high))
    return Trace(bottom, top, values.shape[1] - 1, _HEIGHT, paths)
