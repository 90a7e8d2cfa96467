"""An order that has not been given yet: whom it would reach, what their firmware allows, and what it would cost."""

import glob
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from bitfleet._console.fleet import Device
from bitfleet._console.orders.desk import Placed
from bitfleet._console.site import Site
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.link.device_facts import DeviceFacts, loss_share
from bitfleet._edge.link.device_names import glob_matcher
from bitfleet._edge.link.order_cost import OrderCost, estimate
from bitfleet._edge.link.orders import OrderKind, new_order

DEFAULT_WINDOWS = 10


@dataclass(frozen=True)
class Draft:
    placed: Placed
    cost: OrderCost


def pattern_for(name: str) -> str:
    """The pattern that matches only this device. Spaces around a pattern are dropped, so those go in brackets."""
    return re.sub("^ | $", "[ ]", glob.escape(name))


def matching(site: Site, pattern: str) -> list[Device]:
    """The devices that an order with this pattern would reach now."""
    matches, qualifier_of = glob_matcher([pattern]), site.orders.qualifier_of
    with site.lock:
        devices = [device for device in site.fleet.devices.values() if matches(device.name) and not device.is_removed]
    if len(site.config.prefix) > 1:
        return [device for device in devices if qualifier_of(device.name) == qualifier_of(pattern)]
    return devices


def common_bounds(devices: Iterable[Device]) -> dict[str, list[Any]]:
    """The settings that all these devices allow, in the form of a status's `bounds`."""
    common: dict[str, list[Any]] = {}
    for device in _one_of_each_kind(devices):
        for name, own in device.status.facts.bounds.items():
            other = common.get(name, own)
            common[name] = (
                [kind for kind in other if kind in own]
                if name == "send"
                else [max(own[0], other[0]), min(own[1], other[1])]
            )
    return common


def draft(site: Site, kind: OrderKind, pattern: str, wanted: dict[str, Any], now: float) -> Draft:
    """A checked order. `wanted` has the fields that docs/topics.md lists for its kind."""
    image_bytes = 0
    if kind == "rollout":
        version, previous = site.models.staged(str(wanted.get("model")), str(wanted.get("version")))
        wanted = wanted | {"previous": previous}
        image_bytes = version["encoder_bytes" if wanted.get("encoder_only") else "image_bytes"]
    qualifier = site.orders.qualifier_of(pattern)
    with site.lock:
        others = [placed.order for placed in site.orders.newest_first() if placed.qualifier == qualifier]
    order = new_order(kind, pattern.removeprefix(qualifier), wanted, now, others)
    if not (devices := matching(site, pattern)):
        raise BitfleetError(f"no device matches {pattern}; give a name, or a pattern such as cow-*")
    if order.settings:
        for device in _one_of_each_kind(devices):
            _check_bounds(device, order.settings.given)
    facts = {device.name.removeprefix(qualifier): _whole_facts(device) for device in devices}
    return Draft(Placed(qualifier, order), estimate(order, facts, image_bytes))


def _one_of_each_kind(devices: Iterable[Device]) -> Iterable[Device]:
    """Like devices share their facts."""
    return {id(device.status.facts): device for device in devices}.values()


def _check_bounds(device: Device, settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        if (bounds := device.status.facts.bounds.get(name)) is None:
            continue
        if name == "send" and value not in bounds:
            raise BitfleetError(f"the firmware of {device.name} sends only {', '.join(bounds)}")
        if name != "send" and not bounds[0] <= value <= bounds[1]:
            raise BitfleetError(f"the firmware of {device.name} allows {name} from {bounds[0]:g} to {bounds[1]:g}")


def _whole_facts(device: Device) -> DeviceFacts:
    status = device.status
    interval_s, loss = status.heartbeat_s or status.interval_s, loss_share(status.frames, status.lost)
    return status.facts._replace(battery=status.battery, interval_s=interval_s, loss=loss)
