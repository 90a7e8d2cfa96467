"""Choosing a front end. A few that suit different signals are compared by cross-validated kernel ridge regression."""

from collections.abc import Iterator

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from bitfleet._edge.arrays import Flags, Floats, Ints, Samples
from bitfleet._edge.inference.blocks import Bands, Envelopes, FeatureConfig, Pairs, Segments, Statistics
from bitfleet._edge.inference.blocks.bands import MAX_SIZE, MAX_TRANSFORMS
from bitfleet._edge.inference.features import MAX_MEASUREMENTS, MAX_POOLED, FrontEnd
from bitfleet._edge.inference.signal import Signal
from bitfleet._edge.learn.class_balance import ranks
from bitfleet._edge.learn.encoder.scaling import FEATURE_STD, fit_front_end, informative, subsampled
from bitfleet._edge.learn.kernel_ridge import kernel_errors
from bitfleet._edge.learn.validation import significantly_lower

_MAX_PAIRED_CHANNELS = 12  # the number of pairs grows with the square of the number of channels
_MAX_FEATURES = 384  # tabular data with more columns is pooled down to this
_RUNNER_UP_RATIO = 1.25  # the runner-up is shortlisted too if its error is within this factor of the best
_MAX_ERROR_RATIO = 0.97  # to replace the default, a front end must lower its error to this fraction


def candidates(signal: Signal, samples: Samples, *, exact: bool) -> list[FrontEnd]:
    """The front ends to try, the default first. With `exact`, tabular data keeps every column, each standardised."""
    if signal.window == 1:
        rows = subsampled(FeatureConfig.of().measure(samples).T)
        return list(_for_tabular_data(signal, rows, exact))
    subset = samples[:: 1 + len(samples) // 4096]
    configs = dict.fromkeys(named_configs(signal.window, signal.n_channels).values())
    return [
        fitted(config, subset, exact=exact) for config in configs if config.count(signal.n_channels) <= MAX_MEASUREMENTS
    ]


def fitted(config: FeatureConfig, samples: Samples, *, exact: bool) -> FrontEnd:
    """A front end with every useful measurement of these blocks, standardised on these windows."""
    rows = config.measure(samples).T.astype(np.float64)
    return fit_front_end(config, rows, varying(rows, informative(config, samples.shape[2])), exact=exact)


def varying(rows: Floats | Ints, wanted: Flags) -> Flags:
    """The wanted measurements that are not constant, or all the wanted ones if every one is constant."""
    varies: Flags = wanted & (np.ptp(rows, axis=0) > 0)
    return varies if varies.any() else wanted


def named_configs(window: int, channels: int) -> dict[str, FeatureConfig]:
    """The feature configurations to try, the default first."""
    of = FeatureConfig.of
    if window < 8:
        return {"shape": of(Statistics(1), Segments(window)), "samples": of(Segments(window))}
    moments = Statistics(2), Pairs(max(1, window // 64) if 1 < channels <= _MAX_PAIRED_CHANNELS else 0)
    few_bands, many_bands = (6, 16) if channels > 2 else (16, 40)
    usual = *moments, bands(window, few_bands, window)
    configs = {"usual": of(*usual), "moments": of(*moments)}
    if window >= 64:
        configs["fine spectrum"] = of(*moments, bands(window, many_bands, window // 2))
    if window >= 256:
        configs["spectrogram"] = of(Statistics(1), bands(window, few_bands, window // 8, slices=4))
        configs["fine spectrogram"] = of(
            Statistics(1), bands(window, few_bands, window // 16, 8 if channels <= 2 else 2)
        )
    coarse, fine = min(window // 2, 8 if channels > 2 else 16), min(window, max(16, 192 // channels))
    configs["timing"] = of(*usual, Segments(coarse, centred=True), Envelopes(coarse // 2))
    configs["fine shape"] = of(Statistics(1), Segments(min(fine, 3 * coarse), centred=True))
    return configs | {f"{count} means": of(Segments(count)) for count in sorted({coarse, min(fine, 3 * coarse), fine})}


def bands(window: int, count: int, span: int, slices: int = 1) -> Bands:
    """Log-spaced frequency bands, from FFTs of about `span` samples that overlap by half."""
    size = min(MAX_SIZE, 1 << max(3, round(np.log2(span))))
    transforms = min(max(1, round((2 * window / size - 1) / slices)), MAX_TRANSFORMS // slices)
    knee = size / 64  # below this bin, the bands are evenly spaced
    edges = np.unique(np.rint(np.geomspace(1 + knee, size // 2 + 1 + knee, count + 1) - knee).astype(int))
    return Bands(tuple(edges.tolist()), size, transforms, slices)


def _for_tabular_data(signal: Signal, rows: Floats, exact: bool) -> Iterator[FrontEnd]:
    """Front ends for tabular data: one that standardises each column, and one that keeps their relative scales."""
    all_columns = np.ones(rows.shape[1], np.bool_)
    kept = all_columns if exact else varying(rows, all_columns)
    for units in None, signal.scales:
        front_end = fit_front_end(FeatureConfig.of(), rows, kept, units=units, exact=exact)
        if not exact and len(front_end) > _MAX_FEATURES:
            front_end = with_pooled_columns(front_end, rows, _MAX_FEATURES, units)
        yield front_end
        if exact:
            return


def with_pooled_columns(front_end: FrontEnd, rows: Floats, count: int, units: Floats | None) -> FrontEnd:
    """About `count` features, each a sum of correlated columns such as nearby pixels, by Ward's clustering."""
    columns = np.flatnonzero(front_end.kept)
    counts = rows[:: 1 + len(rows) // 2000, columns]
    counts = counts - counts.mean(axis=0)
    stds = counts.std(axis=0) + 1e-9
    clusters = fcluster(
        linkage((counts / stds if units is None else counts * units[columns]).T, "ward"), count, "maxclust"
    )
    # Split the clusters, so that a pool sums only columns of similar scale, and at most MAX_POOLED of them.
    log_scales = np.floor(np.log2(stds) / 2) if units is None else np.log2(units[columns])
    _, pools = np.unique(np.stack([clusters, log_scales]), axis=1, return_inverse=True)
    _, pools = np.unique(np.stack([pools, ranks(pools) // MAX_POOLED]), axis=1, return_inverse=True)
    return fit_front_end(front_end.config, rows, front_end.kept, pools, units=units)


def held_out_errors(features: Ints, labels: Ints, folds: Ints) -> Floats:
    """Each row's cross-validated error under kernel ridge regression, with the better of two kernel widths."""
    errors = kernel_errors(features / np.float32(FEATURE_STD), labels, folds, [(0.3, 0.05), (1.5, 0.075)])
    best: Floats = errors[errors.mean(axis=1).argmin()]
    return best


def shortlist(errors: list[Floats]) -> list[int]:
    """The index of the default front end, unless another is significantly better, and of the runner-up if close."""
    means = np.mean(errors, axis=1)
    best = int(means.argmin()) if significantly_lower(errors[means.argmin()], errors[0], _MAX_ERROR_RATIO) else 0
    others = [i for i in np.argsort(means).tolist() if i != best and means[i] < _RUNNER_UP_RATIO * means[best]]
    return [best, *others[:1]]
