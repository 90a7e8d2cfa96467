"""Fetches raw windows. A device sends as many for each request as its buffer holds, and serves one order at a time."""

from collections.abc import Sequence
from dataclasses import replace

from bitfleet._edge import blob
from bitfleet._edge.board.fit import max_sampled_windows
from bitfleet._edge.link import downlinks
from bitfleet._edge.link.downlinks import Command, Resend
from bitfleet._edge.link.fetched import FetchedSample
from bitfleet._edge.link.frames import Frame, FrameKind, pack_frame
from bitfleet._edge.link.orders import Order
from bitfleet._edge.link.reports import Report, Sampling
from bitfleet._edge.link.samples import HEADER_BYTES, raw_frames, window_bytes
from bitfleet._edge.link.uploads import UploadFragment, UploadJoiner
from bitfleet._gateway.control.images import Images
from bitfleet._gateway.control.job import Job, Step, Subject
from bitfleet._gateway.routing.device import TrackedDevice
from bitfleet._gateway.traffic import Uplink

_MAX_REQUEST_WINDOWS = 255
_MAX_IMAGE_BYTES = 1 << 18  # so that a sample stays within a broker's limit on a message


class SamplesJob(Job):
    rank = 1

    def __init__(self, order: Order, images: Images) -> None:
        super().__init__(order, images)
        assert order.samples
        self._wanted, self._has_expired = order.samples, False

    def admits(self, device: TrackedDevice, report: Report | None, now: float) -> bool:
        return now < self._wanted.expires

    def step(self, subject: Subject, later: Sequence[Job]) -> Step:
        name, report = subject.device.name, subject.report
        entry = self.entry(name)
        if entry.windows >= self._wanted.windows:
            return Step("updated")
        if not subject.board.limits.sample_bytes:
            return Step("needs_cable", "its firmware takes no requests for samples")
        if failure := self.failure(name):
            return Step("failed", failure)
        if not self.order.is_active:
            is_ours = entry.downlinks and not later and report.sampling in (Sampling.MEASURING, Sampling.SENDING)
            return self.stopped(Resend() if is_ours else None)
        if subject.now >= self._wanted.expires and not entry.downlinks:
            return Step("failed", "it could not be asked before the order expired")
        windows, upload = min(self._wanted.windows - entry.windows, _MAX_REQUEST_WINDOWS), self.attempt(name).upload
        if not upload or upload.tag == report.generation or report.sampling == Sampling.NONE:
            return self._request(subject, windows)._replace(done=entry.windows / self._wanted.windows)
        done = (entry.windows + self._windows_received(subject, upload, windows)) / self._wanted.windows
        if report.sampling == Sampling.SENT:
            return Step("pending", "it is asked again for what was lost", done, upload.resend(subject.link.max_bytes))
        return Step("pending", "it is measuring and sending the windows", done)

    def note_sent(self, subject: Subject, command: Command) -> None:
        super().note_sent(subject, command)
        attempt, tag = self.attempt(subject.device.name), subject.report.generation
        if isinstance(command, downlinks.Sample) and not (attempt.upload and attempt.upload.tag == tag):
            attempt.upload, attempt.board = UploadJoiner(tag), subject.board

    def overdue(self, now: float) -> Sequence[str]:
        had_expired, self._has_expired = self._has_expired, now >= self._wanted.expires
        return self.devices if self._has_expired and not had_expired else ()

    def take_fragment(self, uplink: Uplink, fragment: UploadFragment, now: float) -> list[FetchedSample]:
        """The samples that a fragment completes. Raises FrameError if the whole upload is malformed."""
        attempt = self._attempts.get(name := uplink.device)
        if not (attempt and (upload := attempt.upload) and (content := upload.add(fragment, uplink.time))):
            return []
        attempt.upload, first = None, self.entry(name).windows
        frames = raw_frames(content)[: self._wanted.windows - first]
        self._attempts[name] = replace(attempt, setbacks=0)
        self.update(name, now, windows=first + len(frames))
        board = attempt.board.pack() if attempt.board else b""
        samples = (self._sample(uplink, frame, first + frame.seq, upload.started_at) for frame in frames)
        return [sample._replace(board=board) for sample in samples]

    def _request(self, subject: Subject, windows: int) -> Step:
        """Ask for as many of these windows as the day's airtime has room for. One of unknown size takes it all."""
        window_s = subject.link.window_s / (1 - subject.device.loss)
        if allowed_s := subject.link.sample_s_per_day:
            window_s = window_s or allowed_s
            if window_s > allowed_s:
                limit = f"`lorawan.sample_s_per_day` is {allowed_s:g}"
                return Step("failed", f"a raw window takes {window_s:.0f} s of airtime, and {limit}")
            windows = min(windows, int((allowed_s - subject.sampled_s) / window_s), self._buffer_windows(subject) or 1)
            if windows < 1:
                return Step("pending", f"its samples have used their {allowed_s:g} s of airtime a day", watch=True)
        command = downlinks.Sample(windows)
        return Step("pending", "it has not begun to send yet", command=command, samples_s=windows * window_s)

    def _buffer_windows(self, subject: Subject) -> int:
        image = self.images.find(subject.report.image_crc)
        return max_sampled_windows(image.served.model.encoder.signal, subject.board.limits) if image else 0

    def _sample(self, uplink: Uplink, frame: Frame, number: int, started_at: float) -> FetchedSample:
        time, packed = round(started_at - frame.age_ms / 1000, 3), pack_frame(frame._replace(seq=number, age_ms=0))
        sample = FetchedSample(uplink.device, self.order.id, number, time, uplink.time_uncertain, None, None, packed)
        for route in self.images.catalog.routes_for(uplink.device, (FrameKind.RAW, frame.id)).values():
            served, signal = route.served, route.served.model.encoder.signal
            image = b"" if number else blob.image(served.model)
            return sample._replace(
                model=served.name,
                version=served.version,
                channels=signal.channels,
                scales=tuple(signal.scales.tolist()),
                offsets=tuple(signal.offsets.tolist()),
                hop=signal.hop,
                image=image if len(image) <= _MAX_IMAGE_BYTES else b"",
            )
        return sample

    def _windows_received(self, subject: Subject, upload: UploadJoiner, requested: int) -> float:
        if not (image := self.images.find(subject.report.image_crc)):
            return 0.0
        signal = image.served.model.encoder.signal
        received = max(upload.received - HEADER_BYTES, 0) / window_bytes(signal.window, signal.n_channels)
        return min(received, requested, self._buffer_windows(subject))
