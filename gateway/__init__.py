"""The gateway: inputs -> routing -> outputs.

`inputs` read frames from brokers and serial ports. `routing` classifies them, tracks the state of each device and
returns typed records; it has no socket and no clock. `outputs` serialise the records and publish them. `event_loop`
connects the three, and `service` runs it.
"""
