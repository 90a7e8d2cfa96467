"""`bitfleet history`"""

import sys
from typing import Unpack

from bitfleet import monitoring
from bitfleet.cli.options import with_options
from bitfleet.cli.output import JsonFlag
from bitfleet.options.console import HistoryKeywords


@with_options
def history(as_json: JsonFlag = False, **options: Unpack[HistoryKeywords]) -> None:
    """Print the time in each label by device and day, as CSV, from a console's store."""
    with monitoring.exporting(options) as export:
        sys.stdout.writelines((export.as_json if as_json else export.as_csv)(detail=bool(options.get("detail"))))
