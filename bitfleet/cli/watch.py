"""`bitfleet watch`"""

import math
import time
from contextlib import suppress
from typing import Annotated, Unpack

import typer

from bitfleet import serving
from bitfleet._edge.link.broker import DEFAULT_URL
from bitfleet.cli.options import BrokerOption, with_options
from bitfleet.cli.output import JsonFlag, console, emit, say
from bitfleet.options.gateway import WatchKeywords

_REFRESH_S = 0.25
_SNAPSHOT_S = 2.0  # how long `--json` listens by default


@with_options
def watch(
    broker: BrokerOption = DEFAULT_URL,
    seconds: Annotated[float | None, typer.Option(min=0, metavar="S", help="Stop after this many seconds.")] = None,
    as_json: JsonFlag = False,
    **options: Unpack[WatchKeywords],
) -> None:
    """Show the fleet live. Without a terminal, print a line for each change."""
    from dataclasses import asdict

    from rich.live import Live

    from bitfleet.cli.watch_table import watch_table

    screen = console()
    deadline = time.monotonic() + (seconds if seconds is not None else _SNAPSHOT_S if as_json else math.inf)
    with serving.watch(broker, **options) as watcher, suppress(KeyboardInterrupt):
        view = watcher.view
        if as_json:
            watcher.poll(deadline - time.monotonic())
            devices = {
                name: asdict(device) | {"status": view.status(device)} for name, device in sorted(view.devices.items())
            }
            emit({"gateways": view.gateways, "devices": devices, "results": view.results})
        elif screen.is_terminal:
            with Live(console=screen, auto_refresh=False) as live:
                while time.monotonic() < deadline:
                    watcher.poll(_REFRESH_S)
                    live.update(watch_table(view, time.time(), screen.height, screen.width), refresh=True)
        else:
            while time.monotonic() < deadline:
                for name, topic, model, value in watcher.poll(_REFRESH_S):
                    say(f"{time.strftime('%H:%M:%S')} {topic} {name}{f' {model}' if model else ''}: {value}")
