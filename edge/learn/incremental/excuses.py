"""Excusing faults. A sensor check is fixed when its encoder is trained, so a class that comes later may trip it.

A failing bearing is far louder than a healthy one, and a parked machine may be flat. Once such a class is taught, those
causes are no fault in the windows that are given that class.
"""

import numpy as np

from bitfleet._edge.arrays import Codes, Ints
from bitfleet._edge.inference.encoder import Encoder
from bitfleet._edge.inference.sensor_check import Cause, causes

# How much of a class must show a cause. One of the devices that recorded it may really have had a dead channel.
_MIN_SHARE, _MIN_DEAD_SHARE = 0.04, 0.5


def excused_causes(
    encoder: Encoder, codes: Codes, labels: Ints, n_classes: int, earlier: Ints | None = None
) -> Ints | None:
    """For each class, a mask of the causes that are usual in it, added to the `earlier` masks. None if all are 0."""
    if encoder.sensor_check is None:
        return None
    counts, numbers = np.zeros((n_classes, len(Cause) + 1)), np.array(list(Cause))
    np.add.at(counts, (labels, causes(encoder.faults(codes))), 1)
    may_be_dead = np.isin(numbers, [Cause.RAILED, Cause.FLAT]) | (not encoder.sensor_check.names_causes)
    shares = counts[:, numbers] / counts.sum(axis=1, keepdims=True).clip(1)
    masks: Ints = (shares >= np.where(may_be_dead, _MIN_DEAD_SHARE, _MIN_SHARE)) @ (1 << numbers)
    if earlier is not None:
        masks[: len(earlier)] |= earlier
    return masks if masks.any() else None
