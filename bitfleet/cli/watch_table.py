"""The table that `bitfleet watch` shows in a terminal."""

from rich import box
from rich.table import Column, Table

from bitfleet._gateway.view import DeviceView, FleetView, ModelView
from bitfleet.cli.output import printable

_HEADER = ("device", "status", "model", "state", "for", "latest", "confidence", "novelty", "seen", "lost")
_REPORTED = ("battery", "firmware", "runs")  # shown once any device has one of them
_FRAME_LINES = 7  # the title, the header, the rules and the caption
_UNITS = (("d", 86400), ("h", 3600), ("min", 60))


def watch_table(view: FleetView, now: float, screen_height: int) -> Table:
    """A table of as many devices as fit on the screen. Those that need attention come first."""
    unhealthy = {name for name, device in view.devices.items() if view.needs_attention(device)}
    gateways = ", ".join(f"{name} {status}" for name, status in sorted(view.gateways.items())) or "none seen"
    has_reports = any(device.settings or device.battery is not None for device in view.devices.values())
    columns = (Column(name, no_wrap=True) for name in _HEADER + _REPORTED * has_reports)
    table = Table(
        *columns, box=box.SIMPLE_HEAD, title=printable(f"Gateways: {gateways}"), pad_edge=False, collapse_padding=True
    )
    names = sorted(view.devices, key=lambda name: (name not in unhealthy, name))
    problems = ((name, view.devices[name].problem) for name in names[: len(unhealthy)])
    first_problem = next((f"\n{printable(name)}: {printable(problem)}" for name, problem in problems if problem), "")
    max_rows = screen_height - _FRAME_LINES - bool(first_problem)
    for name in names[:max_rows]:
        device = view.devices[name]
        for model_name, model in sorted(device.models.items()) or [("", ModelView())]:
            scores = (None if score is None else f"{score:.2f}" for score in (model.confidence, model.novelty))
            cells = (name, view.status(device), model_name, model.state, _age(model.since, now), model.label, *scores)
            last = (_age(device.last_seen, now), device.lost, *_reported(device) * has_reports)
            row = ["" if cell is None else printable(cell) for cell in (*cells, *last)]
            if table.row_count < max_rows:
                table.add_row(*row, style="red" if name in unhealthy else None)
    trouble = f"{len(unhealthy):,} offline, unfamiliar or with a problem"
    if cables := sum(device.needs_cable for device in view.devices.values()):
        trouble += f", {cables:,} needing a cable"
    table.caption = f"{len(names):,} devices, {trouble}, {view.results:,} results{first_problem}"
    return table


def _reported(device: DeviceView) -> tuple[str | None, ...]:
    battery = None if device.battery is None else f"{device.battery:.0f}%"
    return battery, "needs a cable" if device.needs_cable else device.firmware, device.model_version


def _age(since: float | None, now: float) -> str:
    """The time that has passed, in the largest unit of which there are at least two."""
    if not since:
        return ""
    seconds = max(0.0, now - since)
    unit, unit_s = next(((unit, unit_s) for unit, unit_s in _UNITS if seconds >= 2 * unit_s), ("s", 1))
    return f"{seconds / unit_s:.0f} {unit}"
