"""The device's half of a model: samples -> features -> code."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from bitfleet._edge.arrays import Codes, Features, Flags, Floats, Ints, Samples
from bitfleet._edge.inference.blocks import Filters, Octaves
from bitfleet._edge.inference.features import FrontEnd
from bitfleet._edge.inference.hyperplanes import Hyperplanes
from bitfleet._edge.inference.landmarks import Landmarks
from bitfleet._edge.inference.projections import Projections
from bitfleet._edge.inference.sensor_check import SensorCheck
from bitfleet._edge.inference.signal import Signal
from bitfleet._edge.inference.tables import MAX_CLASSES
from bitfleet._edge.kernels.parallel import in_chunks

_CHUNK_VALUES = 1 << 18  # small enough that a chunk's samples and measurements stay in the processor's cache


@dataclass(frozen=True, eq=False)
class Encoder:
    signal: Signal
    front_end: FrontEnd
    hyperplanes: Hyperplanes | None
    """None for `--sensing none`: a code is then the features themselves, as little-endian int16."""
    landmarks: Landmarks | None = None
    """If present, the features are the distances from the front end's output to these landmarks."""
    projections: Projections | None = None
    """If present, their values follow the hyperplanes' signs in the code."""
    sensor_check: SensorCheck | None = None
    """If present, its fault number is the last feature, which no hyperplane weighs, and the end of the code."""

    @property
    def n_features(self) -> int:
        return len(self.front_end if self.landmarks is None else self.landmarks) + (self.sensor_check is not None)

    @property
    def n_features_before_filters(self) -> int:
        """The filters' features come last. Unlike the others, they are chosen for the known classes alone."""
        kept, n_filters = self.front_end.kept, self.front_end.config.block(Filters).count(self.signal.n_channels)
        return self.n_features - (self.sensor_check is not None) - int(kept[len(kept) - n_filters :].sum())

    @property
    def sign_bits(self) -> int:
        return 0 if self.hyperplanes is None else len(self.hyperplanes)

    @cached_property
    def bits(self) -> int:
        if self.hyperplanes is None:
            return 16 * self.n_features
        return self.sign_bits + sum(part.bits for part in (self.projections, self.sensor_check) if part is not None)

    @property
    def max_classes(self) -> int:
        """A label frame has one byte for a window, which names either a class or a fault."""
        return MAX_CLASSES - (0 if self.sensor_check is None else self.sensor_check.max_fault)

    @cached_property
    def code_bytes(self) -> int:
        return (self.bits + 7) // 8

    @cached_property
    def channels_read(self) -> Flags:
        """For each channel, whether any feature depends on it."""
        return np.asarray(self.front_end.config.channels(self.signal.n_channels)[self.front_end.kept].any(axis=0))

    def quantise(self, windows: ArrayLike) -> tuple[Samples, Flags]:
        """Like `Signal.quantise`, but as on a device only the values that a filter bank takes can saturate a window."""
        signal, octaves = self.signal, self._octaves
        samples, saturated = signal.quantise(windows)
        if octaves.levels and saturated.any():
            taken = np.outer(np.isin(np.arange(signal.window), octaves.taken(signal.window)), octaves.streamed)
            values = np.where(taken, signal.shaped(windows)[saturated], signal.offsets * signal.scales)
            saturated[saturated] = signal.quantise(values)[1]
        return samples, saturated

    def features(self, samples: Samples) -> Features:
        features = self.front_end.features(samples)
        if self.sensor_check is not None:
            return self.sensor_check.appended(features, samples, self._octaves)
        return features if self.landmarks is None else self.landmarks.distances(features)

    def codes(self, features: Features) -> Codes:
        if self.hyperplanes is None:
            return np.ascontiguousarray(features, "<i2").view(np.uint8)
        codes = self.hyperplanes.codes(features, self.code_bytes)
        if self.projections is not None:
            self.projections.write(features, codes, self.sign_bits)
        if self.sensor_check is not None:
            self.sensor_check.write(features, codes, self.bits)
        return codes

    def faults(self, codes: Codes) -> Ints:
        """The fault number in each code, which is 0 if there is no sensor check."""
        at, numbers = self._fault_numbers
        faults: Ints = numbers[codes[:, -1], codes[:, at]]
        return faults

    def encode(self, windows: ArrayLike) -> tuple[Codes, Flags]:
        """Encode windows that are in physical units. Returns their codes, and which of them saturated."""
        values = self.signal.shaped(windows)
        chunk_size = 32 * max(1, _CHUNK_VALUES // 32 // (values.shape[1] * values.shape[2] + 32))
        if 0 < len(values) <= chunk_size:
            return self._encode(values)
        codes, saturated = np.empty((len(values), self.code_bytes), np.uint8), np.empty(len(values), np.bool_)

        def encode_chunk(rows: slice) -> None:
            codes[rows], saturated[rows] = self._encode(values[rows])

        in_chunks(encode_chunk, len(values), chunk_size)
        return codes, saturated

    def _encode(self, values: Floats) -> tuple[Codes, Flags]:
        samples, saturated = self.quantise(values)
        return self.codes(self.features(samples)), saturated

    @cached_property
    def _octaves(self) -> Octaves:
        return self.front_end.config.block(Octaves)

    @cached_property
    def _fault_numbers(self) -> tuple[int, Ints]:
        """The byte in which a fault number starts, and the number for each value of the last byte and of that one."""
        if (check := self.sensor_check) is None:
            return 0, np.broadcast_to(np.int16(0), (256, 256))
        at, bit = divmod(self.bits - check.bits, 8)
        numbers = np.minimum(np.arange(1 << 16) >> bit & (1 << check.bits) - 1, check.max_fault)
        return at, numbers.astype(np.int16).reshape(256, 256)
