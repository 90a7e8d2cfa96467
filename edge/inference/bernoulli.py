"""The bits of a group of codes, modelled as independent coins."""

import numpy as np

from bitfleet._edge.arrays import Codes, Floats, Ints

_PSEUDOCOUNT = 0.5  # additive smoothing of each bit's counts, since a few exemplars show little of a class
_FLIP_PROBABILITY = 0.003  # even the most stable bit is assumed to flip this often


def frequencies(bits: Codes, groups: Ints) -> Floats:
    """How often each bit is 0 and how often 1 in each group, shaped (bits, 2, groups). The bits are unpacked."""
    members = (bits[groups == group] for group in np.unique(groups))
    ones = np.array([(each.sum(axis=0) + _PSEUDOCOUNT) / (len(each) + 2 * _PSEUDOCOUNT) for each in members]).T
    return np.stack([1 - ones, ones], axis=1)


def negative_log_likelihoods(bit_frequencies: Floats) -> Floats:
    nll: Floats = -np.log(_FLIP_PROBABILITY + (1 - 2 * _FLIP_PROBABILITY) * bit_frequencies)
    return nll
