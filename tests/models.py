"""Valid models with random contents, made in a millisecond."""

import numpy as np

from bitfleet._edge.inference.blocks import Bands, Envelopes, FeatureConfig, Pairs, Segments, Statistics
from bitfleet._edge.inference.encoder import Encoder
from bitfleet._edge.inference.features import FrontEnd
from bitfleet._edge.inference.hyperplanes import Hyperplanes
from bitfleet._edge.inference.model import Model
from bitfleet._edge.inference.signal import Signal
from bitfleet._edge.inference.tables import Tables
from bitfleet._edge.inference.tree import Tree


def random_config(rng, window, channels):
    """Any feature configuration that the blob's reader accepts."""
    orders = int(rng.integers(3)) if window > 1 else 0
    segments = int(rng.integers(min(window, 9) + 1))
    if not orders:
        return FeatureConfig.of(Segments(segments, centred=bool(rng.integers(2))))
    envelopes, lag = int(rng.integers(min(window, 5) + 1)), int(rng.integers(min(window, 4))) * (channels <= 16)
    if rng.random() < 0.2:
        return FeatureConfig.of(
            Statistics(orders), Segments(segments, centred=bool(rng.integers(2))), Envelopes(envelopes), Pairs(lag)
        )
    size = 1 << int(rng.integers(2, 11))
    edges = np.sort(rng.choice(size // 2 + 1, min(size // 2 + 1, int(rng.integers(2, 10))), replace=False)) + 1
    transforms, slices = rng.integers(1, 4, 2).tolist()
    return FeatureConfig.of(
        Statistics(orders),
        Segments(segments, centred=bool(rng.integers(2))),
        Envelopes(envelopes),
        Bands(tuple(edges.tolist()), size, transforms, slices),
        Pairs(lag),
    )


def random_samples(signal, count, seed=0):
    """Windows of counts that vary widely in offset, amplitude and smoothness."""
    rng = np.random.default_rng(seed)
    per_channel = (count, 1, signal.n_channels)
    noise = rng.normal(size=(count, signal.window, signal.n_channels))
    wave = np.sin(np.arange(signal.window)[:, None] * rng.uniform(0, 3, per_channel) + rng.uniform(0, 6, per_channel))
    values = (noise * rng.random(per_channel) + wave) * 2 ** rng.uniform(4, 12, per_channel)
    values += rng.normal(0, 2000, per_channel)
    return np.clip(values, -32768, 32767).astype(np.int16)


def random_windows(model, count, seed=0):
    """The windows of `random_samples`, in physical units."""
    signal = model.encoder.signal
    return (random_samples(signal, count, seed) + signal.offsets) * signal.scales


def random_encoder(
    seed=0,
    *,
    bits=32,
    window=32,
    channels=3,
    rate_hz=50.0,
    sensing="learned",
    config=None,
    pooled=False,
    kept_share=0.8,
):
    rng = np.random.default_rng(seed)
    names = tuple(f"c{i}" for i in range(channels))
    signal = Signal(window, window, rate_hz, rng.integers(-12, -8, channels), rng.integers(-3, 4, channels), names)
    config = config or random_config(rng, window, channels)
    kept = rng.random(config.count(channels)) < kept_share
    kept[0] = True
    pools = rng.permutation(kept.sum()) // 3 if pooled else np.arange(kept.sum())
    sums = np.zeros((pools.max() + 1, 64))
    np.add.at(sums, pools, config.measure(random_samples(signal, 64))[kept])
    gains = rng.integers(16, 64, len(sums))
    shifts = np.log2(np.maximum(sums.std(axis=1) * gains / 64, 1)).astype(int)
    centres = np.rint(sums.mean(axis=1) * gains / 2.0**shifts / 64).astype(int)
    weights = rng.integers(-8, 8, (bits, len(sums))) | int(rng.integers(2))
    planes = {
        "learned": Hyperplanes(
            weights * (rng.random(weights.shape) < rng.choice([0.3, 1])), rng.integers(-9, 9, bits) * 32
        ),
        "random": Hyperplanes.seeded(bits, len(sums), seed, 100),
        "none": None,
    }
    return Encoder(signal, FrontEnd(config, kept, pools, gains, shifts, centres), planes[sensing])


def random_tables(seed=0, *, bits=32, n_classes=4, count=12, widths=(1, 6), reach=8, sparse=False):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(widths[0], widths[1] + 1, count)
    rows = patterns = None
    if sparse:
        by_table = [np.unique(rng.integers(1 << size, size=rng.integers(40))) for size in sizes]
        rows, patterns = np.array([len(table_patterns) for table_patterns in by_table]), np.concatenate(by_table)
    cells = rng.integers(-reach, reach, ((1 << sizes).sum() if rows is None else rows.sum(), n_classes))
    taps, bias = rng.integers(bits, size=sizes.sum()), rng.integers(-4, 5, n_classes)
    return Tables(sizes, taps, cells, bias, 0.25, rows, patterns)


def random_model(seed=0, *, classes=("idle", "walk", "run", "fall"), **encoder_options):
    """A flat model, with the options of `random_encoder`. Change any other part with `dataclasses.replace`."""
    encoder = random_encoder(seed, **encoder_options)
    return Model(
        encoder, tuple(classes), Tree.from_tables(random_tables(seed, bits=encoder.bits, n_classes=len(classes)))
    )
