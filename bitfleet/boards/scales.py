"""From a measured scale to the factor to pack with, which is a known conversion wherever one fits."""

import math
from typing import NamedTuple

import numpy as np

from bitfleet._edge.arrays import Floats
from bitfleet._edge.evaluation import unit_check
from bitfleet._edge.evaluation.profile import Profile
from bitfleet._edge.evaluation.sensors import sensor_groups
from bitfleet._edge.evaluation.wiring_check import Estimate, WiringReport
from bitfleet._edge.inference.model import Model
from bitfleet._edge.inference.signal import Signal

_G, _DEGREES = 9.80665, 180 / math.pi
_UNITS = [(_G, "g", "m/s²"), (_DEGREES, "rad/s", "degrees a second"), (1000, "units", "thousandths")]
_CONVERSIONS = {factor: f"{large} in place of {small}" for factor, large, small in _UNITS} | {
    1 / factor: f"{small} in place of {large}" for factor, large, small in _UNITS
}
_RANGES = {2.0**power: "another measuring range" for power in (-4, -3, -2, -1, 1, 2, 3, 4)}
_UNITS_PREFERENCE = 0.12  # other units are likelier than another range, by this much in the log of the factor
_COUNT_TOLERANCE, _EXACT_TOLERANCE = 0.15, 0.3  # how far the log of a measured factor may lie from a known one
_MAX_ROUNDING = 2.0  # no known factor is chosen if it is further than this from the measured one
_MAX_RMS_G = 1.7  # a sensor whose RMS in training was this near to g, in any usual unit, is taken to feel gravity
_STEADY_ERROR, _UNSTEADY_ERROR = 1.3, 3.0  # the factors by which amplitudes alone may misjudge a scale


class Scale(NamedTuple):
    channels: list[int]
    estimate: Estimate
    gain: float
    """The factor that mends it."""
    cause: str = ""
    is_exact: bool = False
    """Whether `gain` is the only known conversion that the estimate allows, and lies near it."""


def from_profile(profile: Profile, report: WiringReport, count: float | None) -> list[Scale]:
    """Each sensor's scale. `count` is the value that one count was taken to have, if the samples are counts."""
    estimates = zip(profile.groups, report.scales, strict=True)
    return [_rounded(group.tolist(), estimate, count, profile.units[group[0]]) for group, estimate in estimates]


def from_amplitudes(model: Model, windows: Floats, count: float | None) -> list[Scale]:
    """The scales that the amplitude quantiles alone prove wrong, which needs no movement if there is gravity."""
    if (trained := model.amplitude_quantiles) is None:
        return []
    # With a profile, this is reached only for windows that are unlike every class.
    new_classes, scales = model.profile is not None or len(model.classes) == 1, []
    sensors = sensor_groups(model.encoder.signal.channels, windows.shape[2])
    for mismatch in unit_check.mismatches(trained, windows, new_classes=new_classes):
        # The quantiles are of channels in threes, but a sensor with more channels has one scale for them all.
        channels = [channel for sensor in sensors if set(sensor) & set(mismatch.channels) for channel in sensor]
        sensors = [sensor for sensor in sensors if sensor[0] not in channels]
        gain, error = 1 / mismatch.factor, _STEADY_ERROR if mismatch.steady else _UNSTEADY_ERROR
        estimate = Estimate("fault", gain, gain / error, gain * error)
        scales += [_rounded(channels, estimate, count, mismatch.steady)] if channels else []
    return scales


def gains_of(scales: list[Scale], signal: Signal) -> Floats:
    """The factor that mends each channel."""
    gains = np.ones(signal.n_channels)
    for scale in scales:
        gains[scale.channels] = scale.gain
    return gains


def _known_factors(n_channels: int, low: float, high: float) -> dict[float, str]:
    """The usual mistakes in this range, with their causes. Only a sensor with three axes is taken for a gyroscope."""
    unlikely = () if n_channels % 3 == 0 else (_DEGREES, 1 / _DEGREES)
    return {
        each: cause for each, cause in (_CONVERSIONS | _RANGES).items() if low <= each <= high and each not in unlikely
    }


def _rounded(channels: list[int], estimate: Estimate, count: float | None, rms: float) -> Scale:
    """`rms` is the sensor's in training."""
    verdict, gain, low, high = estimate
    if verdict != "fault":
        return Scale(channels, estimate, 1.0)
    if count is not None:
        # An accelerometer's count is usually a power of two of g. Other sensors' could be anything.
        for g in (g for g in (1, _G, 1000) if high < 2.5 * low and 1 / _MAX_RMS_G < rms / g < _MAX_RMS_G):
            nearest = g * 2.0 ** round(math.log2(gain * count / g)) / count
            if abs(math.log(nearest / gain)) < _COUNT_TOLERANCE:
                return Scale(channels, estimate, nearest)
    elif known := _known_factors(len(channels), max(low, gain / _MAX_ROUNDING), min(high, gain * _MAX_ROUNDING)):
        nearest = min(known, key=lambda each: abs(math.log(each / gain)) - _UNITS_PREFERENCE * (each in _CONVERSIONS))
        is_exact = (
            len(_known_factors(len(channels), low, high)) == 1 and abs(math.log(nearest / gain)) < _EXACT_TOLERANCE
        )
        return Scale(channels, estimate, nearest, known[nearest], is_exact)
    return Scale(channels, estimate, float(np.format_float_scientific(gain * (count or 1), 2)) / (count or 1))
