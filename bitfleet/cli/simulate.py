"""`bitfleet simulate`."""

from collections.abc import Iterable
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Unpack

import typer

from bitfleet.cli.options import DataPaths, with_options
from bitfleet.cli.output import JsonFlag, console, emit, note, say
from bitfleet.options.simulate import SimulateKeywords

if TYPE_CHECKING:
    from bitfleet._firmware_sim.virtual import VirtualResult


@with_options
def simulate(
    model: Annotated[Path, typer.Argument(metavar="M.bfm", help="The model that the devices run.")],
    data: DataPaths,
    *,
    as_json: JsonFlag = False,
    **options: Unpack[SimulateKeywords],
) -> None:
    """Replay recordings on a fleet of emulated devices, in virtual time or live into a gateway."""
    from bitfleet import simulation
    from bitfleet._firmware_sim.live_result import LiveResult
    from bitfleet.cli.live_view import ProgressPrinter, summary

    options["constants"] = parse_constants(options["constants"])
    result = simulation.simulate(model, data, note=note, tick=ProgressPrinter(stderr=True), **options)
    if isinstance(result, LiveResult):
        for line in summary(result):
            say(line, stderr=as_json)
    elif not as_json:
        _print_tables(result)
    if as_json:
        values = asdict(result)
        emit({field.name: values[field.name] for field in fields(result) if field.repr})
    if report := options["report"]:
        note(f"Wrote {report}")


def parse_constants(assignments: Iterable[str] | None) -> dict[str, float]:
    """The values of `--set`, by name."""
    constants = {}
    for text in assignments or ():
        name, _, value = text.partition("=")
        try:
            constants[name.strip()] = float(value)
        except ValueError:
            raise typer.BadParameter(f"takes NAME=NUMBER, not {text!r}", param_hint="--set") from None
    return constants


def _print_tables(result: "VirtualResult") -> None:
    from rich import box
    from rich.table import Column, Table

    from bitfleet.reports.fleet_table import KIND_TRADE_OFFS, headline, kinds_table, links_table, remarks

    screen, tables = console(), [kinds_table(result)]
    if len(result.links) > 1:
        tables.append(links_table(result))
    screen.print(headline(result), style="bold")
    for (first, *header), rows in tables:
        columns = [Column(name, justify="right", style="bold cyan" if name == result.send else "") for name in header]
        table = Table(Column(first, no_wrap=True), *columns, box=box.SIMPLE_HEAD, collapse_padding=True)
        for row in rows:
            table.add_row(*row)
        screen.print(table)
    for line in *remarks(result), KIND_TRADE_OFFS:
        screen.print(line)
