"""What an order will cost in downlinks and days if nothing is lost, judged from the devices' statuses."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from bitfleet._edge.link.device_facts import DeviceFacts, Downlinks
from bitfleet._edge.link.device_names import glob_matcher
from bitfleet._edge.link.orders import Order

DAY_S = 86_400
CANARY_FRAMES = 5
"""How many sound frames a canary must send with the new model before the other devices get it."""


class Cost(NamedTuple):
    devices: int
    """Those that will be sent something."""
    downlinks: int
    days: float
    low_battery: int
    needs_cable: int


def estimate(order: Order, fleet: Mapping[str, DeviceFacts], image_bytes: int = 0) -> Cost:
    """`fleet` has the devices that are known now, by name. `image_bytes` is the size of a rollout's device image."""
    matches, rollout = glob_matcher([order.devices]), order.rollout
    devices = downlinks = low_battery = needs_cable = 0
    durations_s, duty_s = [], Counter[str | None]()
    for name, facts in fleet.items():
        if not matches(name) or not _has_work(order, facts):
            continue
        if not (link := facts.downlinks):
            needs_cable += 1
        elif rollout and facts.battery is not None and facts.battery < rollout.min_battery:
            low_battery += 1
        else:
            count = fragment_count(image_bytes + len(rollout.signature or "") // 2, link) + 1 if rollout else 1
            devices, downlinks = devices + 1, downlinks + count
            durations_s.append(_duration_s(count, link, facts.interval_s or 0))
            duty_s[link.radio_gateway] += round(count * link.duty_s)
    seconds = max([0.0, *durations_s, *duty_s.values()])
    if rollout and 0 < rollout.canaries < devices:
        intervals_s = [facts.interval_s or 0 for name, facts in fleet.items() if matches(name) and facts.downlinks]
        seconds += max(durations_s) + CANARY_FRAMES * max(intervals_s)
    return Cost(devices, downlinks, seconds / DAY_S, low_battery, needs_cable)


def fragment_count(size: int, link: Downlinks) -> int:
    return -(-size // max((link.max_bytes - 6) // 8 * 8, 8))


def _has_work(order: Order, facts: DeviceFacts) -> bool:
    if order.rollout:
        is_user = order.rollout.model in facts.models or (not facts.models and order.devices != "*")
        return is_user and facts.model_version != order.rollout.version
    return not (order.settings and order.settings.given.items() <= facts.settings.items())


def _duration_s(downlinks: int, link: Downlinks, interval_s: float) -> float:
    """Each downlink follows an uplink, and those beyond an allowance wait for another day."""
    full_days, last_day = divmod(downlinks - 1, link.per_day) if link.per_day else (0, 0)
    return max(downlinks * interval_s, full_days * DAY_S + (last_day + 1) * interval_s)
