"""The fleet as a list: trouble first, filtered, and a page at a time."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from operator import itemgetter
from typing import Any

from bitfleet._console.alarms.alarm import Alarm
from bitfleet._console.alarms.rules import KINDS, LOW_BATTERY
from bitfleet._console.fleet import Device, Fleet
from bitfleet._console.payloads import status_fields
from bitfleet._console.site import Site
from bitfleet._console.web.requests import Call
from bitfleet._edge.errors import BitfleetError

VIEWS = "all", "attention", "silent", "unfamiliar", "battery", "cable"

# The values that some devices have for each filter
_FILTERS: dict[str, Callable[[Sequence[Device]], set[str]]] = {
    "state": lambda devices: {each.state.label for device in devices for each in device.series.values() if each.state},
    "version": lambda devices: {each.version for device in devices for each in device.series.values()},
    "model_version": lambda devices: {device.status.facts.model_version or "" for device in devices},
    "firmware": lambda devices: {device.status.facts.firmware or "" for device in devices},
    "link": lambda devices: {device.status.via for device in devices},
    "gateway": lambda devices: {device.status.gateway for device in devices},
}


@dataclass
class FleetList:
    devices: list[dict[str, Any]]
    total: int  # that match
    counts: Counter[str]  # of all devices, by view
    states: Counter[str]  # of the devices that are heard and familiar, by label
    choices: dict[str, list[str]]  # for each filter


def alarms_by_device(site: Site) -> dict[str, list[Alarm]]:
    by_device: dict[str, list[Alarm]] = {}
    for alarm in site.alarms.open:
        if KINDS[alarm.kind].find:
            by_device.setdefault(alarm.subject, []).append(alarm)
    return by_device


def presence(fleet: Fleet, device: Device) -> str:
    """While its gateway is offline, a device's own status may be out of date."""
    if device.is_removed:
        return "removed"
    return "no gateway" if not fleet.gateway_of(device).online else "online" if device.status.online else "offline"


def describe(fleet: Fleet, device: Device, alarms: Sequence[Alarm]) -> dict[str, Any]:
    """A device as the API gives it, and as the templates take it."""
    status = status_fields(device.status)
    del status["online"]
    models = [
        {"model": series.model, "version": series.version, "normal": series.is_excused}
        | (asdict(series.state) if series.state else {"label": None, "unfamiliar": False, "since": None})
        for series in device.series.values()
    ]
    described = {"device": device.name, "status": presence(fleet, device), "wished_windows": device.wished_windows}
    return described | status | {"models": models, "alarms": list(map(asdict, alarms))}


def list_fleet(call: Call, offset: int, limit: int) -> FleetList:
    site, view, words = call.site, call.text("view") or "all", (call.text("q") or "").casefold().split()
    if view not in VIEWS:
        raise BitfleetError(f"view must be one of {', '.join(VIEWS)}")
    filters = {name: wanted for name in _FILTERS if (wanted := call.text(name))}
    counts, states, matches = Counter[str](), Counter[str](), []
    with site.lock:
        fleet, alarms = site.fleet, alarms_by_device(site)
        devices = [device for device in fleet.devices.values() if not device.is_removed]
        for device in devices:
            views, own_alarms, rank = _views(fleet, device, states), alarms.get(device.name, ()), 0
            if views or own_alarms or device.status.problem:
                views.append("attention")
                is_new = any(alarm.acknowledged is None for alarm in own_alarms)
                rank = -1 - 2 * ("silent" in views or bool(device.status.problem)) - 4 * is_new
            if device.status.facts.needs_cable:
                views.append("cable")
            for each in views:
                counts[each] += 1
            if (view == "all" or view in views) and (not (words or filters) or _matches(device, words, filters)):
                matches.append((rank, device.name.casefold(), device))
        matches.sort(key=itemgetter(0, 1))
        shown = [
            describe(fleet, device, alarms.get(device.name, ())) for *_, device in matches[offset : offset + limit]
        ]
        choices = {name: sorted(values(devices) - {""}) for name, values in _FILTERS.items()}
    counts["all"] = len(devices)
    return FleetList(shown, len(matches), counts, states, choices)


def versions_in_use(site: Site) -> dict[str, Any]:
    """How many devices run each version of each model and of the firmware, and how many need a cable."""
    with site.lock:
        facts = [device.status.facts for device in site.fleet.devices.values() if not device.is_removed]
    models = Counter((each.models[:1], each.model_version) for each in facts if each.settings)
    firmware = Counter(each.firmware for each in facts if each.firmware)
    return {
        "models": [
            {"model": "".join(names) or None, "version": version, "devices": count}
            for (names, version), count in models.most_common()
        ],
        "firmware": [{"version": version, "devices": count} for version, count in firmware.most_common()],
        "needs_cable": sum(each.needs_cable for each in facts),
    }


def _views(fleet: Fleet, device: Device, states: Counter[str]) -> list[str]:
    """The views of particular trouble that a device is in. A device that is heard is also counted in `states`."""
    status = device.status
    views = ["battery"] if status.battery is not None and status.battery <= LOW_BATTERY else []
    if presence(fleet, device) != "online":
        return [*views, "silent"]
    for series in device.series.values():
        if series.episode is not None and "unfamiliar" not in views:
            views.append("unfamiliar")
        elif series.state and not series.state.unfamiliar:
            states[series.state.label] += 1
    return views


def _matches(device: Device, words: Sequence[str], filters: dict[str, str]) -> bool:
    text = " ".join([device.name, *device.series, *_FILTERS["state"]([device]), device.status.problem or ""]).casefold()
    return all(word in text for word in words) and all(filters[name] in _FILTERS[name]([device]) for name in filters)
