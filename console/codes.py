"""Compares codes with each other, to group episodes and to set a device against its own past."""

from dataclasses import dataclass

import numpy as np

from bitfleet._console.history.windows import FAULTY, SATURATED, UNCERTAIN, Windows, join
from bitfleet._edge.arrays import Codes, Flags, Floats

_FALSE_ALARMS = 0.01
_MIN_THRESHOLD = 0.05  # a device whose code never varies must not depart because a bit or two flip
_NEARBY = 1 / 8  # windows within this share of a reference's length resemble each other more than later ones will


def vectors(codes: Codes) -> Floats:
    """Each code as a vector with components from 0 to 1. Nothing else in the console knows what a code's bytes mean."""
    return np.unpackbits(codes, axis=1, bitorder="little").astype(np.float32)


def distances(left: Floats, right: Floats) -> Floats:
    """The mean squared difference between each vector on the left and each on the right."""
    result: Floats = left @ (-2 * right.T)
    result += np.square(left).sum(axis=1)[:, None]
    result += np.square(right).sum(axis=1)
    result /= left.shape[1]
    return result


def comparable(windows: Windows, encoder: int | None = None) -> Windows:
    """The windows that have a time and a code that can be believed, from one encoder: by default, the newest."""
    windows = windows[(windows["code_bytes"] > 0) & (windows["flags"] & (UNCERTAIN | SATURATED | FAULTY) == 0)]
    if len(windows):
        windows = windows[windows["encoder"] == (windows["encoder"][-1] if encoder is None else encoder)]
    return join([windows[windows["code_bytes"] == windows["code_bytes"][-1:]]])


@dataclass(frozen=True, eq=False)
class Reference:
    """A device's earlier codes. A code departs from them if it is far even from its nearest neighbour among them."""

    encoder: int
    codes: Codes
    threshold: float

    @classmethod
    def of(cls, windows: Windows) -> "Reference":
        """From comparable windows in time order. The threshold passes nearly all of them, when each is held out."""
        codes = np.array(windows["code"])
        between, nearby = distances(vectors(codes), vectors(codes)), int(_NEARBY * len(codes))
        for place, row in enumerate(between):
            row[max(place - nearby, 0) : place + nearby + 1] = 1
        threshold = float(np.quantile(between.min(axis=1), 1 - _FALSE_ALARMS)) if len(codes) > 1 else 0
        return cls(int(windows["encoder"][0]), codes, max(threshold, _MIN_THRESHOLD))

    def departs(self, encoder: int, codes: Codes) -> Flags:
        if encoder != self.encoder or codes.shape[1] != self.codes.shape[1]:
            return np.ones(len(codes), bool)
        is_far: Flags = distances(vectors(codes), vectors(self.codes)).min(axis=1) > self.threshold + 1e-6
        return is_far
