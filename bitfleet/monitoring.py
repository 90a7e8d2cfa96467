"""`bitfleet.console` and `bitfleet.history`. Each imports the console's libraries only when it runs."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Unpack

from bitfleet._edge.errors import BitfleetError
from bitfleet.options.console import ConsoleKeywords, HistoryKeywords, StoreKeywords
from bitfleet.options.keywords import select, takes_options

if TYPE_CHECKING:
    from bitfleet._console.history.export import Export, Total, Window
    from bitfleet._console.service import Console


@dataclass(frozen=True)
class History:
    """Its fields are the keys of `bitfleet history --json`."""

    time_zone: str
    totals: "list[Total]"
    windows: int
    detail: "list[Window]"


@takes_options
def console(**options: Unpack[ConsoleKeywords]) -> "Console":
    """Make a console. Call its `run()`, or use `with console.running():`."""
    from bitfleet._console.config import Config
    from bitfleet._console.service import Console

    return Console(Config.read(**select(options, ConsoleKeywords)))


@takes_options
def history(**options: Unpack[HistoryKeywords]) -> History:
    """The time in each label by device and day, from a console's store. The console may be running."""
    with exporting(options) as export:
        totals, detail = list(export.totals()), list(export.detail() if options.get("detail") else ())
        return History(export.time_zone, totals, export.windows, detail)


@contextmanager
def exporting(options: HistoryKeywords) -> Iterator["Export"]:
    from bitfleet._console.config import Config
    from bitfleet._console.history.export import Export
    from bitfleet._console.store.database import Database

    with closing(Database(Config.read(**select(options, StoreKeywords)).store, create=False)) as database:
        export = Export(database, device := options.get("device"), options.get("since"), options.get("until"))
        if device is not None and export.is_empty:
            raise BitfleetError(f"{database.name} has no results from a device that matches {device!r}")
        yield export
