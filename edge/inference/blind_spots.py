"""What a model cannot notice about a sensor or about what it measures, in sentences for its user."""

from collections.abc import Iterator

import numpy as np

from bitfleet._edge.arrays import Flags
from bitfleet._edge.inference.dead_codes import ZEROS, DeadCodes
from bitfleet._edge.inference.encoder import Encoder
from bitfleet._edge.inference.sensor_check import SensorCheck

_MAX_LISTED = 8
_DETECTED_WORDS = "readings that are ten times too large", "readings that are ten times too small", "noise"


def blind_spots(encoder: Encoder, dead_codes: DeadCodes, *, has_exemplars: bool) -> Iterator[str]:
    has_magnitudes = encoder.projections is not None or encoder.hyperplanes is None
    if not has_exemplars:
        yield "It is a bare device image, which has no exemplars, so no window gets a novelty."
    elif not has_magnitudes:
        yield "Its codes hold signs and no magnitudes, so swapped axes or an unfamiliar state will often seem familiar."
    if encoder.sensor_check is not None:
        yield from _of_check(encoder, encoder.sensor_check, has_novelty=has_exemplars and has_magnitudes)
    elif encoder.signal.window == 1:
        yield "It reads single rows, so it cannot tell a stuck sensor from a steady one."
    else:
        zeros = "It recognises" if ZEROS in dead_codes.patterns else "It does not even recognise"
        yield (
            "It has no sensor check, so it cannot name a dead axis, a wrong scale or noise, and a device that sends "
            f"labels cannot report them. {zeros} a sensor that gives only zeros. Training with this release adds the "
            "check, unless an option or the budget rules it out."
        )


def _of_check(encoder: Encoder, check: SensorCheck, *, has_novelty: bool) -> Iterator[str]:
    def channels(flags: Flags) -> str:
        names = [encoder.signal.channel_name(index) for index in np.flatnonzero(flags).tolist()]
        return f"{len(names)} of its channels" if len(names) > _MAX_LISTED else f"channel {', '.join(names)}"

    if (unchecked := check.highs == 0).any():
        yield f"It does not check {channels(unchecked)}, which it never reads."
    if (may_be_flat := (check.lows == 0) & ~unchecked).any():
        yield f"It accepts a flat signal on {channels(may_be_flat)}, as some training windows were flat or nearly so."
    missing = [words for i, words in enumerate(_DETECTED_WORDS) if not check.weights[i : i + 1].any()]
    if missing:
        outcome = "show only as unfamiliar" if has_novelty else "pass as healthy"
        yield f"It has no detector for {' or for '.join(missing)}, which may {outcome}."
    if not check.names_causes:
        yield "It has one bit for its sensor's health, so it cannot name the cause of a fault."
