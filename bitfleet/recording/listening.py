"""Receives frames for a recording. It uses the gateway's subscription, so both judge arrival times in the same way."""

import secrets
import select
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from bitfleet._edge.errors import BitfleetError, FrameError
from bitfleet._edge.link.broker import Broker
from bitfleet._edge.link.device_names import MAX_NAME_BYTES, glob_matcher, is_valid_device_name
from bitfleet._edge.link.fetched import FetchedSample, read_sample
from bitfleet._edge.link.frames import FrameKind, parse_frame
from bitfleet._edge.link.reports import is_report
from bitfleet._edge.link.uploads import is_upload
from bitfleet._edge.service.batch_client import ReceivedMessage
from bitfleet._edge.service.connection import Endpoint
from bitfleet._gateway.config import Config
from bitfleet._gateway.event_log import EventLog
from bitfleet._gateway.inputs.device_frames import FrameSubscription
from bitfleet._gateway.routing.sequence import SequenceTracker
from bitfleet._gateway.traffic import FrameOrder, Uplink
from bitfleet.recording.file import ReceivedFrame, as_received

_TICK_S = 1.0
_POLL_S = 0.05


class _RecorderSubscription(FrameSubscription):
    """Also receives the frames that a gateway forwards and the samples that it fetches, and leaves no session."""

    persistent = False

    def __init__(self, broker: Broker, prefix: str, event_log: EventLog) -> None:
        config = Config(id=f"record-{secrets.token_hex(4)}", prefix=prefix)
        super().__init__(Endpoint(broker, "auto", config.session), config, event_log, lambda: None)
        self.filters = [*self.filters, config.topics.all_forwarded_frames, config.topics.all_samples()]
        self.samples: list[FetchedSample] = []

    def on_messages(self, messages: list[ReceivedMessage]) -> None:
        super().on_messages(messages)
        live = (read_sample(self._topics, message.topic, message.payload) for message in messages if not message.retain)
        self.samples += filter(None, live)

    def intercept(self, topic: str, payload: bytes) -> bool:
        return super().intercept(topic, payload) or self._topics.parse_sample(topic) is not None


class _QuietEventLog(EventLog):
    """Counts incidents and keeps the latest text for each reason, but logs nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.latest: dict[str, str] = {}

    def incident(self, reason: str, text: str, count: int = 1) -> None:
        self.incidents[reason] += count
        self.latest[reason] = text


class Listener:
    def __init__(self, broker: Broker, prefix: str, devices: str) -> None:
        self._event_log, self._wanted = _QuietEventLog(), glob_matcher([devices])
        self._subscription = _RecorderSubscription(broker, prefix, self._event_log)
        self._sequences: defaultdict[str, SequenceTracker] = defaultdict(SequenceTracker)
        self._ticked_at = 0.0

    @contextmanager
    def subscribed(self) -> Iterator[list[ReceivedFrame]]:
        """Connect, and yield the frames that arrived meanwhile. After a later outage the listener reconnects."""
        try:
            early_frames, attempts = [], 2 * len(self._subscription.endpoint.broker.nodes)  # with each MQTT version
            while not self._subscription.ready:
                early_frames += self.poll()
                if self._event_log.incidents["broker_away"] >= attempts:
                    raise BitfleetError(self._event_log.latest["broker_away"].replace(" (frames)", ""))
            del self._event_log.incidents["broker_away"]
            yield early_frames
        finally:
            self._subscription.close()

    def poll(self) -> list[ReceivedFrame]:
        """Wait briefly, and return the frames that have arrived, without duplicates."""
        subscription, now = self._subscription, time.monotonic()
        if not subscription.client:
            subscription.poll_connect(now)
        if now - self._ticked_at >= _TICK_S:
            self._ticked_at = now
            subscription.tick(now)
        subscription.flush()
        sockets = [subscription.socket()] if subscription.client else []
        if not (subscription.has_buffered_input() or select.select(sockets, [], [], _POLL_S)[0]):
            return []
        uplinks, confirm = subscription.read()
        if confirm:
            confirm()
        frames = [frame for uplink in uplinks if self._wanted(uplink.device) and (frame := self._accept(uplink))]
        samples, subscription.samples = subscription.samples, []
        for sample in (sample for sample in samples if self._wanted(sample.device)):
            with suppress(FrameError):
                frames.append(as_received(sample))
        return frames

    def _accept(self, uplink: Uplink) -> ReceivedFrame | None:
        if is_report(uplink.payload) or is_upload(uplink.payload):
            return None
        try:
            if not is_valid_device_name(uplink.device):
                raise FrameError(f"a device's name must be 1 to {MAX_NAME_BYTES} bytes long")
            frame = parse_frame(uplink.payload)
        except FrameError as error:
            self._event_log.incident("bad_frame", f"from {uplink.device[:MAX_NAME_BYTES]!r}: {error}")
            return None
        order = self._sequences[uplink.device].observe(frame.boot, frame.seq, frame.body, uplink.time)
        if order is FrameOrder.REPEAT:
            self._event_log.incident("duplicate", f"{uplink.device!r} sent frame {frame.seq} again")
        elif frame.kind is FrameKind.LABEL:
            self._event_log.incident("label_frame", f"{uplink.device!r} sends labels, which hold nothing to learn from")
        else:  # a late frame was delayed somewhere, so its arrival time is uncertain
            return ReceivedFrame(uplink.device, uplink.time, uplink.time_uncertain or order is FrameOrder.LATE, frame)
        return None

    @property
    def notes(self) -> list[str]:
        """What was not recorded, and why."""
        event_log, lost = self._event_log, sum(sequence.lost for sequence in self._sequences.values())
        notes = [
            f"{reason.replace('_', ' ').capitalize()} ({count:,}): {event_log.latest[reason]}"
            for reason, count in event_log.incidents.items()
        ]
        return notes + [f"Lost on the way ({lost:,}), by the frames' sequence numbers"] * (lost > 0)
