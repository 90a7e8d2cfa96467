"""The loop that reads the broker, and sends it orders. A message is acknowledged only after the commit that stores it.

Commits are `commit_s` apart, to spare an SD card, unless the broker would stop sending for want of acknowledgements.
While commits fail nothing is acknowledged, so the broker keeps what follows.
"""

import math
import select
import threading
import time
from collections.abc import Callable

from paho.mqtt.client import Client
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from bitfleet._console.orders.desk import Outgoing
from bitfleet._console.site import STORE, Site
from bitfleet._console.store.database import StoreError
from bitfleet._edge.link.broker import Broker
from bitfleet._edge.service.connection import Endpoint
from bitfleet._edge.service.session import Session

_TICK_S = 0.25
_RETRY_S = 1
_BUSY_MESSAGES, _MAX_MESSAGES = 2000, 20_000  # uncommitted; some brokers, and QoS 0, have no in-flight window
_BACKLOG_S, _BACKLOG_MESSAGES = 0.05, 10


class _OrderingSession(Session):
    """Orders go over the subscription's own connection, since a listener may allow only one for each login."""

    def on_connect(self, client: Client, session_present: bool, properties: Properties) -> None:
        super().on_connect(client, session_present, properties)
        self._sent: dict[int, Outgoing] = {}  # by packet id

    def send(self, outgoing: Outgoing) -> None:
        """Call this again until the order is settled."""
        if not (self.ready and self.client):
            outgoing.settle("the console cannot reach its broker, so the order may not have been given")
        elif not self.may_retain:
            outgoing.settle("the broker does not retain messages, which orders need")
        elif not outgoing.is_sent:
            self._sent[self.client.publish(outgoing.topic, outgoing.payload, qos=1, retain=True).mid] = outgoing
            outgoing.is_sent = True

    def on_publish(self, _client: Client, _userdata: object, mid: int, reason: ReasonCode, _properties: object) -> None:
        if outgoing := self._sent.pop(mid, None):
            if reason.is_failure:
                outgoing.refuse(f"refused the order ({reason})")
            elif self._use_mqtt_5:  # MQTT 3.1.1 acknowledges a refused message too
                outgoing.settle(None)


class Subscriber:
    def __init__(self, site: Site, broker: Broker, online: threading.Event) -> None:
        self._site, self._commit_s = site, site.config.commit_s
        # The session belongs to the store, so that a console resumes where its store left off.
        endpoint = Endpoint(broker, site.config.broker.protocol, f"bitfleet-console-{site.id}")
        self._session = _OrderingSession(endpoint, "results", site.recorder.filters, site.incidents, lambda: None)
        self._online = online
        self.ticked_at = time.monotonic()
        self._acknowledgements: list[Callable[[], None]] = []
        self._uncommitted = self._last_committed = 0
        self._committed_at = 0.0

    def run(self, stopping: threading.Event) -> None:
        session = self._session
        try:
            while not stopping.is_set():
                self._run_once()
            self._commit()
        finally:
            session.close()
            self._online.clear()

    def _run_once(self) -> None:
        session, site = self._session, self._site
        if not session.client:
            session.poll_connect(time.monotonic())
        with site.lock:
            for outgoing in site.orders.outbox:
                session.send(outgoing)
        session.flush()
        sockets = [session.socket()] if session.client and self._uncommitted < _MAX_MESSAGES else []
        wait_s = min(_TICK_S, self._commit_s) if session.client else _BACKLOG_S
        if (sockets and session.has_buffered_input()) or select.select(sockets, [], [], wait_s)[0]:
            messages, acknowledge = session.read_messages()
            self._uncommitted += len(messages)
            self._acknowledgements += [acknowledge] if acknowledge else []
            with site.lock:
                now = time.time()
                for message in messages:
                    site.recorder.receive(message.topic, message.payload, now, retained=message.retain)
        if (now := time.monotonic()) - self.ticked_at >= _TICK_S:
            self.ticked_at = now
            session.tick(now)
            site.incidents.tick(now)
            site.tick(time.time())
        site.orders.connected_at = min(site.orders.connected_at, time.time()) if session.ready else math.inf
        (self._online.set if session.ready else self._online.clear)()
        if self._is_commit_due(now - self._committed_at):
            self._commit()

    def _is_commit_due(self, waited_s: float) -> bool:
        if STORE in self._site.incidents.problems:
            return waited_s >= _RETRY_S
        # If the last acknowledgements released as many messages at once, the broker's window is smaller than we asked.
        has_backlog = waited_s < _BACKLOG_S and self._uncommitted >= max(self._last_committed, _BACKLOG_MESSAGES)
        is_busy = has_backlog or self._session.is_congested or self._uncommitted >= _BUSY_MESSAGES
        return is_busy or self._site.writes.is_urgent or waited_s >= self._commit_s

    def _commit(self) -> None:
        incidents = self._site.incidents
        try:
            self._site.writes.commit()
        except StoreError as error:
            incidents.problem(STORE, "store_failed", f"{error}; new results wait in the broker")
        else:
            incidents.clear_problem(STORE)
            for acknowledge in self._acknowledgements:
                acknowledge()
            self._acknowledgements.clear()
            self._last_committed, self._uncommitted = self._uncommitted, 0
            self._session.flush()
        self._committed_at = time.monotonic()
