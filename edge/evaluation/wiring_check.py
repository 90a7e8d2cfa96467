"""Deciding which of the corrections that suit a recording are proven, and what it leaves open.

A sound board on a new wearer often fits a little better with some correction. How much better depends on the data, so
it is measured on the training data's own prototypes, each held against those of the other classes. A board is accused
only where its recording gains more than that.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from bitfleet._edge.arrays import Flags, Floats, Ints
from bitfleet._edge.evaluation.moments import measure
from bitfleet._edge.evaluation.profile import Profile
from bitfleet._edge.evaluation.wiring import Wirings
from bitfleet._edge.evaluation.wiring_search import ASPECTS, Aspect, WiringSearch

Verdict: TypeAlias = Literal["ok", "fault", "cannot tell"]
Obstacle: TypeAlias = Literal["short", "still", "noise", "unfamiliar"]

MIN_WINDOWS = 4
ENOUGH_WINDOWS, _MAX_WINDOWS = 8, 32
_QUIET = 0.15  # a window is still if it moves less than this share of the usual RMS
_MAX_MISFIT = 2.0
_MAX_NOISE_SHAPE = 0.08  # the mean slopes and correlations of a sensor's own noise are smaller than this
_MIN_THRESHOLD = 4.0
_MARGIN = 3.0  # an alternative is ruled out if its evidence is less by this much
_MAX_OPEN_FACTOR = 5.0  # a scale that could be wrong by more than this is undecided
_FACTORS = 2 ** (np.sinh(np.linspace(-4, 4, 65)) / 6.8)  # from 1/16 to 16, in steps that are finest near 1
_SHIFTS = np.log2(_FACTORS)  # in units of the sensor's RMS


class Estimate(NamedTuple):
    verdict: Verdict
    value: float
    low: float
    high: float


class Axes(NamedTuple):
    verdict: Verdict
    maps: Ints
    """The maps that the recording leaves open, with the best first. There is one if the verdict is settled."""
    symmetries: Ints
    """Further maps that no recording could tell from the first, because the training data is symmetric."""
    telling: list[str]
    """The classes whose recordings would best decide between `maps`."""


@dataclass(frozen=True)
class WiringReport:
    """A model's channel is the recording's channel that `axes.maps[0]` names, times a scale, plus an offset."""

    axes: Axes
    scales: list[Estimate]
    """One for each sensor."""
    offsets: list[Estimate]
    """One for each channel."""
    rate: Estimate
    """The recording's rate divided by the model's."""
    evidence: float
    """How well the corrected recording fits, for comparison with another reading of the same samples."""


def check_wiring(profile: Profile, windows: Floats, overlap: float = 1) -> WiringReport | Obstacle:
    """What the windows show, or why they show nothing. Each sample lies in `overlap` of them."""
    if len(windows) < MIN_WINDOWS * overlap:
        return "short"
    # How a board lies while it is still says nothing about its axes, so a recording's pauses are left out.
    variances = windows.var(axis=1, dtype=np.float64) @ profile.membership
    rows = np.flatnonzero(np.any(variances >= _QUIET**2 * np.quantile(variances, 0.95, axis=0), axis=1))
    if len(rows) < MIN_WINDOWS * overlap:
        return "still"
    sample = rows[np.linspace(0, len(rows) - 1, min(len(rows), _MAX_WINDOWS)).astype(np.int64)]
    judge = _Judge(WiringSearch(profile, measure(windows[sample])), min(len(rows) / overlap / ENOUGH_WINDOWS, 1))
    return judge.obstacle() or WiringReport(
        judge.axes(), judge.scales(), judge.offsets(), judge.rate(), judge.evidence()
    )


class _Judge:
    def __init__(self, search: WiringSearch, length: float) -> None:
        """`length` is 1 for a recording that is long enough, and less for a shorter one."""
        self._search, self._profile, self._length = search, search.profile, length
        prototypes, units = self._profile.prototypes, self._profile.units
        physical = prototypes._replace(means=prototypes.means * units, log_stds=prototypes.log_stds + np.log(units))
        self._training, self._labels = WiringSearch(self._profile, physical), np.array(self._profile.labels)
        self._best = search.best()
        self._chance = {aspect: self._chance_gain(aspect) for aspect in ASPECTS}
        self._doubted: set[tuple[Aspect, int]] = set()
        self._wiring = self._proven()

    @cached_property
    def _weight(self) -> float:
        """Each kind of activity in the recording adds weight, though less than an independent recording would."""
        nearest = self._profile.log_likelihoods(self._search.distances(self._best))[:, 0].argmax(axis=1)
        shares = np.unique(self._labels[nearest], return_counts=True)[1] / len(nearest)
        return float(self._length * np.sum(shares**2) ** -0.7)  # the inverse of Simpson's index counts the classes

    def _chance_gain(self, aspect: Aspect) -> float:
        """The evidence that a correction rarely exceeds for a sound prototype, if its own class is hidden."""
        training, labels = self._training, self._labels
        hidden = labels[:, None] == labels if len(set(labels)) > 1 else np.eye(len(labels)) * (len(labels) > 1)
        moves = Wirings.joined([training.none, training.moves(training.none, aspect)])
        likelihoods = training.likelihoods(moves, 0.3 + 1e9 * hidden[:, None])
        return float(np.quantile(likelihoods.max(axis=1) - likelihoods[:, 0], 0.9))

    def _threshold(self, aspect: Aspect) -> float:
        # A wearer's pace and vigour carry over from one activity to the next, so more activities help less with those.
        weight = self._weight if aspect == "axes" else min(self._weight, np.sqrt(self._weight))
        return float((_MIN_THRESHOLD + self._chance[aspect]) / weight)

    def _proven(self) -> Wirings:
        """The best wiring, less each correction that chance or another kind of fault could explain."""
        search, wiring = self._search, self._best
        if self._are_symmetries(wiring.maps)[0]:
            wiring = wiring.without_axes()
        while undone := self._each_undone(wiring):
            losses = search.scores(wiring) - search.scores(Wirings.joined(list(undone.values())))
            support = dict(zip(undone, losses / [self._threshold(aspect) for aspect, _ in undone], strict=True))
            # A fault that is suspected but not mended could pass for another, which then needs twice the evidence.
            if support[weakest := min(support, key=support.__getitem__)] >= 1 + bool(self._doubted):
                break
            self._doubted |= {weakest} if support[weakest] > 0 else set()
            wiring = undone[weakest]
        for aspect in {aspect for aspect, _ in undone}:
            if search.scores(search.best(without=aspect))[0] > search.scores(self._best)[0] - _MARGIN / 2:
                self._doubted |= {part for part in undone if part[0] == aspect}
        return wiring

    def _each_undone(self, wiring: Wirings) -> dict[tuple[Aspect, int], Wirings]:
        """The wiring without each of its corrections, by the aspect and the sensor."""
        undone: dict[tuple[Aspect, int], Wirings] = {
            ("axes", 0): wiring.without_axes(),
            ("rate", 0): wiring.with_octaves(np.zeros(1, np.int64)),
        }
        for sensor, group in enumerate(self._profile.groups):
            undone["scale", sensor] = wiring.with_gains(group, np.ones(1))
            undone["offset", sensor] = wiring.with_levels(group, np.full((1, 1), np.nan))
        return {part: other for part, other in undone.items() if not other.equals(wiring)}

    def evidence(self) -> float:
        return float(self._search.evidence(self._wiring)[0])

    def obstacle(self) -> Obstacle | None:
        profile, search, wiring = self._profile, self._search, self._wiring
        moments = wiring.apply(search.moments, profile.units)
        if np.all(np.median(profile.variances(moments), axis=0) < _QUIET**2 * profile.usual_variances):
            return "still"
        pairs, slopes = search.moments.pairs.mean(axis=0), search.moments.slopes[..., 1:].mean(axis=0)
        shapes = np.r_[pairs[~np.eye(*pairs.shape, dtype=np.bool_)], slopes.ravel()]
        if np.abs(wiring.gains).max() > 1 and np.sqrt(np.mean(shapes**2)) < _MAX_NOISE_SHAPE:
            return "noise"  # amplified enough, a sensor at rest would pass for a vibration
        return "unfamiliar" if np.median(search.distances(wiring).min(axis=-1)) > _MAX_MISFIT else None

    def _verdict(self, aspect: Aspect, sensor: int, *, corrected: bool, settled: bool = True) -> Verdict:
        confounded = aspect in ("scale", "offset") and {("scale", sensor), ("offset", sensor)} & self._doubted
        if (aspect, sensor) in self._doubted or not (corrected or (settled and not confounded)):
            return "cannot tell"
        return "fault" if corrected else "ok"

    def axes(self) -> Axes:
        search, training, wiring = self._search, self._training, self._wiring
        corrected, margin = not wiring.without_axes().equals(wiring), max(self._threshold("axes") / 2, _MARGIN)
        rivals, maps = search.moves(wiring, "axes"), training.moves(training.none, "axes")
        symmetric = self._are_symmetries(maps.maps)
        evidence, costs = search.evidence(rivals) - search.evidence(wiring), search.costs(rivals) - search.costs(wiring)
        # Once the board is known to be wrong, a map with more mistakes than the best needs more evidence.
        scores = evidence - corrected * costs
        is_other = (rivals.maps != wiring.maps).any(axis=1)
        is_open = is_other & ~symmetric & (scores > -margin)
        order = np.flatnonzero(is_open)[np.argsort(-scores[is_open], kind="stable")]
        return Axes(
            self._verdict("axes", 0, corrected=corrected, settled=not is_open.any()),
            np.vstack([wiring.maps, rivals.maps[order]]),
            rivals.maps[is_other & symmetric & (evidence > -margin)],
            self._telling(maps.take(order[:8])),
        )

    def _are_symmetries(self, maps: Ints) -> Flags:
        return np.asarray((maps[:, None] == self._profile.symmetries).all(axis=2).any(axis=1))

    def _telling(self, maps: Wirings) -> list[str]:
        """For each map, the class that it changes most."""
        likelihoods = self._training.likelihoods(Wirings.joined([self._training.none, maps]), 1.0)
        classes, gaps = np.unique(self._labels), likelihoods[:, :1] - likelihoods[:, 1:]
        by_class = np.array([gaps[self._labels == label].mean(axis=0) for label in classes])
        return list(dict.fromkeys(classes[by_class.argmax(axis=0)].tolist()))

    def _plausible(self, variations: Wirings, aspect: Aspect) -> Flags:
        evidence = self._search.evidence(variations)
        return np.asarray(evidence > evidence.max() - (_MARGIN + self._chance[aspect] / 2) / self._length)

    def scales(self) -> list[Estimate]:
        estimates = []
        for sensor, group in enumerate(self._profile.groups):
            gain = float(abs(self._wiring.gains[0, group[0]]))
            factors = _FACTORS[self._plausible(self._wiring.with_gains(group, gain * _FACTORS), "scale")]
            low, high = min(float(factors[0]), 1), max(float(factors[-1]), 1)
            verdict = self._verdict("scale", sensor, corrected=gain != 1, settled=max(high, 1 / low) < _MAX_OPEN_FACTOR)
            estimates.append(Estimate(verdict, gain, gain * low, gain * high))
        return estimates

    def offsets(self) -> list[Estimate]:
        profile, wiring, moments, estimates = self._profile, self._wiring, self._search.moments, []
        levels = wiring.apply(moments, np.ones(1)).means[:, 0].mean(axis=0)
        for channel, offset in enumerate(wiring.offsets(moments)[0].tolist()):
            shifts = _SHIFTS * profile.units[channel]
            shifted = wiring.with_levels(np.array([channel]), levels[channel] + shifts[:, None])
            shifts = shifts[self._plausible(shifted, "offset")]
            verdict = self._verdict("offset", int(profile.sensors[channel]), corrected=offset != 0)
            estimates.append(Estimate(verdict, offset, offset + min(shifts[0], 0), offset + max(shifts[-1], 0)))
        return estimates

    def rate(self) -> Estimate:
        rivals, octaves = self._search.moves(self._wiring, "rate"), int(self._wiring.octaves[0])
        ratios = 2.0 ** np.r_[octaves, rivals.octaves[self._plausible(rivals, "rate")]]
        return Estimate(self._verdict("rate", 0, corrected=octaves != 0), ratios[0], ratios.min(), ratios.max())
