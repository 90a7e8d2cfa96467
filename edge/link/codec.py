"""Encoding and decoding the bodies of frames for one model, and the ids that tie a frame to that model."""

import hashlib
import zlib

import numpy as np

from bitfleet._edge.arrays import Codes, Samples
from bitfleet._edge.blob.codebook import write_codebook
from bitfleet._edge.blob.names import write_classes
from bitfleet._edge.blob.sections import encoder_sections, section_bytes
from bitfleet._edge.errors import FrameError
from bitfleet._edge.inference.features import FEATURE_LIMIT
from bitfleet._edge.inference.model import Classes, Label, Model
from bitfleet._edge.inference.signal import MAX_WINDOWS
from bitfleet._edge.link.frames import Frame, FrameKind, read_raw, write_raw

_BITS = FrameKind.BITS


class PayloadCodec:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.code_kind = FrameKind.FEATURES if model.encoder.hyperplanes is None else FrameKind.BITS
        """The kind of frame whose body is this model's codes, uncompressed."""
        self.digests: dict[tuple[FrameKind, int], bytes] = {}
        """A digest for each (kind, id) that the model reads. Two models collide if their digests for a key differ."""
        self._ids: dict[FrameKind, int] = {}
        self._classes: dict[int, Classes] = {}
        encoder = b"".join(encoder_sections(model.encoder).values())
        for kind in self.code_kind, FrameKind.FEATURES, FrameKind.RAW:
            self._register(kind, encoder)
        if model.codebook is not None:
            self._register(FrameKind.COMPACT, encoder + section_bytes(write_codebook, model.codebook))
        for classes in *model.earlier_classes, model.classes:
            self._classes[self._register(FrameKind.LABEL, encoder + section_bytes(write_classes, classes))] = classes

    def _register(self, kind: FrameKind, sections: bytes) -> int:
        """Derive this kind's id from the sections that define it, and return the id."""
        self._ids[kind] = zlib.crc32(sections) & 0xFFFF or 1  # 0 is for devices with no model
        self.digests[kind, self._ids[kind]] = hashlib.sha256(sections).digest()
        return self._ids[kind]

    @property
    def encoder_id(self) -> int:
        return self._ids[self.code_kind]

    def id(self, kind: FrameKind) -> int:
        """The id that a device with this model puts on a frame of this kind."""
        if kind not in self._ids:
            reason = "has no codebook; train it with --compact" if kind == FrameKind.COMPACT else "has --sensing none"
            raise FrameError(f"this model makes no {kind.name.lower()} frames: it {reason}")
        return self._ids[kind]

    def write(self, kind: FrameKind, samples: Samples) -> tuple[FrameKind, bytes]:
        """Encode consecutive windows, and return the kind that was used and the body.

        Compact codes fall back to uncompressed ones if they would be no shorter.
        """
        encoder = self.model.encoder
        _check_window_count(len(samples))
        if kind == FrameKind.RAW:
            return kind, write_raw(samples, encoder.signal.rate_hz)
        features = encoder.features(samples)
        if kind == FrameKind.FEATURES:
            return kind, features.astype("<i2").tobytes()
        return self.write_codes(kind, encoder.codes(features))

    def write_codes(self, kind: FrameKind, codes: Codes) -> tuple[FrameKind, bytes]:
        """Like `write`, for windows that are already encoded."""
        self.id(kind)
        _check_window_count(len(codes))
        if kind == FrameKind.LABEL:
            return kind, self.label_bytes(codes).tobytes()
        if kind == FrameKind.COMPACT and self.model.codebook is not None:
            if len(body := self.model.codebook.compress(codes)) < codes.size:
                return kind, body
        elif kind != self.code_kind:
            raise FrameError(f"a {kind.name.lower()} frame cannot be made from codes")
        return self.code_kind, codes.tobytes()

    def label_bytes(self, codes: Codes) -> Codes:
        """What a device that labels sends for each window: its class, or the last class's index plus its fault."""
        model, labels = self.model, self.model.classify(codes)
        if model.encoder.sensor_check is not None:
            faults = model.faults(codes)
            labels = np.where(faults, len(model.classes) - 1 + faults, labels)
        return labels.astype(np.uint8)

    def codes(self, frame: Frame) -> Codes:
        """The codes of a frame's windows, oldest first. Its (kind, id) must be among `digests`."""
        encoder = self.model.encoder
        if frame.kind == FrameKind.BITS:
            return _split_rows(frame.body, self.model.code_bytes)
        if frame.kind == FrameKind.COMPACT and self.model.codebook is not None:
            return self.model.codebook.decompress(frame.body)
        if frame.kind == FrameKind.FEATURES:
            features = _split_rows(frame.body, 2 * encoder.n_features).view("<i2")
            if features.min() < -FEATURE_LIMIT or features.max() > FEATURE_LIMIT:
                raise FrameError(f"the frame holds a feature beyond +-{FEATURE_LIMIT}")
            return encoder.codes(features)
        if frame.kind == FrameKind.RAW:
            (samples, _), window, channels = read_raw(frame.body), encoder.signal.window, encoder.signal.n_channels
            if samples.shape[1] != channels or len(samples) % window:
                raise FrameError(f"samples shaped {samples.shape} are not whole windows of {(window, channels)}")
            count = _check_window_count(len(samples) // window)
            return encoder.codes(encoder.features(samples.reshape(count, window, channels)))
        raise FrameError(f"a {frame.kind.name.lower()} frame holds no codes for this model")

    def packed_codes(self, frame: Frame) -> bytes:
        """Like `codes`, with one code after another."""
        if frame.kind is not _BITS:
            return self.codes(frame).tobytes()
        _count_rows(frame.body, self.model.code_bytes)
        return frame.body

    def classes(self, kind: FrameKind, frame_id: int) -> Classes:
        """The classes that a frame can get. A device that chooses its labels has those that it was flashed with."""
        return self._classes[frame_id] if kind == FrameKind.LABEL else self.model.classes

    def labels(self, frame: Frame) -> list[Label]:
        """The labels in a label frame, oldest first. A window with a fault gets the model's `unfamiliar_label`."""
        classes = self._checked_classes(frame)
        return [classes[index] if index < len(classes) else self.model.unfamiliar_label for index in frame.body]

    def label_faults(self, frame: Frame) -> list[int]:
        """For each window of a label frame, the number that `Model.faults` would give. It matches `labels`."""
        last = len(self._checked_classes(frame)) - 1
        return [max(index - last, 0) for index in frame.body]

    def _checked_classes(self, frame: Frame) -> Classes:
        classes, check = self._classes[frame.id], self.model.encoder.sensor_check
        _check_window_count(len(frame.body))
        if max(frame.body) >= len(classes) + (0 if check is None else check.max_fault):
            raise FrameError(f"the frame names class {max(frame.body)}, and the model has {len(classes)}")
        return classes


def _check_window_count(count: int) -> int:
    if not 1 <= count <= MAX_WINDOWS:
        raise FrameError(f"a frame holds 1 to {MAX_WINDOWS} windows, not {count}")
    return count


def _count_rows(body: bytes, row_bytes: int) -> int:
    if len(body) % row_bytes:
        raise FrameError(f"a body of {len(body)} bytes is not a whole number of windows of {row_bytes} bytes")
    return _check_window_count(len(body) // row_bytes)


def _split_rows(body: bytes, row_bytes: int) -> Codes:
    return np.ndarray((_count_rows(body, row_bytes), row_bytes), np.uint8, bytearray(body))
