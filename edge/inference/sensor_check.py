"""The check that a device makes of its own sensor. It gives each window a fault number, which is 0 if all is well.

Each channel's level and activity are held against fixed bounds. Those cannot show that a vigorous movement at a tenth
of its size is not a gentle one, so three sparse linear detectors also look at the features. docs/blob.md gives every
step.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from bitfleet._edge.arrays import Codes, Features, Flags, Ints, Samples
from bitfleet._edge.inference.blocks import Octaves
from bitfleet._edge.inference.blocks.fixed_point import OCTAVE, log2
from bitfleet._edge.inference.signal import Signal
from bitfleet._edge.kernels.jit import kernel

MAX_FAULT = 255
MAX_OCTAVES = 31
MAX_TERMS = 64
MAX_WEIGHT = 127
MAX_THRESHOLD = 1 << 24
ACTIVITY_OCTAVE = OCTAVE // 4
"""What a channel's measured activity gains for each doubling."""

_RAIL = 28672  # seven eighths of full scale; the training data fills at most half


class Cause(IntEnum):
    """A detector's fault number is its cause. A channel's is its cause plus CHANNEL_CAUSES times the channel."""

    TOO_LARGE = 1
    TOO_SMALL = 2
    NOISE = 3
    RAILED = 4
    FLAT = 5
    LOUD = 6
    QUIET = 7


DETECTED = Cause.TOO_LARGE, Cause.TOO_SMALL, Cause.NOISE
CHANNEL_CAUSES = 4
_RAILED, _FLAT, _LOUD, _QUIET = (int(cause) for cause in Cause if cause not in DETECTED)

UNSOUND = "its sensor gives readings unlike any in training; check its wiring and its scale"
_UNLESS = "unless what it measures has changed"
_TEXTS = {
    Cause.TOO_LARGE: f"its readings are several times too large; check their units and scale, {_UNLESS}",
    Cause.TOO_SMALL: f"its readings are several times too small; check their units and scale, {_UNLESS}",
    Cause.NOISE: f"its readings look like noise; check its wiring and how its samples are read, {_UNLESS}",
    Cause.RAILED: "its channel {} is at the end of its range; check its wiring and its scale",
    Cause.FLAT: "its channel {} is flat; check that the sensor is connected and powered",
    Cause.LOUD: f"its channel {{}} varies far more than in training; check its wiring and its scale, {_UNLESS}",
    Cause.QUIET: f"its channel {{}} varies far less than in training; check its mounting and its scale, {_UNLESS}",
}


def max_fault(n_channels: int, *, names_causes: bool) -> int:
    return len(DETECTED) + CHANNEL_CAUSES * n_channels if names_causes else 1


def causes(faults: Ints) -> Ints:
    """Each fault number's `Cause`, or 0."""
    return np.where(faults < _RAILED, faults, _RAILED + faults % CHANNEL_CAUSES)


def is_sound(faults: Ints, labels: Ints, excused: Ints | None) -> Flags:
    """Whether each window has no fault, or one that its class excuses. `excused` is as in a `Model`."""
    sound: Flags = faults == 0 if excused is None else (excused[labels] | 1) >> causes(faults) & 1 > 0
    return sound


@dataclass(frozen=True, eq=False)
class SensorCheck:
    lows: Ints
    """For each channel, the least activity of a sound window, in octaves. 0 if the channel may be flat."""
    highs: Ints
    """Likewise the most. 0 if the channel is not checked."""
    inputs: Ints
    """Shaped (detectors, terms), with no detectors or all. Indices into the features and then `measure`'s columns."""
    weights: Ints
    thresholds: Ints
    """A detector fires if its weighted sum is over this."""
    names_causes: bool = True
    """If not, every fault is number 1, which takes one bit."""

    @classmethod
    def without_detectors(cls, lows: Ints, highs: Ints, *, names_causes: bool) -> "SensorCheck":
        none = np.empty((0, 0), np.int32)
        return cls(lows, highs, none, none, none.ravel(), names_causes)

    @cached_property
    def max_fault(self) -> int:
        return max_fault(len(self.lows), names_causes=self.names_causes)

    @cached_property
    def bits(self) -> int:
        return self.max_fault.bit_length()

    @cached_property
    def _layout(self) -> list[Ints]:
        parts = self.lows, self.highs, self.inputs, self.weights, self.thresholds
        return [np.ascontiguousarray(part, np.int32) for part in parts]

    def faults(self, features: Features, measured: Features) -> Ints:
        """Each window's fault number, given the front end's features and the result of `measure`."""
        faults = _faults(np.ascontiguousarray(features), measured, *self._layout)
        return faults if self.names_causes else np.minimum(faults, 1)

    def appended(self, features: Features, samples: Samples, octaves: Octaves) -> Features:
        """The front end's features of these windows, and then their fault number."""
        return np.concatenate((features, self.faults(features, measure(samples, octaves))[:, None]), axis=1)

    def write(self, features: Features, codes: Codes, code_bits: int) -> None:
        """Put the fault numbers, which are the last feature, into the codes' last bits. Those must be 0."""
        _write(np.ascontiguousarray(features), self.max_fault, codes, code_bits - self.bits)

    def text(self, fault: int, signal: Signal) -> str:
        if not self.names_causes or not 0 < fault <= self.max_fault:
            return UNSOUND
        channel = max(fault // CHANNEL_CAUSES - 1, 0)
        return _TEXTS[Cause(int(causes(np.array(fault))))].format(signal.channel_name(channel))


def measure(samples: Samples, octaves: Octaves) -> Features:
    """Each channel's activity, and then each channel's level, shaped (windows, 2 * channels).

    The activity is the logarithm of the summed distances within pairs of samples, which a filter bank has anyway. The
    level is the magnitude of the mean, and is -1 at the rail. Both are 0 for a channel that a bank does not stream.
    """
    taken = octaves.taken(samples.shape[1])
    measured = _measure(np.ascontiguousarray(samples), taken.start, len(taken), octaves.stride, octaves.levels)
    return measured * np.tile(octaves.streamed, 2) if octaves.levels else measured


@kernel
def _measure(samples: Samples, start: int, taken: int, stride: int, levels: int) -> Features:
    n_channels, length = samples.shape[2], taken >> levels
    measured, shift = np.empty((len(samples), 2 * n_channels), np.int16), (log2(length) >> 8) + 6
    for row in range(len(samples)):
        for channel in range(n_channels):
            series = samples[row, start::stride, channel]
            distances = total = group = 0
            for t in range(0, taken - 1, 2):
                first, second = series[np.uint64(t)], series[np.uint64(t + 1)]
                distances += abs(first - second)
                group += first + second
                if levels and not t + 2 & (1 << levels) - 1:
                    total, group = total + (group >> levels), 0
            total = abs(total + group + (taken & 1) * series[taken - 1])
            measured[row, channel] = log2(distances + 1) >> 2
            measured[row, n_channels + channel] = -1 if total >= _RAIL * length else total >> shift
    return measured


@kernel
def _faults(
    features: Features, measured: Features, lows: Ints, highs: Ints, inputs: Ints, weights: Ints, thresholds: Ints
) -> Ints:
    """A railed or flat channel is certain, so it comes first. A detector says more than a loud or quiet channel."""
    faults, n_features, n_channels = np.zeros(len(features), np.int16), features.shape[1], len(lows)
    for row in range(len(features)):
        certain = fault = 0
        for channel in range(n_channels - 1, -1, -1):
            octaves, base = measured[row, channel] // ACTIVITY_OCTAVE, CHANNEL_CAUSES * channel
            if not highs[channel]:
                continue
            if measured[row, n_channels + channel] < 0:
                certain = base + _RAILED
            elif lows[channel] and not octaves:
                certain = base + _FLAT
            elif octaves > highs[channel]:
                fault = base + _LOUD
            elif octaves < lows[channel]:
                fault = base + _QUIET
        for detector in range(len(thresholds) - 1, -1, -1):
            total = 0
            for term in range(inputs.shape[1]):
                at = inputs[detector, term] - n_features
                if at < 0:
                    total += weights[detector, term] * features[row, at + n_features]
                elif highs[at % n_channels]:
                    total += weights[detector, term] * measured[row, at]
            if total > thresholds[detector]:
                fault = detector + 1
        faults[row] = certain or fault
    return faults


@kernel
def _write(features: Features, max_fault: int, codes: Codes, first_bit: int) -> None:
    for row in range(len(codes)):
        number = min(features[row, -1] & 0xFFFF, max_fault) << (first_bit & 7)
        for at in range(first_bit >> 3, codes.shape[1]):
            codes[row, at] |= number & 255
            number >>= 8
