"""The gateway's log, with the counters that `/metrics` shows."""

import logging
from collections import Counter

from bitfleet._edge.service.incidents import IncidentLog

log = logging.getLogger("bitfleet.gateway")


class EventLog(IncidentLog):
    def __init__(self) -> None:
        super().__init__(log)
        self.frames = self.reports = self.downlinks = 0
        self.windows: Counter[str] = Counter()  # by model
        self.events: Counter[tuple[str, str]] = Counter()  # by model and label
