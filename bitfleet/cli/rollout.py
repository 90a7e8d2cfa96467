"""`bitfleet rollout`"""

from pathlib import Path
from typing import Annotated, Unpack

import typer

from bitfleet.cli.options import with_options
from bitfleet.cli.order_output import print_order
from bitfleet.cli.output import JsonFlag, note
from bitfleet.options.orders import RolloutKeywords


@with_options
def rollout(
    model: Annotated[Path, typer.Argument(metavar="NEW.bfm", help="The model's new version.")],
    as_json: JsonFlag = False,
    **options: Unpack[RolloutKeywords],
) -> None:
    """Send devices a new model over the air, canaries first. `bitfleet orders` cancels or reverses it."""
    from bitfleet import ordering

    print_order(ordering.rollout(model, note=note, **options), as_json)
