"""The distance of codes with quantised projections from groups of exemplars.

A group's values are modelled as Gaussian, and its sign bits as independent coins. The squared distance from the group
is the Mahalanobis distance of the values, plus a part of the negative log-likelihood of the signs.
"""

from typing import NamedTuple

import numpy as np

from bitfleet._edge.arrays import Codes, Flags, Floats, Ints
from bitfleet._edge.kernels.jit import kernel

_ROUNDING_VARIANCE = 0.1  # a value that never varies among the exemplars may still lie beside an edge
_POOLED_EXEMPLARS = 20  # a group's covariance is shrunk towards that of all groups, as if by this many exemplars
_MIN_POOLED_SHARE = 0.6  # and for a class from training by at least this much, since new wearers vary in other ways
_SIGNS_WEIGHT = 0.8
_FLIP_PROBABILITY = 0.02
_BLOCK = 64


class Gaussians(NamedTuple):
    """Each array has a row for each group."""

    means: Floats
    factors: Floats
    """Lower triangular matrices that whiten the values."""
    sign_costs: Floats
    """What each sign adds if it is 1, and then what all add if they are 0."""

    @classmethod
    def fit(cls, values: Codes, signs: Codes, groups: Ints, is_taught: Flags, radii: Floats) -> "Gaussians":
        """`groups` numbers each exemplar's group from 0. A distance from a group is divided by its radius."""
        members = [np.flatnonzero(groups == group) for group in range(len(is_taught))]
        means = np.array([values[rows].mean(axis=0) for rows in members])
        residuals, counts = values - means[groups], np.bincount(groups)
        scatters = np.array([residuals[rows].T @ residuals[rows] for rows in members])
        shares = np.maximum(_POOLED_EXEMPLARS / (_POOLED_EXEMPLARS + counts), _MIN_POOLED_SHARE * ~is_taught)
        own, pooled = scatters / counts[:, None, None], scatters.sum(axis=0) / len(groups)
        covariances = own + shares[:, None, None] * (pooled - own) + _ROUNDING_VARIANCE * np.eye(len(pooled))
        factors = np.linalg.inv(np.linalg.cholesky(covariances))
        ones = _FLIP_PROBABILITY + (1 - 2 * _FLIP_PROBABILITY) * np.array(
            [signs[rows].mean(axis=0) for rows in members]
        )
        costs = -_SIGNS_WEIGHT * np.c_[np.log(ones / (1 - ones)), np.log(1 - ones).sum(axis=1)]
        factors, costs = factors / radii[:, None, None], costs / radii[:, None] ** 2
        return cls(*(np.ascontiguousarray(part, np.float32) for part in (means, factors, costs)))

    def distances(self, codes: Codes, values: Codes) -> Floats:
        """Each code's distance from the nearest group. A typical member of a group is at about 1."""
        return _distances(codes, values, *self)


@kernel
def _distances(codes: Codes, values: Codes, means: Floats, factors: Floats, sign_costs: Floats) -> Floats:
    """The innermost loops run over a block of codes, so that they are vectorised however few the groups are."""
    n_values, n_signs, distances = values.shape[1], sign_costs.shape[1] - 1, np.empty(len(codes))
    signs, centred = np.empty((n_signs, _BLOCK), np.float32), np.empty((n_values, _BLOCK), np.float32)
    whitened, sums, nearest = np.empty(_BLOCK, np.float32), np.empty(_BLOCK, np.float32), np.empty(_BLOCK, np.float32)
    for first in range(0, len(codes), _BLOCK):
        lanes = min(_BLOCK, len(codes) - first)
        for lane in range(lanes):
            nearest[lane] = np.inf
            for i in range(n_signs):
                signs[i, lane] = codes[first + lane, i >> 3] >> (i & 7) & 1
        for group in range(len(means)):
            for lane in range(lanes):
                sums[lane] = sign_costs[group, n_signs]
            for i in range(n_signs):
                cost = sign_costs[group, i]
                for lane in range(lanes):
                    sums[lane] += cost * signs[i, lane]
            for i in range(n_values):
                for lane in range(lanes):
                    centred[i, lane], whitened[lane] = np.float32(values[first + lane, i]) - means[group, i], 0
                for j in range(i + 1):
                    factor = factors[group, i, j]
                    for lane in range(lanes):
                        whitened[lane] += factor * centred[j, lane]
                for lane in range(lanes):
                    sums[lane] += whitened[lane] * whitened[lane]
            for lane in range(lanes):
                nearest[lane] = min(nearest[lane], sums[lane])
        for lane in range(lanes):
            distances[first + lane] = np.sqrt(max(nearest[lane], 0) / n_values)
    return distances
