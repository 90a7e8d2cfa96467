"""Training windows as a broken or mis-wired sensor would have given them."""

import numpy as np

from bitfleet._edge.arrays import Floats, Samples
from bitfleet._edge.inference.sensor_check import Cause
from bitfleet._edge.inference.signal import Signal

_WRONG_SCALE = 9.8  # g for m/s2, which is the closest of the common mistakes
_VIGOUR = 2.0
_AXES = 3


def with_fault(cause: Cause, windows: Samples, signal: Signal, rng: np.random.Generator) -> Samples:
    """The windows with one of the faults that have a detector."""
    values, each = _physical(windows, signal), (len(windows), 1, 1)
    if cause != Cause.NOISE:
        return signal.quantise(values * (_WRONG_SCALE if cause == Cause.TOO_LARGE else 1 / _WRONG_SCALE))[0]
    # The noise is about as strong as the signal, and lies around either its usual level or zero.
    noise = rng.standard_normal(values.shape) * values.std(axis=(0, 1)) * 2 ** rng.uniform(-0.5, 1, each)
    return signal.quantise(noise + values.mean(axis=(0, 1)) * rng.integers(2, size=each))[0]


def with_other_vigour(windows: Samples, signal: Signal, rng: np.random.Generator) -> Samples:
    """Sound windows, as a gentler or a more vigorous wearer or machine might give them. Their means stay the same."""
    values = _physical(windows, signal)
    means, factors = values.mean(axis=1, keepdims=True), _VIGOUR ** rng.choice([-1, 1], (len(windows), 1, 1))
    return signal.quantise(means + (values - means) * factors)[0]


def with_swapped_axes(windows: Samples, signal: Signal, seed: int) -> Samples:
    """The windows with two axes swapped, on one sensor or on all. There are none unless the channels come in threes."""
    if signal.n_channels % _AXES or signal.window == 1:
        return windows[:0]
    rng, shape = np.random.default_rng(seed), (len(windows), signal.n_channels // _AXES, 1)
    swaps = np.array([[1, 0, 2], [2, 1, 0], [0, 2, 1]])[rng.integers(_AXES, size=(len(windows), 1))]
    sensors, each = np.arange(shape[1])[:, None], (len(windows), 1, 1)
    is_swapped = (sensors == rng.integers(shape[1], size=each)) | (rng.random(each) < 0.5)
    orders = (_AXES * sensors + np.where(is_swapped, swaps, np.arange(_AXES))).reshape(len(windows), 1, -1)
    return signal.quantise(np.take_along_axis(_physical(windows, signal), orders, axis=2))[0]


def _physical(windows: Samples, signal: Signal) -> Floats:
    values: Floats = (windows + signal.offsets) * signal.scales
    return values
