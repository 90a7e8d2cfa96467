"""A sensor's newest samples, from which a device cuts its windows."""

import math

import numpy as np
from numpy.typing import ArrayLike

from bitfleet._edge.arrays import Floats
from bitfleet._edge.errors import BitfleetError

_SPARE_SAMPLES = 256


class SampleBuffer:
    """Samples are written in place, so that one at a time costs little more than a block does."""

    def __init__(self, n_channels: int) -> None:
        self.count = 0
        """How many samples the sensor has taken, with any that were missed."""
        self._rows: Floats = np.empty((0, n_channels))
        self._used, self._sample_shape = 0, (n_channels,)

    def extend(self, samples: ArrayLike, keep: int) -> None:
        """Add a sample or a block. At least `keep` of the samples before it stay available."""
        try:
            block: Floats = np.asarray(samples, np.float64)
        except (TypeError, ValueError) as error:
            raise BitfleetError(f"samples must be an array of numbers: {error}") from None
        # For one sample, Python's sum is several times quicker than any check in numpy.
        is_sound_sample = block.shape == self._sample_shape and math.isfinite(sum(block.tolist()))
        length = 1 if is_sound_sample else len(block := self._checked(block))
        if self._used + length > len(self._rows):
            kept = self._rows[max(0, self._used - keep) : self._used]
            self._rows, self._used = np.empty((len(kept) + length + _SPARE_SAMPLES, *self._sample_shape)), len(kept)
            self._rows[: len(kept)] = kept
        self._rows[self._used if is_sound_sample else slice(self._used, self._used + length)] = block
        self._used += length
        self.count += length

    def window(self, end: int, length: int) -> Floats:
        """The `length` samples that were the newest when `count` was `end`."""
        stop = self._used - (self.count - end)
        return self._rows[stop - length : stop]

    def _checked(self, block: Floats) -> Floats:
        (n_channels,) = self._sample_shape
        if block.ndim < 2 and (n_channels == 1 or block.size in (0, n_channels)):
            block = block.reshape(-1, n_channels)
        if block.shape[1:] != self._sample_shape:
            raise BitfleetError(f"the model takes samples of {n_channels} channels, not shape {block.shape}")
        if not np.isfinite(block).all():
            raise BitfleetError("a sample is NaN or infinite; none of this block was taken")
        return block
