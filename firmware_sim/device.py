"""An emulated sensor: samples in, frames out, with the clock, buffer, battery and faults of a real one.

It has no socket and reads no clock. Its time advances with the samples that it is fed, and is counted in true seconds
from its start. It never measures more windows than its radio can carry: after each frame, it spaces the next frame's
windows so that the last of them ends when the duty cycle allows another transmission.
"""

import math
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bitfleet._edge.arrays import Floats, Samples
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.inference.model import Model
from bitfleet._edge.link.frames import pack_frame
from bitfleet._firmware_sim.connection import DeviceConnection, UplinkCallback
from bitfleet._firmware_sim.hardware import Battery, Hardware
from bitfleet._firmware_sim.links import PLAIN, RadioLink
from bitfleet._firmware_sim.management import Management
from bitfleet._firmware_sim.policy import FRAME_KINDS, RESERVED_AGE_MS, Policy, checked_schedule
from bitfleet._firmware_sim.radio import QueuedFrame, Radio
from bitfleet._firmware_sim.sample_buffer import SampleBuffer
from bitfleet._firmware_sim.slots import Verifier
from bitfleet._firmware_sim.storage import Storage


class _MeasuredWindow(NamedTuple):
    samples: Samples
    saturated: bool
    number: int
    end_s: float


class Device:
    """One sensor that runs `model` and hands its frames to `uplink`.

    If that is a transport's `connect(name)`, the device also reports, and takes settings, requests for samples and new
    models. It keeps them in `folder` across restarts, reports `firmware` as its program's version, and runs a new
    model only if `verify`, given its image and signature, returns True.
    """

    due_s: float
    """When the next window to be measured ends."""
    _spacing_s: float
    _reboot_s: float

    def __init__(
        self,
        model: Model,
        uplink: UplinkCallback | DeviceConnection,
        policy: Policy | None = None,
        link: RadioLink = PLAIN,
        hardware: Hardware | None = None,
        *,
        seed: int | np.random.Generator = 0,
        folder: str | Path | None = None,
        firmware: str = "",
        verify: Verifier | None = None,
    ) -> None:
        self.schedule, self.hardware = checked_schedule(model, policy or Policy(), link), hardware or Hardware()
        self.battery = Battery(self.hardware, link.idle_ma)
        """An estimate of the charge drawn. It never stops the device, whose samples may come from a real sensor."""
        self.measured = self.sent = self.reboots = 0
        self.dropped: Counter[str] = Counter()
        """How many windows were measured and will never be sent, for each cause."""
        self._random = np.random.default_rng(seed)
        self.clock_scale = float(self.hardware.clock_scales(1, self._random)[0])
        """How many true seconds pass in one second of the device's drifting clock."""
        self._samples = SampleBuffer(model.encoder.signal.n_channels)
        self._sample_s, self._now_s = self.clock_scale / self.schedule.rate_hz, 0.0
        self._batch: list[_MeasuredWindow] = []
        self._connection = uplink if isinstance(uplink, DeviceConnection) else None
        send = uplink.uplink if isinstance(uplink, DeviceConnection) else uplink
        self._radio = Radio(link, send, self.battery, self.dropped, self.clock_scale)
        if not self._connection and (folder is not None or firmware or verify):
            raise BitfleetError("folder, firmware and verify are for a device that takes downlinks; use connect(name)")
        self._storage = Storage(folder, self._connection.name if self._connection else "")
        self.management: Management | None = None
        if self._connection:
            name, flash = self._connection.name, self._storage.flash
            self.management = Management(name, self.schedule, self._radio, self.clock_scale, flash, firmware, verify)
        self._boot()

    @property
    def model(self) -> Model:
        """The model that it runs now."""
        return self.schedule.model

    @property
    def policy(self) -> Policy:
        """The policy that it follows now."""
        return self.schedule.policy

    def set_battery(self, percent: float | None) -> None:
        """State the battery level for its reports. Until then, or with None, they say that it is not known."""
        if percent is not None and not 0 <= percent <= 100:
            raise BitfleetError(f"a battery level is from 0 to 100 percent, not {percent:g}")
        if self.management:
            self.management.battery = None if percent is None else round(percent)

    def feed(self, samples: ArrayLike) -> None:
        """Take the next sample, shaped (channels,), or block, shaped (samples, channels), in physical units."""
        buffer, sample_s = self._samples, self._sample_s
        while self._connection and self._connection.downlinks:
            self.receive(self._connection.downlinks.popleft(), self._now_s)
        buffer.extend(samples, self.schedule.window)
        while (end := round(self.due_s / sample_s)) <= buffer.count:
            self.measure(buffer.window(end, self.schedule.window))
        if (now_s := buffer.count * sample_s) > self._now_s:
            self._sleep_until(now_s)

    def skip(self, samples: int = 0) -> None:
        """Note that about so many samples were missed. No window or frame will span the gap."""
        if samples < 0:
            raise BitfleetError(f"the number of samples missed must be 0 or more, not {samples}")
        self._end_frame()
        self._samples.count += int(samples)
        self._sleep_until(max(self._now_s, self._samples.count * self._sample_s))
        self.due_s = max(self.due_s, self._now_s + self.schedule.window * self._sample_s)

    def measure(self, window: Floats) -> None:
        """Take the window that ends at `due_s`, shaped (samples, channels). `feed` calls this for each window."""
        schedule, now_s = self.schedule, self.due_s
        self._sleep_until(now_s)
        if now_s >= self._reboot_s:
            self.reboot()
        elif self.due_s == now_s:  # otherwise it has just gone back to another model, which starts with a new window
            self.battery.measure(schedule.window_s, self._spacing_s, schedule.instructions)
            self._batch.append(self._digitise(window))
            if len(self._batch) == schedule.policy.per_frame:
                if not self._should_send():
                    self._batch = []
                self._end_frame()
                self._spacing_s = schedule.spacing_s(self._radio_wait_s(), self._random.uniform(-1, 1))
            self.due_s += self._spacing_s * self.clock_scale
            self.transmit(now_s)

    def receive(self, downlink: bytes, now_s: float) -> None:
        """Take a downlink that arrives at `now_s`, which is at most `due_s`. `feed` calls this for each that waits."""
        if self.management:
            self._sleep_until(max(now_s, self._now_s))
            self.battery.transmit(self.schedule.link.downlink_mas(len(downlink)))
            self.management.receive(downlink)
            self.transmit(self._now_s)

    def flush(self) -> None:
        """Send any unfinished frame and all buffered frames, as soon as the duty cycle allows."""
        self._end_frame()
        self._send_windows(math.inf)

    def reboot(self) -> None:
        """Lose all unsent windows, increment the boot count and restart the sequence numbers from 0."""
        self.dropped["reboot"] += len(self._batch)
        self._batch = []
        while self._radio.queue:
            self._radio.drop_oldest("reboot")
        self.reboots += 1
        self._boot()

    @property
    def wake_s(self) -> float:
        """When the device next has work: a call to `measure` if this equals `due_s`, otherwise to `transmit`."""
        if self._radio.queue:
            return min(self.due_s, self._radio.free_s)
        return min(self.due_s, max(self._now_s, self.management.wake_s)) if self.management else self.due_s

    def transmit(self, now_s: float) -> None:
        """Send the buffered frames that may start by `now_s`, and then any reports and uploads."""
        self._send_windows(now_s)
        if management := self.management:
            windows_left = self.schedule.policy.per_frame - len(self._batch) - 1
            next_frame_s = self.due_s + windows_left * self._spacing_s * self.clock_scale
            management.transmit(self._now_s, now_s, self.due_s, next_frame_s)
            if management.changed:
                self._switch(management, max(now_s, self._now_s))

    def _boot(self) -> None:
        self._boots = self._storage.count_boot()
        if self.management:
            self.schedule = self.management.boot(self._now_s)
        reboots_per_s = self.hardware.reboots_per_day / 86_400
        self.due_s = self._now_s + self.schedule.window * self._sample_s
        self._spacing_s, self._seq = self.schedule.nominal_spacing_s, 0
        self._last_label: tuple[int, float] | None = None  # With a heartbeat: the last label sent, and when.
        self._reboot_s = self._now_s + self._random.exponential(1 / reboots_per_s) if reboots_per_s else math.inf

    def _switch(self, management: Management, now_s: float) -> None:
        """Change to another model or other settings. Windows measured so far go in frames of the earlier ones."""
        self._end_frame()
        self.battery.idle(now_s - self._now_s)
        self._now_s, self._last_label = now_s, None
        self.schedule = schedule = management.open(now_s)
        radio_wait_s = self._radio_wait_s()
        self._spacing_s = schedule.spacing_s(radio_wait_s)
        first_s = (radio_wait_s - (schedule.policy.per_frame - 1) * self._spacing_s) * self.clock_scale
        self.due_s = now_s + max(first_s, schedule.window * self._sample_s)
        self.transmit(now_s)

    def _sleep_until(self, now_s: float) -> None:
        if self._radio.queue or (self.management and self.management.wake_s <= now_s):
            self.transmit(now_s)
        self.battery.idle(now_s - self._now_s)
        self._now_s = now_s

    def _send_windows(self, now_s: float) -> None:
        while frame := self._radio.send_oldest(now_s, self.due_s):
            self.sent += 1
            if self.management:
                self.management.windows_sent(frame.seq)

    def _radio_wait_s(self) -> float:
        """By the device's clock, the time that the radio needs for its queue, and for a report or upload that waits."""
        reserved_s = self.management.needed_s(self._now_s) if self.management else 0
        return (self._radio.backlog_s(self._now_s) + reserved_s) / self.clock_scale

    def _digitise(self, window: Floats) -> _MeasuredWindow:
        if self.hardware.noise:
            window = window + self._random.normal(0, self.hardware.noise, window.shape)
        samples, saturated = self.schedule.model.encoder.quantise(window[None])
        if self.management:
            self.management.add_window(samples[0], bool(saturated[0]), self._now_s)
        self.measured += 1
        return _MeasuredWindow(samples, bool(saturated[0]), self.measured - 1, self._now_s)

    def _should_send(self) -> bool:
        """With a heartbeat, a window is sent only if its label or fault has changed, or the next would be too late."""
        schedule, encoder = self.schedule, self.schedule.model.encoder
        if not schedule.policy.heartbeat_s:
            return True
        label = int(schedule.codec.label_bytes(encoder.codes(encoder.features(self._batch[0].samples)))[0])
        next_window_s = self._now_s + schedule.spacing_s(self._radio_wait_s(), 1) * self.clock_scale
        if self._last_label is not None:
            last_label, last_sent_s = self._last_label
            if label == last_label and next_window_s <= last_sent_s + schedule.policy.heartbeat_s:
                return False
        self._last_label = label, self._now_s
        return True

    def _end_frame(self) -> None:
        if self._batch:
            self._enqueue(self._batch)
            self._batch = []

    def _enqueue(self, windows: list[_MeasuredWindow], age_ms: int = 0) -> None:
        """Buffer windows as one frame, or as two halves if compact codes came out too long for the link."""
        samples = np.concatenate([window.samples for window in windows])
        kind, body = self.schedule.codec.write(FRAME_KINDS[self.schedule.send], samples)
        frame = self.schedule.frame(kind, body, len(windows), self._spacing_s)
        if len(windows) > 1 and len(pack_frame(frame._replace(age_ms=age_ms))) > self.schedule.link.payload_bytes:
            self._enqueue(windows[: len(windows) // 2], RESERVED_AGE_MS)
            self._enqueue(windows[len(windows) // 2 :], RESERVED_AGE_MS)
            return
        frame = frame._replace(seq=self._seq, boot=self._boots, saturated=any(window.saturated for window in windows))
        numbers, ends_s = range(windows[0].number, windows[-1].number + 1), tuple(window.end_s for window in windows)
        self._radio.enqueue(QueuedFrame(frame, self.model, numbers, ends_s, self._now_s))
        self._seq += 1
