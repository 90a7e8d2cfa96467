"""Printing for the commands. Results go to standard output and notes to standard error, always as plain text."""

import json
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from rich.console import Console

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]
ModelPath = Annotated[Path, typer.Argument(metavar="M.bfm", help="A trained model.")]


def emit(result: Mapping[str, object]) -> None:
    """Print a command's result for `--json`, as one object."""
    print(json.dumps(result))


def console(*, stderr: bool = False) -> "Console":
    """A console that interprets no markup, so brackets in a name stay brackets."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def printable(text: object) -> str:
    """Text with its control characters escaped, so that a name cannot inject terminal escape sequences."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(text))


def say(line: str, *, stderr: bool = False) -> None:
    """Print one line."""
    typer.echo(printable(line), err=stderr)


def note(*lines: str) -> None:
    """Print lines that are not part of the result, on standard error."""
    for line in lines:
        say(line, stderr=True)


def start_logging() -> None:
    """Send a service's log to standard error."""
    timestamp = "" if "JOURNAL_STREAM" in os.environ else "%(asctime)s "  # journald adds its own
    logging.basicConfig(format=f"{timestamp}%(levelname)s %(message)s")
    logging.getLogger("bitfleet").setLevel(logging.INFO)
