"""A device's radio: the frames that wait for it, and when its duty cycle lets each of them go."""

from collections import Counter, deque
from typing import NamedTuple

from bitfleet._edge.fields import MAX_UINT
from bitfleet._edge.inference.model import Model
from bitfleet._edge.link.frames import Frame, pack_frame
from bitfleet._firmware_sim.connection import SentFrame, UplinkCallback
from bitfleet._firmware_sim.hardware import Battery
from bitfleet._firmware_sim.links import RadioLink


class QueuedFrame(NamedTuple):
    frame: Frame
    model: Model
    windows: range
    ends_s: tuple[float, ...]
    ready_s: float


class Radio:
    def __init__(
        self, link: RadioLink, uplink: UplinkCallback, battery: Battery, dropped: Counter[str], clock_scale: float
    ) -> None:
        self.queue: deque[QueuedFrame] = deque()
        self.free_s = 0.0
        """When it may next start a frame."""
        self._link, self._uplink, self._battery = link, uplink, battery
        self._dropped, self._clock_scale = dropped, clock_scale

    def enqueue(self, queued: QueuedFrame) -> None:
        if len(self.queue) == self._battery.hardware.buffer_frames:
            self.drop_oldest("full buffer")
        self.queue.append(queued)

    def drop_oldest(self, cause: str) -> None:
        self._dropped[cause] += len(self.queue.popleft().windows)

    def backlog_s(self, now_s: float) -> float:
        """The time until it could start a frame that was queued now."""
        queued_s = sum(self._link.min_interval_s(len(pack_frame(queued.frame))) for queued in self.queue)
        return max(0.0, self.free_s - now_s) + queued_s

    def send_oldest(self, now_s: float, retry_s: float) -> Frame | None:
        """Send the oldest queued frame, with its age, if it may start by `now_s`. Return it if it went."""
        while self.queue:
            frame, model, windows, ends_s, ready_s = self.queue[0]
            if (start_s := max(ready_s, self.free_s)) > now_s:
                break
            age_ms = round((start_s - ends_s[-1]) / self._clock_scale * 1000)
            if age_ms > MAX_UINT or len(packed := pack_frame(frame._replace(age_ms=age_ms))) > self._link.payload_bytes:
                self.drop_oldest("no room for its age")
            elif self.send(SentFrame(packed, start_s, model, windows, ends_s), retry_s):
                return self.queue.popleft().frame
            else:
                break
        return None

    def send(self, sent: SentFrame, retry_s: float) -> bool:
        """Transmit a frame now. If the connection is down, return False and rest until `retry_s`."""
        try:
            self._uplink(sent)
        except ConnectionError:
            self.free_s = max(retry_s, sent.time_s)
            return False
        self.free_s = sent.time_s + self._link.min_interval_s(len(sent.frame))
        self._battery.transmit(self._link.charge_mas(len(sent.frame)))
        return True
