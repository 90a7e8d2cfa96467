"""Run a fleet in virtual time, once for each kind of frame, and report its delivery, accuracy and battery life."""

from bisect import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from bitfleet._edge.arrays import Ints
from bitfleet._edge.board.transfer import build_transfer
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.inference.model import Model
from bitfleet._firmware_sim.defaults import FAIR_USE_S
from bitfleet._firmware_sim.firmware import board_of, settings_of
from bitfleet._firmware_sim.fleet import FleetSpec
from bitfleet._firmware_sim.links import DAY_S
from bitfleet._firmware_sim.medium import COLLIDED, CROWDED_OUT, DELIVERED, LOST
from bitfleet._firmware_sim.policy import FRAME_KINDS, SendSchedule, fitted_schedule
from bitfleet._firmware_sim.trace import Trace, record_trace
from bitfleet._firmware_sim.update_cost import UpdateCost, update_cost

CAPACITY_DELIVERY = 0.95
"""The delivery ratio at which a gateway's capacity is stated."""
MAX_FRAMES = 2_000_000_000

_AGEING_YEARS = 10


@dataclass(frozen=True)
class FleetMetrics:
    """The figures of a group of devices. A figure is None if there are no frames, or no labels, to compute it from."""

    devices: int
    sent: int
    delivered: int
    collided: int
    lost: int
    crowded_out: int
    delivery: float | None
    """The share of the frames sent that were delivered."""
    accuracy: float | None
    """The accuracy on the windows received. With a heartbeat, that of the last label received on all windows."""
    frame_bytes: float
    windows_per_frame: float
    period_s: float
    spacing_s: float
    """The time between measured windows."""
    dropped_share: float
    """The share of the measured windows that devices dropped: at a reboot, from a full buffer, or for want of room
    in a frame for their age."""
    latency_s: float | None
    """The mean time from the end of a window until it arrives."""
    worst_latency_s: float | None
    detection_delay_s: float | None
    """The longest time from any moment until a window that ends after it arrives, if no frame is lost."""
    airtime_ms: float
    """The mean airtime of one frame."""
    airtime_s_per_day: float
    """The mean over all devices, whichever link they are on. It includes their reports."""
    battery_days: float
    """The battery life on the link that drains batteries fastest."""
    current_ua: dict[str, float]
    """The mean current on that link, for each use."""
    capacity: int
    """How many such devices one gateway can serve at CAPACITY_DELIVERY."""


@dataclass(frozen=True)
class VirtualResult(FleetMetrics):
    """A fleet's figures with the requested kind of frame, and with every other kind for comparison."""

    send: str
    """The requested kind of frame."""
    links: dict[str, FleetMetrics]
    """The figures of each link's devices alone."""
    kinds: dict[str, FleetMetrics]
    refusals: dict[str, str]
    """Why each kind that is missing from `kinds` cannot be sent."""
    update: UpdateCost | None
    """What sending the fleet a model costs. None if its devices cannot take one."""
    notes: tuple[str, ...]
    fleet: FleetSpec = field(repr=False)
    delivery_at: dict[str, Callable[[float], float]] = field(repr=False, compare=False)
    """For each kind, the theoretical delivery ratio as a function of the number of devices."""


@dataclass(frozen=True, eq=False)
class _LinkReplay:
    """The counts from replaying one trace on all the devices of its link."""

    trace: Trace
    devices: int
    outcome_counts: Ints
    """Shaped (frames of the trace, outcomes)."""
    correct: int
    scored: int
    """How many windows count towards the accuracy."""
    latency_sum_s: float
    worst_latency_s: float


class FleetRun:
    """One run of a whole fleet with one kind of frame. A link that needs it gets fewer windows in each frame."""

    def __init__(self, model: Model, dataset: Dataset, fleet: FleetSpec) -> None:
        schedules = [(fitted_schedule(model, fleet.policy, link), count) for link, count in fleet.groups()]
        self._schedules, self._fleet = [schedule for schedule, _ in schedules], fleet
        self.schedule = self._schedules[0]
        traces = [(record_trace(schedule, fleet, dataset), count) for schedule, count in schedules]
        frames = sum(count * fleet.seconds / trace.gaps_s.mean() for trace, count in traces)
        if frames > MAX_FRAMES:
            raise BitfleetError(
                f"the fleet would send {frames:,.0f} frames, and the limit is {MAX_FRAMES:,}; "
                "lower --hours or raise --period"
            )
        random = np.random.default_rng(fleet.seed)
        self._replays = [_replay(trace, count, fleet, random) for trace, count in traces]
        self.metrics = _metrics(self._replays)
        self.drop_causes = sorted({cause for trace, _ in traces for cause in trace.dropped})
        self.links = {replay.trace.link.name: _metrics([replay]) for replay in self._replays}

    def delivery_at(self, devices: float) -> float:
        """The theoretical delivery ratio of this fleet, if it had that many devices."""
        return _delivery_at(self._replays, devices)

    def update_cost(self, new: Model | None = None) -> UpdateCost | None:
        """The cost of sending the devices a new model, or by default one like their own. None if that cannot be."""
        try:
            if self._fleet.one_way or any(schedule.link.loss == 1 for schedule in self._schedules):
                raise BitfleetError("it gets no downlinks")
            transfers = [
                build_transfer(new or each.model, board_of(each), settings_of(each)) for each in self._schedules
            ]
        except BitfleetError as error:
            if new is None:
                return None
            raise BitfleetError(f"a device of this fleet cannot take the update: {error}") from None
        return update_cost([(replay.trace, replay.devices) for replay in self._replays], len(transfers[0].data))

    def notes(self) -> tuple[str, ...]:
        return tuple(_notes(self, self.schedule, self._fleet))


def compare_kinds(model: Model, dataset: Dataset, fleet: FleetSpec, update: Model | None = None) -> VirtualResult:
    """Run the fleet as requested, then with each other kind of frame, with fewer windows per frame where needed."""
    run = FleetRun(model, dataset, fleet)
    requested, cost, runs, refusals = run.schedule, run.update_cost(update), {}, {}
    for send in FRAME_KINDS:
        policy = replace(fleet.policy, send=send)
        try:
            replace(fleet, policy=replace(policy, per_frame=1)).check(model)
            runs[send] = run if send == requested.send else FleetRun(model, dataset, replace(fleet, policy=policy))
        except BitfleetError as error:
            refusals[send] = str(error)
    return VirtualResult(
        **vars(run.metrics),
        send=requested.send,
        links=run.links,
        kinds={send: other.metrics for send, other in runs.items()},
        refusals=refusals,
        update=cost,
        notes=run.notes(),
        fleet=fleet,
        delivery_at={send: other.delivery_at for send, other in runs.items()},
    )


def _notes(run: FleetRun, schedule: SendSchedule, fleet: FleetSpec) -> Iterator[str]:
    """Remarks on the requested kind of frame. Each names its links, since a mixed fleet's means can hide them."""

    def by_link(figures: Mapping[str, float], unit: str) -> str:
        return ", ".join(f"{float(f'{value:.3g}'):,g} {unit} on {link}" for link, value in figures.items())

    metrics, links, requested_s = run.metrics, run.links.items(), schedule.requested_spacing_s
    aloha_links = [link.name for link, _ in fleet.groups() if link.collides]
    if slowed := {link: each.spacing_s for link, each in links if requested_s < 0.97 * each.spacing_s}:
        yield (
            f"To fit the link, devices skip windows and measure one every {by_link(slowed, 's')}, "
            f"not every {requested_s:.3g} s."
        )
    if metrics.dropped_share:
        yield f"Devices dropped {metrics.dropped_share:.1%} of the measured windows ({', '.join(run.drop_causes)})."
    if flat := {link: each.battery_days * 24 for link, each in links if each.battery_days * 24 < fleet.hours}:
        yield f"Batteries run flat after {by_link(flat, 'hours')}, and those devices stop sending."
    if metrics.battery_days > _AGEING_YEARS * 365:
        yield f"Battery life counts only the charge drawn. Beyond {_AGEING_YEARS} years, a cell may fail of age first."
    idle_ua = max(1000 * link.idle_ma for link, _ in fleet.groups())
    if len(links) == 1 and (share := idle_ua / sum(metrics.current_ua.values())) > 0.5:
        yield f"The idle radio takes {share:.0%} of the charge. On ble, a longer --set connection_ms lowers that."
    airtimes_s = {link: run.links[link].airtime_s_per_day for link in aloha_links}
    if excessive := {link: airtime_s for link, airtime_s in airtimes_s.items() if airtime_s > FAIR_USE_S}:
        yield (
            f"The Things Network's fair use limit is {FAIR_USE_S} s of airtime per day. With {schedule.send} frames, "
            f"a device exceeds it and takes {by_link(excessive, 's')}."
        )
    if fleet.policy.heartbeat_s:
        yield "These figures hold only if labels change in the field about as often as they do in the recordings."
    if len(aloha_links) < len(run.links):
        yield "The gateway's capacity counts only airtime. A real gateway also limits its number of connections."
    if not schedule.model.encoder.signal.rate_hz:
        yield "The model has no sample rate, so one window per second is assumed; --period changes that."


def _replay(trace: Trace, devices: int, fleet: FleetSpec, random: np.random.Generator) -> _LinkReplay:
    medium = fleet.medium(trace.link, devices, float(trace.gaps_s.mean()))
    until_s = min(fleet.seconds, trace.battery_days * DAY_S)
    clock_scales = fleet.hardware.clock_scales(devices, random)
    outcome_counts, label_counts, total_wait_s, longest_wait_s = medium.replay(
        trace.gaps_s, trace.busy_s, trace.labels, trace.reports, clock_scales, until_s, random
    )
    delivered, label_counts = outcome_counts[:, DELIVERED], label_counts[:, :-1]
    if fleet.policy.heartbeat_s:
        # The last label that the gateway received stands for every window until the next frame.
        correct = np.sum(label_counts * trace.true_counts[:, : label_counts.shape[1]])
        scored = label_counts.sum(axis=1) @ trace.true_counts.sum(axis=1)
    else:
        correct, scored = delivered @ trace.correct, delivered @ trace.windows * trace.true_counts.any()
    mean_s, worst_s = trace.ages_s.T + trace.busy_s + trace.link.delay_s
    latency_sum_s = delivered @ (mean_s * trace.windows) + total_wait_s * trace.windows.mean()
    return _LinkReplay(trace, devices, outcome_counts, correct, scored, latency_sum_s, worst_s.max() + longest_wait_s)


def _metrics(replays: Sequence[_LinkReplay]) -> FleetMetrics:
    def rate(totals: Sequence[float]) -> float:
        """The mean per device and per second, given each replay's total for one pass through its trace."""
        rates = [total / replay.trace.seconds for total, replay in zip(totals, replays, strict=True)]
        return float(np.average(rates, weights=[replay.devices for replay in replays]))

    traces = [replay.trace for replay in replays]
    outcomes = np.sum([replay.outcome_counts.sum(axis=0) for replay in replays], axis=0).tolist()
    frame_rate, window_rate = rate([len(trace.sizes) for trace in traces]), rate([trace.measured for trace in traces])
    airtime_share = rate([trace.load.airtime_share * trace.seconds for trace in traces])
    reports_share = rate([trace.reports.airtime_share * trace.seconds for trace in traces])
    delay_s = max(replay.worst_latency_s + replay.trace.longest_spacing_s for replay in replays)
    windows_delivered = sum(int(replay.outcome_counts[:, DELIVERED] @ replay.trace.windows) for replay in replays)
    shortest_lived = min(traces, key=lambda trace: trace.battery_days)
    return FleetMetrics(
        devices=sum(replay.devices for replay in replays),
        sent=sum(outcomes),
        delivered=outcomes[DELIVERED],
        collided=outcomes[COLLIDED],
        lost=outcomes[LOST],
        crowded_out=outcomes[CROWDED_OUT],
        delivery=_ratio(outcomes[DELIVERED], sum(outcomes)),
        accuracy=_ratio(sum(replay.correct for replay in replays), sum(replay.scored for replay in replays)),
        frame_bytes=rate([trace.sizes.sum() for trace in traces]) / frame_rate,
        windows_per_frame=rate([trace.windows.sum() for trace in traces]) / frame_rate,
        period_s=1 / frame_rate,
        spacing_s=1 / window_rate,
        dropped_share=rate([trace.dropped.total() for trace in traces]) / window_rate,
        latency_s=_ratio(sum(replay.latency_sum_s for replay in replays), windows_delivered),
        worst_latency_s=float(max(replay.worst_latency_s for replay in replays)) if windows_delivered else None,
        detection_delay_s=float(delay_s) if windows_delivered else None,
        airtime_ms=1000 * airtime_share / frame_rate,
        airtime_s_per_day=DAY_S * (airtime_share + reports_share),
        battery_days=shortest_lived.battery_days,
        current_ua=shortest_lived.battery.currents_ua(shortest_lived.seconds),
        capacity=bisect(range(1, 10**12), False, key=lambda count: _delivery_at(replays, count) < CAPACITY_DELIVERY),
    )


def _delivery_at(replays: Sequence[_LinkReplay], devices: float) -> float:
    """The theoretical delivery ratio of that many devices, shared among the links as in `replays`."""
    scale = devices / sum(replay.devices for replay in replays)
    ratios = [replay.trace.delivery(scale * replay.devices) for replay in replays]
    return float(np.average(ratios, weights=[replay.devices * replay.trace.load.frames_per_s for replay in replays]))


def _ratio(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator else None
