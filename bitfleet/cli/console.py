"""`bitfleet console`"""

import gc
from typing import Annotated, Literal, Unpack

import typer

from bitfleet import monitoring
from bitfleet.cli.options import with_options
from bitfleet.cli.output import say, start_logging
from bitfleet.options.console import ConsoleKeywords

_M_ARENA_MAX = -8


@with_options
def console(
    link: Annotated[
        Literal["admin", "viewer"] | None, typer.Option(help="Only print a new link that signs in with this role.")
    ] = None,
    **options: Unpack[ConsoleKeywords],
) -> None:
    """Keep the fleet's history, raise alarms and teach models, in a browser."""
    service = monitoring.console(**options)
    if link:
        say(service.link(link))
    else:
        start_logging()
        _share_one_heap()
        gc.freeze()  # otherwise each full collection visits all of the libraries' objects, and delays a page
        service.run(say)


def _share_one_heap() -> None:
    """Otherwise glibc keeps a heap for each thread, as large as that thread's greatest need has ever been."""
    import ctypes

    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
