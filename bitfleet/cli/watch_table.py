"""The table that `bitfleet watch` shows in a terminal."""

from collections.abc import Iterator

from rich import box
from rich.cells import cell_len
from rich.table import Column, Table

from bitfleet._gateway.view import FleetView, ModelView
from bitfleet.cli.output import printable

_HEADER = ("device", "status", "model", "state", "for", "latest", "confidence", "novelty", "seen", "lost")
_REPORTED = ("battery", "firmware", "runs")  # each is shown once any device has it
_DISPENSABLE = ("firmware", "lost", "for", "latest", "runs", "novelty", "confidence")  # in turn, on a narrow screen
_FRAME_LINES = 7  # the title, the header, the rules and the caption
_UNITS = (("d", 86400), ("h", 3600), ("min", 60))


def watch_table(view: FleetView, now: float, screen_height: int, screen_width: int = 200) -> Table:
    """A table of as many devices as fit on the screen. Those that need attention come first."""
    unhealthy = {name for name, device in view.devices.items() if view.needs_attention(device)}
    gateways = ", ".join(f"{name} {status}" for name, status in sorted(view.gateways.items())) or "none seen"
    names = sorted(view.devices, key=lambda name: (name not in unhealthy, name))
    problems = ((name, view.devices[name].problem) for name in names[: len(unhealthy)])
    first_problem = next((f"\n{printable(name)}: {printable(problem)}" for name, problem in problems if problem), "")
    max_rows = screen_height - _FRAME_LINES - bool(first_problem)
    rows = [row for name in names[:max_rows] for row in _rows(view, name, now)][:max_rows]
    shown = _columns_that_fit([cells for _, cells in rows], screen_width)
    columns = (Column(name, no_wrap=True) for name in shown)
    table = Table(
        *columns, box=box.SIMPLE_HEAD, title=printable(f"Gateways: {gateways}"), pad_edge=False, collapse_padding=True
    )
    for name, cells in rows:
        table.add_row(*(cells[column] for column in shown), style="red" if name in unhealthy else None)
    trouble = f"{len(unhealthy):,} offline, unfamiliar or with a problem"
    if cables := sum(device.needs_cable for device in view.devices.values()):
        trouble += f", {cables:,} needing a cable"
    table.caption = f"{len(names):,} devices, {trouble}, {view.results:,} results{first_problem}"
    return table


def _rows(view: FleetView, name: str, now: float) -> Iterator[tuple[str, dict[str, str]]]:
    """A device's name and its cells by column, for each of its models."""
    device = view.devices[name]
    battery = None if device.battery is None else f"{device.battery:.0f}%"
    reported = battery, "needs a cable" if device.needs_cable else device.firmware, device.model_version
    for model_name, model in sorted(device.models.items()) or [("", ModelView())]:
        scores = (None if score is None else f"{score:.2f}" for score in (model.confidence, model.novelty))
        first = name, view.status(device), model_name, model.state, _age(model.since, now), model.label, *scores
        cells = zip(_HEADER + _REPORTED, (*first, _age(device.last_seen, now), device.lost, *reported), strict=True)
        yield name, {column: "" if cell is None else printable(cell) for column, cell in cells}


def _columns_that_fit(rows: list[dict[str, str]], screen_width: int) -> list[str]:
    columns = [*_HEADER, *(column for column in _REPORTED if any(row[column] for row in rows))]
    widths = {column: 2 + max(map(cell_len, (column, *(row[column] for row in rows)))) for column in columns}
    for column in _DISPENSABLE:
        if sum(widths.values()) > screen_width:
            widths.pop(column, None)
    return list(widths)


def _age(since: float | None, now: float) -> str:
    """The time that has passed, in the largest unit of which there are at least two."""
    if not since:
        return ""
    seconds = max(0.0, now - since)
    unit, unit_s = next(((unit, unit_s) for unit, unit_s in _UNITS if seconds >= 2 * unit_s), ("s", 1))
    return f"{seconds / unit_s:.0f} {unit}"
