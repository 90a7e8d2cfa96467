"""Runs the updater in an emulated device: on its drifting clock, and in the gaps between its frames of windows.

A report or an upload never delays a frame of windows, which on a thin link would have no room to state its age.
"""

import math
from collections import Counter
from functools import partial

from bitfleet._edge.arrays import Samples
from bitfleet._edge.link.downlinks import command_type, is_downlink
from bitfleet._edge.link.reports import Report
from bitfleet._firmware_sim.connection import SentFrame
from bitfleet._firmware_sim.firmware import MAX_UPLOAD_FRAME_BYTES, board_of, schedule_for, settings_of
from bitfleet._firmware_sim.flash import Flash
from bitfleet._firmware_sim.policy import SendSchedule
from bitfleet._firmware_sim.radio import Radio
from bitfleet._firmware_sim.slots import Verifier
from bitfleet._firmware_sim.updater import Updater

_ROUNDING_S = 1e-6


class Management:
    """`linked` is the schedule that the device's program starts from. Call `boot` first."""

    def __init__(
        self,
        name: str,
        linked: SendSchedule,
        radio: Radio,
        clock_scale: float,
        flash: Flash,
        firmware: str,
        verify: Verifier | None,
    ) -> None:
        self.battery: int | None = None
        self.received: Counter[str] = Counter()
        """How many downlinks of each command have reached the device."""
        self.wake_s = 0.0
        """From when `transmit` has something to do."""
        self._linked, self._radio, self._ms_per_s = linked, radio, 1000 / clock_scale
        self._limit = min(linked.link.payload_bytes, MAX_UPLOAD_FRAME_BYTES)
        board = board_of(linked, firmware)
        self._new_updater = partial(Updater, name, linked.model, board, settings_of(linked), flash, verify=verify)

    @property
    def changed(self) -> bool:
        """Whether the device must end its frame and call `open`."""
        return self._updater.changed

    @property
    def report(self) -> Report:
        return self._updater.report

    def boot(self, now_s: float) -> SendSchedule:
        """Start from what the flash holds, and return what the device is to do."""
        self._updater, self.wake_s = self._new_updater(now_ms=self._ms(now_s)), self._radio.free_s
        return self._schedule()

    def open(self, now_s: float) -> SendSchedule:
        self._updater.open(self._ms(now_s))
        return self._schedule()

    def receive(self, downlink: bytes) -> None:
        if is_downlink(downlink):
            self.received[command.__name__.lower() if (command := command_type(downlink)) else "unknown"] += 1
            self._updater.receive(downlink)

    def add_window(self, samples: Samples, saturated: bool, end_s: float) -> None:
        self._updater.add_window(samples, saturated, self._ms(end_s))

    def windows_sent(self, seq: int) -> None:
        self._updater.windows_sent(seq)

    def needed_s(self, now_s: float) -> float:
        """How long the frame that waits, if one does, would keep the radio from sending another."""
        frame = self._updater.peek(self._limit, self._ms(now_s))
        return self._linked.link.min_interval_s(len(frame)) if frame else 0.0

    def transmit(self, from_s: float, until_s: float, retry_s: float, next_frame_s: float) -> None:
        """Send what may start between two times, and leaves the radio free by `next_frame_s`."""
        updater, radio = self._updater, self._radio
        updater.battery = self.battery
        while not radio.queue:
            self.wake_s = start_s = max(from_s, radio.free_s, updater.wake_ms / self._ms_per_s)
            if start_s > until_s:
                return
            frame = updater.peek(self._limit, self._ms(start_s))
            if not frame or start_s + self._linked.link.min_interval_s(len(frame)) > next_frame_s + _ROUNDING_S:
                break
            if not radio.send(SentFrame(frame, start_s), retry_s):
                break
            updater.sent(self._ms(start_s))
        self.wake_s = math.inf  # The device calls again after its next window or frame.

    def _schedule(self) -> SendSchedule:
        model, settings, linked = self._updater.model, self._updater.settings, self._linked
        is_linked = model is linked.model and settings == settings_of(linked)
        return linked if is_linked else schedule_for(model, settings, linked.link)

    def _ms(self, time_s: float) -> int:
        return round(time_s * self._ms_per_s)
