"""Random models that use what version 2 of the blob added."""

from dataclasses import replace

import numpy as np
from models import random_config, random_model

from bitfleet._edge.inference.blocks import FeatureConfig, Filters, Octaves
from bitfleet._edge.inference.blocks.filters import DIFFERENCED, MAX_CODE, Filter
from bitfleet._edge.inference.hyperplanes import Hyperplanes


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
    """Wide hyperplanes, perhaps clipped, and perhaps narrow ones after them. Each part has its own form."""

    def weights(shape):
        odd, width = rng.integers(2), rng.integers(1, 5 if rng.random() < 0.8 else 8)
        stored = rng.integers(1 << width, size=shape) - (1 << width - 1)
        return ((stored << odd) + odd) * (rng.random(shape) < rng.choice([0.1, 0.35, 0.7, 1, 1, 1]))

    matrix, narrow = weights((bits, n_features)), (0, 0)
    if bits > 1 and rng.random() < 0.6:
        narrow = int(rng.integers(1, bits)), int(rng.integers(1, n_features + 1))
        matrix[-narrow[0] :] = np.pad(weights(narrow), ((0, 0), (0, n_features - narrow[1])))
    limit = int(rng.integers(1, 200)) if rng.random() < 0.6 else 1023
    return Hyperplanes(matrix, rng.integers(-9, 9, bits) * 16, narrow=narrow, limit=limit)


def with_hop(model, hop):
    return replace(model, encoder=replace(model.encoder, signal=replace(model.encoder.signal, hop=hop)))


def version_2_model(seed, *, windows=(2, 3, 7, 16, 32, 50, 100, 129), max_channels=5, max_filters=12, kept_share=0.5):
    """Four consecutive seeds have a filter bank, filters, both and neither."""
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
    return replace(model, encoder=replace(model.encoder, hyperplanes=planes))
