"""Finds the most informative policy that meets a fleet's needs, or the nearest ones if none does.

Every policy on a grid is estimated, and the best is run in virtual time. If that run misses a need, the estimates of
like policies are corrected by the error that it showed, and the choice is made again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, count

import numpy as np

from bitfleet._edge.arrays import Flags, Floats
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.inference.model import Model
from bitfleet._firmware_sim.estimate import Estimator
from bitfleet._firmware_sim.fleet import FleetSpec
from bitfleet._firmware_sim.links import DAY_S
from bitfleet._firmware_sim.needs import Figures, Need
from bitfleet._firmware_sim.policy import Policy, SendSchedule
from bitfleet._firmware_sim.update_cost import UpdateCost
from bitfleet._firmware_sim.virtual import FleetMetrics, FleetRun

_PER_FRAME = (*range(1, 9), 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 56, 64, 80, 96, 128, 160, 192, 255)
_HEARTBEATS_S = (600, 3600, 21_600)
_PERIODS_S = sorted({float(f"{period_s:.2g}") for period_s in np.geomspace(0.001, DAY_S, 380)})  # about 5% apart
_DETAIL = {"label": 0, "bits": 1, "compact": 1, "features": 2, "raw": 3}
_TIE = 0.02
"""Figures within this share of the best count as equal."""
_RUN_FRAMES, _MIN_RUN_PERIODS, _MAX_RUN_HOURS = 300_000, 4, 8760
_MAX_CORRECTION = 1.25


@dataclass(frozen=True)
class Choice:
    """A policy, and what a run in virtual time gave for it."""

    fleet: FleetSpec
    """The fleet with that policy, and the length of the run."""
    figures: Figures
    update: UpdateCost | None
    notes: tuple[str, ...]
    missed: tuple[Need, ...]


def find_policies(
    model: Model, dataset: Dataset, fleet: FleetSpec, needs: Sequence[Need], fixed: Sequence[str] = ()
) -> list[Choice]:
    """The one choice that meets the needs. If there is none, the nearest for each smallest set of needs that binds.

    `fixed` names the options whose values in the fleet's policy are kept. The nearest choice comes first.
    """
    search = _Search(model, dataset, fleet, needs, fixed)
    for size in range(len(needs) + 1):
        found = (search.best(relaxed) for relaxed in combinations(range(len(needs)), size))
        if choices := sorted(filter(None, found), key=lambda each: max(need.shortfall(each.figures) for need in needs)):
            return choices if choices[0].missed else choices[:1]
    raise AssertionError("with every need relaxed, any policy will do")


class _Search:
    def __init__(
        self, model: Model, dataset: Dataset, fleet: FleetSpec, needs: Sequence[Need], fixed: Sequence[str]
    ) -> None:
        self._model, self._dataset, self._fleet, self._needs = model, dataset, fleet, needs
        estimator = Estimator(model, dataset, fleet)
        if estimator.accuracy is None and any(need.figure == "accuracy" for need in needs):
            raise BitfleetError("--accuracy needs data with labels, and a model of more than one class")
        self._candidates = [
            (policy, period_s, figures)
            for policy, periods_s in _grid(model, fleet, fixed)
            for period_s, figures in estimator.sweep(policy, periods_s)
        ]
        if not self._candidates:
            fleet.check(model)
            raise BitfleetError("at no period up to a day can the link carry such frames from so many devices")
        policies, _, estimates = zip(*self._candidates, strict=True)
        self._shortfalls: Floats = np.array([[need.shortfall(figures) for need in needs] for figures in estimates])
        self._windows = np.array([figures.windows_per_day for figures in estimates])
        self._tiers = np.array([2 * (policy.send != "label") + (not policy.heartbeat_s) for policy in policies])
        self._families = np.array([f"{policy.send} {bool(policy.heartbeat_s)}" for policy in policies])
        self._runs: dict[int, Choice] = {}

    def best(self, relaxed: Sequence[int]) -> Choice | None:
        """Of the policies that meet the needs with other indices, one that comes nearest to the `relaxed` ones."""
        kept = [index for index in range(len(self._needs)) if index not in relaxed]
        for attempt in count():
            eligible: Flags = np.asarray((self._shortfalls[:, kept] <= 1).all(axis=1))
            if not eligible.any():
                break
            if relaxed:
                worst = self._shortfalls[:, relaxed].max(axis=1)
                eligible &= worst <= max(1, worst[eligible].min() * (1 + _TIE / 4))
            row = self._most_informative(eligible)
            if row not in self._runs:
                self._runs[row] = self._run(row)
                self._correct(row, margin=1 + 0.001 * 2**attempt)
            if (self._shortfalls[row, kept] <= 1).all():
                return self._runs[row]
        return None

    def _most_informative(self, eligible: Flags) -> int:
        """Codes beat labels, and every window beats only the changes. Then the number of windows received decides."""

        def tie_break(row: int) -> tuple[float, ...]:
            policy, _, figures = self._candidates[row]
            return _DETAIL[str(policy.send)], -policy.per_frame, figures.windows_per_day, figures.battery_days

        eligible = eligible & (self._tiers == self._tiers[eligible].max())
        eligible &= self._windows >= (1 - _TIE) * self._windows[eligible].max()
        return max(np.flatnonzero(eligible).tolist(), key=tie_break)

    def _run(self, row: int) -> Choice:
        """Run long enough that chance hardly moves the share of frames delivered."""
        policy, period_s, estimate = self._candidates[row]
        periods = max(_RUN_FRAMES / self._fleet.devices, _MIN_RUN_PERIODS)
        hours = min(periods * estimate.period_s / 3600, 24 * estimate.battery_days / 2, _MAX_RUN_HOURS)
        fleet = replace(self._fleet, policy=replace(policy, period_s=period_s), hours=float(f"{hours:.1g}"))
        run = FleetRun(self._model, self._dataset, fleet)
        by_link = [_figures(run.links[link.name], link.collides) for link, _ in fleet.groups()]
        figures = Figures.worst(by_link)._replace(accuracy=run.metrics.accuracy)
        missed = tuple(need for need in self._needs if need.shortfall(figures) > 1)
        return Choice(fleet, figures, run.update_cost(), run.notes(), missed)

    def _correct(self, row: int, margin: float) -> None:
        """Replace a row's estimates with its run's figures, and apply any error that missed a need to like rows."""
        actual = np.array([need.shortfall(self._runs[row].figures) for need in self._needs])
        surprises = np.flatnonzero((actual > 1) & (self._shortfalls[row] <= 1))
        alike = self._families == self._families[row]
        alike[list(self._runs)] = False
        errors = np.minimum(actual[surprises] / self._shortfalls[row, surprises], _MAX_CORRECTION)
        self._shortfalls[np.ix_(alike, surprises)] *= errors * margin
        self._shortfalls[row] = actual


def _grid(model: Model, fleet: FleetSpec, fixed: Sequence[str]) -> Iterator[tuple[Policy, list[float | None]]]:
    """Each policy to try, with its periods. A period of None measures every window."""
    given, link = fleet.policy, min((link for link, _ in fleet.groups()), key=lambda link: link.payload_bytes)
    longest = SendSchedule(model, Policy(given.send, _PER_FRAME[-1], DAY_S), link)
    for send in [longest.send] if "send" in fixed else longest.kinds:
        counts = [given.per_frame] if "per_frame" in fixed else sorted({*_PER_FRAME, longest.max_windows(send)} - {0})
        for heartbeat_s in [given.heartbeat_s] if "heartbeat" in fixed else (0, *_HEARTBEATS_S):
            for per_frame in counts:
                if per_frame == 1 or not heartbeat_s:
                    shortest_s, longest_s = per_frame * longest.hop_s, heartbeat_s / 2 or DAY_S
                    periods_s = [period_s for period_s in _PERIODS_S if shortest_s < period_s <= longest_s]
                    yield Policy(send, per_frame, None, heartbeat_s), [None, *periods_s]


def _figures(metrics: FleetMetrics, is_lorawan: bool) -> Figures:
    delivery = metrics.delivery or 0.0
    return Figures(
        battery_days=metrics.battery_days,
        airtime_s_per_day=metrics.airtime_s_per_day * is_lorawan,
        delivery=delivery,
        detection_delay_s=metrics.detection_delay_s or np.inf,
        accuracy=metrics.accuracy,
        windows_per_day=DAY_S / metrics.spacing_s * delivery * (1 - metrics.dropped_share),
        period_s=metrics.period_s,
    )
