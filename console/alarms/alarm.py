"""One alarm, and its row in the store."""

from dataclasses import asdict, dataclass
from typing import Literal, TypeAlias

from bitfleet._console.store import tables
from bitfleet._console.store.writes import Writes

Stage: TypeAlias = Literal["new", "told", "over", "done"]
"""How far its messages have got. While it is new or over, the message that says so has yet to be written."""


@dataclass(slots=True)
class Alarm:
    """These fields are the keys of an alarm in the API."""

    id: int
    rule: int
    kind: str
    subject: str
    """The name of a device or a gateway, a rollout's id, or the part of the console that has a problem."""
    text: str
    opened: float
    cleared: float | None = None
    """When its trouble last ended."""
    closed: float | None = None
    acknowledged: float | None = None
    acknowledged_by: str | None = None
    count: int = 1
    """How many times its trouble has begun."""
    stage: Stage = "new"

    def save(self, writes: Writes) -> None:
        writes.put(tables.alarms, id=self.id, stage=self.stage, closed=self.closed, fields=asdict(self))
