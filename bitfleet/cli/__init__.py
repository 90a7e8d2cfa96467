"""The command line. Each command imports its library only when it runs, so `--help` is quick."""

import atexit
import gc
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from importlib import import_module
from typing import Annotated, Any

import typer

from bitfleet import __version__
from bitfleet._edge.errors import BitfleetError
from bitfleet.cli.output import printable

COMMANDS = {
    "Models": ["data", "train", "evaluate", "predict", "encode", "inspect", "pack", "check-sensor", "models"],
    "Fleets": ["demo", "gateway", "console", "history", "watch", "simulate", "plan", "purge"],
    "Over the air": ["set", "sample", "rollout", "orders"],
    "Learning from bits": ["record", "teach"],
}

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _print_version(requested: bool) -> None:
    if requested:
        typer.echo(f"bitfleet {__version__}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    """Classify battery sensors' windows from a few bytes of sign bits. Start with `bitfleet demo`."""


def _drop_unwritable_output() -> None:
    """Close standard output if it cannot be flushed. Otherwise Python would retry at exit, and print a traceback."""
    try:
        sys.stdout.flush()
    except OSError:
        with suppress(OSError):
            sys.stdout.close()


def _without_traceback(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command so that an expected error prints its message and exits with status 2."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        try:
            command(**arguments)
            sys.stdout.flush()
        except BrokenPipeError:
            raise  # typer ends quietly, as after `| head`
        except (BitfleetError, OSError) as error:
            _drop_unwritable_output()
            lines = map(printable, f"error: {error}".splitlines())
            typer.echo("\n".join(lines), err=True)
            raise typer.Exit(2) from None

    return run


for _panel, _names in COMMANDS.items():
    for _name in _names:
        _function = _name.replace("-", "_")
        _command = getattr(import_module(f"bitfleet.cli.{_function}"), _function)
        app.command(_name, rich_help_panel=_panel)(_without_traceback(_command))


def main() -> None:
    # Collecting numba's objects, as it is imported and again at exit, would take a third of a short command's time.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    app(sys.argv[1:], prog_name="bitfleet")
