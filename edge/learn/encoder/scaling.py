"""Fitting scales to data: from physical values to 16-bit counts, and from measurements to standardised features."""

import numpy as np

from bitfleet._edge.arrays import Flags, Floats, Ints
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.inference import features, signal
from bitfleet._edge.inference.blocks import FeatureConfig, Segments, Statistics
from bitfleet._edge.inference.features import FrontEnd
from bitfleet._edge.inference.signal import Signal

FEATURE_STD = 96
"""The standard deviation of an integer feature. FEATURE_LIMIT is then more than ten of them from the mean."""

_HEADROOM = 2  # the counts cover this many times the range seen in training
_MAX_VALUES = 1 << 22  # statistics are taken on at most about this many values


def subsampled(values: Floats | Ints) -> Floats:
    """Evenly spaced rows, enough to take statistics on, as float64."""
    return values[:: 1 + values.size // max(_MAX_VALUES, 512 * values[0].size)].astype(np.float64)


def _robust_stds(rows: Floats) -> Floats:
    """Each column's winsorised standard deviation, or its plain one if only its outliers vary."""
    low, high = np.quantile(rows, [0.005, 0.995], axis=0)
    stds: Floats = np.where(high > low, np.clip(rows, low, high).std(axis=0), rows.std(axis=0))
    return stds


def fit_signal(dataset: Dataset, *, raw: bool = False) -> Signal:
    """Choose each channel's scale and offset. `raw` gives one scale and no offsets, so counts stay proportional."""
    windows = dataset.windows
    _, window, n_channels = windows.shape
    signal.check_shape(window, n_channels)
    lows, highs = windows.min(axis=1), windows.max(axis=1)
    if not (np.isfinite(lows).all() and np.isfinite(highs).all()):
        row = int(np.flatnonzero(~(np.isfinite(lows) & np.isfinite(highs)).all(axis=1))[0])
        raise BitfleetError(f"window {row} holds NaN or an infinite value; fill or leave out missing values")
    low, high = lows.min(axis=0).astype(np.float64), highs.max(axis=0).astype(np.float64)
    # Limit the range, so that one outlier does not cost all the other samples their resolution.
    sample = subsampled(windows).reshape(-1, n_channels)
    median, stds = np.median(sample, axis=0), _robust_stds(sample)
    max_distance = np.where(stds > 0, (128 if window > 1 else 32) * stds, np.inf)
    low, high = np.maximum(low, median - max_distance), np.minimum(high, median + max_distance)
    centre = np.where(raw | (np.abs(low + high) <= 2 * (high - low)), 0, (low + high) / 2)
    peak = np.maximum(high - centre, centre - low)
    peak = np.maximum(np.where(peak > 0, peak, np.abs(centre)), np.abs(centre) * 2.0**-15)
    exponents = np.ceil(np.log2(np.where(peak > 0, peak, peak.max() or 1) * _HEADROOM / 32767))
    # A shared exponent saves flash, so use one if every channel keeps enough resolution.
    shared_scale = 2.0 ** exponents.max()
    if raw or ((stds >= 256 * shared_scale) | (sample % shared_scale == 0).all(axis=0)).all():
        exponents[:] = exponents.max()
    if exponents.max() > signal.MAX_EXPONENT:
        raise BitfleetError(
            f"values as large as {peak.max():g} cannot be scaled; check that every channel is a measurement"
        )
    exponents = np.maximum(exponents, -signal.MAX_EXPONENT).astype(np.int32)
    origins = np.rint(np.ldexp(centre, -exponents) / signal.ORIGIN_COUNTS).astype(np.int32)
    rate_hz = float(str(np.float32(dataset.rate_hz)))
    return Signal(window, dataset.hop or window, rate_hz, exponents, origins, dataset.channels)


def informative(config: FeatureConfig, n_channels: int) -> Flags:
    """Which measurements are worth keeping: all, except a lone mean that the segments' means already imply."""
    kept = np.ones(config.count(n_channels), np.bool_)
    for block, indices in config.indices(n_channels):
        kept[indices] = block != Statistics(0) or not config.block(Segments).segments
    return kept


def _pool_sums(rows: Floats, pools: Ints) -> Floats:
    """The sum of the columns in each pool."""
    order = np.argsort(pools, kind="stable")
    return np.add.reduceat(rows[:, order], np.searchsorted(pools[order], np.arange(pools.max() + 1)), axis=1)


def fit_front_end(
    config: FeatureConfig,
    rows: Floats,
    kept: Flags,
    pools: Ints | None = None,
    *,
    units: Floats | None = None,
    exact: bool = False,
) -> FrontEnd:
    """Centre and scale measurements, given as (windows, measurements).

    Each feature is standardised, unless `units` gives the physical size of one count of each measurement: the features
    then keep their relative scales. `exact` spends flash to make the gains accurate to 2% instead of 12%.
    """
    pools = np.arange(kept.sum()) if pools is None else pools
    sums = _pool_sums(rows[:, kept], pools)
    stds = _robust_stds(sums)
    if units is not None:
        pool_sizes = np.bincount(pools)
        unit = np.bincount(pools, units[kept]) / pool_sizes / np.sqrt(pool_sizes)
        stds = np.sqrt(np.mean((stds * unit) ** 2)) / unit
    low, high = np.quantile(sums, [0.005, 0.995], axis=0)
    means = np.clip(sums, low, high).mean(axis=0)
    return FrontEnd(config, kept, pools, *_scaling(FEATURE_STD / np.maximum(stds, 1e-9), means, 32 if exact else 4))


def rescaled_front_end(front_end: FrontEnd, factors: Floats, means: Floats) -> FrontEnd:
    """The front end with each feature less its mean, and times its factor."""
    old_gains = np.ldexp(front_end.gains, -front_end.shifts)
    scaling = _scaling(factors * old_gains, (features.CENTRE_STEP * front_end.centres + means) / old_gains, 4)
    return FrontEnd(front_end.config, front_end.kept, front_end.pools, *scaling)


def _scaling(ideal_gains: Floats, means: Floats, min_gain: int) -> tuple[Ints, Ints, Ints]:
    """The integer gains, shifts and centres for measurements with these means."""
    ideal_gains = np.clip(ideal_gains, 2.0**-25, features.MAX_GAIN)
    shifts = np.maximum(np.ceil(np.log2((min_gain - 0.5) / ideal_gains)), 0).astype(np.int32)
    gains = np.clip(np.rint(np.ldexp(ideal_gains, shifts)), 1, features.MAX_GAIN).astype(np.int32)
    centres = np.rint(np.ldexp(means * gains, -shifts) / features.CENTRE_STEP)
    return gains, shifts, np.clip(centres, -features.MAX_CENTRE, features.MAX_CENTRE).astype(np.int32)


def raw_front_end(input_signal: Signal, samples: Ints) -> FrontEnd:
    """A front end that only rescales the samples, all by one factor, for Molitor et al.'s Gaussian matrix."""
    config = FeatureConfig.of(Segments(input_signal.window if input_signal.window > 1 else 0))
    if config.count(input_signal.n_channels) > features.MAX_MEASUREMENTS:
        raise BitfleetError(
            f"--sensing gaussian takes about {features.MAX_MEASUREMENTS} values a window at most, "
            f"not {input_signal.window * input_signal.n_channels}; shorten --window, or use --sensing random"
        )
    kept = informative(config, input_signal.n_channels)
    peak = 8 * max(int(samples.max()), -int(samples.min()), 1)
    shift, count = max(0, int(np.ceil(np.log2(peak / features.FEATURE_LIMIT)))), int(kept.sum())
    ones = np.ones(count, np.int32)
    return FrontEnd(config, kept, np.arange(count), ones, shift * ones, 0 * ones)


def pruned_front_end(front_end: FrontEnd, used: Flags) -> FrontEnd:
    """The front end pruned to the `used` features."""
    still_measured, kept = used[front_end.pools], front_end.kept.copy()
    kept[kept] = still_measured
    pools = (np.cumsum(used) - 1)[front_end.pools[still_measured]]
    return FrontEnd(
        front_end.config, kept, pools, front_end.gains[used], front_end.shifts[used], front_end.centres[used]
    )
