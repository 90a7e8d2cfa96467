"""Drawing random filters, from which training keeps the useful ones. Their thresholds come from the data."""

import numpy as np

from bitfleet._edge.arrays import Samples
from bitfleet._edge.inference.blocks.filters import (
    DIFFERENCED,
    MAX_SHIFT,
    MAX_THRESHOLDS,
    NO_PEAK,
    THRESHOLD_SIZES,
    Filter,
    Filters,
)

MIN_WINDOW = 8
_COUNT = 300
_PAIRED_SHARE, _DIFFERENCED_SHARE = 0.5, 0.25
_MIN_SPAN = 4
_MIN_MEANS = 16, 32, 64
_MIN_LENGTH = 10  # of a series of means
_MIN_STD = 512  # a channel is not shifted below this, or a short filter's output would be lost in rounding


def draw_filters(samples: Samples, seed: int, *, level_share: float = 0.0) -> Filters:
    """Filters with spans spread evenly over the octaves. `level_share` of them pass a signal's level, not its shape."""
    rng, (n_windows, window, n_channels) = np.random.default_rng(seed), samples.shape
    stds = samples.std(axis=(0, 1)) + 1e-9
    shifts = np.rint(np.log2(stds / max(stds.min(), _MIN_STD))).clip(0, MAX_SHIFT).astype(int)
    drawn = (_draw(window, n_channels, level_share, rng) for _ in range(_COUNT))
    bare = Filters(tuple(sorted(set(drawn))), tuple(shifts.tolist()))
    filters = []
    for index, each in enumerate(bare.filters):
        # As in MiniRocket, a threshold is a random quantile of the filter's output on one random window.
        outputs = bare.outputs(index, samples[rng.integers(n_windows, size=MAX_THRESHOLDS)])
        values = np.sort(outputs, axis=0)[rng.integers(len(outputs), size=MAX_THRESHOLDS), np.arange(MAX_THRESHOLDS)]
        codes = np.sign(values) * np.abs(THRESHOLD_SIZES - np.abs(values)[:, None]).argmin(axis=1)
        filters.append(each._replace(thresholds=tuple(np.unique(codes).tolist())))
    return Filters(tuple(filters), bare.shifts)


def _draw(window: int, n_channels: int, level_share: float, rng: np.random.Generator) -> Filter:
    channel, other = rng.permutation(max(n_channels, 2))[:2].tolist() if n_channels > 1 else (0, 0)
    partner = int(rng.choice([-1, 1])) * (other + 1) * (n_channels > 1 and rng.random() < _PAIRED_SHARE)
    samples_spanned = 2 ** rng.uniform(np.log2(_MIN_SPAN), np.log2(window - 1))
    # A long filter runs on means, which removes noise and saves work. It then spans 16 to 128 of them.
    level = max(0, int(min(np.log2(samples_spanned / rng.choice(_MIN_MEANS)), np.log2(window / _MIN_LENGTH))))
    form = NO_PEAK if rng.random() < level_share else int(rng.integers(NO_PEAK))
    form += DIFFERENCED * (rng.random() < _DIFFERENCED_SHARE)
    span = min(int(samples_spanned) >> level, (window >> level) - 2)
    return Filter(channel, partner, level, form, int(rng.integers(1, span)), span)
