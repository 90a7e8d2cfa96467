"""The distance of codes with quantised projections from groups of exemplars.

A group's values are modelled as Gaussian, and its sign bits as independent coins. The squared distance from the group
is the Mahalanobis distance of the values, plus the negative log-likelihood of the signs.
"""

from typing import NamedTuple

import numpy as np

from bitfleet._edge.arrays import Codes, Flags, Floats, Ints
from bitfleet._edge.inference import bernoulli
from bitfleet._edge.kernels.jit import inner_kernel, kernel
from bitfleet._edge.kernels.simd import LANES, aligned, load, smallest, store

_ROUNDING_VARIANCE = 0.1  # a value that never varies among the exemplars may still lie beside an edge
_POOLED_EXEMPLARS = 20  # a group's covariance is shrunk towards the pooled one, as if by this many exemplars
_MIN_POOLED_SHARE = 0.6  # and for a class from training by at least this much, since new wearers vary in other ways


class Gaussians(NamedTuple):
    """Each array is shaped (blocks, numbers, LANES), with a lane for each group."""

    means: Floats
    factors: Floats
    """The rows of lower triangular matrices that whiten the values."""
    sign_costs: Floats
    """What each sign adds if it is 1, and then what all add if they are 0."""

    @classmethod
    def fit(cls, values: Codes, signs: Codes, groups: Ints, is_trained: Flags, radii: Floats) -> "Gaussians":
        """`groups` numbers each exemplar's group from 0. A distance from a group is divided by its radius.

        The pooled covariance is that of the classes from training, if there are any. Teaching then leaves their
        distances as they were when the threshold was set.
        """
        members = [np.flatnonzero(groups == group) for group in range(len(radii))]
        means = np.array([values[rows].mean(axis=0) for rows in members])
        residuals, counts = values - means[groups], np.bincount(groups)
        own = np.array([residuals[rows].T @ residuals[rows] / len(rows) for rows in members])
        is_pooled = is_trained | ~is_trained.any()
        pooled = np.average(own, axis=0, weights=counts * is_pooled)
        shares = np.maximum(_POOLED_EXEMPLARS / (_POOLED_EXEMPLARS + counts), _MIN_POOLED_SHARE * is_trained)
        covariances = own + shares[:, None, None] * (pooled - own) + _ROUNDING_VARIANCE * np.eye(len(pooled))
        factors = np.linalg.inv(np.linalg.cholesky(covariances))
        frequencies = bernoulli.frequencies(signs, groups)
        nll = bernoulli.negative_log_likelihoods(frequencies)
        # Shrinkage flatters a tight class and wrongs a loose one, and their radii make up for half of that.
        mean_squares = (factors @ own * factors).sum(axis=(1, 2)) + (frequencies * nll).sum(axis=(0, 1))
        radii = radii * np.where(is_trained, mean_squares / mean_squares[is_pooled].mean(), 1) ** 0.25
        if_zero, if_one = nll.transpose(1, 2, 0)
        costs = np.c_[if_one - if_zero, if_zero.sum(axis=1)]
        factors, costs = factors / radii[:, None, None], costs / radii[:, None] ** 2
        return cls(*map(_in_lanes, (means, factors[:, *np.tril_indices(len(pooled))], costs)))

    def distances(self, codes: Codes, values: Codes) -> Floats:
        """Each code's distance from the nearest group. A typical member of a group is at about 1."""
        return _distances(codes, values, *self)


def _in_lanes(rows: Floats) -> Floats:
    """Transpose blocks of the groups' rows. The last group fills the last block."""
    blocks = np.pad(rows, ((0, -len(rows) % LANES), (0, 0)), "edge").reshape(-1, LANES, rows.shape[1])
    return aligned([blocks.transpose(0, 2, 1).ravel()], np.float32).reshape(len(blocks), -1, LANES)


@kernel
def _distances(codes: Codes, values: Codes, means: Floats, factors: Floats, sign_costs: Floats) -> Floats:
    """Four codes are taken at a time, so that each factor is loaded once for four independent sums."""
    n_values, n_signs, distances = values.shape[1], sign_costs.shape[1] - 1, np.full(len(codes), np.inf)
    centred, sums = np.empty(4 * n_values * LANES, np.float32), np.empty(4 * LANES, np.float32)
    for first in range(0, len(codes), 4):
        for block in range(len(means)):
            for k in range(4):
                row, at = min(first + k, len(codes) - 1), block * (n_signs + 1) * LANES
                cost = load(sign_costs, at + n_signs * LANES)
                for i in range(n_signs):
                    cost = cost + load(sign_costs, at + i * LANES) * (codes[row, i >> 3] >> (i & 7) & 1)
                store(sums, k * LANES, cost)
                for i in range(n_values):
                    store(centred, (4 * i + k) * LANES, load(means, (block * n_values + i) * LANES) - values[row, i])
            _add_squares(factors, block * factors.shape[1] * LANES, centred, sums)
            for k in range(min(4, len(codes) - first)):
                distances[first + k] = min(distances[first + k], smallest(load(sums, k * LANES)))
    roots: Floats = np.sqrt(np.maximum(distances, 0) / n_values)
    return roots


@inner_kernel
def _add_squares(factors: Floats, at: int, centred: Floats, sums: Floats) -> None:
    """Whiten four codes' centred values with the factors that start at this flat index, and add their squares."""
    for end in range(4 * LANES, len(centred) + 1, 4 * LANES):
        a = b = c = d = load(factors, at) * 0
        for j in range(0, end, 4 * LANES):
            factor, at = load(factors, at), at + LANES
            a, b = a + factor * load(centred, j), b + factor * load(centred, j + LANES)
            c, d = c + factor * load(centred, j + 2 * LANES), d + factor * load(centred, j + 3 * LANES)
        for k, whitened in enumerate((a, b, c, d)):
            store(sums, k * LANES, load(sums, k * LANES) + whitened * whitened)
