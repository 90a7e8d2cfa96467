"""`bitfleet gateway`"""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Unpack

import typer

from bitfleet import serving
from bitfleet._edge.service.signals import handling
from bitfleet.cli.options import with_options
from bitfleet.cli.output import say, start_logging
from bitfleet.options.gateway import GatewayKeywords


@with_options
def gateway(
    model: Annotated[
        list[Path] | None,
        typer.Option("--model", "-m", metavar="PATH", help="A .bfm file, or a folder of them. May be repeated."),
    ] = None,
    more_models: Annotated[
        list[Path] | None, typer.Argument(metavar="MODEL", help="More .bfm files or folders.")
    ] = None,
    check: Annotated[bool, typer.Option("--check", help="Check the settings and models, then exit.")] = False,
    **options: Unpack[GatewayKeywords],
) -> None:
    """Turn frames from MQTT, serial ports and LoRaWAN into labels, states and events on MQTT."""
    import gc

    models = [*(model or ()), *(more_models or ())]
    if check:
        plan, warnings = serving.check_gateway(*models, **options)
        for line in (*plan, *(f"note: {warning}" for warning in warnings), "The configuration is valid."):
            say(line)
        return
    start_logging()
    with _dedicated_process():
        service = serving.gateway(*models, **options)
        gc.freeze()  # otherwise each full collection visits all of numba's objects, and delays frames by tens of ms
        gc.set_threshold(20_000)  # a batch's objects, which hold no cycles, are then freed before any collection
        service.run()


@contextmanager
def _dedicated_process() -> Iterator[None]:
    """Make process-wide changes that are safe only because this process runs nothing but the gateway."""
    # numba imports SciPy to look for a BLAS, which none of the gateway's kernels uses.
    hide_scipy = "scipy" not in sys.modules
    if hide_scipy:
        sys.modules["scipy"] = None  # type: ignore[assignment]
    try:
        # Until the event loop installs its own handlers, there are no frames to drain and no models to reload.
        with handling({signal.SIGTERM: sys.exit, signal.SIGHUP: lambda: None}):
            yield
    finally:
        if hide_scipy:
            del sys.modules["scipy"]
