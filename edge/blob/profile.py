"""The profile section. docs/blob.md specifies it."""

import math
from dataclasses import replace

import numpy as np

from bitfleet._edge.arrays import Floats
from bitfleet._edge.errors import BlobError
from bitfleet._edge.evaluation.moments import MIN_WINDOW, Moments, shapes
from bitfleet._edge.evaluation.profile import MAX_PROTOTYPES, Profile
from bitfleet._edge.fields import Reader, Writer
from bitfleet._edge.inference.signal import Signal

_STEPS, _LIMIT = 256, 100  # a number is stored in steps of 1/256, and lies within +-100
_MAX_SYMMETRIES = 4096


def write_profile(writer: Writer, profile: Profile) -> None:
    writer.uint(len(profile.labels))
    writer.uint(len(profile.symmetries))
    writer.uint(profile.whole_numbers)
    writer.array(profile.sensors)
    for unit in profile.units.tolist():
        writer.f32(unit)
    for label in profile.labels:
        writer.text(label)
    writer.array(profile.symmetries)
    # Shares are rounded up, so that what happened at all in training is not read back as never having happened.
    for shares in profile.flat, profile.clipped:
        writer.array(np.ceil(shares * _STEPS))
    for values in *profile.prototypes, profile.spreads:
        writer.array(np.rint(np.clip(values, -_LIMIT, _LIMIT) * _STEPS))


def read_profile(reader: Reader, signal: Signal) -> Profile:
    def numbers(name: str, shape: tuple[int, ...], low: int = -_LIMIT, high: int = _LIMIT) -> Floats:
        return reader.array(name, math.prod(shape), low * _STEPS, high * _STEPS).reshape(shape) / _STEPS

    if signal.window < MIN_WINDOW:
        raise BlobError(f"it has a profile, but windows of under {MIN_WINDOW} samples")
    n_channels = signal.n_channels
    count = reader.uint("the number of prototypes", 1, MAX_PROTOTYPES)
    n_symmetries = reader.uint("the number of symmetries", 0, _MAX_SYMMETRIES)
    whole_numbers = bool(reader.uint("the flag of whole numbers", 0, 1))
    sensors = reader.array("a channel's sensor", n_channels, 0, n_channels - 1)
    if not np.bincount(sensors).all():
        raise BlobError("its profile has a sensor with no channels")
    units = np.array([reader.f32("a sensor's RMS", 1e-16, 1e39) for _ in range(n_channels)])
    labels = tuple(reader.text("a prototype's class") for _ in range(count))
    symmetries = reader.array("a symmetry", n_symmetries * n_channels, -n_channels, n_channels).reshape(-1, n_channels)
    flat, clipped = (numbers(f"a share of {name}", (n_channels,), 0, 1) for name in ("flat windows", "clipped samples"))
    prototypes = Moments(*(numbers("a prototype", (count, *shape)) for shape in shapes(signal.window, n_channels)))
    profile = Profile(sensors, units, flat, clipped, prototypes, np.empty(0), labels, symmetries, whole_numbers)
    return replace(profile, spreads=numbers("a spread", (count, profile.n_descriptors), 0))
