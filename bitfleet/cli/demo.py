"""`bitfleet demo`."""

import math
import signal
import sys
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from bitfleet._edge.service.signals import handling
from bitfleet.cli.output import JsonFlag, console, emit, say

_SECONDS = 20
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def demo(
    seconds: Annotated[
        float | None,
        typer.Option(
            min=0.1,
            max=86_400,
            metavar="N",
            help=f"How long the devices send. Default: {_SECONDS}, or with --console until Ctrl-C.",
        ),
    ] = None,
    devices: Annotated[int, typer.Option(min=1, max=2000, metavar="N", help="The number of devices.")] = 50,
    with_console: Annotated[
        bool, typer.Option("--console", help="Show the fleet in a browser, with a week of simulated history.")
    ] = False,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where --console serves its page. Port 0 is any that is free.")
    ] = "127.0.0.1:0",
    save_data: Annotated[
        Path | None, typer.Option(metavar="FILE.npz", help="Only save the recordings, for use with other commands.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Train on smartwatch recordings, and watch emulated devices report exercises through a real gateway."""
    from bitfleet.cli.live_view import show, summary
    from bitfleet.demo import demo_fleet, save_recordings

    if save_data is not None:
        save_recordings(save_data)
        if as_json:
            emit({"data": str(save_data)})
        else:
            say(f"Wrote {save_data}: Burns et al., 2018, under BSD-3-Clause")
        return
    print_line, busy = partial(say, stderr=as_json), console(stderr=as_json).status
    if with_console:
        from bitfleet.demo.console import demo_console

        with _interrupt_once(), demo_console(devices, listen, print_line, busy) as (service, send):
            with suppress(KeyboardInterrupt):
                print_line(f"Open this link, and press Ctrl-C here when you have finished: {service.first_link}")
                if as_json:
                    emit({"link": service.first_link, "store": service.config.store})
                    sys.stdout.flush()
                send(seconds or math.inf)
            _ignore_stop_signals()
        return
    with _interrupt_once(), demo_fleet(devices, seconds or _SECONDS, print_line, busy) as fleet:
        with suppress(KeyboardInterrupt):
            show(fleet, stderr=as_json)
        _ignore_stop_signals()
        result = fleet.result()
    for line in summary(result):
        print_line(line)
    if as_json:
        emit(asdict(result))


def _interrupt_once() -> AbstractContextManager[None]:
    """Treat every stop signal as Ctrl-C, but let no second signal interrupt the clean-up."""

    def interrupt() -> None:
        if not isinstance(sys.exception(), KeyboardInterrupt):
            raise KeyboardInterrupt

    return handling(dict.fromkeys(_STOP_SIGNALS, interrupt))


def _ignore_stop_signals() -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
