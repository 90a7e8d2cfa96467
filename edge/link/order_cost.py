"""What an order will cost in downlinks, days and airtime, judged from the devices' statuses.

Each device is taken to lose the same share of its downlinks as it has lost of its frames.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from statistics import NormalDist, median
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


class OrderCost(NamedTuple):
    devices: int
    """Those that will be sent something."""
    downlinks: int
    days: float
    low_battery: int
    needs_cable: int
    unreported: int
    """The devices that have not reported yet, and may or may not need a cable."""
    airtime_s: float
    """The most uplink airtime that samples take of any device on LoRaWAN."""


class _Work(NamedTuple):
    """What an order takes of one device."""

    link: LinkLimits
    loss: float
    interval_s: float
    commands: int
    """The downlinks that must reach it."""
    sampling_s: float = 0.0
    airtime_s: float = 0.0

    def downlinks(self, deviations: float = 0.0) -> float:
        """How many must be sent: the mean of a negative binomial distribution, plus so many standard deviations."""
        return (self.commands + deviations * math.sqrt(self.commands * self.loss)) / (1 - self.loss)

    def duration_s(self, among: int) -> float:
        """The median time for the unluckiest of so many devices. Downlinks beyond an allowance wait for another day."""
        link, downlinks = self.link, round(self.downlinks(NormalDist().inv_cdf(0.5 ** (1 / among))))
        full_days, last_day = divmod(link.used_today + downlinks - 1, link.per_day) if link.per_day else (0, 0)
        waiting_s = full_days * DAY_S + min(last_day + 1, downlinks) * self.interval_s
        return max(downlinks * self.interval_s, waiting_s) + self.sampling_s


def without_report(*, needs_cable: bool) -> DeviceProgress:
    if needs_cable:
        return DeviceProgress("needs_cable", "it sends no reports, so its firmware must be flashed by cable")
    return DeviceProgress("pending", "it has not reported yet, and needs a cable unless it does")


def with_low_battery(min_battery: float) -> DeviceProgress:
    return DeviceProgress("skipped", f"its battery is under {min_battery:g}%")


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
            expected[name] = without_report(needs_cable=facts.needs_cable)
        elif rollout and facts.battery is not None and facts.battery < rollout.min_battery:
            expected[name] = with_low_battery(rollout.min_battery)
        else:
            expected[name] = DeviceProgress()
    return expected


def estimate(order: Order, fleet: Mapping[str, DeviceFacts], image_bytes: int = 0) -> OrderCost:
    """`fleet` has the devices that are known now, by name. `image_bytes` is the size of a rollout's device image."""
    expected = expected_progress(order, fleet)
    pending = [fleet[name] for name, progress in expected.items() if progress.state == "pending"]
    works = [_work(order, facts, facts.downlinks, image_bytes) for facts in pending if facts.downlinks]
    states = [progress.state for progress in expected.values()]
    return OrderCost(
        len(works),
        round(sum(work.downlinks() for work in works)),
        _duration_s(order, works) / DAY_S if works else 0.0,
        states.count("skipped"),
        states.count("needs_cable"),
        len(pending) - len(works),
        max((work.airtime_s for work in works), default=0.0),
    )


def _work(order: Order, facts: DeviceFacts, link: LinkLimits, image_bytes: int) -> _Work:
    # The measured interval is the longest recent gap, which lost frames lengthen.
    interval_s = facts.settings.get("heartbeat_s") or facts.settings.get("period_s") or facts.interval_s
    work = _Work(link, facts.loss, float(interval_s or 0), 1)
    if order.rollout:
        size = image_bytes + link.table_bytes + len(order.rollout.signature or "") // 2
        return work._replace(commands=transfer_downlinks(size, link.max_bytes))
    if not order.samples:
        return work
    windows, window_s = order.samples.windows, link.window_s / (1 - facts.loss)
    per_day = max(int(link.sample_s_per_day / window_s), 1) if link.sample_s_per_day and window_s else windows
    per_request = min(int(facts.bounds.get("windows", [0])[-1]) or windows, per_day)
    full_days, last_day = divmod(windows - 1, per_day)
    measuring_s = (last_day + 1) / max(int(facts.settings.get("per_frame", 1)), 1) * work.interval_s
    requests = full_days * math.ceil(per_day / per_request) + math.ceil((last_day + 1) / per_request)
    return work._replace(commands=requests, sampling_s=full_days * DAY_S + measuring_s, airtime_s=windows * window_s)


def _duration_s(order: Order, works: list[_Work]) -> float:
    """Devices start as their radio gateway's duty cycle allows, and the last to start still need their own time."""
    duty_s: defaultdict[str | None, float] = defaultdict(float)
    for work in works:  # all but a transfer's fragments are short
        full_share = 1 - 0.5 / work.commands if order.rollout else 0.5
        duty_s[work.link.radio_gateway] += work.downlinks() * full_share * work.link.duty_s
    queue_s = max(max(duty_s.values()) / STARTING_SHARE - DUTY_PERIOD_S, 0)
    seconds = queue_s + max(work.duration_s(len(works)) for work in works)
    if order.rollout and 0 < (canaries := order.rollout.canaries) < len(works):
        seconds += median(work.duration_s(canaries) + CANARY_FRAMES * work.interval_s for work in works)
    return seconds
