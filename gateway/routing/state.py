"""One device's smoothed state under one model. The state outlives a change of version, unless its label is gone."""

from dataclasses import dataclass

from bitfleet._edge.evaluation.smoothing import Smoother, follow_clock
from bitfleet._edge.evaluation.state_filter import LAPSED
from bitfleet._edge.link.frames import Frame
from bitfleet._gateway.routing.catalog import Route
from bitfleet._gateway.routing.records import DeviceState, FrameResult, StateEvent
from bitfleet._gateway.routing.sequence import is_newer
from bitfleet._gateway.traffic import Uplink


@dataclass(slots=True, eq=False)
class StateTracker:
    state: DeviceState | None = None  # as it was last published
    route: Route | None = None  # None until a restored state has been checked against its model
    smoother: Smoother | None = None  # that of the route
    memory: bytes = b""  # the smoother's evidence for this device
    restored: bool = False  # the state comes from an earlier process, and no newer frame has been smoothed since
    last_seen: float = 0.0  # the arrival time of the newest frame that was smoothed
    inherited: bool = False  # the restored state is another gateway's, which may have served this one's backlog
    withheld: StateEvent | None = None  # the newest event that was left to another gateway

    @classmethod
    def restore(cls, state: DeviceState, *, inherited: bool = False) -> "StateTracker":
        return cls(state, restored=True, last_seen=state.last_seen, inherited=inherited)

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
        if self.state.unfamiliar or self.state.lapsed:
            return self.state.label == route.served.model.unfamiliar_label
        return self.state.label in route.classes

    def follow(self, route: Route, smoother: Smoother) -> None:
        """Take windows from this route from now on. The evidence for another list of classes no longer counts."""
        if not self.is_possible_on(route):
            self.state, self.smoother = None, None
        if self.smoother is None or self.smoother.states != smoother.states:
            self.memory = smoother.start(self.state.label, lapsed=self.state.lapsed) if self.state else smoother.start()
        self.route, self.smoother = route, smoother

    def follow_clock(self, step_s: float) -> None:
        """Move the times with a clock that has been set. One of its two settings was wrong, so `since` is uncertain."""
        self.last_seen += step_s
        self.memory = self.memory and follow_clock(self.memory, step_s)
        self.state = self.state and self.state._replace(time_uncertain=True)

    def disbelieve(self, result: FrameResult) -> StateEvent | None:
        """Make the state unknown as of this result, whose fault has turned out to last."""
        if self.smoother is None or (self.state and self.state.unfamiliar):
            return None
        self.memory = self.smoother.start(self.smoother.states[-1])
        return self.change_state(result, -1, len(self.smoother.states) - 1, result.times[-1])

    def change_state(self, result: FrameResult, window: int, index: int, since: float) -> StateEvent:
        """One of a result's windows has changed the state, to the one at this index of the smoother's, or LAPSED."""
        previous = self.state
        assert self.route
        assert self.smoother
        self.state = state = DeviceState(
            result.device,
            result.model,
            result.version,
            self.smoother.states[-1 if index == LAPSED else index],
            index == len(self.route.classes),
            since,
            # A state cannot have begun before the one that it follows, so one of the two times is wrong.
            result.time_uncertain or (previous is not None and since < previous.since),
            result.seq,
            result.boot,
            result.uplink.time,
            self.route.served.encoder_id,
            index == LAPSED,
        )
        return StateEvent(state, previous and previous.label, result.times[window], result.uplink)
