"""A summary of the training windows, against which a new board's samples are held. docs/boards.md has the method.

It is a mixture of Student's t distributions over descriptors of a window. Training data often comes from one board or a
few people, so no spread is taken to be smaller than what another sound board or wearer would cause.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bitfleet._edge.arrays import Floats, Ints
from bitfleet._edge.evaluation.moments import TINY, Moments

MAX_PROTOTYPES = 32
_DEGREES_OF_FREEDOM = 20
_N_SLOPES = 4


class Descriptors(NamedTuple):
    """What is compared of a window. Only the first three change with a sensor's scale or offset."""

    amplitudes: Floats | float
    """For each sensor, the log RMS, with the mean included."""
    activities: Floats | float
    """For each sensor, the log RMS about the mean."""
    means: Floats | float
    shares: Floats | float
    """Each channel's log RMS about the mean, relative to its sensor's."""
    skews: Floats | float
    slopes: Floats | float
    correlations: Floats | float
    leads: Floats | float


_MIN_SPREADS = Descriptors(0.04, 0.4, 0.1, 0.2, 0.1, 0.08, 0.15, 0.12)


@dataclass(frozen=True, eq=False)
class Profile:
    sensors: Ints
    """The number of each channel's sensor."""
    units: Floats
    """For each channel, the RMS of its sensor in training. The prototypes are in these units."""
    flat: Floats
    """For each channel, the share of the training windows in which it was constant."""
    clipped: Floats
    """For each channel, the largest share of samples that lay at its sensor's rails, in one class on one board."""
    prototypes: Moments
    """The mean moments of each cluster of training windows."""
    spreads: Floats
    """The standard deviations of each cluster's descriptors."""
    labels: tuple[str, ...]
    """The most frequent class in each cluster."""
    symmetries: Ints
    """The axis maps that leave the training data much as it was, such as a mirror if both wrists were recorded."""
    whole_numbers: bool = False
    """Whether every sample was a whole number, as a sensor's own counts are."""

    @cached_property
    def membership(self) -> Floats:
        """A matrix of channels by sensors, which sums over each sensor's channels."""
        return np.asarray(self.sensors[:, None] == np.unique(self.sensors), np.float64)

    @cached_property
    def groups(self) -> list[Ints]:
        """The channels of each sensor."""
        return [np.flatnonzero(column) for column in self.membership.T]

    @cached_property
    def usual_variances(self) -> Floats:
        return np.asarray(self.variances(self.prototypes).mean(axis=0))

    def variances(self, moments: Moments) -> Floats:
        """Each sensor's variance in each window."""
        return np.asarray(np.exp(2 * moments.log_stds) @ self.membership)

    @property
    def n_descriptors(self) -> int:
        return int(self.describe(self.prototypes).shape[1])

    def describe(self, moments: Moments) -> Floats:
        """The descriptors of moments that are in `units`. Any axes may come before that of the channels."""
        return np.concatenate(self._descriptors(moments), axis=-1)

    def _descriptors(self, moments: Moments) -> Descriptors:
        membership, variances = self.membership, self.variances(moments) + TINY
        shares = np.exp(2 * moments.log_stds) / (variances @ membership.T)
        # The first slope is left out, since a sensor's own filter sets it, and a slower board does not show it.
        slopes = np.swapaxes(moments.slopes[..., 1 : 1 + _N_SLOPES], -1, -2) * shares[..., None, :] @ membership
        first, second = np.triu_indices(moments.pairs.shape[-1], 1)
        above, below = moments.pairs[..., first, second], moments.pairs[..., second, first]
        return Descriptors(
            np.log(variances + moments.means**2 @ membership + 1e-6) / 2,
            np.log(variances + 1e-8) / 2,
            moments.means,
            np.log(shares + 1e-3) / 2,
            moments.skews,
            slopes.reshape(*shares.shape[:-1], -1),
            (above + below) / 2,
            (above - below) / 2,
        )

    @cached_property
    def _components(self) -> tuple[Floats, Floats]:
        """The centres and the precisions of the mixture."""
        parts = self._descriptors(self.prototypes)
        # Gravity is the same for every wearer and machine, while the strength of a movement is not.
        moving = np.exp(np.subtract(parts.activities, parts.amplitudes))
        floors = _MIN_SPREADS._replace(amplitudes=np.hypot(_MIN_SPREADS.amplitudes, _MIN_SPREADS.activities * moving))
        floor = np.hstack([np.broadcast_to(least, np.shape(part)) for least, part in zip(floors, parts, strict=True)])
        return np.hstack(parts), 1 / (self.spreads**2 + floor**2)

    def distances(self, descriptors: Floats) -> Floats:
        """The mean squared distance to each prototype, in standard deviations. It is under 1 for a typical window."""
        centres, precisions = self._components
        rows = descriptors.reshape(-1, centres.shape[1])
        squares = rows**2 @ precisions.T - rows @ (2 * centres * precisions).T + np.sum(centres**2 * precisions, axis=1)
        return np.asarray(squares.reshape(*descriptors.shape[:-1], -1) / centres.shape[1])

    def log_likelihoods(self, distances: Floats) -> Floats:
        """Each window's log likelihood under each prototype, up to a constant."""
        precisions = self._components[1]
        size, freedom = precisions.shape[1], _DEGREES_OF_FREEDOM
        return np.asarray(
            np.log(precisions).sum(axis=1) / 2 - (freedom + size) / 2 * np.log1p(distances * size / freedom)
        )
