"""A virtual fleet's figures as text and tables, which the terminal and the HTML report share."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

from bitfleet._firmware_sim.update_cost import UpdateCost
from bitfleet._firmware_sim.virtual import CAPACITY_DELIVERY, FleetMetrics, VirtualResult
from bitfleet.text.phrases import counted

HeaderAndRows: TypeAlias = tuple[list[str], list[list[str]]]

KIND_TRADE_OFFS = (
    "A label is the smallest frame, but fixes the classes when the device is flashed. Bits and compact codes let the "
    "gateway run other models, detect anomalies and learn new classes. Features and raw samples keep more detail still."
)


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def number(value: float) -> str:
    """Format with three significant digits, or as a whole number if that has more."""
    return f"{value:,.0f}" if value >= 99.95 or value == int(value) else f"{value:.3g}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    units = (("days", 86_400, 2), ("h", 3600, 2), ("min", 60, 2), ("s", 1, 1))
    suitable = ((unit, unit_s) for unit, unit_s, min_count in units if seconds >= unit_s * min_count)
    unit, unit_s = next(suitable, ("ms", 0.001))
    return f"{number(seconds / unit_s)} {unit}"


_ROWS: dict[str, Callable[[FleetMetrics], str]] = {
    "Bytes per frame": lambda metrics: number(metrics.frame_bytes),
    "Windows per frame": lambda metrics: number(metrics.windows_per_frame),
    "Window spacing": lambda metrics: duration(metrics.spacing_s),
    "Frames sent": lambda metrics: f"{metrics.sent:,}",
    "Delivered": lambda metrics: percent(metrics.delivery),
    "Accuracy received": lambda metrics: percent(metrics.accuracy),
    "Mean latency": lambda metrics: duration(metrics.latency_s),
    "Detection delay": lambda metrics: duration(metrics.detection_delay_s),
    "Airtime per frame": lambda metrics: duration(metrics.airtime_ms / 1000),
    "Airtime per day": lambda metrics: duration(metrics.airtime_s_per_day),
    "Battery, days": lambda metrics: number(metrics.battery_days),
    f"Capacity at {CAPACITY_DELIVERY:.0%}": lambda metrics: f"{metrics.capacity:,}",
}


def kinds_table(result: VirtualResult) -> HeaderAndRows:
    """A table with a column for each kind of frame."""
    return ["", *result.kinds], [[name, *map(cell, result.kinds.values())] for name, cell in _ROWS.items()]


def links_table(result: VirtualResult) -> HeaderAndRows:
    """A table with a row for each link of a mixed fleet."""
    names = ["Window spacing", "Delivered", "Airtime per day", "Battery, days"]
    rows = [
        [link, f"{metrics.devices:,}", *(_ROWS[name](metrics) for name in names)]
        for link, metrics in result.links.items()
    ]
    return ["Link", "Devices", *names], rows


def headline(result: VirtualResult) -> str:
    fleet, policy = result.fleet, result.fleet.policy
    links = next(iter(result.links)) if len(result.links) == 1 else f"{len(result.links)} links"
    when = f" on change, at least every {duration(policy.heartbeat_s)}" if policy.heartbeat_s else ""
    devices = counted(fleet.devices, "device")
    return f"{devices} on {links} for {duration(fleet.seconds)}, sending {result.send} frames{when}"


def remarks(result: VirtualResult) -> list[str]:
    refusals = [f"No {send} column: {reason}." for send, reason in result.refusals.items()]
    return [*refusals, *result.notes, *update_remarks(result.update)]


def update_remarks(cost: UpdateCost | None) -> Iterator[str]:
    if cost:
        yield (
            f"Sending the fleet a model of {cost.image_bytes:,} bytes takes {cost.downlinks:,} downlinks and "
            f"{duration(cost.days * 86_400)}, and shortens a battery's life by {duration(cost.battery_days * 86_400)}."
        )
    if cost and cost.deaf_s:
        yield (
            f"It adds {duration(cost.airtime_s)} to a device's airtime. The radio gateway is deaf for "
            f"{duration(cost.deaf_s)} while it transmits, and about {cost.lost_frames:,} more frames are lost."
        )
