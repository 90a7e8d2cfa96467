"""`bitfleet orders`"""

from typing import Annotated, Unpack

import typer

from bitfleet.cli.options import with_options
from bitfleet.cli.order_output import as_object, headline, print_order
from bitfleet.cli.output import JsonFlag, emit, note, say
from bitfleet.options.orders import OrdersKeywords


@with_options
def orders(
    order: Annotated[str | None, typer.Argument(metavar="ID", help="An order. Default: list them all.")] = None,
    as_json: JsonFlag = False,
    **options: Unpack[OrdersKeywords],
) -> None:
    """List the orders that `set`, `sample` and `rollout` gave, or follow, cancel, resume or reverse one."""
    from bitfleet import ordering

    reports = ordering.orders(order, note=note, **options)
    if order is not None:
        print_order(reports[0], as_json, judge=not options.get("cancel"))
    elif as_json:
        emit({"orders": list(map(as_object, reports))})
    else:
        for line in list(map(headline, reports)) or ["There are no orders"]:
            say(line)
