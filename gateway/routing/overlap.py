"""Two gateways that receive the same frames. The one whose id sorts first publishes the events.

They find out from each other's statuses. The other goes on smoothing, so that it can take over when the first stops.
"""

from bitfleet._gateway.event_log import EventLog
from bitfleet._gateway.routing.device import STATUS_REFRESH_S, OtherGateway, TrackedDevice
from bitfleet._gateway.routing.records import DeviceStatus, RoutingRecord
from bitfleet._gateway.routing.sequence import is_newer


def notice(
    device: TrackedDevice, own_id: str, other_id: str, status: DeviceStatus, now: float, event_log: EventLog
) -> bool:
    """Handle a status that another gateway has just published. Returns whether both have served its newest frame."""
    is_recent = abs(status.last_seen - device.last_seen) < STATUS_REFRESH_S
    if not (status.checkpoint and is_recent and device.sequence.has_seen(status.checkpoint)):
        return False
    if not device.other_gateway:
        text = f"the gateway {other_id!r} also serves {device.name!r}; give each its own `devices` or `prefix`"
        event_log.incident("served_twice", text)
    if not device.other_gateway or other_id <= device.other_gateway.id:
        takes_over = frozenset(status.models if other_id < own_id else ())
        device.other_gateway = OtherGateway(other_id, takes_over, status.checkpoint, now)
    return True


def take_back(device: TrackedDevice) -> list[RoutingRecord]:
    """Serve a device alone again. Returns the withheld events that the other gateway may not have published."""
    assert device.other_gateway
    (boot, seq, _), device.other_gateway = device.other_gateway.checkpoint, None
    events: list[RoutingRecord] = []
    for tracker in device.trackers.values():
        event, tracker.withheld = tracker.withheld, None
        if event and is_newer((event.state.boot, event.state.seq), (boot, seq)):
            events.append(event)
    return events
