"""Radio links: a frame's airtime, its largest size, and how soon the next frame may follow."""

import math
import operator
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.link.airtime import LORAWAN_OVERHEAD_BYTES, lora_airtime_s
from bitfleet._edge.link.frames import MAX_BODY_BYTES
from bitfleet._edge.link.regions import FAIR_USE_DOWNLINKS, REGIONS
from bitfleet._firmware_sim.constants import Constants, constant

DAY_S = 86_400

_RX2_AFTER_RX1_S = 1
_MIN_RECEIVE_SYMBOLS = 6
_TIMING_ERROR_S = 0.010


class Load(NamedTuple):
    """What one device's frames take of its link and its battery, on average."""

    frames_per_s: float = 0.0
    airtime_share: float = 0.0
    busy_share: float = 0.0
    current_ma: float = 0.0

    def plus(self, other: "Load") -> "Load":
        return Load(*map(operator.add, self, other))

    def times(self, factor: float) -> "Load":
        return Load(*(factor * value for value in self))


@dataclass(frozen=True, kw_only=True)
class RadioLink(Constants, ABC):
    """The constants and timing that all links share. docs/energy.md gives the source of each figure."""

    collides: ClassVar[bool]
    """True if devices transmit without sensing the channel (pure ALOHA), and false if they take turns."""

    name: str
    payload_bytes: int = constant(MAX_BODY_BYTES, 1, MAX_BODY_BYTES)
    channels: int = constant(1, 1, 1024)
    duty_cycle: float = constant(1.0, 1e-6, 1)
    loss: float = constant(0.0, 0, 1)
    delay_ms: float = constant(0.0, 0, 1e7)
    transmit_ma: float = constant(4.8)
    receive_ma: float = constant(4.6)
    radio_sleep_ua: float = constant(0.6)

    @property
    def idle_ma(self) -> float:
        """The radio's mean current when it has no frame to send."""
        return self.radio_sleep_ua / 1000

    @property
    def delay_s(self) -> float:
        """The mean time that a frame takes, beyond its time on the channel."""
        return self.delay_ms / 1000

    @property
    def downlink_bytes(self) -> int:
        """The largest downlink."""
        return self.payload_bytes

    def downlink_airtime_s(self, size: int) -> float:
        return self.airtime_s(size)

    def downlink_mas(self, size: int) -> float:
        """The charge that receiving a downlink takes from the battery, in milliampere-seconds."""
        return self.receive_ma * self.downlink_airtime_s(size)

    @abstractmethod
    def airtime_s(self, frame_bytes: int) -> float:
        """How long the device transmits."""

    @abstractmethod
    def receive_s(self, frame_bytes: int) -> float:
        """How long the device's receiver is on for this frame."""

    @abstractmethod
    def busy_s(self, frame_bytes: int) -> float:
        """How long the frame occupies its channel."""

    @abstractmethod
    def delivery(self, devices: float, load: Load, busy_s: float) -> float:
        """The theoretical chance that a frame arrives, among so many devices that each cause this load."""

    def load(self, sizes: Sequence[int], seconds: float) -> Load:
        """The load of sending frames of these sizes in that time."""
        totals = (sum(map(cost, sizes)) for cost in (self.airtime_s, self.busy_s, self.charge_mas))
        return Load(len(sizes), *totals).times(1 / seconds)

    def min_interval_s(self, frame_bytes: int) -> float:
        """The time from the frame's start until the same device may start another."""
        return max(self.busy_s(frame_bytes), self.airtime_s(frame_bytes) / self.duty_cycle)

    def charge_mas(self, frame_bytes: int) -> float:
        """The charge that the frame takes from the battery, in milliampere-seconds."""
        return self.transmit_ma * self.airtime_s(frame_bytes) + self.receive_ma * self.receive_s(frame_bytes)


@dataclass(frozen=True, kw_only=True)
class LoRaWANLink(RadioLink):
    """Unconfirmed uplinks of a class A device at one spreading factor."""

    collides: ClassVar[bool] = True

    region: str
    spreading_factor: int
    downlink_bandwidth_hz: int
    channels: int = constant(8, 1, 1024)
    transmit_ma: float = constant(25.5)
    downlinks_per_day: int = constant(FAIR_USE_DOWNLINKS)
    """A device's allowance. 0 means that there is no limit."""
    rx1_delay_s: float = constant(5.0, 1, 15)
    radio_start_ms: float = constant(3.5)
    """How long the radio takes to wake for a frame or a receive window. It draws the receiver's current meanwhile."""

    @property
    def downlink_bytes(self) -> int:
        return REGIONS[self.region].max_bytes(self.spreading_factor)

    def downlink_airtime_s(self, size: int) -> float:
        """In the first receive window."""
        return lora_airtime_s(
            size + LORAWAN_OVERHEAD_BYTES, self.spreading_factor, self.downlink_bandwidth_hz, crc=False
        )

    def airtime_s(self, frame_bytes: int) -> float:
        return lora_airtime_s(frame_bytes + LORAWAN_OVERHEAD_BYTES, self.spreading_factor)

    def receive_s(self, frame_bytes: int) -> float:
        windows_s = self._receive_window_s(self.spreading_factor) + self._receive_window_s(12)
        return windows_s + 3 * self.radio_start_ms / 1000

    def busy_s(self, frame_bytes: int) -> float:
        return self.airtime_s(frame_bytes)

    def delivery(self, devices: float, load: Load, busy_s: float) -> float:
        """Pure ALOHA (Abramson, 1970): no other frame may be under way at this one's start, or start during it."""
        overlaps = max(0, devices - 1) * (load.busy_share + load.frames_per_s * busy_s) / self.channels
        return math.exp(-overlaps) * (1 - self.loss)

    def min_interval_s(self, frame_bytes: int) -> float:
        windows_closed_s = (
            self.airtime_s(frame_bytes) + self.rx1_delay_s + _RX2_AFTER_RX1_S + self._receive_window_s(12)
        )
        return max(super().min_interval_s(frame_bytes), windows_closed_s)

    def _receive_window_s(self, spreading_factor: int) -> float:
        """The length of a receive window in which no downlink arrives, as LoRaMac-node computes it."""
        symbol_s = (1 << spreading_factor) / self.downlink_bandwidth_hz
        symbols = math.ceil(2 * _MIN_RECEIVE_SYMBOLS - 8 + 2 * _TIMING_ERROR_S / symbol_s)
        return symbol_s * max(_MIN_RECEIVE_SYMBOLS, symbols)


@dataclass(frozen=True, kw_only=True)
class FixedRateLink(RadioLink):
    """A link with a fixed bit rate, on which devices take turns and a long frame is split into packets."""

    collides: ClassVar[bool] = False

    rate_bps: float = constant(1e6, 1, 1e12)
    packet_bytes: int = constant(MAX_BODY_BYTES, 1, MAX_BODY_BYTES)
    overhead_bytes: int = constant(0, 0, 1 << 20)
    acknowledge_ms: float = constant(0.0)
    connection_ms: float = constant(0.0, 0, 1e7)
    """The time between connection events, which take place with or without a frame. 0 means that there are none."""
    event_uc: float = constant(3.0)
    """The charge of a connection event that carries nothing, in microcoulombs."""

    @property
    def idle_ma(self) -> float:
        return super().idle_ma + (self.event_uc / self.connection_ms if self.connection_ms else 0)

    @property
    def delay_s(self) -> float:
        return super().delay_s + self.connection_ms / 2000

    def airtime_s(self, frame_bytes: int) -> float:
        return 8 * (frame_bytes + self._packets(frame_bytes) * self.overhead_bytes) / self.rate_bps

    def receive_s(self, frame_bytes: int) -> float:
        return self._packets(frame_bytes) * self.acknowledge_ms / 1000

    def busy_s(self, frame_bytes: int) -> float:
        return self.airtime_s(frame_bytes) + self.receive_s(frame_bytes)

    def delivery(self, devices: float, load: Load, busy_s: float) -> float:
        """Every frame is carried until the channels are saturated."""
        return min(1, self.channels / (devices * load.busy_share)) * (1 - self.loss)

    def _packets(self, frame_bytes: int) -> int:
        return -(-frame_bytes // self.packet_bytes)


def _lorawan(region: str, payloads: tuple[int, ...], duty_cycle: float, downlink_hz: int) -> list[RadioLink]:
    return [
        LoRaWANLink(
            name=f"lora-{region}-sf{factor}",
            region=region,
            spreading_factor=factor,
            payload_bytes=payload,
            duty_cycle=duty_cycle,
            downlink_bandwidth_hz=downlink_hz,
        )
        for factor, payload in enumerate(payloads, 7)
    ]


PLAIN = FixedRateLink(name="plain")
LINKS = {
    link.name: link
    for link in [
        *_lorawan("eu868", (242, 242, 115, 51, 51, 51), 0.01, 125_000),
        # US915 has no duty cycle. Its payload limits keep a frame within the dwell time of 400 ms.
        *_lorawan("us915", (242, 125, 53, 11), 1.0, 500_000),
        FixedRateLink(
            name="ble", payload_bytes=65_535, packet_bytes=244, overhead_bytes=17, acknowledge_ms=0.38, connection_ms=30
        ),
        PLAIN,
    ]
}


def parse_links(text: str) -> tuple[tuple[RadioLink, float], ...]:
    """Parse `NAME` or `NAME=3,NAME=1` into links and their shares of the fleet.

    A name such as `lora-eu868-mix` stands for all of a region's spreading factors, in equal shares.
    """
    weights: dict[str, float] = {}
    for part in text.lower().split(","):
        name, _, number = (word.strip() for word in part.partition("="))
        matches = [link_name for link_name in LINKS if name in (link_name, re.sub(r"sf\d+", "mix", link_name))]
        if not matches:
            raise BitfleetError(
                f"there is no link {name!r}; choose from lora-eu868-sf7 to -sf12, lora-us915-sf7 to -sf10, "
                "lora-eu868-mix, lora-us915-mix, ble and plain"
            )
        try:
            weight = float(number or 1)
        except ValueError:
            weight = math.nan
        if not 0 < weight < 1e12:
            raise BitfleetError(f"the share of {name} must be a number above 0, not {number!r}")
        for link_name in matches:
            weights[link_name] = weights.get(link_name, 0) + weight / len(matches)
    return tuple((LINKS[name], weight / sum(weights.values())) for name, weight in weights.items())
