"""Random models that use what version 2 of the blob added."""

from dataclasses import replace

import numpy as np
from models import random_config, random_model, random_samples

from bitfleet._edge.inference.blocks import FeatureConfig, Filters, Octaves
from bitfleet._edge.inference.blocks.filters import DIFFERENCED, MAX_CODE, Filter
from bitfleet._edge.inference.hyperplanes import Hyperplanes
from bitfleet._edge.inference.projections import Projections
from bitfleet._edge.inference.sensor_check import ACTIVITY_OCTAVE, SensorCheck, measure


def random_filters(rng, window, channels, count):
    """Any filters that the blob's reader accepts. Neighbours often share a series, in either order of differencing."""
    filters, series = [], None
    for _ in range(count):
        if series is None or rng.random() < 0.5:
            partner = int(rng.integers(-channels, channels + 1)) * (rng.random() < 0.5)
            series = int(rng.integers(channels)), partner, int(rng.integers(window.bit_length())) * (rng.random() < 0.5)
        length = window >> series[2]
        form = int(rng.integers(2 * DIFFERENCED if length > 1 else DIFFERENCED))
        span = int(rng.integers(length - (form >= DIFFERENCED)))
        codes = rng.integers(-MAX_CODE, MAX_CODE + 1, rng.integers(4)) // rng.integers(1, 3)
        filters.append(Filter(*series, form, int(rng.integers(span + 1)), span, tuple(codes.tolist())))
    return Filters(tuple(filters), tuple(rng.choice([0, 0, 1, 3, 15], channels).tolist()))


def random_octaves(rng, window, channels):
    levels = int(rng.integers(1, window.bit_length()))
    stride = min(int(rng.choice([1, 1, 2, 3, window])), window >> levels)
    return Octaves(levels, tuple((rng.random(channels) < 0.8).tolist()), stride)


def random_hyperplanes(rng, bits, n_features):
    """Hyperplanes whose weights take any of the stored forms."""
    odd, width = rng.integers(2), rng.integers(1, 5 if rng.random() < 0.8 else 8)
    stored = rng.integers(1 << width, size=(bits, n_features)) - (1 << width - 1)
    weights = ((stored << odd) + odd) * (rng.random(stored.shape) < rng.choice([0.1, 0.35, 0.7, 1, 1, 1]))
    limit = int(rng.integers(1, 200)) if rng.random() < 0.6 else 1023
    return Hyperplanes(weights, rng.integers(-9, 9, bits) * 16, limit=limit)


def random_projections(rng, encoder):
    """Projections whose edges lie among the sums of random windows, some of them exactly on one."""
    features = encoder.features(random_samples(encoder.signal, 16, 0))
    rows, inputs = int(rng.integers(1, 12)), int(rng.integers(1, min(len(encoder.front_end), 512) + 1))
    count, width, reach = int(rng.integers(1, rows + 1)), int(rng.choice([1, 2, 3, 3, 4, 6])), rng.choice([1, 7, 15])
    weights = rng.integers(-reach, reach + 1, (rows, inputs))
    limit = (60, 1023)[rows % 2]
    sums, rest = np.split(features[:, :inputs].clip(-limit, limit) @ weights.T, [count - 1], axis=1)
    sums = np.c_[sums, abs(rest - rest[0]).sum(axis=1)]
    return Projections(weights, rest[0], np.sort(sums[rng.integers(16, size=(1 << width) - 1)].T), limit)


def random_check(rng, encoder):
    """A sensor check that gives random windows a mixture of every fault and none."""
    samples, n_channels = random_samples(encoder.signal, 16, 0), encoder.signal.n_channels
    measured = measure(samples, encoder.front_end.config.block(Octaves))
    octaves = measured[:, :n_channels] // ACTIVITY_OCTAVE
    lows = (octaves.min(axis=0) + rng.integers(2, size=n_channels)) * (rng.random(n_channels) < 0.8)
    highs = (octaves.max(axis=0) - rng.integers(2, size=n_channels)).clip(1) * (rng.random(n_channels) < 0.8)
    if rng.random() < 0.3:
        return SensorCheck.without_detectors(lows, highs, names_causes=rng.random() < 0.7)
    columns, shape = np.c_[encoder.features(samples), measured * np.tile(highs > 0, 2)], (3, rng.integers(1, 14))
    inputs, weights = rng.integers(columns.shape[1], size=shape), rng.integers(-127, 128, shape)
    thresholds = np.sort((columns[:, inputs] * weights).sum(axis=2), axis=0)[-2]
    return SensorCheck(lows, highs, inputs, weights, thresholds, rng.random() < 0.7)


def with_hop(model, hop):
    return replace(model, encoder=replace(model.encoder, signal=replace(model.encoder.signal, hop=hop)))


def version_2_model(seed, *, windows=(2, 3, 7, 16, 32, 50, 100, 129), max_channels=5, max_filters=12, kept_share=0.5):
    """Four consecutive seeds have a filter bank, filters, both and neither. Some have projections or a check."""
    rng = np.random.default_rng(seed)
    window, channels = int(rng.choice(windows)), int(rng.integers(1, max_channels + 1))
    octaves = random_octaves(rng, window, channels) if seed % 2 == 0 else Octaves()
    length = octaves.remaining(window)
    filters = (
        random_filters(rng, length, channels, rng.integers(1, max_filters + 1)) if seed % 4 in (1, 2) else Filters()
    )
    config = FeatureConfig.of(octaves, *random_config(rng, length, channels).blocks, filters)
    options = {"window": window, "channels": channels, "config": config, "kept_share": kept_share}
    model = random_model(seed, bits=int(rng.integers(1, 70)), pooled=seed % 7 == 6, **options)
    planes = random_hyperplanes(rng, model.bits, model.encoder.n_features)
    encoder = replace(model.encoder, hyperplanes=planes)
    projections = random_projections(rng, encoder) if seed % 3 == 0 else None
    check = random_check(rng, encoder) if seed % 5 < 3 and not encoder.front_end.is_pooled else None
    excused = rng.integers(256, size=len(model.classes)) if check and rng.random() < 0.4 else None
    return replace(model, encoder=replace(encoder, projections=projections, sensor_check=check), excused=excused)
