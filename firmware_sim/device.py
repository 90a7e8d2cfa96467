"""An emulated sensor: samples in, frames out, with the clock, buffer, battery and faults of a real one.

It has no socket and reads no clock. Its time advances with the samples that it is fed, and is counted in true seconds
from its start. It never measures more windows than its radio can carry: after each frame, it spaces the next frame's
windows so that the last of them ends when the duty cycle allows another transmission.
"""

from collections import Counter, deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bitfleet._edge.arrays import Floats, Samples
from bitfleet._edge.fields import MAX_UINT
from bitfleet._edge.inference.model import Model
from bitfleet._edge.link.frames import Frame, pack_frame
from bitfleet._firmware_sim.hardware import Battery, Hardware
from bitfleet._firmware_sim.links import PLAIN, RadioLink
from bitfleet._firmware_sim.policy import FRAME_KINDS, RESERVED_AGE_MS, Policy, checked_schedule
from bitfleet._firmware_sim.sample_buffer import SampleBuffer


class SentFrame(NamedTuple):
    """A transmitted frame, with facts about it that only its device knows."""

    frame: bytes
    time_s: float
    windows: range
    """The numbers of its windows, counted over all that the device has measured."""
    ends_s: tuple[float, ...]
    """When each of those windows ended."""


UplinkCallback = Callable[[SentFrame], object]
"""Called with each frame to send. If it raises `ConnectionError`, the frame stays in the device's buffer."""


class _MeasuredWindow(NamedTuple):
    samples: Samples
    saturated: bool
    number: int
    end_s: float


class _QueuedFrame(NamedTuple):
    frame: Frame
    windows: list[_MeasuredWindow]
    ready_s: float


class Device:
    """One sensor that runs `model` and hands its frames to `uplink`."""

    def __init__(
        self,
        model: Model,
        uplink: UplinkCallback,
        policy: Policy | None = None,
        link: RadioLink = PLAIN,
        hardware: Hardware | None = None,
        *,
        seed: int | np.random.Generator = 0,
    ) -> None:
        self.schedule, self.hardware = checked_schedule(model, policy or Policy(), link), hardware or Hardware()
        self.battery = Battery(self.hardware, link.idle_ma)
        """An estimate of the charge drawn. It never stops the device, whose samples may come from a real sensor."""
        self.measured = self.sent = self.reboots = 0
        self.dropped: Counter[str] = Counter()
        """How many windows were measured and will never be sent, for each cause."""
        self._uplink, self._random = uplink, np.random.default_rng(seed)
        self.clock_scale = float(self.hardware.clock_scales(1, self._random)[0])
        """How many true seconds pass in one second of the device's drifting clock."""
        self._samples = SampleBuffer(model.encoder.signal.n_channels)
        self._sample_s = self.clock_scale / self.schedule.rate_hz
        self._batch: list[_MeasuredWindow] = []
        self._queue: deque[_QueuedFrame] = deque()
        self._now_s = self._radio_free_s = 0.0
        self._boot()

    def feed(self, samples: ArrayLike) -> None:
        """Take the next sample, shaped (channels,), or block, shaped (samples, channels), in physical units."""
        buffer, sample_s = self._samples, self._sample_s
        buffer.extend(samples, self.schedule.window)
        while (end := round(self.due_s / sample_s)) <= buffer.count:
            self.measure(buffer.window(end, self.schedule.window))
        if (now_s := buffer.count * sample_s) > self._now_s:
            self._sleep_until(now_s)

    def measure(self, window: Floats) -> None:
        """Take the window that ends at `due_s`, shaped (samples, channels). `feed` calls this for each window."""
        schedule, now_s = self.schedule, self.due_s
        self._sleep_until(now_s)
        if now_s >= self._reboot_s:
            self.reboot()
        else:
            self.battery.measure(schedule.window_s, self._spacing_s, schedule.instructions)
            self._batch.append(self._digitise(window))
            if len(self._batch) == schedule.policy.per_frame:
                if self._should_send():
                    self._enqueue(self._batch)
                self._batch = []
                self._update_spacing()
            self.due_s += self._spacing_s * self.clock_scale
            self.transmit(now_s)

    def flush(self) -> None:
        """Send any unfinished frame and all buffered frames, as soon as the duty cycle allows."""
        if self._batch:
            self._enqueue(self._batch)
            self._batch = []
        self.transmit(np.inf)

    def reboot(self) -> None:
        """Lose all unsent windows, increment the boot count and restart the sequence numbers from 0."""
        self.dropped["reboot"] += len(self._batch) + sum(len(queued.windows) for queued in self._queue)
        self._batch = []
        self._queue.clear()
        self.reboots += 1
        self._boot()

    @property
    def wake_s(self) -> float:
        """When the device next has work: a call to `measure` if this equals `due_s`, otherwise to `transmit`."""
        return min(self.due_s, self._radio_free_s) if self._queue else self.due_s

    def transmit(self, now_s: float) -> None:
        """Send the buffered frames that may start by `now_s`."""
        link = self.schedule.link
        while self._queue:
            frame, windows, ready_s = self._queue[0]
            if (start_s := max(ready_s, self._radio_free_s)) > now_s:
                return
            age_ms = round((start_s - windows[-1].end_s) / self.clock_scale * 1000)
            if age_ms > MAX_UINT or len(packed := pack_frame(frame._replace(age_ms=age_ms))) > link.payload_bytes:
                self.dropped["no room for its age"] += len(self._queue.popleft().windows)
                continue
            numbers = range(windows[0].number, windows[-1].number + 1)
            try:
                self._uplink(SentFrame(packed, start_s, numbers, tuple(window.end_s for window in windows)))
            except ConnectionError:
                self._radio_free_s = max(self.due_s, start_s)
                return
            self._queue.popleft()
            self._radio_free_s = start_s + link.min_interval_s(len(packed))
            self.battery.transmit(link.charge_mas(len(packed)))
            self.sent += 1

    def _boot(self) -> None:
        schedule, reboots_per_s = self.schedule, self.hardware.reboots_per_day / 86_400
        self.due_s = self._now_s + schedule.window_s * self.clock_scale
        """When the next window to be measured ends."""
        self._spacing_s, self._seq = schedule.nominal_spacing_s, 0
        self._last_report: tuple[int, float] | None = None  # With a heartbeat: the last label sent, and when.
        self._reboot_s = self._now_s + self._random.exponential(1 / reboots_per_s) if reboots_per_s else np.inf

    def _sleep_until(self, now_s: float) -> None:
        if self._queue:
            self.transmit(now_s)
        self.battery.idle(now_s - self._now_s)
        self._now_s = now_s

    def _digitise(self, window: Floats) -> _MeasuredWindow:
        if self.hardware.noise:
            window = window + self._random.normal(0, self.hardware.noise, window.shape)
        samples, saturated = self.schedule.model.encoder.quantise(window[None])
        self.measured += 1
        return _MeasuredWindow(samples, bool(saturated[0]), self.measured - 1, self._now_s)

    def _should_send(self) -> bool:
        """With a heartbeat, a window is sent only if its label or fault has changed, or the next would be too late."""
        schedule, encoder = self.schedule, self.schedule.model.encoder
        if not schedule.policy.heartbeat_s:
            return True
        label = int(schedule.codec.label_bytes(encoder.codes(encoder.features(self._batch[0].samples)))[0])
        next_window_s = self._now_s + schedule.spacing_s(0, 1) * self.clock_scale
        if self._last_report is not None:
            last_label, last_sent_s = self._last_report
            if label == last_label and next_window_s <= last_sent_s + schedule.policy.heartbeat_s:
                return False
        self._last_report = label, self._now_s
        return True

    def _enqueue(self, windows: list[_MeasuredWindow], age_ms: int = 0) -> None:
        """Buffer windows as one frame, or as two halves if compact codes came out too long for the link."""
        samples = np.concatenate([window.samples for window in windows])
        kind, body = self.schedule.codec.write(FRAME_KINDS[self.schedule.send], samples)
        frame = self.schedule.frame(kind, body, len(windows), self._spacing_s)
        if len(windows) > 1 and len(pack_frame(frame._replace(age_ms=age_ms))) > self.schedule.link.payload_bytes:
            self._enqueue(windows[: len(windows) // 2], RESERVED_AGE_MS)
            self._enqueue(windows[len(windows) // 2 :], RESERVED_AGE_MS)
            return
        if len(self._queue) == self.hardware.buffer_frames:
            self.dropped["full buffer"] += len(self._queue.popleft().windows)
        saturated = any(window.saturated for window in windows)
        frame = frame._replace(seq=self._seq, boot=self.reboots, saturated=saturated)
        self._queue.append(_QueuedFrame(frame, windows, self._now_s))
        self._seq += 1

    def _update_spacing(self) -> None:
        """Space the next frame's windows so that it is full no sooner than the radio can send it."""
        backlog_s = sum(self.schedule.link.min_interval_s(len(pack_frame(queued.frame))) for queued in self._queue)
        radio_wait_s = max(0.0, self._radio_free_s - self._now_s) + backlog_s
        self._spacing_s = self.schedule.spacing_s(radio_wait_s / self.clock_scale, self._random.uniform(-1, 1))
