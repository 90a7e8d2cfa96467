"""Takes devices' reports, asks each device's jobs what it needs, and sends the most urgent downlink after an uplink.

A device is watched only while there is something to send it or to judge. The frames of all others never come here.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from bitfleet._edge.errors import FrameError
from bitfleet._edge.link.description import Description
from bitfleet._edge.link.downlinks import Cancel, Confirm, Describe, Sample, pack_downlink
from bitfleet._edge.link.order_cost import without_report
from bitfleet._edge.link.progress import pack_sample
from bitfleet._edge.link.reports import Report, is_later, is_report
from bitfleet._edge.link.uploads import is_upload, parse_upload
from bitfleet._gateway.config import Config
from bitfleet._gateway.control import pacing
from bitfleet._gateway.control.budget import Budget, Charge
from bitfleet._gateway.control.images import Images
from bitfleet._gateway.control.job import Job, Step, Subject
from bitfleet._gateway.control.jobs import Jobs, Retained
from bitfleet._gateway.control.report_reader import ReportReader
from bitfleet._gateway.control.reporter import Outstanding, Reporter
from bitfleet._gateway.control.samples_job import SamplesJob
from bitfleet._gateway.event_log import EventLog
from bitfleet._gateway.routing.device import TrackedDevice
from bitfleet._gateway.routing.device_table import DeviceTable
from bitfleet._gateway.routing.records import Reported
from bitfleet._gateway.traffic import Downlink, RadioPath, SerialPath, Uplink

_MAX_DESCRIBES = 10
_ASKING_FRAMES, _MIN_ASKING_S = 4, 5  # how long like devices leave it to one of them to describe their board
_HOUSEKEEPING_S = 600


class _Choice(NamedTuple):
    """What to send next, and for which job. A request for a description may be for none."""

    step: Step
    job: Job | None = None
    subject: Subject | None = None


class Controller:
    def __init__(self, config: Config, table: DeviceTable, event_log: EventLog) -> None:
        images, self.budget = Images(table.catalog), Budget()
        self.jobs = Jobs(config, images, event_log)
        self.reports = ReportReader(config.topics, table, images, self.jobs.to_publish)
        self.watched: set[str] = set()
        self.downlinks: list[Downlink] = []  # to be sent
        self.is_active = not config.failover
        self._table, self._topics, self._event_log = table, config.topics, event_log
        self._due: dict[str, None] = {}  # the devices to review
        self._asked: dict[int, tuple[str, float]] = {}  # by a description's CRC, who was asked for it and until when
        self._listening_since = self._tidied_at = 0.0
        table.listener = self

    # What the table of devices calls

    def take(self, uplink: Uplink, device: TrackedDevice, now: float) -> None:
        """Take a report or an upload. Raises FrameError if it is malformed."""
        reporter = self.reports.reporters.get(device.name) or Reporter()
        if is_report(uplink.payload):
            report = reporter.join_report(uplink.payload)
            if report and not (uplink.spooled and uplink.time < reporter.reported_at):
                self._note_answer(device.name, reporter, report, now)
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

    def forget(self, name: str) -> None:
        self.reports.forget(name)
        self.watched.discard(name)
        for job in self.jobs.by_id.values():
            job.remove(name)

    # What the service calls

    def after_routing(self, uplinks: Sequence[Uplink], now: float) -> None:
        """Answer the watched devices among the senders of a batch, once each."""
        by_device: dict[str, list[Uplink]] = {}
        for uplink in uplinks:
            if uplink.device in self.watched:
                by_device.setdefault(uplink.device, []).append(uplink)
        for name, own in by_device.items():
            if (device := self._table.devices.get(name)) and (reporter := self.reports.reporters.get(name)):
                self._answer(device, reporter, own, now)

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
        if is_active and not self.is_active:
            self._due |= dict.fromkeys(self._table.devices)
        self.is_active = is_active

    def use_catalog(self) -> None:
        self.reports.images = images = Images(self._table.catalog)
        self.jobs.use_images(images)
        self._due |= dict.fromkeys(self._table.devices if self.jobs.by_id else ())

    def note_disconnection(self) -> None:
        self.reports.note_disconnection()
        self.jobs.start_restoring()

    def note_connection(self, now: float) -> None:
        """The broker has sent all that it has retained."""
        self._listening_since = now
        self.jobs.finish_restoring(from_broker=True)
        self.reports.note_connection()

    def follow_clock(self, step_s: float, now: float) -> None:
        self._listening_since = now
        self.budget.follow_clock(step_s, now)

    def tick(self, now: float, *, listening: bool) -> None:
        """Call this every second. Silence counts only while all inputs are `listening`."""
        if not listening:
            self._listening_since = now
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
                self._review(device, now)

    def queue_progress(self) -> None:
        """Have `work` publish the pages of progress that have changed."""
        if self.is_active:
            self.jobs.queue_progress()

    def take_unsaved(self) -> dict[str, bytes]:
        """What has to be written to disk, where an empty value deletes its key. With no order, nothing is added."""
        has_orders, rows, self.jobs.to_save = bool(self.jobs.by_id), self.jobs.to_save, {}
        return rows | self.reports.take_unsaved(has_orders=has_orders) | self.budget.take_unsaved(has_orders=has_orders)

    def restore_saved(self, rows: Mapping[str, bytes]) -> None:
        """Adopt what an earlier process wrote to disk."""
        for part in self.budget, self.reports, self.jobs:
            part.restore_saved(rows)

    def _note_answer(self, name: str, reporter: Reporter, report: Report, now: float) -> None:
        """A report with another generation ends the wait for an answer. It is the answer if its generation is later."""
        if (outstanding := reporter.outstanding) and report.generation != outstanding.generation:
            reporter.outstanding = None
            if is_later(report.generation, outstanding.generation):
                self.budget.mark_sent(name, now)
                reporter.describes += isinstance(outstanding.command, Describe)
                if job := self.jobs.by_id.get(outstanding.order_id or ""):
                    job.attempt(name).refusal = report.refusal

    # Steps

    def _review(self, device: TrackedDevice, now: float) -> _Choice | None:
        """Record a device's step in each of its jobs, and return the most urgent of those that have a downlink."""
        if not self.is_active:
            self.watched.discard(device.name)
            return None
        name, reporter = device.name, self.reports.reporters.get(device.name)
        report = reporter.report if reporter else None
        jobs = [
            job
            for job in self.jobs.by_id.values()
            if job.has(name) or (job.matches(name) and job.admits(device, report, now))
        ]
        if not (reporter and report):
            for job in jobs:
                job.record(name, Step(*without_report(needs_cable=bool(device.needs_cable))[:2]), now)
            self.watched.discard(name)
            return None
        if any(not job.has(name) for job in jobs):
            self.reports.unsaved.add(name)
        if board := self.reports.boards.of(reporter):
            choices = self._take_steps(device, reporter, board, jobs, now)
        else:
            choices = [_Choice(self._ask_for_description(reporter))]
            for job in jobs:
                job.record(name, choices[0].step, now)
        if not choices and not self.budget.is_queued(name):
            reporter.outstanding, reporter.needs_rx2 = None, False
        is_watched = reporter.outstanding or any(each.step.command or each.step.watch for each in choices)
        (self.watched.add if is_watched else self.watched.discard)(name)
        return min((each for each in choices if each.step.command), key=_urgency, default=None)

    def _take_steps(
        self, device: TrackedDevice, reporter: Reporter, board: Description, jobs: list[Job], now: float
    ) -> list[_Choice]:
        assert reporter.report
        name, outstanding = device.name, reporter.outstanding
        subject = Subject(
            device,
            reporter.report,
            board,
            self.reports.link_of(reporter),
            self.budget.sampled_today_s(name, now, but_latest=_is_request(outstanding)),
            self._table.batteries.get(name),
            outstanding.repeats + 1 if outstanding else 0,
            now - max(device.last_seen, self._listening_since),
            now,
        )
        choices, wanted, busy_kinds = [], dict[str, Any](), set()
        for index, job in enumerate(jobs):
            later = [each for each in jobs[index + 1 :] if type(each) is type(job)]
            if type(job) in busy_kinds and job.order.is_active and job.entry(name).state == "pending":
                step = Step("pending", "it is busy with an earlier order")
            else:
                step = job.step(subject, later)
            if step.state == "pending" and job.order.is_active:
                busy_kinds.add(type(job))
            if step.command and (obstacle := self._obstacle(name, reporter, board, step, now)):
                step = Step(step.state, obstacle if step.state == "pending" else step.reason, step.done, watch=True)
            elif step.state == "pending" and not device.online:
                step = step._replace(reason="it is offline")
            if step.command and job.is_stuck(name):
                step = step._replace(command=None)
            job.record(name, step, now)
            if job.halt_reason:
                self.jobs.halt(job, now)
            if step.state not in ("updated", "needs_cable") and job.order.state != "cancelled":
                wanted |= job.wanted(subject.report, later)
            if step.command or step.watch:
                choices.append(_Choice(step, job, subject))
        if wanted != (reporter.wanted or {}):
            reporter.wanted = wanted or None
            self._table.schedule_status(name)
        return choices

    def _ask_for_description(self, reporter: Reporter) -> Step:
        if reporter.describes >= _MAX_DESCRIBES:
            return Step("failed", "it sends no description that the gateway can read")
        is_unanswered = reporter.outstanding and reporter.outstanding.repeats >= _MAX_DESCRIBES
        command = None if is_unanswered and not self.jobs.by_id else Describe()
        return Step("pending", "it has not described its board yet", command=command)

    def _obstacle(self, name: str, reporter: Reporter, board: Description | None, step: Step, now: float) -> str | None:
        assert step.command
        trial_s = board.limits.trial_s if board and step.starts_trial else None
        return pacing.obstacle(self.budget, name, reporter, step.command, trial_s, now)

    # Downlinks

    def _answer(self, device: TrackedDevice, reporter: Reporter, uplinks: list[Uplink], now: float) -> None:
        name, last = device.name, uplinks[-1]
        frames = [uplink for uplink in uplinks if not (is_report(uplink.payload) or is_upload(uplink.payload))]
        if frames and reporter.report:
            readable = all(uplink.order is not None for uplink in frames)
            for job in self.jobs.by_id.values():
                if job.has(name) and job.entry(name).state == "pending":
                    job.note_frames(device, reporter.report, len(frames), readable=readable)
        if outstanding := reporter.outstanding:  # an upload shows that it has heard
            outstanding.frames = 0 if is_upload(last.payload) else outstanding.frames + len(frames)
        is_listening = last.path is not None or (last.link.via == "mqtt" and not (last.spooled or last.time_uncertain))
        if is_listening:
            reporter.path, reporter.restored_link = last.path, None
        may_send = is_listening and not (device.other_gateway and device.other_gateway.takes_over)
        if self.budget.is_queued(name):  # the server has not said that it sent the last one, so it may be doing so now
            self.budget.mark_sent(name, now)
            may_send = False
            if outstanding:
                outstanding.sent_at = now
        elif outstanding and not pacing.may_repeat(outstanding, reporter, self.reports.boards.of(reporter), now):
            if len(frames) == len(uplinks):
                return  # nothing can be sent, and these frames are no answer
            may_send = False
        if (choice := self._review(device, now)) and may_send:
            self._send(device, reporter, choice, now)

    def _send(self, device: TrackedDevice, reporter: Reporter, choice: _Choice, now: float) -> None:
        name, (step, job, subject), report, path = device.name, choice, reporter.report, reporter.path
        assert report
        assert step.command
        if outstanding := reporter.outstanding:
            pacing.note_failure(reporter, refused=False)
        if job and subject:
            job.note_sent(subject, step.command)
        elif self._obstacle(name, reporter, None, step, now) or not self._may_ask(device, report.description_crc, now):
            return
        payload, repeats = pack_downlink(report.generation, step.command), outstanding.repeats + 1 if outstanding else 0
        order_id = job.order.id if job else None
        reporter.outstanding = Outstanding(report.generation, step.command, order_id, len(payload), now, repeats)
        if isinstance(path, RadioPath):
            duty_s = path.region.duty_s(len(payload), path.spreading_factor)
            charge = Charge(path.radio_gateway, duty_s, now, samples_s=step.samples_s)
            self.budget.queue(name, charge, repeats_request=bool(step.samples_s) and _is_request(outstanding))
        elif isinstance(path, SerialPath):
            path.reserve(len(payload) + len(name), now)
        self._event_log.downlinks += 1
        self.downlinks.append(Downlink(name, payload, path))

    def _may_ask(self, device: TrackedDevice, crc: int, now: float) -> bool:
        """Like devices have one description, so only one of them is asked at a time."""
        asked, until = self._asked.get(crc, (device.name, 0.0))
        if now < until and not self.reports.boards.is_contested(crc):
            return asked == device.name
        self._asked = {other: entry for other, entry in self._asked.items() if now < entry[1]}
        self._asked[crc] = device.name, now + max(_ASKING_FRAMES * (device.interval_s or 0), _MIN_ASKING_S)
        return True


def _urgency(choice: _Choice) -> int:
    """The end of a trial goes first, since a trial has a time limit."""
    return -1 if isinstance(choice.step.command, Confirm | Cancel) or not choice.job else choice.job.rank


def _is_request(outstanding: Outstanding | None) -> bool:
    """Whether an unanswered downlink asks for samples. The device obeys at most one of it and its repeats."""
    return bool(outstanding and isinstance(outstanding.command, Sample))
