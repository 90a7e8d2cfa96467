"""Answers a device's uplink with the downlink that is due, and notices when a report answers that downlink."""

from bitfleet._edge.link.downlinks import Describe, pack_downlink
from bitfleet._edge.link.reports import Report, is_later, is_report
from bitfleet._edge.link.uploads import is_upload
from bitfleet._gateway.control import pacing
from bitfleet._gateway.control.budget import Budget, Charge
from bitfleet._gateway.control.jobs import Jobs
from bitfleet._gateway.control.report_reader import ReportReader
from bitfleet._gateway.control.reporter import Outstanding, Reporter
from bitfleet._gateway.control.reviewer import Choice, Reviewer
from bitfleet._gateway.event_log import EventLog
from bitfleet._gateway.routing.device import TrackedDevice
from bitfleet._gateway.routing.device_table import DeviceTable
from bitfleet._gateway.traffic import Downlink, RadioPath, SerialPath, Uplink

_ASKING_FRAMES, _MIN_ASKING_S = 4, 5  # how long like devices leave it to one of them to describe their board


class Sender:
    def __init__(
        self,
        table: DeviceTable,
        reviewer: Reviewer,
        jobs: Jobs,
        reports: ReportReader,
        budget: Budget,
        event_log: EventLog,
    ) -> None:
        self._reviewer, self._jobs, self._reports, self._budget = reviewer, jobs, reports, budget
        self._table, self._event_log = table, event_log
        self.downlinks: list[Downlink] = []  # to be sent
        self._asked: dict[int, tuple[str, float]] = {}  # by a description's CRC, who was asked for it and until when

    def note_answer(self, name: str, reporter: Reporter, report: Report, now: float) -> None:
        """A report with another generation ends the wait for an answer. It is the answer if its generation is later."""
        if (outstanding := reporter.outstanding) and report.generation != outstanding.generation:
            reporter.outstanding = None
            if is_later(report.generation, outstanding.generation):
                self._budget.mark_sent(name, now)
                reporter.describes += isinstance(outstanding.command, Describe)
                if job := self._jobs.by_id.get(outstanding.order_id or ""):
                    job.attempt(name).refusal = report.refusal

    def answer(self, device: TrackedDevice, reporter: Reporter, uplinks: list[Uplink], now: float) -> None:
        name, last = device.name, uplinks[-1]
        frames = [uplink for uplink in uplinks if not (is_report(uplink.payload) or is_upload(uplink.payload))]
        if frames and reporter.report:
            readable = all(uplink.order is not None for uplink in frames)
            for job in self._jobs.by_id.values():
                if job.has(name) and job.entry(name).state == "pending":
                    job.note_frames(device, reporter.report, len(frames), readable=readable)
        if outstanding := reporter.outstanding:  # an upload shows that it has heard
            outstanding.frames = 0 if is_upload(last.payload) else outstanding.frames + len(frames)
        is_listening = last.path is not None or (last.link.via == "mqtt" and not (last.spooled or last.time_uncertain))
        if is_listening:
            reporter.path, reporter.restored_link = last.path, None
        may_send = is_listening and not (device.other_gateway and device.other_gateway.takes_over)
        if self._budget.is_queued(name):  # the server has not said that it sent the last one, so it may be doing so now
            self._budget.mark_sent(name, now)
            may_send = False
            if outstanding:
                outstanding.sent_at = now
        elif outstanding and not pacing.may_repeat(outstanding, reporter, self._reports.boards.of(reporter), now):
            if len(frames) == len(uplinks):
                return  # nothing can be sent, and these frames are no answer
            may_send = False
        if (choice := self._reviewer.review(device, now)) and may_send:
            self._send(device, reporter, choice, now)

    def _send(self, device: TrackedDevice, reporter: Reporter, choice: Choice, now: float) -> None:
        name, (step, job, subject), report, path = device.name, choice, reporter.report, reporter.path
        assert report
        assert step.command
        if outstanding := reporter.outstanding:
            pacing.note_failure(reporter, refused=False)
        if job and subject:
            job.note_sent(subject, step.command)
        else:  # it asks for a description
            must_wait = pacing.obstacle(self._budget, name, reporter, step.command, None, now)
            if must_wait or not self._may_ask(device, report.description_crc, now):
                return
        payload, repeats = pack_downlink(report.generation, step.command), outstanding.repeats + 1 if outstanding else 0
        repeats_request = bool(step.samples_s) and reporter.awaits_samples
        order_id = job.order.id if job else None
        reporter.outstanding = Outstanding(report.generation, step.command, order_id, len(payload), now, repeats)
        if isinstance(path, RadioPath):
            duty_s = path.region.duty_s(len(payload), path.spreading_factor)
            charge = Charge(path.radio_gateway, duty_s, now, samples_s=step.samples_s)
            self._budget.queue(name, charge, repeats_request=repeats_request)
            self._table.schedule_status(name)  # a standby learns from it how much of the allowance is left
        elif isinstance(path, SerialPath):
            path.reserve(len(payload) + len(name), now)
        self._event_log.downlinks += 1
        self.downlinks.append(Downlink(name, payload, path))

    def _may_ask(self, device: TrackedDevice, crc: int, now: float) -> bool:
        """Like devices have one description, so only one of them is asked at a time."""
        asked, until = self._asked.get(crc, (device.name, 0.0))
        if now < until and not self._reports.boards.is_contested(crc):
            return asked == device.name
        self._asked = {other: entry for other, entry in self._asked.items() if now < entry[1]}
        self._asked[crc] = device.name, now + max(_ASKING_FRAMES * (device.interval_s or 0), _MIN_ASKING_S)
        return True
