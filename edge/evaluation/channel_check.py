"""Finding channels that are dead, stuck or clipped. None of it depends on the samples' units."""

from typing import Literal, NamedTuple

import numpy as np

from bitfleet._edge.arrays import Flags, Floats

_MIN_LEVELS = 8  # a channel that takes this many values in a window is no mere rounding of a constant
_MIN_FLAT, _MIN_CLIPPED = 0.25, 0.03  # shares of the windows and of the samples
_FLAT_MARGIN, _CLIPPED_MARGIN = 4, 1.5  # a fault's share must also exceed the training data's by this factor
_PILE_UP = 4  # a rail holds this many times the samples of any of the values next to it
_CONVERTER_LIMITS = [limit for bits in (10, 12, 14, 16, 24) for limit in (2**bits - 1, 2**bits / 2 - 1, -(2**bits) / 2)]


class ChannelFault(NamedTuple):
    channel: int
    kind: Literal["dead", "stuck", "railed", "clipped"]
    value: float
    share: float
    """Of the windows, or for a clipped channel of the samples."""


def flat_windows(windows: Floats) -> Flags:
    """Whether each channel is constant in each window."""
    return np.asarray(np.all(windows == windows[:, :1], axis=1))


def rails(windows: Floats) -> Floats:
    """For each channel, the share of its samples that pile up at its extremes, and the extreme that holds more."""
    found = np.zeros((2, windows.shape[2]))
    for channel in range(windows.shape[2]):
        values, counts = np.unique(windows[..., channel], return_counts=True)
        if len(values) >= 2 * _MIN_LEVELS:
            ends = counts[[0, -1]] * (counts[[0, -1]] > _PILE_UP * np.array([counts[1:4].max(), counts[-4:-1].max()]))
            found[:, channel] = ends.sum() / counts.sum(), values[-ends.argmax()]
    return found


def channel_faults(windows: Floats, usually_flat: Floats, usually_clipped: Floats) -> list[ChannelFault]:
    """The faults of a recording, given the shares of `flat_windows` and `rails` in the training data.

    A coarse sensor at rest may be constant. So a constant channel counts only while another one moves, or if nothing
    in the whole recording ever changes.
    """
    flat = flat_windows(windows)
    levels = 1 + np.count_nonzero(np.diff(np.sort(windows, axis=1), axis=1), axis=1)
    moving = levels.max(axis=1) >= min(_MIN_LEVELS, windows.shape[1])
    telling = flat.all(axis=1) & (moving.any() or bool(np.all(windows == windows[0, 0]))) & (usually_flat.min() == 0)
    telling |= moving
    flat_shares = flat[telling].sum(axis=0) / max(telling.sum(), 1)
    faults = []
    for channel, (share, rail) in enumerate(rails(windows).T):
        if flat_shares[channel] > _MIN_FLAT + _FLAT_MARGIN * usually_flat[channel]:
            value = float(np.quantile(windows[flat[:, channel], 0, channel], 0.5, method="lower"))
            kind: Literal["dead", "stuck", "railed"] = "railed" if value in _CONVERTER_LIMITS else "stuck"
            faults.append(ChannelFault(channel, kind if value else "dead", value, float(flat_shares[channel])))
        elif share > _MIN_CLIPPED + _CLIPPED_MARGIN * usually_clipped[channel]:
            faults.append(ChannelFault(channel, "clipped", float(rail), float(share)))
    return faults
