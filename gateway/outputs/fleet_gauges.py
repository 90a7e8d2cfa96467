"""The gauges for what devices report, and for orders. Any thread may take them."""

from collections import Counter
from typing import NamedTuple

from bitfleet._edge.link.orders import DEFAULT_MIN_BATTERY
from bitfleet._gateway.control.controller import Controller
from bitfleet._gateway.routing.device_table import DeviceTable


class FleetGauges(NamedTuple):
    lowest_battery: float | None
    low_batteries: int
    needing_cables: int
    firmware: Counter[str]
    model_versions: Counter[tuple[str, str]]
    order_devices: Counter[tuple[str, str]]  # by the order's kind and the device's state, over the active orders
    halted_rollouts: int


def fleet_gauges(controller: Controller, table: DeviceTable) -> FleetGauges:
    """Each collection is copied before it is read, since the gateway's loop may be changing it."""
    reporters, jobs = dict(controller.reports.reporters), list(controller.jobs.by_id.values())
    batteries = list(table.batteries.values())
    reports = [reporter.report for reporter in reporters.values() if reporter.report]
    images = filter(None, (controller.reports.images.find(report.image_crc) for report in reports))
    return FleetGauges(
        min(batteries, default=None),
        sum(percent < DEFAULT_MIN_BATTERY for percent in batteries),
        sum(bool(device.needs_cable) for device in list(table.devices.values())),
        Counter(board.limits.firmware for board in map(controller.reports.boards.of, reporters.values()) if board),
        Counter((image.served.name, image.served.version) for image in images),
        Counter(
            (job.order.kind, entry.state)
            for job in jobs
            if job.order.is_active
            for page in list(job.pages)
            for entry in list(page.values())
        ),
        sum(job.order.state == "halted" and not any(other.order.replaces(job.order) for other in jobs) for job in jobs),
    )
