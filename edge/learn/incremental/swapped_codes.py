"""The codes that a sensor with swapped axes would give, which a model keeps beside its exemplars."""

import numpy as np
from sklearn.cluster import KMeans

from bitfleet._edge.arrays import Ints, Samples
from bitfleet._edge.inference.encoder import Encoder
from bitfleet._edge.inference.novelty import SwappedCodes
from bitfleet._edge.learn.class_balance import balanced_sample
from bitfleet._edge.learn.encoder.simulated_faults import with_swapped_axes

_MAX_CODES = 2048
_SWAPS_PER_WINDOW = 3
_MAX_CLUSTERS, _MIN_CLUSTER_SIZE = 32, 40  # the size is a mean, in distinct codes


def swapped_codes(encoder: Encoder, samples: Samples, labels: Ints, rows: Ints, seed: int) -> SwappedCodes | None:
    """Simulate swaps on these rows.

    None if the code has no values or no sensor has three axes. Also None for one class, from which a swap is far.
    """
    if encoder.projections is None or not labels.any():
        return None
    some = np.tile(rows, _SWAPS_PER_WINDOW)
    windows = with_swapped_axes(samples[some[balanced_sample(labels[some], _MAX_CODES, seed)]], encoder.signal, seed)
    if not len(windows):
        return None
    codes = encoder.codes(encoder.features(windows))
    values = encoder.projections.values(codes, encoder.sign_bits)
    n_clusters = np.clip(len(np.unique(values, axis=0)) // _MIN_CLUSTER_SIZE, 1, _MAX_CLUSTERS)
    return SwappedCodes(codes, KMeans(n_clusters, random_state=seed).fit_predict(values))
