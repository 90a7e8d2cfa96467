"""How long a LoRaWAN frame is on the air."""

import math

LORAWAN_OVERHEAD_BYTES = 13  # header, address, counter, port and integrity code
UPLINK_BANDWIDTH_HZ = 125_000


def lora_airtime_s(
    phy_bytes: int, spreading_factor: int, bandwidth_hz: int = UPLINK_BANDWIDTH_HZ, *, crc: bool = True
) -> float:
    """Semtech's time on air at coding rate 4/5, with 8 preamble symbols and an explicit header.

    LoRaWAN's uplinks have a CRC, and its downlinks have none.
    """
    symbol_s = (1 << spreading_factor) / bandwidth_hz
    low_data_rate = symbol_s > 0.016
    bits = 8 * phy_bytes - 4 * spreading_factor + 28 + 16 * crc
    blocks = max(0, math.ceil(bits / (4 * (spreading_factor - 2 * low_data_rate))))
    return (12.25 + 8 + 5 * blocks) * symbol_s
