"""How large a LoRaWAN downlink may be in each region, and how much of a radio gateway's duty cycle it uses.

A class A device listens twice after an uplink. The first window (RX1) follows the uplink's data rate, and the second
(RX2) has a slow one of its own. The sizes are those that also pass through a repeater, which all servers accept.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple, TypeAlias

from bitfleet._edge.link import uploads
from bitfleet._edge.link.airtime import LORAWAN_OVERHEAD_BYTES, lora_airtime_s

RegionName: TypeAlias = Literal["eu868", "eu433", "us915", "au915", "as923", "kr920", "in865", "ru864", "cn470"]

DUTY_PERIOD_S = 3600  # the time over which a duty cycle is measured
FAIR_USE_DOWNLINKS = 10  # what The Things Network allows a device in a day
FAIR_USE_SAMPLE_S = 15  # half of the uplink airtime that it allows, since frames of windows need the rest
_SMALLEST_BYTES = 11
_SLOWEST = 12


class Region(NamedTuple):
    rx1_bytes: Mapping[int, int]
    """By the uplink's spreading factor."""
    rx2_bytes: int
    rx1_duty_cycle: float = 1.0
    rx2_duty_cycle: float = 1.0
    uplink_bytes: Mapping[int, int] | None = None
    """By spreading factor, where it differs from `rx1_bytes`."""

    def max_bytes(self, spreading_factor: int | None) -> int:
        """The largest downlink that can answer an uplink. One that is over `rx2_bytes` can go only in RX1."""
        return self.rx1_bytes.get(spreading_factor or 0, self.rx2_bytes)

    def upload_s(self, size: int, spreading_factor: int | None) -> float:
        """The airtime of an upload of this many bytes, in the largest frames that the data rate allows."""
        factor = spreading_factor or _SLOWEST
        room = (self.uplink_bytes or self.rx1_bytes).get(factor, _SMALLEST_BYTES) - uploads.HEADER_BYTES & ~1
        return size / room * lora_airtime_s(room + uploads.HEADER_BYTES + LORAWAN_OVERHEAD_BYTES, factor)

    def duty_s(self, size: int, spreading_factor: int | None) -> float:
        """The seconds of each hour's duty cycle that a downlink uses, in whichever window would use more."""
        if self.rx1_duty_cycle == 1:
            return 0.0

        def airtime_s(factor: int) -> float:
            return lora_airtime_s(size + LORAWAN_OVERHEAD_BYTES, factor, crc=False)

        in_rx2_s = airtime_s(_SLOWEST) / self.rx2_duty_cycle if size <= self.rx2_bytes else 0.0
        return max(airtime_s(spreading_factor or _SLOWEST) / self.rx1_duty_cycle, in_rx2_s)


_AT_125_KHZ = {7: 222, 8: 222, 9: 115, 10: 51, 11: 51, 12: 51}
_AT_500_KHZ = {7: 222, 8: 222, 9: 222, 10: 222, 11: 109, 12: 33}
# Some countries of AS923 limit a transmission to 400 ms. A device that uses SF11 or SF12 is in none of them.
_WITHIN_400_MS = {7: 222, 8: 125, 9: 53, 10: _SMALLEST_BYTES, 11: 51, 12: 51}
_AT_470_MHZ = {7: 222, 8: 222, 9: 115, 10: 51, 11: 23, 12: _SMALLEST_BYTES}

REGIONS: dict[str, Region] = {
    "eu868": Region(_AT_125_KHZ, 51, 0.01, 0.1),
    "eu433": Region(_AT_125_KHZ, 51, 0.01, 0.01),
    "ru864": Region(_AT_125_KHZ, 51, 0.01, 0.01),
    "us915": Region(_AT_500_KHZ, 33, uplink_bytes=_WITHIN_400_MS),
    "au915": Region(_AT_500_KHZ, 33, uplink_bytes=_AT_125_KHZ),
    "as923": Region(_WITHIN_400_MS, _SMALLEST_BYTES, 0.01, 0.01),
    "kr920": Region(_AT_125_KHZ, 51),
    "in865": Region(_AT_125_KHZ, 51),
    "cn470": Region(_AT_470_MHZ, _SMALLEST_BYTES, 0.01, 0.01),
}
UNKNOWN_REGION = Region(
    {factor: min(region.rx1_bytes[factor] for region in REGIONS.values()) for factor in _AT_125_KHZ},
    _SMALLEST_BYTES,
    0.01,
    0.01,
)
# Each band has limits that are safe for all the regions which use it. Above 915 MHz they differ too much.
_BANDS_MHZ = {"eu433": (433, 435), "cn470": (470, 510), "eu868": (863, 870), "us915": (902, 915)}


def find_region(name: str, frequency_hz: float) -> Region:
    """The region that a name such as "us915_0" or "AU_915_928" starts with, or else that of an uplink's frequency."""
    in_band = (band for band, (low, high) in _BANDS_MHZ.items() if low <= frequency_hz / 1e6 < high)
    return REGIONS.get(name.lower().replace("_", "")[:5]) or REGIONS.get(next(in_band, "")) or UNKNOWN_REGION
