"""What a new model for a whole fleet costs in downlinks, time, charge and frames.

The downlinks and the days are `rollout`'s own estimate, which allows for loss, the daily allowance and the radio
gateway's duty cycle. This adds the devices' reports, and the uplinks that the radio gateway cannot hear while it sends.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from bitfleet._edge.link import order_cost
from bitfleet._edge.link.description import FirmwareLimits
from bitfleet._edge.link.device_facts import DeviceFacts, LinkLimits
from bitfleet._edge.link.downlinks import HEADER_BYTES, transfer_downlinks
from bitfleet._edge.link.orders import DEFAULT_CANARIES, Order, WantedModel
from bitfleet._edge.link.regions import REGIONS
from bitfleet._firmware_sim.firmware import downlink_limit, report_sizes
from bitfleet._firmware_sim.links import DAY_S, LoRaWANLink
from bitfleet._firmware_sim.trace import Trace

_ROLLOUT = Order("0" * 8, "*", 0, 0, rollout=WantedModel("model", "0" * 8))


@dataclass(frozen=True)
class UpdateCost:
    image_bytes: int
    downlinks: int
    """For the whole fleet, with those that are sent again."""
    days: float
    battery_days: float
    """How much it shortens a battery's life, on the link where that is most."""
    airtime_s: float
    """What it adds to a device's airtime, on the link where that is most."""
    deaf_s: float
    """For how long a LoRaWAN radio gateway transmits, and so hears nothing."""
    lost_frames: int
    """How many frames of windows are lost to that, or collide with the update's reports."""


def update_cost(groups: Sequence[tuple[Trace, int]], image_bytes: int) -> UpdateCost:
    """`groups` has each link's trace, with the number of its devices."""
    on_lorawan = [(trace.load, devices) for trace, devices in groups if trace.link.collides]
    downlinks = battery_days = airtime_s = deaf_s = lost_frames = 0.0
    for trace, devices in groups:
        link, needed = trace.link, transfer_downlinks(image_bytes, downlink_limit(trace.link))
        size, sent = HEADER_BYTES + math.ceil(image_bytes / needed), devices * needed / (1 - link.loss)
        days_alone = order_cost.estimate(_ROLLOUT, {"": _facts(trace, 1)}, image_bytes).days
        # As the load of one second, its rates are the totals of all of one device's reports.
        reports = link.load(report_sizes(link)[-1:], 1).times(_reports(needed, days_alone, link.loss))
        downlinks += sent
        charge_mas = reports.current_ma + needed * link.downlink_mas(size)
        battery_days = max(battery_days, charge_mas / trace.battery.used_mas * trace.seconds / DAY_S)
        airtime_s = max(airtime_s, reports.airtime_share)
        if link.collides:
            length_s = link.downlink_airtime_s(size)
            deaf_s += sent * length_s
            lost_frames += sent * sum(n * (load.busy_share + load.frames_per_s * length_s) for load, n in on_lorawan)
            overlaps = reports.frames_per_s * trace.load.busy_share + reports.busy_share * trace.load.frames_per_s
            lost_frames += devices * (devices - 1) * overlaps / link.channels
    days = order_cost.estimate(_ROLLOUT, _representatives(groups), image_bytes).days
    return UpdateCost(image_bytes, round(downlinks), days, battery_days, airtime_s, deaf_s, round(lost_frames))


def _reports(downlinks: int, days: float, loss: float) -> float:
    """A device reports until an answer reaches it. It backs off while it waits for each new day, and after the end."""
    doublings = math.log2(FirmwareLimits.report_s / FirmwareLimits.retry_s)
    return downlinks / (1 - loss) ** 2 + (int(days) + 0.5) * doublings


def _representatives(groups: Sequence[tuple[Trace, int]]) -> dict[str, DeviceFacts]:
    """A few devices for each link, which together take as much of the duty cycle as all of them do."""
    fleet: dict[str, DeviceFacts] = {}
    for trace, devices in groups:
        count = min(devices, DEFAULT_CANARIES + 1)
        fleet |= {f"{trace.link.name} {index}": _facts(trace, devices / count) for index in range(count)}
    return fleet


def _facts(trace: Trace, devices: float) -> DeviceFacts:
    link = trace.link
    allowed = LinkLimits(size := downlink_limit(link))
    if isinstance(link, LoRaWANLink):
        duty_s = devices * REGIONS[link.region].duty_s(size, link.spreading_factor)
        allowed = LinkLimits(size, link.downlinks_per_day or None, link.region, duty_s)
    return DeviceFacts(None, None, None, {}, {}, False, allowed, ("model",), float(trace.gaps_s.mean()), loss=link.loss)
