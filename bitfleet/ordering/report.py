"""What `set`, `sample`, `rollout` and `orders` return, and its wording."""

from dataclasses import dataclass, replace
from typing import Any

from bitfleet._edge.link.order_cost import DAY_S, OrderCost
from bitfleet._edge.link.orders import Order, OrderKind
from bitfleet._edge.link.progress import DeviceProgress, Progress
from bitfleet.text.phrases import counted

_UNITS = ("hours", 3600), ("minutes", 60)


@dataclass(frozen=True)
class OrderReport:
    """An order and how far it has come. Its fields are the keys of the commands' `--json`."""

    order: str | None
    """Its id, or None after a dry run."""
    kind: OrderKind
    pattern: str
    wanted: dict[str, Any]
    created: float
    state: str
    reason: str | None
    """Why it has stopped, or what it waits for."""
    updated: int
    failed: int
    pending: int
    skipped: int
    needs_cable: int
    downlinks: int
    """How many have been sent for it."""
    devices: dict[str, DeviceProgress]
    cost: OrderCost | None = None
    """What was estimated before the order was given."""
    saved: int | None = None
    """The number of windows that were written to the output."""

    @classmethod
    def of(cls, progress: Progress, expected: dict[str, DeviceProgress]) -> "OrderReport":
        """`expected` stands in for the devices until a gateway has taken the order up."""
        order, counts = progress.order, replace(progress, devices=progress.devices or expected).counts
        return cls(
            order.id,
            order.kind,
            order.devices,
            {name: value for name, value in vars(order.wanted).items() if value is not None},
            order.created,
            progress.state,
            progress.reason,
            counts["updated"],
            counts["failed"],
            counts["pending"],
            counts["skipped"],
            counts["needs_cable"],
            progress.downlinks,
            dict(sorted((progress.devices or expected).items())),
        )


def describe_counts(report: OrderReport) -> str:
    finished = "sampled" if report.kind == "samples" else "updated"
    usual = f"{report.updated:,} {finished}, {report.failed:,} failed, {report.pending:,} pending"
    unusual = (report.skipped, "skipped"), (report.needs_cable, "needing a cable")
    return ", ".join([usual, *(f"{count:,} {text}" for count, text in unusual if count)])


def describe_cost(order: Order, cost: OrderCost) -> str:
    left_out = {
        "with a low battery": cost.low_battery,
        "needing a cable": cost.needs_cable,
        "yet to report": cost.unreported,
    }
    besides = " and ".join(f"{counted(count, 'device')} {text}" for text, count in left_out.items() if count)
    if not cost.devices:
        text = f"0 downlinks and 0 days so far, since no device that matches {order.devices!r} is known to need it"
    else:
        seconds = cost.days * DAY_S
        about = (f"about {seconds / unit_s:.0f} {unit}" for unit, unit_s in _UNITS if seconds >= 2 * unit_s)
        shorter = "" if cost.days >= 2 else f" ({next(about, 'a minute or two')})"
        text = (
            f"{counted(cost.downlinks, 'downlink')} to {counted(cost.devices, 'device')}, "
            f"in {'under 0.1' if cost.days < 0.1 else f'{cost.days:,.1f}'} days{shorter}"
        )
    airtime = f", and up to {cost.airtime_s:,.1f} s of each device's uplink airtime" if cost.airtime_s else ""
    return f"Cost: {text}{airtime}" + (f"; not counting {besides}" if besides else "")
