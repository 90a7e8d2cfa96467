"""A fleet's specification (its devices, links and duration), and the order in which devices replay recordings."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from bitfleet._edge.arrays import Floats, Ints
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.evaluation.metrics import indices
from bitfleet._edge.inference.model import Classes, Model
from bitfleet._firmware_sim import defaults
from bitfleet._firmware_sim.firmware import report_load
from bitfleet._firmware_sim.hardware import Hardware
from bitfleet._firmware_sim.links import PLAIN, Load, RadioLink
from bitfleet._firmware_sim.medium import Medium
from bitfleet._firmware_sim.policy import Policy, checked_schedule

MAX_DEVICES = 1_000_000
MAX_HOURS = 1_000_000

_MAX_STRIDE_SHARE = (3 - math.sqrt(5)) / 2  # the golden section, whose multiples spread most evenly


@dataclass(frozen=True)
class FleetSpec:
    devices: int
    hours: float
    links: tuple[tuple[RadioLink, float], ...] = ((PLAIN, 1.0),)
    """Each link with its share of the devices. Frames on different links do not interfere."""
    policy: Policy = field(default_factory=Policy)
    hardware: Hardware = field(default_factory=Hardware)
    seed: int = defaults.SEED
    one_way: bool = False
    """Whether the devices send no reports and take no downlinks."""

    def __post_init__(self) -> None:
        if not 1 <= self.devices <= MAX_DEVICES:
            raise BitfleetError(f"a fleet has 1 to {MAX_DEVICES:,} devices, not {self.devices:,}")
        if not 0 < self.hours <= MAX_HOURS:
            raise BitfleetError(f"a fleet runs for more than 0 and at most {MAX_HOURS:,} hours, not {self.hours:g}")
        if self.seed < 0:
            raise BitfleetError(f"the seed must be 0 or more, not {self.seed}")

    @property
    def seconds(self) -> float:
        return self.hours * 3600

    def groups(self) -> list[tuple[RadioLink, int]]:
        """Each link that has any devices, with their number."""
        ends = np.rint(self.devices * np.cumsum([share for _, share in self.links])).astype(int)
        counts = np.diff(ends, prepend=0).tolist()
        return [(link, count) for (link, _), count in zip(self.links, counts, strict=True) if count]

    def with_constants(self, constants: Mapping[str, float]) -> "FleetSpec":
        """A copy with constants of the hardware or the links set by name."""
        link_constants = dict.fromkeys(name for link, _ in self.links for name in link.constants())
        known = [*self.hardware.constants(), *link_constants]
        for name in constants:
            if name not in known:
                raise BitfleetError(f"this fleet has no constant {name!r}; choose from {', '.join(known)}")
        links = tuple((link.with_constants(constants), share) for link, share in self.links)
        return replace(self, links=links, hardware=self.hardware.with_constants(constants))

    def check(self, model: Model) -> None:
        """Refuse a policy that some link cannot carry.

        The link with the smallest payload is checked first, so that the error's advice suits every link.
        """
        for link, _ in sorted(self.groups(), key=lambda group: group[0].payload_bytes):
            checked_schedule(model, self.policy, link)

    def report_load(self, link: RadioLink, period_s: float) -> Load:
        """The load of the reports of a device that sends a frame of windows in each period."""
        return Load() if self.one_way else report_load(link, period_s)

    def medium(self, link: RadioLink, devices: int, period_s: float) -> Medium:
        """A link's channels. A frame waits for a free one until later frames would push it out of the buffer."""
        max_wait_s = self.hardware.buffer_frames * period_s
        return Medium(devices, link.channels, collides=link.collides, loss=link.loss, max_wait_s=max_wait_s)


def replay_order(windows: int, hops: float) -> Ints:
    """An order that visits every recorded window once, for a device that measures a window in so many hops.

    Its stride through the recordings is about the time between the windows that the device measures. A longer stride
    than _MAX_STRIDE_SHARE could wrap round to the same recording, and make windows that are hours apart look alike.
    """
    stride = max(1, round(min(hops, _MAX_STRIDE_SHARE * windows)))
    while math.gcd(stride, windows) > 1:
        stride += 1
    return np.arange(windows) * (stride % windows) % windows


def window_at(dataset: Dataset, row: int, length: int) -> Floats:
    """The `length` samples that end where a recorded window does, for a model with windows of another length.

    They reach back into the recording's earlier windows. Where it has too few, its samples are repeated.
    """
    samples, recordings = dataset.windows[row], dataset.recordings
    while len(samples) < length and row and recordings is not None and recordings[row - 1] == recordings[row]:
        row -= 1
        samples = np.concatenate([dataset.windows[row][: dataset.hop or None], samples])
    return np.asarray(samples if len(samples) == length else samples.take(range(-length, 0), axis=0, mode="wrap"))


def true_classes(dataset: Dataset, classes: Classes) -> tuple[Ints, Classes]:
    """Each window's class index, and the classes indexed: the model's, then any others in the data.

    The indices are -1 if accuracy is undefined: the data has no labels, or the model has one class and only detects
    anomalies.
    """
    if dataset.labels is None or len(classes) == 1:
        return np.full(len(dataset), -1), classes
    return indices(dataset.labels, classes)


def true_labels(dataset: Dataset, model: Model) -> list[str]:
    """Each window's label, or "" where `true_classes` gives none."""
    truth, classes = true_classes(dataset, model.classes)
    return [str(classes[index]) if index >= 0 else "" for index in truth.tolist()]
