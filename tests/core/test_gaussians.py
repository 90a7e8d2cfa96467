"""The kernel for the distance from the nearest Gaussian, against the same sums in NumPy."""

import numpy as np
import pytest

from bitfleet._edge.inference.gaussians import Gaussians, _in_lanes


@pytest.mark.parametrize(("n_groups", "n_values", "n_signs"), [(1, 1, 0), (16, 14, 16), (39, 5, 11)])
def test_distances_are_those_of_the_nearest_group(n_groups, n_values, n_signs):
    rng = np.random.default_rng(0)
    means, costs = rng.uniform(0, 7, (n_groups, n_values)), rng.uniform(0, 2, (n_groups, n_signs + 1))
    factors = np.tril(rng.normal(size=(n_groups, n_values, n_values)))
    gaussians = Gaussians(*map(_in_lanes, (means, factors[:, *np.tril_indices(n_values)], costs)))
    for count in 0, 1, 4, 103:
        codes = rng.integers(256, size=(count, 2), dtype=np.uint8)
        values = rng.integers(8, size=(count, n_values), dtype=np.uint8)
        signs = np.unpackbits(codes, axis=1, bitorder="little")[:, :n_signs]
        whitened = np.einsum("gij,ngj->ngi", factors, values[:, None] - means)
        squares = (whitened**2).sum(axis=2) + signs @ costs[:, :-1].T + costs[:, -1]
        np.testing.assert_allclose(gaussians.distances(codes, values), np.sqrt(squares.min(axis=1) / n_values), 1e-5)
