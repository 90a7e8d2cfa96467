"""`bitfleet data`."""

from pathlib import Path
from typing import Annotated, Unpack

import typer

from bitfleet.cli.options import DataPaths, with_options
from bitfleet.cli.output import JsonFlag, emit, printable, say
from bitfleet.options.data import DataKeywords


@with_options
def data(
    data: DataPaths,
    *,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Plot each class's signals.")] = None,
    as_json: JsonFlag = False,
    **options: Unpack[DataKeywords],
) -> None:
    """Show how files would be read, without training."""
    from bitfleet.preview import read_data

    result = read_data(data, report=report, **options)
    if as_json:
        windows, window, n_channels = result.windows.shape
        fields = "rows", "files", "channels", "rate_hz", "hop", "classes", "held_out", "notes", "problems"
        groups = 0 if result.groups is None else len(set(result.groups.tolist()))
        shape = {"windows": windows, "window": window, "n_channels": n_channels, "groups": groups}
        emit(shape | {name: getattr(result, name) for name in fields})
        return
    for line in result.notes:
        say(line)
    if classes := result.classes:
        say("Windows by class:")
        width = max(len(printable(label)) for label in classes)
        for label, count in classes.items():
            say(f"  {printable(label):{width}}  {count:9,}")
    for problem in result.problems:
        say(f"Training would stop: {problem}")
