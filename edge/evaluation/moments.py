"""Statistics of raw windows that change in a known way when axes are swapped, inverted, scaled or sampled faster."""

from typing import NamedTuple

import numpy as np

from bitfleet._edge.arrays import Array, Floats

MIN_WINDOW = 8
_MAX_LAGS = 8
_MAX_PAIRED_CHANNELS = 16
TINY = 1e-30


class Moments(NamedTuple):
    """Each array's first two axes are the windows and the channels."""

    means: Floats
    log_stds: Floats
    skews: Floats
    """The skewness, compressed to lie between -1 and 1."""
    slopes: Floats
    """For lags of 1, 2, 4 ... samples, by how many octaves the RMS difference grows when the lag is doubled."""
    pairs: Floats
    """A matrix whose symmetric part is the channels' correlation, and whose antisymmetric part is the correlation of
    one channel with the other's derivative. Its last axis is empty if there are very many channels."""

    def take(self, rows: Array) -> "Moments":
        return Moments(*(moment[rows] for moment in self))


def shapes(window: int, n_channels: int) -> list[tuple[int, ...]]:
    """The shape of each of the moments of one window."""
    n_slopes = min(window.bit_length() - 1, _MAX_LAGS) - 1
    n_paired = n_channels if n_channels <= _MAX_PAIRED_CHANNELS else 0
    return [(n_channels,)] * 3 + [(n_channels, n_slopes), (n_channels, n_paired)]


def measure(windows: Floats) -> Moments:
    _, window, n_channels = windows.shape
    *_, (_, n_slopes), (_, n_paired) = shapes(window, n_channels)
    series = np.ascontiguousarray(windows.transpose(0, 2, 1), np.float64)
    means, stds = series.mean(axis=2), series.std(axis=2)
    standard, derivatives = _standardised(series), _standardised(series[..., 2:] - series[..., :-2])
    lags = (1 << octave for octave in range(n_slopes + 1))
    differences = np.stack([np.mean((standard[..., lag:] - standard[..., :-lag]) ** 2, axis=2) for lag in lags], -1)
    pairs = np.empty((len(series), n_channels, 0))
    if n_paired:
        leads = standard[..., 1:-1] @ derivatives.transpose(0, 2, 1)
        pairs = (standard @ standard.transpose(0, 2, 1) + (leads - leads.transpose(0, 2, 1)) / 2) / window
    skews = np.tanh(np.mean(standard * standard * standard, axis=2) / 2)
    return Moments(means, np.log(stds + TINY), skews, np.diff(np.log2(differences + 1e-6)) / 2, pairs)


def _standardised(series: Floats) -> Floats:
    return np.asarray((series - series.mean(axis=2, keepdims=True)) / (series.std(axis=2, keepdims=True) + TINY))
