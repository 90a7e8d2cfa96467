"""A loaded model, with what the gateway needs to serve it."""

from collections.abc import Callable
from typing import cast

import numpy as np

from bitfleet._edge.evaluation.smoothing import Smoother, Smoothing
from bitfleet._edge.evaluation.window_scores import WindowScores
from bitfleet._edge.inference.model import Classes, Label, Model
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._edge.link.frames import FrameKind
from bitfleet._gateway.traffic import FrameType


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
        self._labels = model.labels(np.arange(len(model.classes))).astype(object)
        self._smoothers: dict[tuple[Smoothing, Classes | None], Smoother] = {}

    def labels(self, scores: WindowScores) -> list[Label]:
        """As `Model.labels` gives them, but without making a new object for each window."""
        model, indices = self.model, scores.indices
        labels = model.labels(indices, scores.novelty) if model.detects_anomalies else self._labels[indices]
        return cast("list[Label]", labels.tolist())

    def smoother(self, smoothing: Smoothing, frame_type: FrameType) -> Smoother:
        """The smoother for a type of frame. All the types that hold or lead to codes share one."""
        device_classes = self.codec.classes(*frame_type) if frame_type[0] is FrameKind.LABEL else None
        if (smoothing, device_classes) not in self._smoothers:
            self._smoothers[smoothing, device_classes] = Smoother(self.model, smoothing, device_classes)
        return self._smoothers[smoothing, device_classes]
