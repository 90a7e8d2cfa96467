"""The ways in which a board can differ from the one that made the training data, and the steps of a search."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations, pairwise, permutations, product
from typing import NamedTuple

import numpy as np

from bitfleet._edge.arrays import Floats, Ints
from bitfleet._edge.evaluation.moments import Moments

_AXES = 3
_MAX_FREE_CHANNELS = 12  # in a larger sensor, only neighbours are swapped


class Wirings(NamedTuple):
    """Corrections to a recording, one in each row. The first three arrays have a column for each model channel.

    The model's channel is the recording's channel `sources` times `gains`, which are negative for an inverted axis. If
    `levels` is not NaN, an offset is then added that makes it the channel's mean over the whole recording.
    """

    sources: Ints
    gains: Floats
    levels: Floats
    octaves: Ints
    """The recording's rate is the model's times 2 to this power."""

    @classmethod
    def none(cls, n_channels: int) -> "Wirings":
        """The one wiring that corrects nothing."""
        ones = np.ones((1, n_channels))
        return cls(np.arange(n_channels)[None], ones, ones * np.nan, np.zeros(1, np.int64))

    @classmethod
    def joined(cls, parts: Sequence["Wirings"]) -> "Wirings":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: Ints | Sequence[int]) -> "Wirings":
        return Wirings(self.sources[rows], self.gains[rows], self.levels[rows], self.octaves[rows])

    def equals(self, other: "Wirings") -> bool:
        return all(np.array_equal(*fields, equal_nan=True) for fields in zip(self, other, strict=True))

    @property
    def maps(self) -> Ints:
        """The axis maps, which list the recording's channels, counted from 1 and negative if inverted."""
        return np.where(self.gains < 0, -1, 1) * (self.sources + 1)

    def offsets(self, moments: Moments) -> Floats:
        return np.asarray(np.nan_to_num(self.levels - self.gains * moments.means.mean(axis=0)[self.sources]))

    def apply(self, moments: Moments, units: Floats) -> Moments:
        """The moments of the corrected recording, in these units. Their first axes are the windows and the wirings."""
        sources, gains, signs = self.sources, self.gains / units, np.sign(self.gains)
        n_slopes, n_paired = moments.slopes.shape[-1], moments.pairs.shape[-1]
        lags = np.clip(np.arange(n_slopes) + self.octaves[:, None, None], 0, n_slopes - 1)
        pair_signs = signs[:, :, None] * signs[:, None, :n_paired]
        return Moments(
            moments.means[:, sources] * gains + self.offsets(moments) / units,
            moments.log_stds[:, sources] + np.log(np.abs(gains)),
            moments.skews[:, sources] * signs,
            moments.slopes[:, sources[:, :, None], lags],
            moments.pairs[:, sources[:, :, None], sources[:, None, :n_paired]] * pair_signs,
        )

    # Each of the following methods gives variations of a single wiring.

    def with_axes(self, maps: Ints) -> "Wirings":
        order, signs = np.abs(maps) - 1, np.sign(maps)
        sources, gains, levels = (field[0, order] for field in self[:3])
        # An offset moves with its channel. Where both have one, the model's channel keeps the mean that suits it.
        levels = np.where(np.isnan(levels + self.levels), levels * signs, self.levels)
        return Wirings(sources, gains * signs, levels, self.octaves.repeat(len(maps)))

    def without_axes(self) -> "Wirings":
        order = np.argsort(self.sources[0])
        return self.with_axes(((order + 1) * np.sign(self.gains[0, order]).astype(np.int64))[None])

    def with_gains(self, channels: Ints, gains: Floats) -> "Wirings":
        varied = self.take([0] * len(gains))
        varied.gains[:, channels] = np.sign(self.gains[:, channels]) * gains[:, None]
        return varied

    def with_levels(self, channels: Ints, levels: Floats) -> "Wirings":
        varied = self.take([0] * len(levels))
        varied.levels[:, channels] = levels
        return varied

    def with_octaves(self, octaves: Ints) -> "Wirings":
        return self.take([0] * len(octaves))._replace(octaves=octaves)


@cache
def axis_maps(groups: tuple[tuple[int, ...], ...]) -> Ints:
    """The maps within sensors that are worth trying: those of one sensor's axes, and those of the whole board."""
    identity = np.arange(1, sum(map(len, groups)) + 1)

    def mapped(changes: Sequence[tuple[tuple[int, ...], Ints]]) -> Ints:
        result = identity.copy()
        for group, within in changes:
            result[list(group)] = np.sign(within) * (np.array(group) + 1)[np.abs(within) - 1]
        return result

    maps = [mapped([(group, within)]) for group in groups for within in _maps_within(len(group))]
    triples = [group for group in groups if len(group) == _AXES]
    for within in _maps_within(_AXES) if len(triples) > 1 else ():
        maps.append(mapped([(group, within) for group in triples]))
        # In a mirror, as on the other wrist, a gyroscope's axes change sign once more than an accelerometer's.
        maps += [mapped([(group, -within if group == odd else within) for group in triples]) for odd in triples[:3]]
    return np.unique(maps, axis=0)


def _maps_within(size: int) -> Iterator[Ints]:
    """Every map of up to three axes. For an array of electrodes or the like, single mistakes and turns of the ring."""
    identity = np.arange(1, size + 1)
    if size <= _AXES:
        yield from (np.multiply(*each) for each in product(permutations(identity), product((1, -1), repeat=size)))
        return
    yield from (np.where(identity == channel, -identity, identity) for channel in identity)
    yield from (np.roll(identity[::direction], turn) for direction in (1, -1) for turn in range(size))
    for first, second in combinations(identity, 2) if size <= _MAX_FREE_CHANNELS else pairwise(identity):
        yield np.where(identity == first, second, np.where(identity == second, first, identity))


def sensor_exchanges(groups: Sequence[Ints]) -> Ints:
    """The identity, and the maps that exchange two of the first few sensors, if they have as many channels."""
    maps = [np.arange(1, sum(map(len, groups)) + 1)]
    for first, second in combinations(groups[:4], 2):
        if len(first) == len(second):
            maps.append(maps[0].copy())
            maps[-1][np.r_[first, second]] = np.r_[second, first] + 1
    return np.array(maps)
