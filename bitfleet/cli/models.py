"""`bitfleet models`"""

import time
from pathlib import Path
from typing import Annotated

import typer

from bitfleet.cli.output import JsonFlag, emit, say
from bitfleet.text.phrases import listed


def models(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="MODEL", help="A .bfm file, or a folder of them. Default: this folder."),
    ] = None,
    use: Annotated[str | None, typer.Option(metavar="VERSION", help="Go back to this version.")] = None,
    spool: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Include the versions that a gateway kept in its spool folder."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the versions of models, or go back to one. A model that is replaced is always kept."""
    from bitfleet import versioning

    versions = versioning.models(*(paths or ()), use=use, spool=spool)
    if as_json:
        emit({"versions": [vars(each) | {"path": str(each.path)} for each in versions]})
        return
    rows = [("model", "version", "use", "written", "encoder", "classes")]
    for each in versions:
        role = "current" if each.current else "earlier sensors" if each.served else "kept"
        written, classes = time.strftime("%Y-%m-%d %H:%M", time.localtime(each.written)), list(map(str, each.classes))
        rows.append((each.name, each.version, role, written, f"{each.encoder_id:04x}", listed(classes)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say("  ".join(map(str.ljust, row, widths)).rstrip())
