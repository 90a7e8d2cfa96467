"""The figures of a live fleet."""

from dataclasses import dataclass, field

from bitfleet._firmware_sim.scoreboard import Score


@dataclass
class LiveDeviceStats:
    """One device's figures so far."""

    name: str
    sent: int = 0
    sent_bytes: int = 0
    raw_bytes: int = 0
    """The size that the windows sent would have as 16-bit samples."""
    delivered: int = 0
    reports: int = 0
    score: Score = field(default_factory=Score)


@dataclass(frozen=True)
class LiveResult:
    """The figures of a whole live fleet."""

    devices: int
    sent: int
    """How many frames of windows were sent."""
    delivered: int
    """How many of those frames crossed the link and were handed to the broker or the serial port."""
    classified: int
    """How many frames a gateway published a result for."""
    accuracy: float | None
    """The accuracy of the gateway's labels on the windows of those frames."""
    sent_bytes: int
    raw_bytes: int
    latency_ms: float | None
    """The median time from handing a frame over until its result arrives."""
    late_s: float
    """The furthest that this machine fell behind the fleet's clock."""
    battery_days: float
    """The battery life on the link that drains batteries fastest. It is estimated as in virtual time, from a whole pass
    through the recordings, since a short run holds too few frames."""
    reports: int
    """How many frames of reports and uploads were sent."""
    downlinks: int
    """How many downlinks reached a device."""
    commands: dict[str, int]
    """How many of those were of each command."""
    lost_downlinks: int
    versions: dict[str, int]
    """How many devices run each version. One that no gateway has named is given by the CRC of its image."""
    on_trial: int
    """How many of those devices still await a confirmation."""
    one_way: int
    """How many devices neither report nor take downlinks."""
