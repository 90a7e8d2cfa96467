"""A loaded model, with what the gateway needs to serve it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bitfleet._edge.arrays import Codes
from bitfleet._edge.evaluation.smoothing import Smoother, Smoothing
from bitfleet._edge.evaluation.window_scores import WindowScores
from bitfleet._edge.inference.model import Classes, Label, Model
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._edge.link.frames import Frame, FrameKind, write_raw
from bitfleet._gateway.traffic import FrameType


class WindowLabels(NamedTuple):
    """A label, a confidence, a novelty and a code for each window. A device that chose its labels sends no more."""

    labels: list[Label]
    confidences: list[float] | None = None
    novelties: list[float] | None = None
    codes: str = ""  # in hex, one after another

    def rows(self, rows: slice) -> "WindowLabels":
        labels, confidences, novelties, codes = self
        if rows.stop - rows.start == len(labels):  # the batch has only this frame
            return self
        digits = len(codes) // len(labels)
        codes = codes[digits * rows.start : digits * rows.stop]
        return WindowLabels(labels[rows], confidences and confidences[rows], novelties and novelties[rows], codes)


class ServedModel:
    """A version of a model, and the name that it publishes under. It serves the devices that `accepts` matches."""

    def __init__(
        self, name: str, model: Model, version: str, accepts: Callable[[str], object] = lambda _: True
    ) -> None:
        self.name, self.model, self.version, self.accepts = name, model, version, accepts
        self.codec = PayloadCodec(model)
        self.encoder_id = self.codec.encoder_id
        self.encoder_hex = f"{self.encoder_id:04x}"
        signal = model.encoder.signal
        self.windows_per_sample = -(-signal.window // signal.hop)
        self.hop_s = signal.hop / signal.rate_hz if signal.rate_hz else 0.0
        self._smoothers: dict[tuple[Smoothing, Classes | None], Smoother] = {}

    def classify(self, codes_by_frame: list[Codes]) -> tuple[WindowLabels, WindowScores]:
        """Classify the windows of many frames in one call."""
        codes = np.concatenate(codes_by_frame) if len(codes_by_frame) > 1 else codes_by_frame[0]
        scores = WindowScores.of_codes(self.model, codes)
        labels = WindowLabels(
            self.model.labels(scores.indices, scores.novelty).tolist(),
            *scores.rounded(),
            codes.tobytes().hex(),
        )
        return labels, scores

    def smoother(self, smoothing: Smoothing, frame_type: FrameType) -> Smoother:
        """The smoother for a type of frame. All the types that hold or lead to codes share one."""
        device_classes = self.codec.classes(*frame_type) if frame_type[0] is FrameKind.LABEL else None
        if (smoothing, device_classes) not in self._smoothers:
            self._smoothers[smoothing, device_classes] = Smoother(self.model, smoothing, device_classes)
        return self._smoothers[smoothing, device_classes]

    def warm_up(self) -> None:
        """Process a dummy frame of each kind, so that no real frame waits for numba to compile a kernel."""
        signal = self.model.encoder.signal
        raw = write_raw(np.zeros((signal.window, signal.n_channels), np.int16), signal.rate_hz)
        codes = self.codec.codes(Frame(FrameKind.RAW, self.encoder_id, 0, raw))
        self.codec.codes(Frame(FrameKind.FEATURES, self.encoder_id, 0, bytes(2 * self.model.encoder.n_features)))
        if codebook := self.model.codebook:
            codebook.decompress(codebook.compress(codes))
        Smoother(self.model, Smoothing()).replay(self.classify([codes])[1], np.zeros(1))
