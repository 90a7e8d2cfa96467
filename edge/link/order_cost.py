"""What an order will cost in downlinks and days if nothing is lost, judged from the devices' statuses."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from bitfleet._edge.link.device_facts import DeviceFacts, LinkLimits
from bitfleet._edge.link.device_names import glob_matcher
from bitfleet._edge.link.downlinks import transfer_downlinks
from bitfleet._edge.link.orders import Order
from bitfleet._edge.link.progress import DeviceProgress
from bitfleet._edge.link.regions import DUTY_PERIOD_S

DAY_S = 86_400
CANARY_FRAMES = 5
"""How many sound frames a canary must send with the new model before the other devices get it."""
STARTING_SHARE = 0.8
"""A transfer starts only while its radio gateway has used less than this share of its duty cycle."""
NO_REPORTS = "it sends no reports, so its firmware must be flashed by cable"


class Cost(NamedTuple):
    devices: int
    """Those that will be sent something."""
    downlinks: int
    days: float
    low_battery: int
    needs_cable: int


def expected_progress(order: Order, fleet: Mapping[str, DeviceFacts]) -> dict[str, DeviceProgress]:
    """The progress that a gateway would start from, for the devices of `fleet` that the order applies to."""
    matches, rollout, expected = glob_matcher([order.devices]), order.rollout, {}
    for name, facts in fleet.items():
        is_other_model = rollout and rollout.model not in facts.models and (facts.models or order.devices == "*")
        if not matches(name) or is_other_model:
            continue
        has_settings = order.settings and order.settings.given.items() <= facts.settings.items()
        if has_settings or (rollout and facts.model_version == rollout.version):
            expected[name] = DeviceProgress("updated", done=1.0)
        elif not facts.downlinks:
            expected[name] = DeviceProgress("needs_cable", NO_REPORTS)
        elif rollout and facts.battery is not None and facts.battery < rollout.min_battery:
            expected[name] = DeviceProgress("skipped", f"its battery is under {rollout.min_battery:g}%")
        else:
            expected[name] = DeviceProgress()
    return expected


def estimate(order: Order, fleet: Mapping[str, DeviceFacts], image_bytes: int = 0) -> Cost:
    """`fleet` has the devices that are known now, by name. `image_bytes` is the size of a rollout's device image."""
    expected = expected_progress(order, fleet)
    downlinks, durations_s, intervals_s = 0, [], []
    duty_s: defaultdict[str | None, float] = defaultdict(float)
    for name, progress in expected.items():
        facts = fleet[name]
        if progress.state == "pending" and (link := facts.downlinks):
            count = _downlinks(order, facts, link, image_bytes)
            downlinks += count
            intervals_s.append(facts.interval_s or 0)
            durations_s.append(_duration_s(count, link, intervals_s[-1]) + _measuring_s(order, facts))
            # All but a transfer's fragments are short.
            duty_s[link.radio_gateway] += (count - 0.5 if order.rollout else count / 2) * link.duty_s
    seconds = max([0.0, *durations_s, *(total_s / STARTING_SHARE - DUTY_PERIOD_S for total_s in duty_s.values())])
    if order.rollout and 0 < order.rollout.canaries < len(durations_s):
        seconds += max(durations_s) + CANARY_FRAMES * max(intervals_s)
    states = [progress.state for progress in expected.values()]
    return Cost(len(durations_s), downlinks, seconds / DAY_S, states.count("skipped"), states.count("needs_cable"))


def _downlinks(order: Order, facts: DeviceFacts, link: LinkLimits, image_bytes: int) -> int:
    if order.rollout:
        return transfer_downlinks(image_bytes + len(order.rollout.signature or "") // 2, link.max_bytes)
    if order.samples and (per_request := facts.bounds.get("windows", [0])[-1]):
        return -(-order.samples.windows // int(per_request))
    return 1


def _measuring_s(order: Order, facts: DeviceFacts) -> float:
    frames = order.samples.windows / max(int(facts.settings.get("per_frame", 1)), 1) if order.samples else 0
    return frames * (facts.interval_s or 0)


def _duration_s(downlinks: int, link: LinkLimits, interval_s: float) -> float:
    """Each downlink follows an uplink, and those beyond an allowance wait for another day."""
    full_days, last_day = divmod(link.used_today + downlinks - 1, link.per_day) if link.per_day else (0, 0)
    return max(downlinks * interval_s, full_days * DAY_S + min(last_day + 1, downlinks) * interval_s)
