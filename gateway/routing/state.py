"""One device's smoothed state under one model. The state outlives a change of version, unless its label is gone."""

from dataclasses import dataclass, field

from bitfleet._edge.evaluation.smoothing import Smoother, Smoothing
from bitfleet._edge.link.frames import Frame
from bitfleet._gateway.routing.catalog import Route
from bitfleet._gateway.routing.records import DeviceState, FrameResult, StateEvent
from bitfleet._gateway.routing.sequence import is_newer
from bitfleet._gateway.traffic import Uplink


@dataclass(slots=True)
class StateTracker:
    smoother: Smoother = field(default_factory=Smoother)
    state: DeviceState | None = None  # as it was last published
    route: Route | None = None  # None until a restored state has been checked against its model
    restored: bool = False  # the state comes from an earlier process, and no newer frame has been smoothed since
    last_seen: float = 0.0  # the arrival time of the newest frame that was smoothed
    inherited: bool = False  # the restored state is another gateway's, which may have served this one's backlog
    withheld: StateEvent | None = None  # the newest event that was left to another gateway

    @classmethod
    def restore(cls, state: DeviceState, *, inherited: bool = False) -> "StateTracker":
        smoother = Smoother(state.label, state.since, last_reported=state.label)
        return cls(smoother, state, restored=True, last_seen=state.last_seen, inherited=inherited)

    def was_smoothed_before_restart(self, uplink: Uplink, frame: Frame) -> bool:
        """Whether the restored state already includes this frame."""
        may_be_old = uplink.redelivered or (uplink.spooled and uplink.time <= self.last_seen)
        may_be_old |= self.inherited and uplink.time_uncertain and uplink.link.via == "mqtt"
        may_be_old |= self.inherited and uplink.time <= self.last_seen
        state = self.state if self.restored and may_be_old else None
        return state is not None and not is_newer((frame.boot, frame.seq), (state.boot, state.seq))

    def is_possible_on(self, route: Route) -> bool:
        """Whether frames on this route could have led to the state."""
        if self.state is None:
            return True
        if self.state.unfamiliar:
            return self.state.label == route.served.model.unfamiliar_label
        return self.state.label in route.classes

    def follow(self, route: Route) -> None:
        """Take windows from this route from now on. Votes for another list of classes no longer count."""
        if not self.is_possible_on(route):
            self.state, self.smoother = None, Smoother()
        elif self.route and self.route.classes != route.classes:
            self.smoother.recent_votes.clear()
        self.route, self.smoother.unfamiliar_label = route, route.served.model.unfamiliar_label

    def smooth(self, result: FrameResult, smoothing: Smoothing, *, on_change: bool, unsound: bool) -> list[StateEvent]:
        """Add a result's windows, and return an event for each change of state. `unsound` makes them all unfamiliar."""
        smoother, events = self.smoother, list[StateEvent]()
        times, confidences, novelties = result.times, result.confidences, result.novelties
        self.restored, self.last_seen = False, result.uplink.time
        if unsound:  # a device that sends on change must not keep its state until more heartbeats have come
            smoother.last_reported = None
        for index, label in enumerate(result.labels):
            unfamiliar = unsound or (novelties is not None and novelties[index] > 1.0)
            confidence = confidences[index] if confidences else 1.0
            if smoother.update(smoothing, label, confidence, times[index], unfamiliar=unfamiliar, on_change=on_change):
                events.append(self._change_state(result, times[index]))
        return events

    def _change_state(self, result: FrameResult, time: float) -> StateEvent:
        smoother, previous = self.smoother, self.state
        assert self.route
        self.state = state = DeviceState(
            result.device,
            result.model,
            result.version,
            smoother.state,
            smoother.state == smoother.unfamiliar_label,
            smoother.since,
            # A state cannot have begun before the one that it follows, so one of the two times is wrong.
            result.time_uncertain or (previous is not None and smoother.since < previous.since),
            result.seq,
            result.boot,
            self.last_seen,
            self.route.served.encoder_id,
        )
        return StateEvent(state, previous and previous.label, time, result.uplink)
