"""The simulated radio between a live fleet's devices and a transport, in both directions.

A LoRaWAN device listens only after it sends. So, as a network server would, this keeps the newest downlink for each,
and transmits it in the first receive window after an uplink that arrived. Other links deliver a downlink at once.
"""

import sched
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bitfleet._firmware_sim.links import LoRaWANLink, RadioLink
from bitfleet._firmware_sim.medium import DELIVERED, Medium


@dataclass(eq=False)
class Station:
    """One device's place on its link."""

    link: RadioLink
    medium: Medium
    index: int
    receive: Callable[[bytes, float], object]
    """Gives the device a downlink, at a time of the fleet's."""
    waiting: bytes | None = None


class LiveNetwork:
    def __init__(self, events: sched.scheduler, random: np.random.Generator, until_s: float) -> None:
        """No downlink arrives after `until_s`."""
        self.lost_downlinks = 0
        self._events, self._random, self._until_s = events, random, until_s

    def send_up(self, station: Station, size: int, start_s: float, deliver: Callable[[], object]) -> None:
        """Transmit a frame of this size. If it survives, `deliver` is called when it arrives."""
        busy_s = station.link.busy_s(size)
        wait_s = station.medium.send(station.index, start_s, busy_s, self._random)
        self._events.enterabs(start_s + busy_s, 0, self._end_uplink, (station, start_s + busy_s, wait_s, deliver))

    def send_down(self, station: Station, downlink: bytes, now_s: float) -> None:
        if len(downlink) > station.link.downlink_bytes:
            self.lost_downlinks += 1
        elif isinstance(station.link, LoRaWANLink):
            station.waiting = downlink
        else:
            self._transmit(station, downlink, now_s + station.link.delay_s)

    def _end_uplink(self, station: Station, now_s: float, wait_s: float, deliver: Callable[[], object]) -> None:
        """Only now is it known whether the frame has collided."""
        if station.medium.outcomes[station.index] == DELIVERED:
            self._events.enterabs(now_s + wait_s + station.link.delay_s, 0, deliver)
            if isinstance(link := station.link, LoRaWANLink) and (opens_s := now_s + link.rx1_delay_s) < self._until_s:
                self._events.enterabs(opens_s, 0, self._open_window, (station, opens_s))

    def _open_window(self, station: Station, now_s: float) -> None:
        if station.waiting is not None:
            self._transmit(station, station.waiting, now_s)
            station.waiting = None

    def _transmit(self, station: Station, downlink: bytes, start_s: float) -> None:
        if self._random.random() < station.link.loss:
            self.lost_downlinks += 1
        elif (arrival_s := start_s + station.link.downlink_airtime_s(len(downlink))) < self._until_s:
            self._events.enterabs(arrival_s, 0, station.receive, (downlink, arrival_s))
