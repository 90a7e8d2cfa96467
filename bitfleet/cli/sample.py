"""`bitfleet sample`"""

from typing import Unpack

from bitfleet.cli.options import with_options
from bitfleet.cli.order_output import DevicePattern, print_order
from bitfleet.cli.output import JsonFlag, note
from bitfleet.options.orders import SampleKeywords


@with_options
def sample(devices: DevicePattern, as_json: JsonFlag = False, **options: Unpack[SampleKeywords]) -> None:
    """Fetch raw windows from devices over the air."""
    from bitfleet import ordering

    print_order(ordering.sample(devices, note=note, **options), as_json)
