"""A window as the console stores it, and arrays of them."""

import struct
import zlib
from collections.abc import Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from bitfleet._edge.arrays import Array, Ints

Windows: TypeAlias = Array
"""A structured array of `window_type`. Shorter codes are padded with zeros to the longest."""

_FIELDS = {
    "series": "I",
    "time_ms": "q",
    "span_ms": "I",  # how long it stands for from `time_ms` on; set when it is merged
    "label": "I",
    "version": "I",
    "heartbeat_s": "I",
    "encoder": "H",
    "seq": "H",
    "confidence": "H",  # in ten-thousandths
    "novelty": "H",  # in thousandths
    "code_bytes": "H",
    "index": "B",  # its place in its frame
    "boot": "B",
    "flags": "B",
}
pack_fields = struct.Struct("<" + "".join(_FIELDS.values())).pack
"""Packs all of a window but its code, which follows."""

NO_SCORE = 0xFFFF
CONFIDENCE_UNITS, NOVELTY_UNITS = 10_000, 1000

# Flags
UNCERTAIN, DUPLICATE, SATURATED = 1, 2, 4  # as the gateway marked its result
UNFAMILIAR = 8  # its novelty is over 1
NORMAL = 16  # it is unfamiliar, but resembles what was marked as normal for its device
FAULTY = 32  # its device had a problem, and the gateway did not believe it

# Time is counted under a window's label, or under one of these.
UNCOUNTED_LABEL, UNFAMILIAR_LABEL, NORMAL_LABEL = range(3)
RESERVED_LABELS = {UNCOUNTED_LABEL: "(not counted)", UNFAMILIAR_LABEL: "(unfamiliar)", NORMAL_LABEL: "(normal)"}


@cache
def window_type(code_bytes: int) -> np.dtype[Any]:
    return np.dtype([*((name, "<" + kind) for name, kind in _FIELDS.items()), ("code", "u1", (code_bytes,))])


def _as_bytes(windows: Windows) -> Array:
    return np.ascontiguousarray(windows).view(np.uint8).reshape(len(windows), windows.itemsize)


def join(parts: Sequence[Windows]) -> Windows:
    """Concatenate arrays. The codes get the length of the longest that is in use."""
    code_bytes = max((int(part["code_bytes"].max(initial=0)) for part in parts), default=0)
    joined, start = np.zeros(sum(map(len, parts)), window_type(code_bytes)), 0
    for part in parts:
        size = min(part.itemsize, joined.itemsize)
        _as_bytes(joined)[start : start + len(part), :size] = _as_bytes(part)[:, :size]
        start += len(part)
    return joined


def encode(windows: Windows) -> bytes:
    """Compress windows. Byte n of every window is stored together, since most such runs hardly vary."""
    return int(windows["code"].shape[1]).to_bytes(2, "little") + zlib.compress(_as_bytes(windows).T.tobytes())


def decode(data: bytes) -> Windows:
    kind = window_type(int.from_bytes(data[:2], "little"))
    planes = np.frombuffer(zlib.decompress(data[2:]), np.uint8).reshape(kind.itemsize, -1)
    return planes.T.copy().reshape(-1).view(kind)


def thinned(items: Array, count: int) -> Array:
    """At most `count` of the items, evenly spread, with the first and the last."""
    return items if len(items) <= count else items[np.linspace(0, len(items) - 1, count).round().astype(int)]


def counted_labels(windows: Windows) -> Ints:
    """The label that each window's time is counted under."""
    labels, flags = windows["label"].astype(np.int64), windows["flags"]
    labels[flags & UNFAMILIAR > 0] = UNFAMILIAR_LABEL
    labels[flags & NORMAL > 0] = NORMAL_LABEL
    labels[flags & (UNCERTAIN | FAULTY) > 0] = UNCOUNTED_LABEL
    return labels
