"""A device's side of downlinks: bytes in, bytes out, and a flash. docs/downlinks.md gives the rules.

It has no socket and reads no clock; times are the device's own, in milliseconds. To reboot, make a new one on the same
flash. It mirrors bf_updater.c, and the two agree byte for byte in what they send and in what they write.
"""

import zlib
from dataclasses import replace
from functools import lru_cache
from itertools import count

from bitfleet._edge import blob
from bitfleet._edge.arrays import Samples
from bitfleet._edge.board import fit
from bitfleet._edge.board.fit import RefusedError
from bitfleet._edge.errors import BitfleetError, FrameError
from bitfleet._edge.inference.model import Model
from bitfleet._edge.link import downlinks, reports, uploads
from bitfleet._edge.link.description import MIN_PAYLOAD_BYTES, Description, FirmwareLimits, Traits
from bitfleet._edge.link.downlinks import (
    Cancel,
    Command,
    Confirm,
    Describe,
    DeviceSettings,
    Fragment,
    Resend,
    Revert,
    Sample,
    Set,
    Start,
)
from bitfleet._edge.link.reports import Phase, Refusal, Report, Sampling
from bitfleet._firmware_sim.flash import Flash, MemoryFlash
from bitfleet._firmware_sim.journal import Journal, Place, StoredState
from bitfleet._firmware_sim.sampler import Sampler
from bitfleet._firmware_sim.slots import Slots, Verifier

_FALLBACKS = 2  # the spare, and then the firmware's own model and settings


@lru_cache(maxsize=16)
def python_board(model: Model, limits: FirmwareLimits) -> Description:
    """The description of a device that starts with this model, and takes physical values."""
    return replace(fit.describe(model.encoder.signal, blob.image(model)), limits=limits)


class Updater:
    """Follows downlinks for a device whose program has `linked` and `settings` built in.

    Run `model` with `settings`. When `changed` is set, send the windows that are waiting, and then call `open`.
    """

    def __init__(
        self,
        name: str,
        linked: Model,
        board: Description,
        settings: DeviceSettings,
        flash: Flash | None = None,
        *,
        verify: Verifier | None = None,
        now_ms: int = 0,
    ) -> None:
        flash = flash or MemoryFlash()
        if board.limits.slot_bytes % flash.page_bytes:
            raise BitfleetError(f"a slot must be a whole number of pages of {flash.page_bytes} bytes")
        if verify and Traits.NEEDS_SIGNATURE not in board.limits.traits:
            board = replace(board, limits=replace(board.limits, traits=board.limits.traits | Traits.NEEDS_SIGNATURE))
        self.board, self.model = board, linked
        self.battery: int | None = None
        """In percent, for the next report."""
        self.changed = True
        """Whether the model or the settings are to change. Until `open`, nothing is taken or sent."""
        self._linked, self._defaults = linked, settings
        self._journal, self._sampler = Journal(flash), Sampler()
        self._slots = Slots(flash, self._journal, board, verify)
        self._described: int | None = 0  # the bytes of the description that have been sent, while it is being sent
        self._peeked, self._is_new_model = b"", True
        self._due_ms = self._trial_end_ms = now_ms
        self._part = 0  # the next of the report's parts to send
        self._wait_s = board.limits.retry_s  # before the report is repeated
        self._state = self._journal.read() or StoredState(0, 0, settings, generation=zlib.crc32(name.encode()) & 0xFFFF)
        self._recover()
        self._check_settings()
        self.open(now_ms)

    @property
    def settings(self) -> DeviceSettings:
        return self._state.settings

    @property
    def report(self) -> Report:
        state = self._state
        is_receiving = state.phase == Phase.RECEIVING
        progress = state.received, self._slots.received_crc(state) if is_receiving else state.spare_crc
        identity = state.generation, state.image_crc, state.description_crc, state.settings
        return Report(*identity, state.phase, self._sampler.status, state.refusal, self.battery, *progress)

    @property
    def wake_ms(self) -> int:
        """From when `peek` has something to do. It is in the past if that is so already."""
        if self._described is not None or self._part < reports.PARTS or self._sampler.status == Sampling.SENDING:
            return 0
        return min(self._due_ms, self._trial_end_ms) if self._state.phase == Phase.TRIAL else self._due_ms

    @property
    def wants_windows(self) -> bool:
        return self._sampler.status == Sampling.MEASURING

    def add_window(self, samples: Samples, saturated: bool, end_ms: int) -> None:
        """Offer a measured window in the model's counts. It is kept if `wants_windows`."""
        self._sampler.add(samples, saturated, end_ms)

    def windows_sent(self, seq: int) -> None:
        """Note that a frame of windows with this sequence number has gone."""
        if not (seq + 1) % reports.REPORT_FRAMES and self._part == reports.PARTS:
            self._part = 0

    def open(self, now_ms: int) -> None:
        """Check the model that is to run, and make it `model`. If it fails, go back to the one before."""
        state = self._state
        for failures in count():
            try:
                self.model, state.image_crc = self._load()
                break
            except RefusedError as error:
                if failures == _FALLBACKS:
                    raise
                state.refusal = state.refusal if failures else error.refusal
                self._roll_back()
        if failures:
            self._journal.save(state)
        if self._is_new_model:
            if self.wants_windows:
                self._sampler.status = Sampling.NONE
            self._trial_end_ms = now_ms + 1000 * self.board.limits.trial_s
        self.changed = self._is_new_model = False

    def receive(self, downlink: bytes) -> None:
        """Take a downlink. Bytes that are none, such as another device's frame, are ignored."""
        if self.changed or not downlinks.is_downlink(downlink):
            return
        state, self._peeked, self._part = self._state, b"", 0
        if downlinks.quoted_generation(downlink) != state.generation:
            return
        self._report_soon()
        state.refusal = Refusal.NONE
        try:
            self._obey(self._parse(downlink))
        except RefusedError as error:
            state.refusal = error.refusal
        self._journal.save(state)

    def peek(self, limit: int, now_ms: int) -> bytes | None:
        """The next frame of the description, a report or samples, if one is due. Call `sent` once it has gone."""
        self._peeked = b""
        if not self.changed and self._state.phase == Phase.TRIAL and now_ms >= self._trial_end_ms:
            self._give_up_trial(Refusal.UNCONFIRMED)
        if self.changed or limit < MIN_PAYLOAD_BYTES:
            return None
        if self._part == reports.PARTS and now_ms >= self._due_ms:
            self._part = 0
        if self._described is not None:
            content, tag = self.board.pack(), self.board.crc & 0xFFFF
            self._peeked = uploads.cut_fragment(
                content, self._described, len(content), limit, of_samples=False, tag=tag
            )
        elif self._part < reports.PARTS:
            self._part, parts = (0, reports.PARTS) if limit >= reports.WHOLE_BYTES else (self._part, 1)
            self._peeked = reports.pack_report(self.report, self._part, parts)
        else:
            self._peeked = self._sampler.peek(limit, now_ms) or b""
        return self._peeked or None

    def sent(self, now_ms: int) -> None:
        """Note that the link has accepted the frame that `peek` last returned."""
        frame, self._peeked = self._peeked, b""
        if reports.is_report(frame):
            self._part += (len(frame) - reports.HEADER_BYTES) // reports.PART_BYTES
            if self._part == reports.PARTS:
                self._due_ms = now_ms + 1000 * self._wait_s
                is_busy = self._state.phase != Phase.IDLE or self._sampler.status != Sampling.NONE
                self._wait_s = min(self._wait_s * (2 if is_busy else 4), self.board.limits.report_s)
        elif frame:
            fragment = uploads.parse_upload(frame)
            if not fragment.of_samples:
                self._described = None if fragment.is_last else fragment.offset + len(fragment.data)
                return
            self._sampler.sent(len(fragment.data))
            if self._sampler.status == Sampling.SENT:
                self._report_soon()

    def _recover(self) -> None:
        """Count a boot on trial, or start afresh if the program has another model or has moved the slots."""
        state, slots_id = self._state, (self.board.linked_id + self.board.limits.slot_bytes) & 0xFFFFFFFF
        state.description_crc = self.board.crc
        if state.slots_id != slots_id:
            state.slots_id, state.spare_crc, state.refusal = slots_id, 0, Refusal.NONE
            self._roll_back()
        elif state.phase == Phase.TRIAL:
            state.boots += 1
            if state.boots > self.board.limits.trial_boots:
                self._give_up_trial(Refusal.REBOOTS)
            else:
                self._journal.save(state)

    def _check_settings(self) -> None:
        """Go back to the program's own settings if those have changed, or if its bounds rule out the stored ones."""
        state, defaults_id = self._state, zlib.crc32(self._defaults.pack())
        if state.defaults_id != defaults_id or self.board.limits.broken_bound(state.settings):
            state.settings = self._defaults
        state.defaults_id = defaults_id

    def _load(self) -> tuple[Model, int]:
        state, limits = self._state, self.board.limits
        model, crc = (self._linked, self.board.linked_crc) if state.current == Place.LINKED else self._slots.load(state)
        fit.check_frames(model, state.settings, limits)
        fit.check_ram(model, limits)
        return model, crc

    def _parse(self, downlink: bytes) -> Command:
        kind, limits = downlinks.command_type(downlink), self.board.limits
        needs = {Describe: 1, Set: limits.sends, Sample: limits.sample_bytes, Resend: limits.sample_bytes}
        if kind is None or not needs.get(kind, limits.slot_bytes):
            raise RefusedError(Refusal.UNSUPPORTED)
        try:
            return downlinks.parse_downlink(downlink)[1]
        except FrameError:
            raise RefusedError(Refusal.MALFORMED) from None

    def _obey(self, command: Command) -> None:
        state, limits = self._state, self.board.limits
        match command:
            case Describe():
                self._described = 0
            case Start() | Fragment():
                self._slots.write(state, command)
                if state.received < state.length:
                    self._part = reports.PARTS - 1
                else:
                    self._swap(Phase.TRIAL)
            case Confirm() if state.phase == Phase.TRIAL:
                state.phase = Phase.IDLE
            case Cancel() if state.phase == Phase.TRIAL:
                self._roll_back()
            case Cancel():
                state.phase = Phase.IDLE
            case Revert() if state.phase == Phase.IDLE and state.spare_crc:
                self._swap(Phase.IDLE)
            case Set(settings):
                fit.check_settings(self.model, settings, limits)
                state.settings, self.changed = settings, True
            case Sample(windows):
                self._sampler.start(self.model, limits, windows, state.generation)
            case Resend():
                self._sampler.resend(command)
            case _:
                raise RefusedError(Refusal.OUT_OF_TURN)

    def _swap(self, phase: Phase) -> None:
        state = self._state
        state.current, state.spare, state.spare_crc, state.phase = state.spare, state.current, state.image_crc, phase
        self.changed = self._is_new_model = True

    def _roll_back(self) -> None:
        """Give up the current model for the spare. With no spare, start afresh from the firmware's own."""
        state = self._state
        if not state.spare_crc:
            state.spare, state.settings = Place.LINKED, self._defaults
        self._swap(Phase.IDLE)
        state.spare_crc = 0

    def _give_up_trial(self, refusal: Refusal) -> None:
        self._roll_back()
        self._state.refusal = refusal
        self._journal.save(self._state)
        self._report_soon()

    def _report_soon(self) -> None:
        self._part, self._wait_s = 0, self.board.limits.retry_s
