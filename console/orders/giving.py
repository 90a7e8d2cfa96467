"""Gives and amends orders. A rollout also changes the model's file, but only once the broker has taken its order."""

from bitfleet._console.fleet import Device
from bitfleet._console.orders.desk import Placed
from bitfleet._console.orders.drafts import draft, pattern_for
from bitfleet._console.site import Site
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.link.orders import OrderState


def give(site: Site, placed: Placed, now: float) -> None:
    rollout = placed.order.rollout
    if not rollout or rollout.version == site.models.live_version(rollout.model):
        site.orders.give(placed)
        return
    site.models.check_replaceable()
    site.orders.give(placed)
    try:
        site.models.make_live(rollout.model, rollout.version)
    except BitfleetError:
        site.orders.give(placed._replace(order=placed.order.amended("cancelled", now, "its model could not be stored")))
        raise


def amend(site: Site, order_id: str, state: OrderState, now: float) -> None:
    """Cancel, resume or reverse an order. The model's file follows a rollout, unless it has changed since."""
    with site.lock:
        placed = site.orders.find(order_id)
        amended = placed._replace(order=site.orders.progress(placed).amended(state, now))
    rollout, change = amended.order.rollout, amended.order.version_change
    if rollout and change and site.models.live_version(rollout.model) == change[0]:
        site.models.check_replaceable()
        site.orders.give(amended)
        site.models.make_live(rollout.model, change[1])
    else:
        site.orders.give(amended)


def wish(site: Site, device: Device, windows: int, now: float) -> None:
    """Fetch samples as soon as a device is in an episode. With no windows, that wish is taken back."""
    if windows:
        _samples_order(site, device, windows, now)  # an order that cannot be given is refused now
    with site.lock:
        device.wished_windows = windows
        site.fleet.save_device(device)


def grant_wishes(site: Site, now: float) -> None:
    with site.lock:
        due = [device for device in site.fleet.devices.values() if device.wished_windows and device.is_in_episode]
    for device in due:
        site.orders.give(_samples_order(site, device, device.wished_windows, now))
        wish(site, device, 0, now)


def _samples_order(site: Site, device: Device, windows: int, now: float) -> Placed:
    return draft(site, "samples", pattern_for(device.name), {"windows": windows}, now).placed
