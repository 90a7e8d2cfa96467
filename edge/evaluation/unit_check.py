"""Detecting data in other units than a model was trained in, without mistaking a quiet or a loud class for it.

Channels are grouped in threes, like a sensor's axes, so that rotating the sensor changes nothing. There are two kinds
of evidence. A steady amplitude, such as gravity, is the same in every class, and so must be the same in new data. Where
there is none, the evidence is that the whole distribution of amplitudes has shifted out of the training range. A single
class at either end of that range is not evidence.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bitfleet._edge.arrays import Floats, Ints

_QUANTILES = (0.002, 0.1, 0.9, 1.0)
_MAX_GROUPS = 22
_SAMPLE_VALUES = 2_000_000
_RANGE_MARGIN = 2.0  # an amplitude is outside the training range once it exceeds it by this factor
_MIN_FACTOR = 5.0  # the smallest shift that counts; the closest common mistake, g for m/s2, is a factor of 9.8


@dataclass(frozen=True)
class Mismatch:
    channels: Sequence[int]
    factor: float
    """The data's amplitude divided by the training data's."""
    steady: float
    """The steady amplitude in training, or 0 if there was none. The factor is more precise if there was."""

    def explain(self, names: Sequence[str], n_channels: int) -> str:
        channel_names = [names[channel] if names else f"channel {channel + 1}" for channel in self.channels]
        unlisted = len(channel_names) == n_channels or len(channel_names) > 12
        subject = "the values" if unlisted else "the values of " + ", ".join(channel_names)
        ratio = float(f"{max(self.factor, 1 / self.factor):.2g}")
        return (
            f"{subject} are about {ratio:g} times {'larger' if self.factor > 1 else 'smaller'} than those that the "
            "model was trained on, so they seem to be in other units; convert them with --scale (one factor, or one "
            "for each channel), or give --scale 1 if the units are right"
        )


def amplitude_quantiles(windows: Floats) -> NDArray[np.float32]:
    """Summarise the amplitudes of training windows, shaped (statistics, channels).

    The rows are the quantiles in _QUANTILES, then the steady amplitude, which is 0 where there is none.
    """
    amplitudes, means = _amplitudes(windows)
    quantiles = np.quantile(amplitudes, _QUANTILES, axis=0)
    low, median, high = np.quantile(amplitudes, [0.02, 0.5, 0.95], axis=0)
    steady = (high < 2.5 * low) & (2 * np.median(means, axis=0) > median)
    return np.vstack([quantiles, median * steady])[:, _channel_groups(windows.shape[2])].astype(np.float32)


def mismatch(trained: Floats, windows: Floats, *, new_classes: bool = False) -> Mismatch | None:
    """The best proven of the `mismatches`."""
    return next(mismatches(trained, windows, new_classes=new_classes), None)


def mismatches(trained: Floats, windows: Floats, *, new_classes: bool = False) -> Iterator[Mismatch]:
    """Find channels that are clearly in other units than `trained`, the model's amplitude quantiles.

    If the windows may hold `new_classes`, only a steady amplitude counts as evidence.
    """
    if len(trained) != len(_QUANTILES) + 1 or not len(windows):
        return
    groups = _channel_groups(windows.shape[2])
    minimum, low, high, maximum, steady = trained[:, np.unique(groups, return_index=True)[1]].astype(np.float64)
    new_low, new_median, new_high = np.quantile(_amplitudes(windows)[0], [0.1, 0.5, 0.9], axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        steady_moved = (
            (steady > 0) & (new_low > 0) & ((new_low > _MIN_FACTOR * steady) | (new_high < steady / _MIN_FACTOR))
        )
        shifts = np.array([new_low / low, new_high / high])
        as_varied = new_high / new_low >= np.sqrt(high / low)
        larger = (shifts.min(axis=0) > _MIN_FACTOR) & (new_high > _RANGE_MARGIN * maximum)
        smaller = (
            (shifts.max(axis=0) < 1 / _MIN_FACTOR) & (new_low < minimum / _RANGE_MARGIN) & (new_low > 0) & as_varied
        )
        # A sensor at rest can look like a change of units, so one unchanged steady amplitude clears the quiet channels.
        smaller &= not np.any((steady > 0) & ~steady_moved)
        factors = np.where(steady_moved, new_median / steady, np.sqrt(shifts.prod(axis=0)))
    wrong = (steady_moved | ((steady == 0) & (larger | smaller) & (not new_classes))) & np.isfinite(factors)
    # In a few rows of a table, some of the many columns may be extreme by chance.
    if windows.shape[1] == 1 and len(windows) < 10 and wrong.mean() < 0.6:
        return
    while wrong.any():
        factor = float(factors[best := np.argmax(wrong * (1 + steady_moved))])
        same_factor = wrong & (np.abs(np.log(factors / factor, where=wrong, out=np.zeros_like(factors))) < np.log(2))
        yield Mismatch(np.flatnonzero(same_factor[groups]).tolist(), factor, float(steady[best]))
        wrong[best] = False
        wrong &= ~same_factor


def _channel_groups(n_channels: int) -> Ints:
    return np.arange(n_channels) // max(3, -(-n_channels // _MAX_GROUPS))


def _amplitudes(windows: Floats) -> tuple[Floats, Floats]:
    """The RMS magnitude and the magnitude of the mean, for each group of channels in a sample of the windows."""
    sample = windows[:: max(1, min(windows.size // _SAMPLE_VALUES, len(windows) // 1000))].astype(np.float64)
    starts = np.unique(_channel_groups(windows.shape[2]), return_index=True)[1]
    squares = (
        np.einsum("wsc,wsc->wc", sample, sample) / sample.shape[1],
        np.einsum("wsc->wc", sample / sample.shape[1]) ** 2,
    )
    amplitudes, means = (np.sqrt(np.add.reduceat(per_channel, starts, axis=1)) for per_channel in squares)
    return amplitudes, means
