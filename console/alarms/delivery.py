"""Delivers messages through apprise. Each target has its own queue, which the store keeps, and its own thread.

A target's URL is a secret, so a target is known by its service and its place in the settings, and by nothing else.
"""

import logging
import secrets
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING

from sqlalchemy import select

from bitfleet._console.config import NotifySettings
from bitfleet._console.store import tables
from bitfleet._console.store.database import StoreError
from bitfleet._console.store.writes import Writes
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.service.incidents import IncidentLog

if TYPE_CHECKING:
    from apprise import Apprise

_POLL_S = 0.2
_RETRY_S = 1.0, 300.0  # the range of the exponential backoff
_GIVE_UP_S = 86_400


@dataclass(frozen=True)
class Message:
    id: str
    target: int
    title: str
    body: str
    type: str
    created: float


@dataclass
class Target:
    name: str
    service: "Apprise" = field(repr=False)
    queue: deque[Message] = field(default_factory=deque)
    failures: int = 0  # in a row
    delivered: float | None = None  # when it last took a message


def read_targets(settings: Sequence[NotifySettings]) -> list[Target]:
    targets = []
    for number, each in enumerate(settings, 1):
        from apprise import Apprise  # it takes a quarter of the console's memory, so only those who use it pay

        for library in "apprise", "urllib3", "oauthlib", "requests_oauthlib":  # their logs quote URLs and answers
            logging.getLogger(library).setLevel(logging.CRITICAL + 1)
        if not (service := Apprise()).add(each.resolve()) or len(service) != 1:
            raise BitfleetError(
                f"[[notify]] number {number} is not one URL that apprise accepts, such as ntfys://topic"
            )
        targets.append(Target(f"{number}. {service[0].service_name}", service))
    return targets


class Delivery:
    def __init__(self, writes: Writes, targets: list[Target], incidents: IncidentLog) -> None:
        self._writes, self.targets, self._incidents = writes, targets, incidents
        with writes.database.reading() as connection:
            waiting = [Message(**fields) for fields in connection.scalars(select(tables.messages.c.fields))]
        for message in sorted(waiting, key=lambda message: message.created):
            if message.target < len(targets):
                targets[message.target].queue.append(message)
            else:
                writes.delete(tables.messages, id=message.id)

    def send(self, title: str, body: str, kind: str, now: float) -> None:
        """Queue a message for every target. The caller holds `Writes.lock`."""
        for number, target in enumerate(self.targets):
            target.queue.append(message := Message(secrets.token_hex(8), number, title, body, kind, now))
            self._writes.put(tables.messages, id=message.id, fields=asdict(message))

    def run(self, target: Target, stopping: threading.Event) -> None:
        """Deliver a target's messages in order, until `stopping`."""
        first_s, longest_s = _RETRY_S
        while not stopping.wait(
            min(first_s * 2 ** min(target.failures - 1, 20), longest_s) if target.failures else _POLL_S
        ):
            if not target.queue:
                continue
            message = target.queue[0]
            with suppress(StoreError):  # so that a restart does not compose it again; but a full disk must be told of
                self._writes.commit()
            if target.service.notify(message.body, message.title, message.type, body_format="text"):
                target.failures, target.delivered = 0, time.time()
            else:
                target.failures += 1
                is_stale = time.time() - message.created > _GIVE_UP_S
                outcome = "it is a day old, and was dropped" if is_stale else "it will be tried again"
                self._incidents.incident("not_delivered", f"{target.name} did not take a message; {outcome}")
                if not is_stale:
                    continue
            with self._writes.lock:
                self._writes.delete(tables.messages, id=target.queue.popleft().id)
                self._writes.is_urgent = True
