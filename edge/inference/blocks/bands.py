"""The log magnitude of frequency bands, summed over overlapping Hann windows as in Welch's method."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from bitfleet._edge.arrays import Ints
from bitfleet._edge.errors import BlobError
from bitfleet._edge.fields import Key, Reader, Writer
from bitfleet._edge.inference.blocks.block import (
    GAIN,
    LOG_INSTRUCTIONS,
    MEAN,
    PEAK_BITS,
    Batch,
    Block,
    BlockInput,
    Norm,
    Work,
    lane_rows,
)
from bitfleet._edge.inference.blocks.fixed_point import OCTAVE, log2, sine
from bitfleet._edge.kernels.jit import kernel
from bitfleet._edge.kernels.simd import LANES, load, store, zeros

MAX_BANDS = 64
MAX_SIZE = 1024
MAX_TRANSFORMS = 64  # in all slices together

_EDGES = Key("a band's edge")

# Instructions on a Cortex-M0+.
_CHANNEL_INSTRUCTIONS, _SKIP_INSTRUCTIONS = 84, 49  # for every channel and every band
_TRANSFORM_INSTRUCTIONS, _PER_SAMPLE, _PER_PADDED_POINT, _PER_STAGE = 290, 44, 6.7, 35
_PER_PLAIN_BUTTERFLY, _PER_ROTATION, _PER_ANGLE = 11.9, 36, 46
_PER_BAND, _PER_KEPT_BAND, _PER_BIN = 10.7, 96, 18.1  # for each transform


@dataclass(frozen=True)
class Bands(Block):
    edges: tuple[int, ...] = ()
    """The bands' edges, as rising bins of the spectrum."""
    size: int = 0
    """The length of a transform: a power of two."""
    transforms: int = 1
    """How many transforms are summed into one spectrum."""
    slices: int = 1
    """How many spectra are taken, one after another in time."""

    @property
    def bands(self) -> int:
        return max(len(self.edges) - 1, 0)

    @property
    def names(self) -> tuple[str, ...]:
        return ("band",) * self.slices * self.bands

    @property
    def parameters(self) -> tuple[int, ...]:
        return self.size, self.transforms, self.slices, *self.edges

    @property
    def c_fields(self) -> dict[str, int | Key]:
        counts = {"bands": self.bands, "size": self.size, "transforms": self.transforms, "slices": self.slices}
        return {**counts, "edges": _EDGES}

    def write(self, writer: Writer) -> None:
        writer.uint(self.bands)
        if self.bands:
            for count in self.size.bit_length() - 1, self.transforms, self.slices:
                writer.uint(count)
            writer.array(self.edges)

    @classmethod
    def read(cls, reader: Reader, given: BlockInput) -> Self:
        bands = reader.uint("the number of bands", 0, MAX_BANDS if given.scaled else 0)
        if not bands:
            return cls()
        size = 1 << reader.uint("the log of the transform's length", 2, MAX_SIZE.bit_length() - 1)
        transforms = reader.uint("the number of transforms in a slice", 1, MAX_TRANSFORMS)
        slices = reader.uint("the number of slices", 1, MAX_TRANSFORMS // transforms)
        edges = reader.array(_EDGES, bands + 1, 1, size // 2 + 1)
        if np.diff(edges).min() < 1:
            raise BlobError("the bands' edges must rise")
        return cls(tuple(edges.tolist()), size, transforms, slices)

    def scratch_words(self, window: int) -> int:
        return self.size + self.bands

    @property
    def norms(self) -> Norm:
        return Norm.RANGE

    def fixed_instructions(self, n_channels: int) -> float:
        return _CHANNEL_INSTRUCTIONS * n_channels + _SKIP_INSTRUCTIONS * self.count(n_channels)

    def work(self, window: int, n_channels: int) -> Iterator[Work]:
        shared = self.transforms * (self._transform_instructions(window) + _PER_BAND * self.bands)
        costs = LOG_INSTRUCTIONS + self.transforms * (_PER_KEPT_BAND + _PER_BIN * np.diff(self.edges))
        for spectrum in np.arange(self.count(n_channels)).reshape(-1, self.bands):
            yield Work(shared, 0, spectrum)
            yield from (Work(cost, 0, alone) for cost, alone in zip(costs.tolist(), spectrum[:, None], strict=True))

    def _transform_instructions(self, window: int) -> float:
        size, stages = self.size, self.size.bit_length() - 1
        windowing = _PER_SAMPLE * min(size, window) + _PER_PADDED_POINT * size * (window < size)
        plain = size * 3 // 2 - 2
        butterflies = _PER_PLAIN_BUTTERFLY * plain + _PER_ROTATION * (stages * size // 2 - plain) / 2
        return (
            _TRANSFORM_INSTRUCTIONS + windowing + butterflies + _PER_STAGE * stages + _PER_ANGLE * (size // 2 - stages)
        )


@kernel
def measure_bands(parameters: Ints, batch: Batch, out: Ints) -> None:
    size, transforms, slices = parameters[:3]
    edges, length = parameters[3:], batch.samples.shape[1]
    bands, span, total = len(edges) - 1, min(size, length), transforms * slices
    spectrum, bit_reversed, hann = lane_rows(size), np.zeros(size, np.int32), np.zeros(size, np.int32)
    for t in range(size):
        bit_reversed[t] = bit_reversed[t >> 1] >> 1 | (t & 1) * (size >> 1)
    step = (1024 << 16) // span
    for t in range(span):
        root = sine(t * step + (step >> 1) >> 16)
        hann[t] = root * root >> 11
    for channel in range(len(batch.samples)):
        samples, norms = batch.samples[channel], batch.norms[channel]
        rows = out[channel * slices * bands :][: slices * bands]
        mean, gain = load(norms, MEAN * LANES), load(norms, GAIN * LANES)
        for at in range(0, rows.size, LANES):
            store(rows, at, zeros())
        for transform in range(total):
            start = transform * (length - span) // max(total - 1, 1)
            for t in range(size):
                value = (load(samples, (start + min(t, span - 1)) * LANES) - mean) * gain >> 7
                store(spectrum, bit_reversed[t] * LANES, value * hann[t] >> 11)
            _hartley(spectrum)
            _add_magnitudes(spectrum, edges, rows[transform // transforms * bands :])
        for row in range(len(rows)):
            for lane in range(LANES):
                peak_bits = norms[PEAK_BITS, lane]
                rows[row, lane] = log2(rows[row, lane] + (1 << 15 >> peak_bits) + 1) + OCTAVE * peak_bits


@kernel
def _hartley(x: Ints) -> None:
    """The fast Hartley transform of bit-reversed input, in place. It halves at each stage, so no value grows."""
    half = 1
    while half < len(x):
        apart, turn = half * LANES, 1024 // half
        for k in range(half // 2 + 1):
            sin, cos = zeros() + sine(k * turn), zeros() + sine(512 - k * turn)
            for start in range(0, x.size, 2 * apart):
                a, b = start + k * LANES, start + apart - k * LANES
                p, u = load(x, a), load(x, a + apart)
                if k and a != b:
                    q, v = load(x, b), load(x, b + apart)
                    u, v = u * cos + v * sin >> 11, u * sin - v * cos >> 11
                    store(x, b, q + v >> 1)
                    store(x, b + apart, q - v >> 1)
                store(x, a, p + u >> 1)
                store(x, a + apart, p - u >> 1)
        half *= 2


@kernel
def _add_magnitudes(spectrum: Ints, edges: Ints, sums: Ints) -> None:
    """Add each bin's magnitude to its band's row, by the alpha max plus beta min approximation."""
    for band in range(len(edges) - 1):
        total = load(sums, band * LANES)
        for k in range(edges[band], edges[band + 1]):
            up, down = load(spectrum, k * LANES), load(spectrum, (len(spectrum) - k) * LANES)
            p, q = max(up, zeros() - up), max(down, zeros() - down)
            total = total + max(p, q) + (min(p, q) * 3 >> 3)
        store(sums, band * LANES, total)
