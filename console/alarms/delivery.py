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
from itertools import islice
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
        from apprise import Apprise, OverflowMode  # a quarter of the console's memory, so only its users pay

        for library in "apprise", "urllib3", "oauthlib", "requests_oauthlib":  # their logs quote URLs and answers
            logging.getLogger(library).setLevel(logging.CRITICAL + 1)
        if not (service := Apprise()).add(each.resolve()) or len(service) != 1:
            raise BitfleetError(
                f"[[notify]] number {number} is not one URL that apprise accepts, such as ntfys://topic"
            )
        if service[0].overflow_mode == OverflowMode.UPSTREAM:  # a service refuses a message that is too long
            service[0].overflow_mode = OverflowMode.TRUNCATE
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
        """Deliver a target's messages, oldest first, until `stopping`."""
        first_s, longest_s = _RETRY_S
        while not stopping.wait(
            min(first_s * 2 ** min(target.failures - 1, 20), longest_s) if target.failures else _POLL_S
        ):
            # The first may be one that the service will never take, so it must not hold up the rest.
            with self._writes.lock:
                messages = list(islice(target.queue, 2))
            for message in messages:
                if self._deliver(target, message):
                    target.failures, target.delivered = 0, time.time()
                    break
            else:
                target.failures += bool(messages)

    def _deliver(self, target: Target, message: Message) -> bool:
        """Whether the target took the message. If it did, or the message is too old, that leaves the queue."""
        with suppress(StoreError):  # so that a restart does not compose it again; but a full disk must be told of
            self._writes.commit()
        is_taken = bool(target.service.notify(message.body, message.title, message.type, body_format="text"))
        is_stale = time.time() - message.created > _GIVE_UP_S
        if not is_taken:
            outcome = "it is a day old, and was dropped" if is_stale else "it will be tried again"
            self._incidents.incident("not_delivered", f"{target.name} did not take a message; {outcome}")
        if is_taken or is_stale:
            with self._writes.lock:
                target.queue.remove(message)
                self._writes.delete(tables.messages, id=message.id)
                self._writes.is_urgent = True
        return is_taken
