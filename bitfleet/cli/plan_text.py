"""A plan as lines of text."""

from collections.abc import Callable, Iterator
from typing import Any

from bitfleet.planning import Option, Plan
from bitfleet.reports.fleet_table import duration, number, percent, update_remarks
from bitfleet.text.phrases import counted

# Each need's row: its title, its figure, how that is shown, and which way the bound points.
_ROWS: dict[str, tuple[str, str, Callable[[Any], str], str]] = {
    "battery_days": ("Battery", "battery_days", lambda days: f"{number(days)} days", "at least"),
    "fair_use": ("Airtime per day", "airtime_s_per_day", duration, "at most"),
    "delivery": ("Delivered", "delivery", percent, "at least"),
    "latency": ("Detection delay", "detection_delay_s", duration, "at most"),
    "accuracy": ("Accuracy received", "accuracy", percent, "at least"),
}


def plan_lines(plan: Plan) -> Iterator[str]:
    if plan.met:
        yield f"These settings meet the needs: {_settings(plan)}."
    else:
        yield f"No settings meet all the needs. {_binding(plan)}"
        yield f"The nearest: {_settings(plan)}."
    yield ""
    yield f"  {'Windows per day':18}{number(plan.windows_per_day):>12}"
    for name, (title, figure, show, direction) in _ROWS.items():
        need = f"   needs {direction} {show(plan.needs[name])}" if name in plan.needs else ""
        if (value := getattr(plan, figure)) or name in plan.binding:
            yield f"  {title:18}{show(value):>12}{need}{', and misses it' * (name in plan.binding)}"
    yield ""
    yield from plan.notes
    yield from update_remarks(plan.update)
    for other in plan.alternatives:
        yield f"Or relax another need. {_binding(other)} For that, {_settings(other)}."
    yield "These figures are from a run in virtual time. To repeat it, and to give real devices the settings:"
    yield f"  {plan.simulate_command}"
    yield f"  {plan.set_command}"


def _settings(option: Option) -> str:
    send, per_frame, period, heartbeat = option.settings.values()
    if heartbeat:
        measure = f"a window every {duration(period)}" if period else "every window"
        return f"measure {measure}, and send a {send} frame when the label changes or after {duration(heartbeat)}"
    return f"send a {send} frame of {counted(per_frame, 'window')} every {duration(period or option.period_s)}"


def _binding(option: Option) -> str:
    flags = " and ".join(f"--{name.replace('_', '-')}" for name in option.binding)
    rows = [_ROWS[name] for name in option.binding]
    best = " and ".join(show(getattr(option, figure)) for _, figure, show, _ in rows)
    return f"{flags} {'bind' if len(rows) > 1 else 'binds'}: with the other needs met, the best is {best}."
