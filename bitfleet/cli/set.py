"""`bitfleet set`"""

from typing import Unpack

from bitfleet.cli.options import with_options
from bitfleet.cli.order_output import DevicePattern, print_order
from bitfleet.cli.output import JsonFlag, note
from bitfleet.options.orders import SetKeywords


@with_options
def set(devices: DevicePattern, as_json: JsonFlag = False, **options: Unpack[SetKeywords]) -> None:  # noqa: A001
    """Change devices' settings over the air, within the bounds that their firmware states."""
    from bitfleet import ordering

    print_order(ordering.set(devices, note=note, **options), as_json)
