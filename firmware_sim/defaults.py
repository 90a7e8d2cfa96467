"""The simulator's defaults. This module imports no library, so `--help` can show them quickly."""

DEVICES = 100
LINK = "ble"
HOURS = 1.0
SEED = 0
PER_FRAME = 1
HEARTBEAT_S = 0
DELIVERY = 0.95
FAIR_USE_S = 30  # the airtime that The Things Network allows a device in a day
NAME_PREFIX = "sim-"
