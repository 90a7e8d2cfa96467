"""`bitfleet plan`."""

from dataclasses import asdict
from typing import Unpack

import typer

from bitfleet.cli.options import DataPaths, with_options
from bitfleet.cli.output import JsonFlag, ModelPath, emit, note, say
from bitfleet.cli.simulate import parse_constants
from bitfleet.options.simulate import PlanKeywords


@with_options
def plan(model: ModelPath, data: DataPaths, *, as_json: JsonFlag = False, **options: Unpack[PlanKeywords]) -> None:
    """Find the most informative settings with which a fleet meets your needs.

    The exit status is 1 if no settings meet them.
    """
    from bitfleet import planning
    from bitfleet.cli.plan_text import plan_lines

    options["constants"] = parse_constants(options["constants"])
    result = planning.plan(model, data, note=note, **options)
    if as_json:
        emit(asdict(result))
    else:
        for line in plan_lines(result):
            say(line)
    if not result.met:
        raise typer.Exit(1)
