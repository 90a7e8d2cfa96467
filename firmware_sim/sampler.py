"""Keeps the windows that a gateway has asked for, and uploads them. It mirrors bf_sampler.c."""

from bitfleet._edge.arrays import Samples
from bitfleet._edge.board.fit import RefusedError, max_sampled_windows
from bitfleet._edge.inference.model import Model
from bitfleet._edge.link import samples, uploads
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._edge.link.description import FirmwareLimits
from bitfleet._edge.link.downlinks import Resend
from bitfleet._edge.link.reports import Refusal, Sampling


class Sampler:
    def __init__(self) -> None:
        self.status = Sampling.NONE
        self._content = bytearray()
        self._ranges: list[tuple[int, int]] = []  # that are still to be sent
        self._tag = self._wanted = 0

    def start(self, model: Model, limits: FirmwareLimits, windows: int, tag: int) -> None:
        if not (room := max_sampled_windows(model.encoder.signal, limits)):
            raise RefusedError(Refusal.RAM)
        self.status, self._tag, self._wanted = Sampling.MEASURING, tag, min(windows, room)
        self._content = bytearray(samples.write_header(model.encoder.signal, PayloadCodec(model).encoder_id))

    def add(self, window: Samples, saturated: bool, end_ms: int) -> None:
        if self.status == Sampling.MEASURING:
            self._content += samples.write_window(window, saturated, end_ms)
            self._wanted -= 1
            if not self._wanted:
                self._send([(0, len(self._content))])

    def resend(self, command: Resend) -> None:
        if not command.ranges:
            self.status, self._content = Sampling.NONE, bytearray()
        elif self.status < Sampling.SENDING:
            raise RefusedError(Refusal.OUT_OF_TURN)
        else:
            self._send([(start, min(stop, len(self._content))) for start, stop in command.ranges])

    def peek(self, limit: int, now_ms: int) -> bytes | None:
        if self.status != Sampling.SENDING:
            return None
        self._content[: samples.CLOCK_BYTES] = (now_ms & 0xFFFFFFFF).to_bytes(samples.CLOCK_BYTES, "little")
        return uploads.cut_fragment(self._content, *self._ranges[0], limit, of_samples=True, tag=self._tag)

    def sent(self, count: int) -> None:
        """Move past this many bytes of the content."""
        (start, stop), *rest = self._ranges
        self._send([(start + count, stop), *rest])

    def _send(self, ranges: list[tuple[int, int]]) -> None:
        self._ranges = [(start, stop) for start, stop in ranges if start < stop]
        self.status = Sampling.SENDING if self._ranges else Sampling.SENT
