"""A job is one order at this gateway. It holds each device's progress, and says what the device needs next.

A device's step follows from its latest report and the order alone, so a restart loses nothing that matters. An
`Attempt` holds only what may be counted or fetched again.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from bitfleet._edge.link.description import Description
from bitfleet._edge.link.device_facts import LinkLimits
from bitfleet._edge.link.device_names import glob_matcher
from bitfleet._edge.link.downlinks import Command
from bitfleet._edge.link.orders import Order
from bitfleet._edge.link.progress import DeviceOutcome, DeviceProgress, ProgressPage
from bitfleet._edge.link.reports import Refusal, Report
from bitfleet._edge.link.uploads import UploadJoiner
from bitfleet._gateway.control.images import Images
from bitfleet._gateway.routing.device import TrackedDevice

_PAGE_DEVICES = 200
_MAX_SETBACKS = 20
_NEW = DeviceProgress()


class Subject(NamedTuple):
    """A device that has reported, and whose description is known."""

    device: TrackedDevice
    report: Report
    board: Description
    link: LinkLimits
    sampled_s: float
    """The uplink airtime of the samples that it was asked for in the last 24 hours."""
    battery: float | None
    unanswered: int
    """How many downlinks in a row it has not answered."""
    silent_s: float
    """How long the gateway has listened without hearing a frame from it."""
    now: float


class Step(NamedTuple):
    state: DeviceOutcome
    reason: str | None = None
    done: float | None = None
    """None leaves it as it is."""
    command: Command | None = None
    watch: bool = False
    """Whether the step may change with the device's next frame, even though there is nothing to send."""
    starts_trial: bool = False
    samples_s: float = 0.0
    """The uplink airtime of the samples that the command asks for."""


@dataclass(slots=True)
class Attempt:
    refusal: Refusal = Refusal.NONE
    """The device's answer to this job's latest downlink."""
    setbacks: int = 0
    """Downlinks that were answered, and after which the device was no further."""
    done_before: float = -1.0
    frames: int = 0
    """Since the job last reset it."""
    sound: int = 0
    """Frames in a row, on trial."""
    unsound: int = 0
    sensor_level: int = 0
    upload: UploadJoiner | None = None
    board: Description | None = None
    """The firmware that makes the upload."""


class Job:
    """The base class of the three kinds. A subclass overrides `step`, and any of the hooks that follow it."""

    rank: int
    """Where a device has several jobs, the lowest rank sends first."""
    passing_refusals: tuple[Refusal, ...] = Refusal.NONE, Refusal.OUT_OF_TURN, Refusal.UNCONFIRMED, Refusal.REBOOTS
    """Those that are no failure. The last two are about a model that the device gave up while a downlink was coming."""

    def __init__(self, order: Order, images: Images) -> None:
        self.order, self.images = order, images
        self.matches = glob_matcher([order.devices])
        self.pages: list[dict[str, DeviceProgress]] = [{}]
        self.changed_pages = {0}
        self.needs_review = False  # something has changed for all its devices
        self.halt_reason: str | None = None
        self._page_numbers: dict[str, int] = {}
        self._attempts: dict[str, Attempt] = {}

    def step(self, subject: Subject, later: Sequence["Job"]) -> Step:
        """`later` has the device's later jobs of the same kind."""
        raise NotImplementedError

    def admits(self, device: TrackedDevice, report: Report | None, now: float) -> bool:
        """Whether a device that matches the pattern is among this job's."""
        return True

    def wanted(self, report: Report, later: Sequence["Job"]) -> dict[str, Any]:
        """What the status shows as wanted, while the device is not updated."""
        return {}

    def note_sent(self, subject: Subject, command: Command) -> None:
        name = subject.device.name
        attempt, entry = self.attempt(name), self.entry(name)
        attempt.setbacks += not subject.unanswered and entry.done <= attempt.done_before
        attempt.done_before = entry.done
        self.update(name, subject.now, downlinks=entry.downlinks + 1)

    def note_frames(self, device: TrackedDevice, report: Report, count: int, *, readable: bool) -> None:
        """A device that is being watched has sent frames of windows."""

    def overdue(self, now: float) -> Sequence[str]:
        """The devices whose step may have changed with time alone."""
        return ()

    @property
    def waits_for(self) -> str | None:
        return None

    # Progress

    @property
    def devices(self) -> Sequence[str]:
        return list(self._page_numbers)

    def has(self, name: str) -> bool:
        return name in self._page_numbers

    def entry(self, name: str) -> DeviceProgress:
        return self.pages[self._page_numbers[name]][name] if name in self._page_numbers else _NEW

    def attempt(self, name: str) -> Attempt:
        return self._attempts.get(name) or self._attempts.setdefault(name, Attempt())

    def failure(self, name: str) -> str | None:
        """Why a device has failed: at an earlier step, by refusing a downlink, or by getting nowhere."""
        entry, attempt = self.entry(name), self._attempts.get(name)
        if entry.state == "failed":
            return entry.reason
        if attempt and attempt.refusal not in self.passing_refusals:
            return attempt.refusal.text
        return "it answers its downlinks, but gets no further" if self.is_stuck(name) else None

    def is_stuck(self, name: str) -> bool:
        return name in self._attempts and self._attempts[name].setbacks > _MAX_SETBACKS

    def record(self, name: str, step: Step, now: float) -> None:
        entry = self.entry(name)
        done = 1.0 if step.state == "updated" else entry.done if step.done is None else round(step.done, 3)
        if (step.state, step.reason, done) != entry[:3] or entry is _NEW:
            self.update(name, now, state=step.state, reason=step.reason, done=done)
        if step.state == "updated" or not (step.state == "pending" or step.command or self.is_stuck(name)):
            self._attempts.pop(name, None)

    def update(self, name: str, now: float, **fields: Any) -> None:
        self.put(name, self.entry(name)._replace(**fields, time=round(now, 3)))

    def put(self, name: str, entry: DeviceProgress, page: int | None = None) -> None:
        if name not in self._page_numbers:
            page = len(self.pages) - (len(self.pages[-1]) < _PAGE_DEVICES) if page is None else page
            self._page_numbers[name] = page
            while len(self.pages) <= page:
                self.changed_pages |= {0, len(self.pages)}
                self.pages.append({})
        self.pages[self._page_numbers[name]][name] = entry
        self.changed_pages.add(self._page_numbers[name])

    def remove(self, name: str) -> None:
        if name in self._page_numbers:
            self.changed_pages.add(number := self._page_numbers.pop(name))
            del self.pages[number][name]
            self._attempts.pop(name, None)

    def page(self, number: int) -> ProgressPage:
        return ProgressPage(self.order.revision, len(self.pages), self.waits_for, self.pages[number])

    def adopt(self, page: ProgressPage, number: int | None) -> None:
        """Take what is newer from a page of an earlier process, or with no number from that of another gateway."""
        for name, entry in page.devices.items():
            if not self.has(name) or entry.time > self.entry(name).time:
                counted = entry if number is not None else entry._replace(downlinks=self.entry(name).downlinks)
                self.put(name, counted, number)
                if page.revision < self.order.revision and self.order.is_active:
                    self._retry(name)

    def follow(self, order: Order) -> None:
        """Take a new revision. If that is an active one, its failed devices are tried again."""
        self.order, self.halt_reason = order, None
        self.changed_pages = set(range(len(self.pages)))
        for name in self.devices if order.is_active else ():
            self._retry(name)

    def _retry(self, name: str) -> None:
        if (entry := self.entry(name)).state in ("failed", "skipped"):
            self._attempts.pop(name, None)
            self.put(name, entry._replace(state="pending", reason=None, done=0.0, canary=False))

    def stopped(self, command: Command | None = None) -> Step:
        """The step of an unfinished device under an order that is not active."""
        if self.order.state == "halted":
            return Step("pending", "the rollout has halted", command=command)
        return Step("skipped", "the order was cancelled", command=command)

    def replaced(self, name: str, by: "Job") -> Step:
        entry = self.entry(name)
        if entry.state in ("updated", "failed"):
            return Step(entry.state, entry.reason)
        return Step("skipped", f"the order {by.order.id} has replaced this one")
