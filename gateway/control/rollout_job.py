"""Takes devices to a model's version, or back to what each ran before.

A device runs a new model on trial, and is told to keep it once it has sent sound frames. The first few devices are
canaries, which must send more of them. No other device is sent anything until enough canaries have passed, and the
rollout halts if one fails.
"""

from collections.abc import Sequence
from typing import Any

from bitfleet._edge.link.description import Description
from bitfleet._edge.link.downlinks import Cancel, Command, Confirm, Fragment, Revert, Start
from bitfleet._edge.link.order_cost import CANARY_FRAMES, with_low_battery
from bitfleet._edge.link.orders import Order
from bitfleet._edge.link.progress import DeviceProgress
from bitfleet._edge.link.reports import Phase, Refusal, Report
from bitfleet._gateway.control.images import Image, Images
from bitfleet._gateway.control.job import Job, Step, Subject
from bitfleet._gateway.routing.device import TrackedDevice
from bitfleet._gateway.routing.served_model import ServedModel

_MAX_UNSOUND_FRAMES = 8
_SILENT_FRAMES = 8  # at 20% loss, so many are lost in a row once in 400,000 times
_MIN_SILENCE_S = 15
_DEFAULT_INTERVAL_S = 300
_DEAF_DOWNLINKS = 4  # a canary that answers none of so many makes way for another
_RESERVE_FRAMES = 10  # a doubtful device becomes a canary only if no other has within so many of its frames
_MIN_HARMED, _HARMED_SHARE = 3, 0.25  # after the canaries, the rollout halts once so many devices do badly on trial
_ON_TRIAL = 1.0  # a device's `done` from the switch on


class RolloutJob(Job):
    rank = 2
    passing_refusals = Refusal.NONE, Refusal.OUT_OF_TURN

    def __init__(self, order: Order, images: Images) -> None:
        super().__init__(order, images)
        assert order.rollout
        self._wanted = order.rollout
        self._canaries: set[str] = set()  # that have neither passed nor failed
        self._passed: set[str] = set()
        self._on_trial: set[str] = set()
        self._harmed: set[str] = set()  # that were silent or unsound on trial, or gave the model up
        self._doubtful: set[str] = set()  # that were canaries, and failed or answered nothing
        self._switched = 0  # how many devices have run the model

    @property
    def waits_for(self) -> str | None:
        wanted = f"version {self._wanted.version} of {self._wanted.model!r}"
        return None if self._target else f"the gateway does not serve {wanted} yet; it must be in its folder of models"

    def admits(self, device: TrackedDevice, report: Report | None, now: float) -> bool:
        """The devices that run the model. A pattern other than * also takes those that no model reads."""
        model, routes = self._wanted.model, self.images.catalog.routes_for(device.name, device.frame_type)
        if not all(served.accepts(device.name) for served in self.images.catalog.versions.get(model, ())):
            return False
        if model in routes or (report and self.images.find(report.image_crc, model)):
            return True
        return self.order.devices != "*" and not routes and device.unreadable is not None

    def wanted(self, report: Report, later: Sequence[Job]) -> dict[str, Any]:
        return {} if later or self.order.state == "reversed" else {"model_version": self._wanted.version}

    def step(self, subject: Subject, later: Sequence[Job]) -> Step:
        name, report = subject.device.name, subject.report
        self._on_trial.discard(name)
        if later:
            return self.replaced(name, later[-1])
        if not (target := self._target):
            return Step("pending", "it waits for the gateway to serve the version")
        runs_target = self.images.is_of(report.image_crc, target)
        if self.order.state == "reversed":
            return self._go_back(subject, target) if runs_target else self._finish(subject)
        if runs_target and report.phase == Phase.IDLE:
            return Step("updated")
        if not subject.board.limits.slot_bytes:
            return Step("needs_cable", "its firmware takes no models")
        if not self.order.is_active and not self.failure(name):
            keeps_transfer = self.order.state == "halted" and report.phase == Phase.RECEIVING
            return self.stopped(None if report.phase == Phase.IDLE or keeps_transfer else Cancel())
        return self._finish(subject) if runs_target else self._install(subject, target, self._wanted.signature or "")

    def note_sent(self, subject: Subject, command: Command) -> None:
        super().note_sent(subject, command)
        name = subject.device.name
        if isinstance(command, Start | Fragment | Revert):
            attempt = self.attempt(name)
            attempt.sound = attempt.unsound = 0
            if self.order.state == "running":
                is_canary = self.entry(name).canary or not self._has_passed
                self.update(name, subject.now, previous=f"{subject.report.image_crc:08x}", canary=is_canary)

    def note_frames(self, device: TrackedDevice, report: Report, count: int, *, readable: bool) -> None:
        """A frame is sound if a model has read it, and it has not counted against the device's sensor."""
        attempt, level = self.attempt(device.name), device.sensor.level if device.sensor else 0
        is_sound = readable and not device.unreadable and (not level or level < attempt.sensor_level)
        attempt.frames, attempt.sensor_level = attempt.frames + count, level
        if report.phase == Phase.TRIAL:
            image = self.images.find(report.image_crc, self._wanted.model)
            if not is_sound:
                attempt.sound, attempt.unsound = 0, attempt.unsound + count
            elif image and device.frame_type in image.served.codec.digests:
                attempt.sound += count

    def overdue(self, now: float) -> Sequence[str]:
        return [*self._canaries, *self._on_trial]

    def put(self, name: str, entry: DeviceProgress, page: int | None = None) -> None:
        before = self._has_passed, self._has_room
        self._switched += _has_switched(entry) - _has_switched(self.entry(name))
        super().put(name, entry, page)
        for group, state in (self._canaries, "pending"), (self._passed, "updated"):
            (group.add if entry.canary and entry.state == state else group.discard)(name)
        self.needs_review |= self._has_passed > before[0] or self._has_room > before[1]

    def remove(self, name: str) -> None:
        if self.has(name) and name not in self._passed:
            self.put(name, DeviceProgress())
        for group in self._on_trial, self._harmed, self._doubtful:
            group.discard(name)
        super().remove(name)

    def follow(self, order: Order) -> None:
        """After a reversal or its end, every device has its way to go again."""
        has_turned = (order.state == "reversed") != (self.order.state == "reversed") and order.is_active
        self._doubtful |= {name for name in self.devices if self.entry(name).canary and self.failure(name)}
        super().follow(order)
        self._harmed.clear()
        for name in self.devices if has_turned else ():
            self._attempts.pop(name, None)
            self.put(name, self.entry(name)._replace(state="pending", reason=None, done=0.0, canary=False))

    @property
    def _target(self) -> ServedModel | None:
        return self.images.version(self._wanted.model, self._wanted.version)

    @property
    def _has_passed(self) -> bool:
        return len(self._passed) >= self._wanted.canaries or self.order.state == "reversed"

    @property
    def _has_room(self) -> bool:
        return len(self._passed) + len(self._canaries) < self._wanted.canaries

    def _go_back(self, subject: Subject, target: ServedModel) -> Step:
        """The step of a device that runs the version of a reversed rollout."""
        report, previous = subject.report, self.entry(subject.device.name).previous
        if failure := self.failure(subject.device.name):
            return Step("failed", failure)
        if report.phase == Phase.TRIAL:
            return Step("pending", "it is rolling the model back", 0.0, Cancel())
        if report.phase == Phase.IDLE and previous == f"{report.spare_crc:08x}":
            return Step("pending", "it is going back to its spare model", 0.0, Revert())
        image = self.images.find(int(previous, 16), target.name) if previous else None
        earlier = image.served if image else self.images.version(target.name, self._wanted.previous)
        if earlier is None:
            return Step("failed", "neither it nor the gateway has its earlier model")
        return Step("updated") if self.images.is_of(report.image_crc, earlier) else self._install(subject, earlier, "")

    def _install(self, subject: Subject, served: ServedModel, signature: str) -> Step:
        """The step of a device that is to run this version, and does not."""
        name, report = subject.device.name, subject.report
        entry, running = self.entry(name), self.images.find(report.image_crc, served.name)
        gave_up = entry.done == _ON_TRIAL and entry.state == "pending" and report.refusal != Refusal.NONE
        if failure := self.failure(name) or (report.refusal.text if gave_up else None):
            return self._fail(subject, failure)
        if self._is_silent(subject) and entry.canary:
            return self._fail(subject, "it fell silent")
        if running and not entry.downlinks and self.order.state == "running" and self._is_later(running.served):
            return Step("skipped", f"it runs a later version, {running.served.version}")
        classifier = not self._wanted.encoder_only and (running is None or running.has_classifier)
        names = served.model.encoder.signal.channels
        is_trusted = self._wanted.renamed_channels or self.order.state == "reversed"
        if mismatch := not is_trusted and _other_names(names, subject.board, running):
            return Step("failed", mismatch)
        transfer = self.images.transfer(served, subject.board, report.settings, signature, classifier=classifier)
        if isinstance(transfer, str):
            return Step("failed", transfer)
        if report.phase == Phase.TRIAL:
            return Step("pending", "it is rolling another model back", 0.0, Cancel())
        if self._has_passed and report.phase == Phase.IDLE and self.images.is_of(report.spare_crc, served):
            return Step("pending", "it is changing to its spare model", 0.0, Revert())
        received = transfer.received(report) or 0
        done = min(received / len(transfer.data), 0.999)
        if subject.battery is not None and subject.battery < self._wanted.min_battery:
            return Step(*with_low_battery(self._wanted.min_battery)[:2], done)
        if wait := self._wait_for_canaries(subject):
            return wait._replace(done=done)
        command = transfer.next_command(report, subject.link.max_bytes)
        is_last = (0 if isinstance(command, Start) else received) + len(command.data) >= len(transfer.data)
        return Step("pending", "it is receiving the model", done, command, starts_trial=is_last)

    def _wait_for_canaries(self, subject: Subject) -> Step | None:
        """The step of a device that may not be sent the model yet."""
        name = subject.device.name
        if self.entry(name).canary:
            if subject.unanswered < _DEAF_DOWNLINKS:
                return None
            self._doubtful.add(name)
            self.attempt(name).frames = 0
            self.update(name, subject.now, canary=False)
        if self._has_passed:
            return None
        if not self._has_room:
            return Step("pending", "it waits for the canaries")
        if (subject.device.problem or name in self._doubtful) and self.attempt(name).frames < _RESERVE_FRAMES:
            return Step("pending", "it waits for the canaries", watch=True)
        self._doubtful.discard(name)
        return None

    def _finish(self, subject: Subject) -> Step:
        """The step of a device that runs the model which is wanted of it."""
        device, report, name = subject.device, subject.report, subject.device.name
        if report.phase == Phase.IDLE:
            return Step("updated")
        if report.phase == Phase.RECEIVING:
            return Step("pending", "it is abandoning another transfer", command=Cancel())
        attempt, is_canary = self.attempt(name), self.entry(name).canary
        frames_in_trial = int(subject.board.limits.trial_s / 3 / self._interval_s(subject))
        needed = max(min(CANARY_FRAMES, frames_in_trial), 1) if is_canary else 1
        if failure := self.failure(name):
            return self._fail(subject, failure)
        problem = device.unreadable or (device.sensor and device.sensor.problem)
        if attempt.unsound >= (CANARY_FRAMES if problem else _MAX_UNSOUND_FRAMES):
            return self._fail(subject, f"with the new model, {problem or 'its windows are saturated or faulty'}")
        self._on_trial.add(name)
        if self._is_silent(subject):
            if is_canary:
                return self._fail(subject, "it fell silent with the new model")
            self._note_harm(name, "it fell silent with the new model")
            return Step("pending", "it has fallen silent on trial", _ON_TRIAL, watch=True)
        self._harmed.discard(name)
        if attempt.sound >= needed:
            return Step("pending", "it has not answered the confirmation yet", _ON_TRIAL, Confirm())
        return Step("pending", "it runs the model on trial", _ON_TRIAL, watch=True)

    def _fail(self, subject: Subject, reason: str) -> Step:
        """A failed device is rolled back if it is on trial."""
        name = subject.device.name
        if (entry := self.entry(name)).state != "failed":
            if entry.canary:
                self.halt_reason = f"the canary {name!r} failed: {reason}"
            elif entry.done == _ON_TRIAL:
                self._note_harm(name, reason)
        return Step("failed", reason, command=Cancel() if subject.report.phase == Phase.TRIAL else None)

    def _note_harm(self, name: str, reason: str) -> None:
        if name not in self._harmed:
            self._harmed.add(name)
            if len(self._harmed) >= max(_MIN_HARMED, _HARMED_SHARE * self._switched):
                self.halt_reason = f"{len(self._harmed)} devices did badly on trial, such as {name!r}: {reason}"

    def _is_later(self, served: ServedModel) -> bool:
        """Whether a version has been stored since the order was given."""
        versions = [each.version for each in self.images.catalog.versions[served.name]]
        return not {self._wanted.version, self._wanted.previous} & set(versions[: versions.index(served.version) + 1])

    def _is_silent(self, subject: Subject) -> bool:
        return subject.silent_s > max(_SILENT_FRAMES * self._interval_s(subject), _MIN_SILENCE_S)

    def _interval_s(self, subject: Subject) -> float:
        """The longest time between its frames that is to be expected, with either model."""
        settings, measured_s = subject.report.settings, subject.device.interval_s
        assert self._target
        stated_s = settings.heartbeat_s or settings.period_ms / 1000 or self._target.hop_s * settings.per_frame
        return max(stated_s, measured_s or 0) or _DEFAULT_INTERVAL_S


def _other_names(names: Sequence[str], board: Description, running: Image | None) -> str | None:
    """An objection to a model's channels, unless they have no names, or the firmware's or the running model's."""
    known = [board.channels, *([running.served.model.encoder.signal.channels] if running else [])]
    ours, *theirs = (", ".join(each).casefold() for each in (names, *known))
    if len(names) != len(board.channels) or ours in theirs:
        return None
    advice = "if they are the same columns in the same order, give --renamed-channels"
    return f"its channels are {', '.join(board.channels):.200}, and the model's are {', '.join(names)}; {advice}"


def _has_switched(entry: DeviceProgress) -> bool:
    return entry.done == _ON_TRIAL and entry.downlinks > 0
