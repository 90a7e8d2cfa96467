"""Orders and their progress as plain values, for the pages and the API. docs/console-reference.md has their keys."""

from collections import Counter
from fnmatch import fnmatchcase
from itertools import islice
from typing import Any

from bitfleet._console.orders.desk import Placed
from bitfleet._console.site import Site
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.link.progress import OUTCOMES, DeviceProgress, Progress

_RANKS = {"failed": 0, "pending": 1, "skipped": 2, "needs_cable": 3, "updated": 4}
_LISTED = 10  # canaries, and reasons


def newest(site: Site, offset: int, limit: int) -> dict[str, Any]:
    with site.lock:
        orders = site.orders.newest_first()
        shown = [_summary(placed, site.orders.progress(placed)) for placed in orders[offset : offset + limit]]
    return {"total": len(orders), "orders": shown}


def of_device(site: Site, name: str, limit: int) -> list[dict[str, Any]]:
    """The newest orders whose pattern a device matches, each with any `progress` of that device."""
    qualifier, described = site.orders.qualifier_of(name), []
    name = name.removeprefix(qualifier)
    with site.lock:
        own = (each for each in site.orders.newest_first() if each.qualifier == qualifier)
        for placed in islice((each for each in own if fnmatchcase(name, each.order.devices)), limit):
            progress = site.orders.progress(placed)
            entry = progress.devices.get(name)
            described.append(_summary(placed, progress) | {"progress": entry and _entry(qualifier, name, entry)})
    return described


def details(site: Site, order_id: str, state: str | None, offset: int, limit: int) -> dict[str, Any]:
    """An order, with a page of its devices in one state or in all. Those that have failed come first."""
    if state not in (None, *OUTCOMES):
        raise BitfleetError(f"state must be one of {', '.join(OUTCOMES)}")
    with site.lock:
        progress = site.orders.progress(placed := site.orders.find(order_id))
    devices = progress.devices
    matches = sorted(
        (_RANKS[each.state], not each.canary, -each.done, name)
        for name, each in devices.items()
        if state in (None, each.state)
    )
    canaries = sorted(name for name, each in devices.items() if each.canary)[:_LISTED]
    reasons = Counter((each.state, each.reason) for each in devices.values() if each.reason)
    commonest = sorted(reasons.items(), key=lambda item: (_RANKS[item[0][0]], -item[1]))[:_LISTED]
    return _summary(placed, progress) | {
        "total": len(matches),
        "progress": [_entry(placed.qualifier, name, devices[name]) for *_, name in matches[offset : offset + limit]],
        "canaries": [_entry(placed.qualifier, name, devices[name]) for name in canaries],
        "reasons": [{"state": outcome, "reason": reason, "devices": count} for (outcome, reason), count in commonest],
    }


def _summary(placed: Placed, progress: Progress) -> dict[str, Any]:
    order = placed.order
    return {
        "id": order.id,
        "kind": order.kind,
        "devices": placed.qualifier + order.devices,
        "wanted": vars(order.wanted),
        "created": order.created,
        "changed": order.changed,
        "state": progress.state,
        "reason": progress.reason,
        "gateways": progress.gateways,
        "counts": progress.counts,
        "downlinks": progress.downlinks,
    }


def _entry(qualifier: str, name: str, progress: DeviceProgress) -> dict[str, Any]:
    return {"device": qualifier + name} | progress._asdict()
