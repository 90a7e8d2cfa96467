"""Command-line options, built from the groups that the Python functions declare."""

from collections.abc import Callable
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from bitfleet.options.gateway import BROKER_HELP
from bitfleet.options.keywords import Help, expanded_signature

DataPaths = Annotated[
    list[Path],
    typer.Argument(
        metavar="DATA", help="Files, folders or globs: CSV, .xlsx, Parquet, JSON, WAV, .npz, .mat, .bfr and more."
    ),
]
CompareOption = Annotated[Path | None, typer.Option(metavar="OTHER.bfm", help="Run a second model on the same data.")]
BrokerOption = Annotated[str, typer.Option(metavar=BROKER_HELP.metavar, help=BROKER_HELP.text, show_default=False)]


def with_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command an option for each field of its `**options: Unpack[Group]`. Those not given are None."""
    signature = command.__signature__ = expanded_signature(command, _option)  # type: ignore[attr-defined]
    command.__annotations__ = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    return command


def _option(name: str, kind: Any, shown: Help) -> Any:
    """typer parses an option of one simple type. Any other arrives as text, which the Python function also takes."""
    types = [member for member in get_args(kind) if member is not NoneType]
    simple = len(types) == 1 and (types[0] in (int, float, bool) or get_origin(types[0]) is Literal)
    flags = shown.flags or ["--" + name.replace("_", "-")]
    option = typer.Option(
        *flags, metavar=shown.metavar, help=shown.text, rich_help_panel=shown.panel, show_default=False
    )
    return Annotated[(list[str] if shown.repeated else types[0] if simple else str) | None, option]
