"""Reads the statuses and states that an earlier process has retained, and those that other gateways publish."""

from bitfleet._edge.link import serialisation
from bitfleet._gateway.config import Config
from bitfleet._gateway.event_log import EventLog
from bitfleet._gateway.failover import Failover
from bitfleet._gateway.outputs import payloads
from bitfleet._gateway.routing.device_table import DeviceTable
from bitfleet._gateway.routing.records import DeviceState


class StatusReader:
    def __init__(self, config: Config, table: DeviceTable, failover: Failover, event_log: EventLog) -> None:
        self._topics, self._gateway_id = config.topics, config.id
        self._table, self._failover, self._event_log = table, failover, event_log
        self._pack = serialisation.packer(config.output.format)
        self._own_ending = self._pack({"gateway": config.id})[1:]  # in either format, the first byte opens the map

    def is_own(self, payload: bytes) -> bool:
        """Whether a payload is one of this gateway's statuses or states, all of which the broker sends back to it."""
        return payload.endswith(self._own_ending)

    def receive(self, topic: str, payload: bytes, now: float, *, retained: bool) -> None:
        parsed, table = self._topics.parse_device(topic), self._table
        if not (payload and parsed and table.may_restore(parsed.device)):
            return
        try:
            fields = serialisation.unpack(payload)
            gateway = fields["gateway"]
            self._pack(fields)  # raises an error for a value that could not be published again
            record = (
                payloads.read_status(parsed.device, fields)
                if parsed.kind == "status"
                else payloads.read_state(parsed.device, parsed.model, fields)
            )
        except serialisation.MALFORMED as error:
            self._event_log.incident("bad_retained", f"ignored the message on {topic!r}: {error!r}")
            return
        if gateway == self._gateway_id:
            table.restore(record, now)
        elif gateway in self._failover.partners:
            self._failover.note_report(record, now, retained=retained)
        elif isinstance(record, DeviceState):
            table.note_other_state(record)
        elif not retained:
            table.notice_other_gateway(str(gateway), record, now)
