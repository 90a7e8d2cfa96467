"""Searching for the correction that makes a recording most like the training data.

A wiring's evidence is the mean log likelihood of the corrected windows. It is not their sum, because all of a wearer's
windows share that wearer's habits. Each correction has a small cost, so that the simplest explanation wins.
"""

from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from bitfleet._edge.arrays import Floats, Ints
from bitfleet._edge.evaluation.moments import TINY, Moments
from bitfleet._edge.evaluation.profile import Profile
from bitfleet._edge.evaluation.wiring import Wirings, axis_maps, sensor_exchanges

Aspect: TypeAlias = Literal["axes", "scale", "offset", "rate"]
ASPECTS: tuple[Aspect, ...] = "axes", "scale", "offset", "rate"

_AXES_COST, _SCALE_COST, _OFFSET_COST, _RATE_COST = 2, 3, 5, 3
_FURTHER_AXES_COST, _FURTHER_OFFSET_COST = 4, 2
_MAX_STEPS = 10
_BATCH_VALUES = 1 << 18
_MIN_FACTOR = 1.2  # sound sensors differ by less than this
_OCTAVES = np.arange(-2, 3)
_FINE_FACTORS = 2 ** (np.array([-16, -8, -4, -2, -1, 1, 2, 4, 8, 16]) / 32)


class WiringSearch:
    """Its methods that take `wiring` take a single one."""

    def __init__(self, profile: Profile, moments: Moments) -> None:
        self.profile, self.moments, self.none = profile, moments, Wirings.none(len(profile.units))

    def best(self, without: Aspect | None = None) -> Wirings:
        """Climb from the recording as it is, and from each exchange of two sensors."""
        starts = self.none if without == "axes" else self.none.with_axes(sensor_exchanges(self.profile.groups))
        peaks = Wirings.joined([self._climb(starts.take([row]), without) for row in range(len(starts.sources))])
        return peaks.take([int(np.argmax(self.scores(peaks)))])

    def _climb(self, wiring: Wirings, without: Aspect | None) -> Wirings:
        for _ in range(_MAX_STEPS):
            moves = [wiring, *(self.moves(wiring, aspect) for aspect in ASPECTS if aspect != without)]
            if without not in ("scale", "offset"):
                moves += [self._recentred(wiring, sensor) for sensor in range(len(self.profile.groups))]
            candidates = Wirings.joined(moves)
            scores = self.scores(candidates)
            if scores.max() < scores[0] + 0.001:
                break
            wiring = candidates.take([int(scores.argmax())])
        return wiring

    def moves(self, wiring: Wirings, aspect: Aspect) -> Wirings:
        """The wirings that differ from this one by one step in an aspect."""
        groups = self.profile.groups
        if aspect == "axes":
            return wiring.with_axes(axis_maps(tuple(tuple(group.tolist()) for group in groups)))
        if aspect == "scale":
            return Wirings.joined([self._rescaled(wiring, group) for group in groups])
        if aspect == "offset":
            levels = np.pad(self._usual_levels, [(1, 0), (0, 0)], constant_values=np.nan)
            return Wirings.joined([wiring.with_levels(at, levels[:, at]) for at in self.none.sources.T])
        return wiring.with_octaves(_OCTAVES)

    def _rescaled(self, wiring: Wirings, group: Ints) -> Wirings:
        """No gain, coarse steps around that which gives the training data's RMS, and fine ones around the present."""
        sources, moments = wiring.sources[0, group], self.moments
        squares = np.exp(2 * moments.log_stds[:, sources]) + moments.means[:, sources] ** 2
        usual = self.profile.units[group[0]] / np.sqrt(np.median(squares.sum(axis=1)) + TINY)
        gains = np.r_[usual * 2 ** np.arange(-5, 2.5, 0.5), abs(wiring.gains[0, group[0]]) * _FINE_FACTORS]
        return wiring.with_gains(group, np.r_[1, gains[np.abs(np.log(gains)) > np.log(_MIN_FACTOR)]])

    @cached_property
    def _usual_levels(self) -> Floats:
        """Some of the means that each channel had in training, with the median first."""
        quantiles = np.quantile(self.profile.prototypes.means, [0.5, 0.1, 0.3, 0.7, 0.9], axis=0)
        return np.asarray(quantiles * self.profile.units)

    def _recentred(self, wiring: Wirings, sensor: int) -> Wirings:
        """An offset on all of a sensor's channels together with a gain, as an unsigned converter needs."""
        profile, group = self.profile, self.profile.groups[sensor]
        variance = np.exp(2 * self.moments.log_stds[:, wiring.sources[0, group]]).sum(axis=1).mean()
        usual = profile.units[group[0]] * np.sqrt((profile.usual_variances[sensor] + TINY) / (variance + TINY))
        centred = wiring.with_levels(group, self._usual_levels[:1, group])
        return centred.with_gains(group, np.r_[1, usual * 2.0 ** np.arange(-2, 2)])

    def scores(self, wirings: Wirings) -> Floats:
        return np.asarray(self.evidence(wirings) - self.costs(wirings))

    def evidence(self, wirings: Wirings) -> Floats:
        return np.asarray(self.likelihoods(wirings).mean(axis=0))

    def likelihoods(self, wirings: Wirings, extra_distances: Floats | float = 0) -> Floats:
        """The log likelihood of each window under each wiring, by the prototype that suits it best."""
        count = len(wirings.sources)
        n_batches = min(count, 1 + count * sum(map(np.size, self.moments)) // _BATCH_VALUES)
        batches = (self.distances(wirings.take(rows)) for rows in np.array_split(np.arange(count), n_batches))
        return np.hstack([self.profile.log_likelihoods(batch + extra_distances).max(axis=-1) for batch in batches])

    def distances(self, wirings: Wirings) -> Floats:
        """Shaped (windows, wirings, prototypes)."""
        return self.profile.distances(self.profile.describe(wirings.apply(self.moments, self.profile.units)))

    def costs(self, wirings: Wirings) -> Floats:
        mistakes, offsets = self._axis_mistakes(wirings.maps), np.sum(~np.isnan(wirings.levels), axis=1)
        return np.asarray(
            (mistakes > 0) * (_AXES_COST + _FURTHER_AXES_COST * (mistakes - 1))
            + (offsets > 0) * (_OFFSET_COST + _FURTHER_OFFSET_COST * (offsets - 1))
            + _SCALE_COST * np.count_nonzero((np.abs(wirings.gains) != 1) @ self.profile.membership, axis=1)
            + _RATE_COST * (wirings.octaves != 0)
        )

    def _axis_mistakes(self, maps: Ints) -> Floats:
        """How many separate mistakes each map amounts to. Turning a whole board is one, however many sensors it has."""
        total, earlier = np.zeros(len(maps)), list[Ints]()
        for group in self.profile.groups:
            sources, signs = np.abs(maps[:, group]) - 1, np.sign(maps[:, group])
            order = sources.argsort(axis=1).argsort(axis=1)
            moved, inverted = np.sum(order != np.arange(len(group)), axis=1), np.sum(signs < 0, axis=1)
            mistakes = (
                (moved + inverted > 0) + inverted / 100 if len(group) <= 3 else inverted + np.minimum(moved / 2, 2)
            )
            within = (order + 1) * signs
            repeated = np.any([(within == each).all(axis=1) for each in earlier if each.shape == within.shape], axis=0)
            total += mistakes * ~repeated + ~np.isin(sources[:, 0], group) / 2
            earlier.append(within)
        return total
