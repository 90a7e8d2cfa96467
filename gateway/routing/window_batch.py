"""Gathers the windows of many frames, so that a model classifies them in one call, and cuts each frame's result."""

import numpy as np

from bitfleet._edge.arrays import Floats
from bitfleet._edge.evaluation.smoothing import Smoother, Smoothing
from bitfleet._edge.evaluation.window_scores import WindowScores
from bitfleet._edge.inference.model import Label
from bitfleet._edge.kernels.jit import kernel
from bitfleet._edge.link.frames import Frame, FrameKind, write_raw
from bitfleet._gateway.routing.catalog import Route
from bitfleet._gateway.routing.records import FrameResult
from bitfleet._gateway.routing.served_model import ServedModel
from bitfleet._gateway.traffic import FrameOrder, Uplink

_LATE, _REPEAT, _LABEL = FrameOrder.LATE, FrameOrder.REPEAT, FrameKind.LABEL  # an enum's members are slow to look up


class WindowBatch:
    """One model's frames that hold or lead to codes. `add` every frame, and `classify`, before asking for more."""

    scores: WindowScores
    times: Floats  # when each window ended

    def __init__(self, served: ServedModel) -> None:
        self.served = served
        self.size = 0
        self._timing: list[float] = []  # as the kernel takes it
        self._codes = bytearray()
        self._labels: list[Label] = []
        self._confidences: list[float] | None = None
        self._novelties: list[float] | None = None

    def add(self, frame: Frame, arrival: float) -> slice:
        """Returns the rows of the frame's windows, or raises FrameError."""
        count = self._append(frame)
        self._timing += count, arrival, frame.age_ms, frame.spacing_ms / 1000 or self.served.hop_s
        self.size += count
        return slice(self.size - count, self.size)

    def classify(self) -> None:
        self.scores, self.times = self._score(), np.empty(self.size)
        _fill_times(np.array(self._timing, np.float64), self.times)
        self._times: list[float] = self.times.tolist()

    def faults(self, rows: slice) -> list[int]:
        faults = self.scores.faults
        return [0] * (rows.stop - rows.start) if faults is None else faults[rows].tolist()

    def result(
        self, rows: slice, uplink: Uplink, frame: Frame, order: FrameOrder | None, taken_over: bool
    ) -> FrameResult:
        served, code_bytes, repeated = self.served, self.served.model.code_bytes, order is _REPEAT
        lacks_spacing = not (served.hop_s or frame.spacing_ms) and rows.stop - rows.start > 1
        return FrameResult(
            uplink.device,
            served.name,
            served.version,
            served.encoder_hex,
            frame.seq,
            frame.boot,
            self._times[rows],
            self._labels[rows],
            self._confidences and self._confidences[rows],
            self._novelties and self._novelties[rows],
            self._codes[code_bytes * rows.start : code_bytes * rows.stop].hex(),
            frame.saturated,
            repeated or taken_over,
            order is _LATE,
            uplink.time_uncertain or repeated or lacks_spacing,
            uplink,
        )

    def _append(self, frame: Frame) -> int:
        """Keep a frame's windows, and return how many it has."""
        self._codes += (codes := self.served.codec.packed_codes(frame))
        return len(codes) // self.served.model.code_bytes

    def _score(self) -> WindowScores:
        model = self.served.model
        scores = WindowScores.of_codes(model, np.ndarray((self.size, model.code_bytes), np.uint8, self._codes))
        self._labels = self.served.labels(scores)
        self._confidences, self._novelties = scores.rounded()
        return scores


class LabelBatch(WindowBatch):
    """One route's frames of labels that devices chose."""

    def __init__(self, route: Route) -> None:
        super().__init__(route.served)
        self._n_classes = len(route.classes)
        self._indices, self._faults = bytearray(), list[int]()

    def _append(self, frame: Frame) -> int:
        self._labels += self.served.codec.labels(frame)
        self._faults += self.served.codec.label_faults(frame)
        self._indices += frame.body
        return len(frame.body)

    def _score(self) -> WindowScores:
        indices = np.array(self._indices, np.int64)
        if not any(self._faults):
            return WindowScores.of_labels(indices, self._n_classes)
        faults = np.array(self._faults)
        return WindowScores.of_labels(np.where(faults, 0, indices), self._n_classes, faults)


class WindowBatches:
    """The batches that some frames need. All of a model's kinds of frame share one, except for frames of labels."""

    def __init__(self) -> None:
        self._batches: dict[object, WindowBatch] = {}

    def of(self, route: Route) -> WindowBatch:
        has_labels = route.frame_type[0] is _LABEL
        key = route if has_labels else route.served
        if not (batch := self._batches.get(key)):
            batch = self._batches[key] = LabelBatch(route) if has_labels else WindowBatch(route.served)
        return batch

    def classify(self) -> None:
        for batch in self._batches.values():
            if batch.size:  # otherwise its only frame was bad
                batch.classify()


def warm_up(served: ServedModel) -> None:
    """Process a dummy frame of each kind, so that no real frame waits for numba to compile a kernel."""
    model, batch = served.model, WindowBatch(served)
    signal = model.encoder.signal
    raw = write_raw(np.zeros((signal.window, signal.n_channels), np.int16), signal.rate_hz)
    for kind, body in (FrameKind.RAW, raw), (FrameKind.FEATURES, bytes(2 * model.encoder.n_features)):
        batch.add(Frame(kind, served.encoder_id, 0, body), 0.0)
    if codebook := model.codebook:
        codebook.decompress(codebook.compress(np.zeros((1, model.code_bytes), np.uint8)))
    batch.classify()
    Smoother(model, Smoothing()).replay(batch.scores, batch.times)


@kernel
def _fill_times(timing: Floats, times: Floats) -> None:
    """`timing` has each frame's count of windows, arrival, `age_ms` and spacing in seconds. Times are whole ms."""
    row = 0
    for at in range(0, len(timing), 4):
        count, arrival, age_ms, spacing_s = timing[at : at + 4]
        for steps_back in range(int(count) - 1, -1, -1):
            times[row] = (np.rint(1e3 * arrival) - age_ms - np.rint(1e3 * steps_back * spacing_s)) / 1000
            row += 1
