"""Asks each of a device's jobs what it needs, and chooses the most urgent downlink.

A device is watched only while there is something to send it or to judge. The frames of all others are not looked at.
"""

from typing import Any, NamedTuple

from bitfleet._edge.link.description import Description
from bitfleet._edge.link.downlinks import Cancel, Confirm, Describe
from bitfleet._edge.link.order_cost import without_report
from bitfleet._gateway.control import pacing
from bitfleet._gateway.control.budget import Budget
from bitfleet._gateway.control.job import Job, Step, Subject
from bitfleet._gateway.control.jobs import Jobs
from bitfleet._gateway.control.report_reader import ReportReader
from bitfleet._gateway.control.reporter import Reporter
from bitfleet._gateway.routing.device import TrackedDevice
from bitfleet._gateway.routing.device_table import DeviceTable

_MAX_DESCRIBES = 10


class Choice(NamedTuple):
    """What to send next, and for which job. A request for a description may be for none."""

    step: Step
    job: Job | None = None
    subject: Subject | None = None


class Reviewer:
    def __init__(
        self, table: DeviceTable, jobs: Jobs, reports: ReportReader, budget: Budget, *, is_active: bool
    ) -> None:
        self._table, self._jobs, self._reports, self._budget = table, jobs, reports, budget
        self.is_active = is_active
        self.watched: set[str] = set()
        self.listening_since = 0.0

    def review(self, device: TrackedDevice, now: float) -> Choice | None:
        """Record a device's step in each of its jobs, and return the most urgent of those that have a downlink."""
        if not self.is_active:
            self.watched.discard(device.name)
            return None
        name, reporter = device.name, self._reports.reporters.get(device.name)
        report = reporter.report if reporter else None
        jobs = [
            job
            for job in self._jobs.by_id.values()
            if job.has(name) or (job.matches(name) and job.admits(device, report, now))
        ]
        if not (reporter and report):
            for job in jobs:
                job.record(name, Step(*without_report(needs_cable=bool(device.needs_cable))[:2]), now)
            self.watched.discard(name)
            return None
        if any(not job.has(name) for job in jobs):
            self._reports.unsaved.add(name)
        if board := self._reports.boards.of(reporter):
            choices = self._take_steps(device, reporter, board, jobs, now)
        else:
            choices = [Choice(self._ask_for_description(reporter))]
            for job in jobs:
                job.record(name, choices[0].step, now)
        if not choices and not self._budget.is_queued(name):
            reporter.outstanding, reporter.needs_rx2 = None, False
        is_watched = reporter.outstanding or any(each.step.command or each.step.watch for each in choices)
        (self.watched.add if is_watched else self.watched.discard)(name)
        return min((each for each in choices if each.step.command), key=_urgency, default=None)

    def _take_steps(
        self, device: TrackedDevice, reporter: Reporter, board: Description, jobs: list[Job], now: float
    ) -> list[Choice]:
        assert reporter.report
        name, outstanding = device.name, reporter.outstanding
        subject = Subject(
            device,
            reporter.report,
            board,
            self._reports.link_of(reporter),
            self._budget.sampled_today_s(name, now, but_latest=reporter.awaits_samples),
            self._table.batteries.get(name),
            outstanding.repeats + 1 if outstanding else 0,
            now - max(device.last_seen, self.listening_since),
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
            trial_s = board.limits.trial_s if step.starts_trial else None
            if step.command and (obstacle := pacing.obstacle(self._budget, name, reporter, step.command, trial_s, now)):
                step = Step(step.state, obstacle if step.state == "pending" else step.reason, step.done, watch=True)
            elif step.state == "pending" and not device.online:
                step = step._replace(reason="it is offline")
            if step.command and job.is_stuck(name):
                step = step._replace(command=None)
            job.record(name, step, now)
            if job.halt_reason:
                self._jobs.halt(job, now)
            if step.state not in ("updated", "needs_cable") and job.order.state != "cancelled":
                wanted |= job.wanted(subject.report, later)
            if step.command or step.watch:
                choices.append(Choice(step, job, subject))
        if wanted != (reporter.wanted or {}):
            reporter.wanted = wanted or None
            self._table.schedule_status(name)
        return choices

    def _ask_for_description(self, reporter: Reporter) -> Step:
        if reporter.describes >= _MAX_DESCRIBES:
            return Step("failed", "it sends no description that the gateway can read")
        is_unanswered = reporter.outstanding and reporter.outstanding.repeats >= _MAX_DESCRIBES
        command = None if is_unanswered and not self._jobs.by_id else Describe()
        return Step("pending", "it has not described its board yet", command=command)


def _urgency(choice: Choice) -> int:
    """The end of a trial goes first, since a trial has a time limit."""
    return -1 if isinstance(choice.step.command, Confirm | Cancel) or not choice.job else choice.job.rank
