"""Synthetic samples for knowledge distillation: a teacher labels them, and borders are trained on those labels."""

import numpy as np

from bitfleet._edge.arrays import Array, Floats, Ints
from bitfleet._edge.learn.class_balance import class_means, class_weights
from bitfleet._edge.learn.kernel_ridge import squared_distances, with_centres

_SYNTHETIC_PER_ROW, _MAX_SYNTHETIC_SAMPLES, _MAX_SYNTHETIC_VALUES = 24, 120_000, 1 << 22


def synthetic_samples_around(rows: Array, labels: Ints, rng: np.random.Generator) -> Floats:
    """Plausible unlabelled samples, each made by perturbing a real row.

    The row is moved towards a random row (as in mixup), along other rows' deviations from their class means, and along
    the lines to its nearest neighbours (as in SMOTE). Gaussian noise is added, scaled by the distance to the nearest.
    """
    memory_limit = _MAX_SYNTHETIC_VALUES // max(rows.shape[1], labels.max())  # for the samples, and for their targets
    count = min(_SYNTHETIC_PER_ROW * len(rows), _MAX_SYNTHETIC_SAMPLES, memory_limit)
    inputs, labels, n_centres = with_centres(rows.astype(np.float32), labels)
    weights = class_weights(labels)

    def random_rows() -> Ints:
        return rng.integers(len(inputs), size=count)

    def uniform() -> Floats:
        return rng.random((count, 1), np.float32)

    def normal() -> Floats:
        return rng.standard_normal((count, 1), np.float32)

    distances = squared_distances(inputs, inputs[:n_centres])
    np.fill_diagonal(distances, distances.max())
    n_neighbours = min(max(len(inputs) // 6, 3), 10, len(inputs) - 1)
    neighbours = np.argpartition(distances, n_neighbours, axis=1)[:, :n_neighbours]
    nearest_rms = np.sqrt(distances.min(axis=1, keepdims=True) / inputs.shape[1])
    residuals = inputs - class_means(inputs, labels)[labels]
    base_rows = rng.choice(len(inputs), count, p=weights / weights.sum())
    bases = inputs[base_rows]
    shifts = 0.6 * uniform() ** 2 * (inputs[random_rows()] - bases)
    for _ in range(2):
        shifts += 0.3 * normal() * residuals[random_rows()]
        shifts += 0.4 * normal() * (inputs[neighbours[base_rows, rng.integers(n_neighbours, size=count)]] - bases)
    noise = 1.3 * nearest_rms[base_rows] * rng.standard_normal(bases.shape, np.float32)
    samples: Floats = bases + np.sqrt(uniform()) * shifts + np.sqrt(uniform()) * noise
    return samples
