"""A model's input signal, and the quantisation of physical values to 16-bit counts."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from bitfleet._edge.arrays import Array, Flags, Floats, Ints, Samples
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.kernels.jit import kernel

MAX_SAMPLES = 4096
MAX_HOP = 1 << 30
MAX_RATE_HZ = 1e12
MAX_CHANNELS = 64
MAX_COLUMNS = 4096  # channels, when a window is one sample
MAX_WINDOWS = 255  # in a frame
MAX_EXPONENT = 120
MAX_ORIGIN = 1 << 22
ORIGIN_COUNTS = 256


def check_shape(window: int, n_channels: int) -> None:
    """Raise an error if a window has more samples or channels than a model can take, or none."""
    if not 1 <= window <= MAX_SAMPLES:
        raise BitfleetError(f"a window holds 1 to {MAX_SAMPLES} samples, not {window}; set --window or --resample")
    noun, limit = ("columns", MAX_COLUMNS) if window == 1 else ("channels", MAX_CHANNELS)
    if not 1 <= n_channels <= limit:
        raise BitfleetError(f"a model takes 1 to {limit} {noun}, not {n_channels}; choose some with --channels")


@dataclass(frozen=True, eq=False)
class Signal:
    """The shape, rate and scaling of a model's input. A channel's physical value is (count + offset) * scale."""

    window: int
    hop: int
    rate_hz: float
    """0 when unknown."""
    exponents: Ints
    """A channel's scale is 2 to this power."""
    origins: Ints
    """A channel's offset is this many times ORIGIN_COUNTS."""
    channels: tuple[str, ...] = ()
    """Empty when the channels have no names."""

    @property
    def n_channels(self) -> int:
        return len(self.exponents)

    def channel_name(self, index: int) -> str:
        """A channel's name, or else its number, counted from 1 as in `--axes`."""
        return self.channels[index] if self.channels else str(index + 1)

    @property
    def scales(self) -> Floats:
        return np.ldexp(1.0, self.exponents)

    @property
    def offsets(self) -> Ints:
        return self.origins.astype(np.int64) * ORIGIN_COUNTS

    @cached_property
    def _scaling(self) -> Floats:
        """Two rows, which hold the reciprocal scale and the offset of each value in a flattened window."""
        return np.tile([1 / self.scales, self.offsets], self.window)

    def shaped(self, windows: ArrayLike) -> Floats:
        """Convert windows to a real array shaped (windows, samples, channels). An axis of length 1 may be omitted."""
        try:
            values = np.asarray(windows)
            if values.dtype.kind not in "fiub":
                values = values.astype(np.float64, casting="same_kind" if values.dtype.kind == "c" else "unsafe")
        except (TypeError, ValueError) as error:
            raise BitfleetError(f"windows must be an array of real numbers: {error}") from None
        shape = (self.window, self.n_channels)
        if values.shape[1:] == shape:
            return values
        if 1 in shape and values.shape[1:] == (self.window * self.n_channels,):
            return values.reshape(-1, *shape)
        expected = f"(rows, {self.n_channels})" if self.window == 1 else f"(windows, {self.window}, {self.n_channels})"
        raise BitfleetError(f"this model takes an array of shape {expected}, not {values.shape}")

    def quantise(self, windows: ArrayLike) -> tuple[Samples, Flags]:
        """Round windows to counts, saturating values that are out of range. Also returns which windows saturated."""
        values = self.shaped(windows)
        flat: Array = np.ascontiguousarray(values, np.float32 if values.dtype == np.float32 else np.float64)
        samples, saturated, has_nan = _quantise(flat.reshape(-1, self._scaling.shape[1]), self._scaling)
        if has_nan:
            raise BitfleetError("a window holds NaN; fill or leave out missing values")
        return samples.reshape(values.shape), saturated


@kernel
def _quantise(values: Floats, scaling: Floats) -> tuple[Samples, Flags, bool]:
    """Returns the counts, which windows saturated, and whether any value is NaN."""
    samples, saturated, nans = np.empty(values.shape, np.int16), np.empty(len(values), np.bool_), 0
    for row in range(len(values)):
        clips = 0
        for i in range(values.shape[1]):
            count = np.rint(values[row, i] * scaling[0, i] - scaling[1, i])
            clipped = count if count > -32768.0 else -32768.0
            clipped = clipped if clipped < 32767.0 else 32767.0
            clips |= clipped != count
            nans |= count != count
            samples[row, i] = np.int32(clipped)
        saturated[row] = clips
    return samples, saturated, nans > 0
