"""Passes devices' reports, the broker's orders and the time to the parts that carry out orders."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice

from bitfleet._edge.errors import FrameError
from bitfleet._edge.link.fetched import pack_sample
from bitfleet._edge.link.reports import is_report
from bitfleet._edge.link.uploads import parse_upload
from bitfleet._gateway.config import Config
from bitfleet._gateway.control import pacing
from bitfleet._gateway.control.budget import Budget
from bitfleet._gateway.control.images import Images
from bitfleet._gateway.control.jobs import Jobs, Retained
from bitfleet._gateway.control.report_reader import ReportReader
from bitfleet._gateway.control.reporter import Reporter
from bitfleet._gateway.control.reviewer import Reviewer
from bitfleet._gateway.control.samples_job import SamplesJob
from bitfleet._gateway.control.sender import Sender
from bitfleet._gateway.event_log import EventLog
from bitfleet._gateway.routing.device import TrackedDevice
from bitfleet._gateway.routing.device_table import DeviceTable
from bitfleet._gateway.routing.records import DeviceStatus, Reported
from bitfleet._gateway.traffic import Uplink

_HOUSEKEEPING_S = 600


class Controller:
    def __init__(self, config: Config, table: DeviceTable, event_log: EventLog) -> None:
        images, self.budget = Images(table.catalog), Budget()
        self.jobs = Jobs(config, images, event_log)
        self.reports = ReportReader(config.topics, table, images, self.jobs.to_publish)
        self._reviewer = Reviewer(table, self.jobs, self.reports, self.budget, is_active=not config.failover)
        self._sender = Sender(table, self._reviewer, self.jobs, self.reports, self.budget, event_log)
        self.watched, self.downlinks = self._reviewer.watched, self._sender.downlinks
        self._table, self._topics = table, config.topics
        self._due: dict[str, None] = {}  # the devices to review
        self._tidied_at = 0.0
        table.listener = self

    # What the table of devices calls

    def take(self, uplink: Uplink, device: TrackedDevice, now: float) -> None:
        """Take a report or an upload. Raises FrameError if it is malformed."""
        reporter = self.reports.reporters.get(device.name) or Reporter()
        if is_report(uplink.payload):
            report = reporter.join_report(uplink.payload)
            if report and not (uplink.spooled and uplink.time < reporter.reported_at):
                self._sender.note_answer(device.name, reporter, report, now)
                self.reports.take_report(device, reporter, report, now)
        elif (fragment := parse_upload(uplink.payload)).of_samples:
            for job in self.jobs.by_id.values():
                for sample in job.take_fragment(uplink, fragment, now) if isinstance(job, SamplesJob) else ():
                    topic = self._topics.sample(sample.device, sample.order, sample.number)
                    self.jobs.to_publish.append(Retained(topic, pack_sample(sample)))
                    reporter.sampled_bytes = len(sample.frame)
        elif content := reporter.join_description(fragment):
            reporter.own_board, reporter.describes = self.reports.take_description(content), 0
        self.reports.reporters[device.name] = reporter
        self.watched.add(device.name)

    def describe(self, device: TrackedDevice, now: float) -> Reported | None:
        """The fields that a device's status has from its reports. A change of status may also change its steps."""
        if self.jobs.by_id:
            self._due[device.name] = None
        return self.reports.status_fields(device.name, self.budget.used_today(device.name, now))

    def restore(self, name: str, reported: Reported) -> None:
        self.reports.restore(name, reported)
        self._due[name] = None

    def inherit(self, status: DeviceStatus, now: float) -> None:
        """Keep to the allowance that an earlier process or the active partner has partly used."""
        if status.reported and (link := status.reported.downlinks) and link.per_day:
            self.budget.inherit(status.device, link.used_today, min(status.last_seen, now))

    def forget(self, name: str) -> None:
        self.reports.forget(name)
        self.watched.discard(name)
        for job in self.jobs.by_id.values():
            job.remove(name)

    # What the event loop calls

    def after_routing(self, uplinks: Sequence[Uplink], now: float) -> None:
        """Answer the watched devices among the senders of a batch, once each."""
        by_device: dict[str, list[Uplink]] = {}
        for uplink in uplinks:
            if uplink.device in self.watched:
                by_device.setdefault(uplink.device, []).append(uplink)
        for name, own in by_device.items():
            if (device := self._table.devices.get(name)) and (reporter := self.reports.reporters.get(name)):
                self._sender.answer(device, reporter, own, now)

    def note_downlink_event(self, name: str, *, sent: bool, now: float) -> None:
        """A network server has sent a device's downlink, or dropped it."""
        self.budget.mark_sent(name, now)
        if (reporter := self.reports.reporters.get(name)) and reporter.outstanding and not sent:
            pacing.note_failure(reporter, refused=True)

    def receive(self, topic: str, payload: bytes) -> None:
        """Take an order, a page of progress or a description from the broker. Any other message is ignored."""
        if topic.startswith(self._topics.boards):
            with suppress(FrameError):
                self.reports.take_description(payload, retained=True)
        elif topic.startswith(self._topics.gateways):
            self.jobs.receive(topic, payload)

    def set_active(self, is_active: bool) -> None:
        """A standby follows its partner's progress, and carries on from there when it takes over."""
        if is_active and not self._reviewer.is_active:
            self._due |= dict.fromkeys(self._table.devices)
        self._reviewer.is_active = is_active

    def use_catalog(self) -> None:
        self.reports.images = images = Images(self._table.catalog)
        self.jobs.use_images(images)
        self._due |= dict.fromkeys(self._table.devices if self.jobs.by_id else ())

    def note_disconnection(self) -> None:
        self.reports.note_disconnection()
        self.jobs.start_restoring()

    def note_connection(self, now: float) -> None:
        """The broker has sent all that it has retained."""
        self._reviewer.listening_since = now
        self.jobs.finish_restoring(from_broker=True)
        self.reports.note_connection()

    def follow_clock(self, step_s: float, now: float) -> None:
        self._reviewer.listening_since = now
        self.budget.follow_clock(step_s, now)

    def tick(self, now: float, *, listening: bool) -> None:
        """Call this every second. Silence counts only while all inputs are `listening`."""
        if not listening:
            self._reviewer.listening_since = now
        if abs(now - self._tidied_at) >= _HOUSEKEEPING_S:
            self._tidied_at = now
            self.budget.expire(now)
            self.jobs.remove_ended(now)
        for job in self.jobs.by_id.values():
            self._due |= dict.fromkeys(job.overdue(now))

    @property
    def has_due(self) -> bool:
        return bool(self._due) or self.jobs.has_due

    def work(self, max_devices: int, now: float) -> None:
        """Review a few devices and publish a page of progress, so that a large fleet never delays the frames."""
        self.jobs.publish_page()
        while self.jobs.changed:
            self._due |= dict.fromkeys(filter(self.jobs.changed.pop().matches, self._table.devices))
        for job in self.jobs.by_id.values():
            if job.needs_review:
                job.needs_review = False
                self._due |= dict.fromkeys(job.devices)
        for name in list(islice(self._due, max_devices)):
            del self._due[name]
            if device := self._table.devices.get(name):
                self._reviewer.review(device, now)

    def queue_progress(self) -> None:
        """Have `work` publish the pages of progress that have changed."""
        if self._reviewer.is_active:
            self.jobs.queue_progress()

    def take_unsaved(self) -> dict[str, bytes]:
        """What has to be written to disk, where an empty value deletes its key. With no order, nothing is added."""
        has_orders, rows, self.jobs.to_save = bool(self.jobs.by_id), self.jobs.to_save, {}
        return rows | self.reports.take_unsaved(has_orders=has_orders) | self.budget.take_unsaved(has_orders=has_orders)

    def restore_saved(self, rows: Mapping[str, bytes]) -> None:
        """Adopt what an earlier process wrote to disk."""
        for part in self.budget, self.reports, self.jobs:
            part.restore_saved(rows)
