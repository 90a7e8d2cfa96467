"""Show a live fleet's progress: as a table in a terminal, and as plain lines anywhere else."""

from collections.abc import Iterator, Sequence

from rich import box
from rich.columns import Columns
from rich.console import ConsoleDimensions, Group
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from bitfleet._firmware_sim.live import LiveFleet
from bitfleet._firmware_sim.live_result import LiveDeviceStats, LiveResult
from bitfleet.cli.output import console, printable, say
from bitfleet.reports.fleet_table import number, percent
from bitfleet.text.phrases import counted

_PRINT_INTERVAL_S = 2
_TABLE_WIDTH = 86
_RESERVED_LINES = 9


def _totals(result: LiveResult) -> str:
    """The fleet's figures so far, on one line."""
    latency = "-" if result.latency_ms is None else f"{result.latency_ms:.1f} ms"
    return (
        f"{result.sent:,} frames sent, {result.classified:,} classified, accuracy {percent(result.accuracy)}, "
        f"{result.sent_bytes:,} bytes for {result.raw_bytes:,} raw, latency {latency}"
    )


def summary(result: LiveResult) -> list[str]:
    """The lines that are printed when a live run ends."""
    lines = [f"{result.devices:,} devices sent {result.sent:,} frames, and {result.delivered:,} were delivered."]
    if result.classified:
        lines.append(
            f"The gateway classified {result.classified:,} with an accuracy of {percent(result.accuracy)} "
            f"and a median latency of {result.latency_ms:.1f} ms."
        )
    elif result.delivered:
        lines.append("No results came back. To get them, pass --broker and run a gateway there with this model.")
    if result.sent:
        lines.append(
            f"The frames took {result.sent_bytes:,} bytes, headers included, for {result.raw_bytes:,} bytes of "
            f"samples: a ratio of 1 to {number(result.raw_bytes / result.sent_bytes)}."
        )
    if result.versions:
        lines += _downlink_lines(result)
    if result.late_s > 1:
        lines.append(f"This machine fell up to {result.late_s:.1f} s behind the fleet, so some frames were sent late.")
    return lines


def _downlink_lines(result: LiveResult) -> Iterator[str]:
    commands = ", ".join(f"{count:,} {name}" for name, count in result.commands.items())
    received = f"{counted(result.downlinks, 'downlink')} ({commands})" if commands else "no downlinks"
    lost = f"; {result.lost_downlinks:,} were lost on the way" if result.lost_downlinks else ""
    yield f"The devices sent {result.reports:,} reports and uploads, and received {received}{lost}."
    versions = ", ".join(f"{count:,} ran version {version}" for version, count in result.versions.items())
    on_trial = f" Of those, {result.on_trial:,} are still on trial." if result.on_trial else ""
    yield f"At the end, {versions}.{on_trial}"
    if result.one_way:
        yield f"{result.one_way:,} devices took no downlinks, since their link is too thin."


class ProgressPrinter:
    """Prints the totals at intervals, and as soon as the first result arrives."""

    def __init__(self, *, stderr: bool) -> None:
        self._stderr, self._next_s, self._has_result = stderr, float(_PRINT_INTERVAL_S), False

    def __call__(self, fleet: LiveFleet) -> None:
        is_first_result = not self._has_result and any(stats.score.classified for stats in fleet.device_stats)
        if is_first_result or fleet.now_s >= self._next_s:
            say(f"{fleet.now_s:4.0f} s  {_totals(fleet.result())}", stderr=self._stderr)
            self._next_s, self._has_result = fleet.now_s + _PRINT_INTERVAL_S, self._has_result or is_first_result


def show(fleet: LiveFleet, *, stderr: bool) -> None:
    """Run a fleet, and show its progress."""
    screen = console(stderr=stderr)
    if not screen.is_interactive:
        printer = ProgressPrinter(stderr=stderr)
        fleet.run(lambda: printer(fleet))
        return
    with Live(console=screen, auto_refresh=False) as live:
        fleet.run(lambda: live.update(_dashboard(fleet, screen.size), refresh=True))


def _dashboard(fleet: LiveFleet, size: ConsoleDimensions) -> Group:
    """Tables side by side, with as many devices as fit on the screen, and the totals below them."""
    tables = max(1, size.width // _TABLE_WIDTH)
    rows = max(1, min(size.height - _RESERVED_LINES, -(-len(fleet.device_stats) // tables)))
    shown = fleet.device_stats[: rows * tables]
    hidden = len(fleet.device_stats) - len(shown)
    return Group(
        Columns([_table(shown[start : start + rows]) for start in range(0, len(shown), rows)], padding=(0, 3)),
        Text(f"and {hidden:,} more devices" if hidden else "", "dim"),
        Text(_totals(fleet.result()), "bold"),
    )


def _table(devices: Sequence[LiveDeviceStats]) -> Table:
    labels = (Column(name, width=19, no_wrap=True) for name in ("true", "reported"))
    widths = {"accuracy": 8, "sent/raw B": 13, "latency": 7}
    table = Table(
        Column("device", no_wrap=True),
        *labels,
        *(Column(name, justify="right", min_width=width, no_wrap=True) for name, width in widths.items()),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        padding=0,
    )
    for stats in devices:
        score = stats.score
        table.add_row(
            stats.name,
            printable(score.true_label),
            Text(printable(score.reported_label), "green" if score.reported_label == score.true_label else "red"),
            f"{score.correct / score.scored:.0%}" if score.scored else "",
            f"{stats.sent_bytes:,}/{stats.raw_bytes:,}",
            "" if score.latency_ms is None else f"{score.latency_ms:.{int(score.latency_ms < 100)}f} ms",
        )
    return table
