"""How `set`, `sample`, `rollout` and `orders` print an order."""

from collections import defaultdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bitfleet.cli.output import emit, say
from bitfleet.text.phrases import counted, listed

if TYPE_CHECKING:
    from bitfleet.ordering.report import OrderReport

DevicePattern = Annotated[str, typer.Argument(metavar="PATTERN", help="The devices, such as 'barn-*' or '*'.")]


def as_object(report: "OrderReport") -> dict[str, Any]:
    devices = {name: each._asdict() for name, each in report.devices.items()}
    return vars(report) | {"devices": devices, "cost": report.cost and report.cost._asdict()}


def headline(report: "OrderReport") -> str:
    from bitfleet.ordering.report import describe_counts

    wanted = report.wanted
    if report.kind == "rollout":
        what = f"{wanted['model']} {wanted['version']}"
    elif report.kind == "samples":
        what = counted(wanted["windows"], "raw window")
    else:
        what = " ".join(f"{name}={value}" for name, value in wanted.items())
    name = f"Order {report.order}" if report.order else "Nothing was changed"
    return f"{name} ({what} for {report.pattern!r}): {report.state}; {describe_counts(report)}"


def print_order(report: "OrderReport", as_json: bool, *, judge: bool = True) -> None:
    """Print an order in full. With `judge`, exit with status 1 if it has halted or a device has failed."""
    if as_json:
        emit(as_object(report))
    else:
        _print_text(report)
    if judge and (report.failed or report.state == "halted" or report.saved == 0):
        raise typer.Exit(1)


def _print_text(report: "OrderReport") -> None:
    say(headline(report))
    if report.reason:
        say(f"  {report.reason[0].upper()}{report.reason[1:]}")
    alike = defaultdict(list)
    for name, each in report.devices.items():
        if each.reason:
            alike[each.state.replace("needs_cable", "needs a cable"), each.reason].append(name)
    for (state, reason), names in sorted(alike.items()):
        say(f"  {state}: {listed(names, 6)}: {reason}")
    if report.saved:
        say(f"Saved {counted(report.saved, 'window')}")
    elif report.order and report.kind == "samples" and report.saved is None:
        say(f"To save its samples: bitfleet orders {report.order} -o FILE.bfr")
    elif report.state in ("waiting", "running", "reversing"):
        say(f"It goes on without this command. To follow it: bitfleet orders {report.order} --wait S")
    elif report.state == "halted" or (report.state == "done" and report.failed and report.wanted.get("previous")):
        say(f"To go on or back: bitfleet orders {report.order} --resume, or --reverse --models DIR")
