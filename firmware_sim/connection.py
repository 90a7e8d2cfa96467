"""How a device meets the outside: the frames that it hands over, and the downlinks that wait for it."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from bitfleet._edge.inference.model import Model

_MAX_WAITING_DOWNLINKS = 16


class SentFrame(NamedTuple):
    """A transmitted frame, with facts about it that only its device knows."""

    frame: bytes
    time_s: float
    model: Model | None = None
    """The model that measured its windows. A report or an upload has none."""
    windows: range = range(0)
    """The numbers of its windows, counted over all that the device has measured."""
    ends_s: tuple[float, ...] = ()
    """When each of those windows ended."""


UplinkCallback = Callable[[SentFrame], object]
"""Called with each frame to send. If it raises `ConnectionError`, the frame stays in the device's buffer."""


@dataclass(frozen=True)
class DeviceConnection:
    """A link that goes both ways. A device that has one sends reports and takes downlinks."""

    name: str
    uplink: UplinkCallback
    downlinks: deque[bytes] = field(default_factory=lambda: deque(maxlen=_MAX_WAITING_DOWNLINKS))
    """Any thread may append to it. The device takes them when it is next fed."""
