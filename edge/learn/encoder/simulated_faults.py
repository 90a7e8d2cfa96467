"""Training windows as a broken or mis-wired sensor would have given them."""

from itertools import combinations

import numpy as np

from bitfleet._edge.arrays import Floats, Ints, Samples
from bitfleet._edge.evaluation.sensors import sensor_groups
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


def axis_swaps(signal: Signal) -> Ints:
    """Each order of the channels that swaps two axes, on one sensor of three axes or on all of them."""
    sensors = [each for each in sensor_groups(signal.channels, signal.n_channels) if len(each) == _AXES]
    if not sensors or signal.window == 1:
        return np.empty((0, signal.n_channels), np.int64)
    orders = []
    for swapped in np.array(sensors), *np.array(sensors)[:, None]:
        for pair in combinations(range(_AXES), 2):
            order = np.arange(signal.n_channels)
            order[swapped[:, pair]] = swapped[:, pair[::-1]]
            orders.append(order)
    return np.unique(orders, axis=0)


def with_swapped_axes(windows: Samples, signal: Signal, seed: int) -> Samples:
    """Each window with a random one of the `axis_swaps`, or no windows if there is none."""
    if not len(swaps := axis_swaps(signal)):
        return windows[:0]
    orders = np.random.default_rng(seed).choice(swaps, (len(windows), 1))
    return signal.quantise(np.take_along_axis(_physical(windows, signal), orders, axis=2))[0]


def _physical(windows: Samples, signal: Signal) -> Floats:
    values: Floats = (windows + signal.offsets) * signal.scales
    return values
