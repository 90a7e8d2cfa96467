"""The device's half of a model: samples -> features -> code."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from bitfleet._edge.arrays import Codes, Features, Flags, Samples
from bitfleet._edge.inference.blocks import Octaves
from bitfleet._edge.inference.features import FrontEnd
from bitfleet._edge.inference.hyperplanes import Hyperplanes
from bitfleet._edge.inference.landmarks import Landmarks
from bitfleet._edge.inference.signal import Signal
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

    @property
    def n_features(self) -> int:
        return len(self.front_end if self.landmarks is None else self.landmarks)

    @property
    def bits(self) -> int:
        return 16 * self.n_features if self.hyperplanes is None else len(self.hyperplanes)

    @property
    def code_bytes(self) -> int:
        return (self.bits + 7) // 8

    @cached_property
    def channels_read(self) -> Flags:
        """For each channel, whether any feature depends on it."""
        return np.asarray(self.front_end.config.channels(self.signal.n_channels)[self.front_end.kept].any(axis=0))

    def quantise(self, windows: ArrayLike) -> tuple[Samples, Flags]:
        """Like `Signal.quantise`, but as on a device only the values that a filter bank takes can saturate a window."""
        signal, values = self.signal, self.signal.shaped(windows)
        (samples, saturated), octaves = signal.quantise(values), self.front_end.config.block(Octaves)
        if octaves.levels and saturated.any():
            taken = np.outer(np.isin(np.arange(signal.window), octaves.taken(signal.window)), octaves.streamed)
            saturated[saturated] = signal.quantise(np.where(taken, values[saturated], signal.offsets * signal.scales))[
                1
            ]
        return samples, saturated

    def features(self, samples: Samples) -> Features:
        features = self.front_end.features(samples)
        return features if self.landmarks is None else self.landmarks.distances(features)

    def codes(self, features: Features) -> Codes:
        if self.hyperplanes is None:
            return np.ascontiguousarray(features, "<i2").view(np.uint8)
        return self.hyperplanes.codes(features)

    def encode(self, windows: ArrayLike) -> tuple[Codes, Flags]:
        """Encode windows that are in physical units. Returns their codes, and which of them saturated."""
        values = self.signal.shaped(windows)
        codes, saturated = np.empty((len(values), self.code_bytes), np.uint8), np.empty(len(values), np.bool_)

        def encode_chunk(rows: slice) -> None:
            samples, saturated[rows] = self.quantise(values[rows])
            codes[rows] = self.codes(self.features(samples))

        chunk_size = 32 * max(1, _CHUNK_VALUES // 32 // (values.shape[1] * values.shape[2] + 32))
        in_chunks(encode_chunk, len(values), chunk_size)
        return codes, saturated
