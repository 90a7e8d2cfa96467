"""`bitfleet.plan`: the settings that meet a fleet's needs."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.inference.model import Model
from bitfleet._firmware_sim import defaults
from bitfleet._firmware_sim.needs import stated_needs
from bitfleet._firmware_sim.planning import Choice, find_policies
from bitfleet._firmware_sim.update_cost import UpdateCost
from bitfleet.arguments import Note, Paths, model_from, paths_from, quiet
from bitfleet.data import DataOptions
from bitfleet.options.data import DataKeywords
from bitfleet.options.keywords import select, takes_options
from bitfleet.options.simulate import FixedKeywords, FleetKeywords, PlanKeywords
from bitfleet.simulation import data_to_replay, fleet_from


@dataclass(frozen=True)
class Option:
    """Some settings, and their figures in a run in virtual time. A mixed fleet's are those of its worst links."""

    settings: dict[str, Any]
    """`send`, `per_frame`, `period` and `heartbeat`, as `simulate` takes them."""
    binding: tuple[str, ...]
    """The needs that these settings miss."""
    battery_days: float
    airtime_s_per_day: float
    delivery: float
    detection_delay_s: float
    accuracy: float | None
    windows_per_day: float
    period_s: float
    update: UpdateCost | None
    """What sending the fleet a model of the same size costs. `battery_days` does not include it."""
    notes: tuple[str, ...]
    simulate_command: str
    """The command that repeats the run."""
    set_command: str
    """The command that gives real devices these settings."""


@dataclass(frozen=True)
class Plan(Option):
    """The most informative settings that meet the needs or, if `met` is false, the nearest."""

    met: bool
    needs: dict[str, float]
    """The bound that each need sets."""
    alternatives: tuple[Option, ...]
    """If no settings meet the needs, the nearest that miss other needs than `binding`."""


@takes_options
def plan(
    model: Model | str | Path, data: Dataset | Paths, *, note: Note = quiet, **options: Unpack[PlanKeywords]
) -> Plan:
    """Find the settings with which a fleet that measures `data` meets the needs. The options are those of the command.

    `note` is called with each line that describes the data read.
    """
    data_options, chosen = DataOptions.of(options), select(options, PlanKeywords)
    fleet = fleet_from(chosen)
    needs = stated_needs(
        battery_days=chosen.get("battery_days"),
        fair_use=chosen.get("fair_use", False),
        delivery=chosen.get("delivery", defaults.DELIVERY * (1 - max(link.loss for link, _ in fleet.groups())) or 1),
        latency=chosen.get("latency"),
        accuracy=chosen.get("accuracy"),
    )
    data = data if isinstance(data, Dataset) else paths_from(data)
    files = ["M.bfm" if isinstance(model, Model) else model, *(["DATA"] if isinstance(data, Dataset) else data)]
    command = [*map(str, files), *_flags(select(chosen, DataKeywords) | select(chosen, FleetKeywords))]
    model = model_from(model)
    dataset = data_to_replay(model, data, data_options, note)
    choices = find_policies(model, dataset, fleet, needs, list(select(chosen, FixedKeywords)))
    best, *others = (_option(choice, command) for choice in choices)
    bounds = {need.name: need.bound for need in needs}
    return Plan(**vars(best), met=not best.binding, needs=bounds, alternatives=tuple(others))


def _option(choice: Choice, simulate_arguments: list[str]) -> Option:
    policy = choice.fleet.policy
    settings = {
        "send": policy.send,
        "per_frame": policy.per_frame,
        "period": policy.period_s,
        "heartbeat": policy.heartbeat_s,
    }
    run = {name: value for name, value in settings.items() if value} | {"hours": choice.fleet.hours}
    return Option(
        settings=settings,
        binding=tuple(need.name for need in choice.missed),
        **choice.figures._asdict(),
        update=choice.update,
        notes=choice.notes,
        simulate_command=shlex.join(["bitfleet", "simulate", *simulate_arguments, *_flags(run)]),
        set_command=shlex.join(
            ["bitfleet", "set", "*", *_flags({name: value or 0 for name, value in settings.items()})]
        ),
    )


def _flags(options: Mapping[str, Any]) -> Iterator[str]:
    """Keywords as they are written on the command line."""
    for name, value in options.items():
        if name == "constants":
            yield from (word for pair in value.items() for word in ("--set", _text(dict([pair]))))
        elif value is not False:
            yield f"--{name.replace('_', '-')}"
            yield from [] if value is True else [_text(value)]


def _text(value: object) -> str:
    if isinstance(value, Mapping):
        return ",".join(f"{key}={'' if each is None else _text(each)}" for key, each in value.items())
    if isinstance(value, list | tuple):
        return ",".join(map(_text, value))
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
