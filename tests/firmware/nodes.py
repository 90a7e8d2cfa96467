"""A C node in node_driver.c, the same device in Python, and as much of a gateway as it takes to talk to them."""

import struct
from dataclasses import replace
from functools import cache

import numpy as np
from models import random_model, random_samples
from version_2 import version_2_model

from bitfleet._edge.blob import image
from bitfleet._edge.board.fit import describe
from bitfleet._edge.board.sensors import sensors_for
from bitfleet._edge.board.transfer import build_transfer
from bitfleet._edge.inference.blocks import FeatureConfig, Octaves, Statistics
from bitfleet._edge.link.description import FirmwareLimits, Traits
from bitfleet._edge.link.downlinks import DeviceSettings, pack_downlink
from bitfleet._edge.link.reports import Phase, ReportJoiner, is_report
from bitfleet._firmware_sim.updater import Updater

NAME, PAGE_BYTES = "cow-7", 128
UNTOUCHED, HALF_DONE, DONE, RETURNS_AN_ERROR = 0, 1, 2, 4
LIMITS = FirmwareLimits(
    ram_bytes=5000,
    slot_bytes=12 * PAGE_BYTES,
    queue_bytes=256,
    sample_bytes=700,
    max_period_ms=600_000,
    trial_s=1000,
    report_s=500,
    max_heartbeat_s=900,
    uplink_bytes=51,
    max_per_frame=20,
    sends=15,
    traits=Traits.NEEDS_CLASSIFIER,
    firmware="1.2.3",
)
FLASH_BYTES = 2 * (PAGE_BYTES + LIMITS.slot_bytes)
SETTINGS = DeviceSettings()


@cache
def small_model(seed, *, window=32, levels=0, **options):
    """Each seed has other steps for its channels, as a retrained model may."""
    config = FeatureConfig.of(Octaves(levels, (True,) * 3) if levels else Octaves(), Statistics(1))
    return random_model(seed, bits=16, window=window, config=config, classes=("a", "b"), **options)


@cache
def varied_model(seed):
    """One of those with filters, a filter bank or a sensor check that has three channels."""
    models = (version_2_model(each, windows=[16], max_filters=2) for each in range(seed, 1000, 8))
    return next(model for model in models if model.encoder.signal.n_channels == 3)


class Firmware:
    def __init__(self, index, name, model, scales, axes):
        self.index, self.name, self.model, self.scales, self.axes = index, name, model, scales, axes

    def board(self, limits):
        signal = self.model.encoder.signal
        sensors = sensors_for(signal, self.scales, (), self.axes)
        return replace(describe(signal, image(self.model), sensors), limits=limits)

    def quantise(self, model, counts):
        """What Python makes of the board's counts, for this model."""
        physical = (counts * np.array(self.scales))[..., np.abs(self.axes) - 1] * np.sign(self.axes)
        return model.encoder.quantise(physical.reshape(-1, model.encoder.signal.window, 3))

    def codes(self, model, counts):
        return model.encoder.codes(model.encoder.features(self.quantise(model, counts)[0]))


@cache
def firmware(name):
    """`banked` has a filter bank, and axes that are swapped and inverted."""
    if name == "plain":
        return Firmware(0, name, small_model(0), (2**-10, 2**-10, 0.00053263), (1, 2, 3))
    return Firmware(1, name, small_model(1, levels=2), (2**-10, 0.00122, 0.00053263), (2, -3, 1))


class PowerCutError(Exception):
    pass


class CNode:
    def __init__(self, process):
        self._process = process

    def __call__(self, letter, first=0, second=0, data=b""):
        self._process.stdin.write(struct.pack("<4I", ord(letter), first % 2**32, second % 2**32, len(data)) + data)
        self._process.stdin.flush()
        header = self._process.stdout.read(8)
        assert header, self._process.stderr.read().decode(errors="replace")[-3000:]
        was_cut, length = struct.unpack("<2I", header)
        if was_cut:
            raise PowerCutError
        return self._process.stdout.read(length)

    def number(self, *arguments, **options):
        return int.from_bytes(self(*arguments, **options), "little")


class StrictFlash:
    """The model of flash in node_driver.c. A cell that was not wholly erased since its last write cannot be written."""

    page_bytes = PAGE_BYTES

    def __init__(self, cells, erased):
        self.cells, self.erased, self.writable = bytearray(cells), erased, set()
        self.operations = self.failing = self.failure = 0

    def read(self, offset, count):
        return bytes(self.cells[offset : offset + count])

    def erase(self, offset):
        units = set(range(offset, offset + PAGE_BYTES, 8))
        self.writable -= units
        self._operate(offset, bytes([self.erased]) * PAGE_BYTES)
        self.writable |= units

    def write(self, offset, data):
        for at in range(0, len(data), 8):
            self.writable.remove(offset + at)
            self._operate(offset + at, data[at : at + 8])

    def _operate(self, offset, data):
        assert offset % len(data) == 0
        assert offset + len(data) <= len(self.cells)
        self.operations += 1
        fails = self.operations == self.failing
        count = len(data) * (self.failure % RETURNS_AN_ERROR) // DONE if fails else len(data)
        self.cells[offset : offset + count] = data[:count]
        if fails:
            raise PowerCutError if self.failure < RETURNS_AN_ERROR else OSError


class Twins:
    """The C updater and Python's in step. Every call checks that they answer alike, and leave the same flash."""

    def __init__(self, c, name="plain", limits=LIMITS, cells=None, erased=255, now_ms=0, settings=SETTINGS):
        self.c, self.firmware, self.now_ms, self.settings = c, firmware(name), now_ms, settings
        self.board = self.firmware.board(limits)
        self.flash = StrictFlash(cells or np.random.default_rng(0).bytes(FLASH_BYTES), erased)
        self.joiner, self.report, self.uploads = ReportJoiner(), None, []
        c("F", PAGE_BYTES, erased, bytes(self.flash.cells))
        self.boot()

    def both(self, in_python, *call, **options):
        """Returns C's answer, and Python's."""
        answers = []
        for function in (lambda: self.c(*call, **options)), in_python:
            try:
                answers.append(function())
            except PowerCutError:
                answers.append(PowerCutError)
        assert self.c("D") == self.flash.cells
        if PowerCutError in answers:
            assert answers[0] == answers[1]
            raise PowerCutError
        return answers

    def fail(self, after, failure):
        """Make the flash operation fail that is this many from now. With 0, none does."""
        self.flash.failing, self.flash.failure = after and self.flash.operations + after, failure
        self.c("X", after, failure)

    def boot(self):
        board, linked = self.board, self.firmware.model
        verify = (lambda image, mark: mark == image[:-5:-1]) if Traits.NEEDS_SIGNATURE in board.limits.traits else None
        status, self.python = self.both(
            lambda: Updater(NAME, linked, board, self.settings, self.flash, verify=verify, now_ms=self.now_ms),
            *("B", self.firmware.index, self.now_ms, board.limits.pack() + self.settings.pack()),
        )
        assert status == bytes(4)

    def receive(self, downlink):
        changed = self.both(lambda: self.python.receive(downlink), "r", data=downlink)[0]
        assert changed[0] == self.python.changed

    def open(self):
        if self.python.changed:
            assert self.both(lambda: self.python.open(self.now_ms), "o", self.now_ms)[0] == bytes(4)

    def peek(self, limit):
        frame, expected = self.both(lambda: self.python.peek(limit, self.now_ms), "k", limit, self.now_ms)
        assert frame == (expected or b"")
        return frame

    def sent(self):
        self.c("s", self.now_ms)
        self.python.sent(self.now_ms)

    def measure(self, seed=0):
        """Check that C encodes a window of the board's counts as Python's running model does. Returns the window."""
        model = self.python.model
        counts = random_samples(model.encoder.signal, 1, seed).astype("<i4") * (1 + 20 * (seed % 3 == 2))
        samples, saturated = self.firmware.quantise(model, counts)
        assert self.c("w", self.now_ms, data=counts.tobytes()) == self.firmware.codes(model, counts).tobytes()
        self.python.add_window(samples[0], bool(saturated[0]), self.now_ms)
        return samples[0], saturated[0]

    def listen(self, limit=242):
        """Take every frame that is due, and return the latest report."""
        self.open()
        while (frame := self.peek(limit)) or self.python.changed:
            self.open()
            self.sent()
            if is_report(frame):
                self.report = self.joiner.add(frame) or self.report
            elif frame:
                self.uploads.append(frame)
        return self.report

    def command(self, command, limit=242):
        self.receive(pack_downlink(self.listen(limit).generation, command))
        return self.listen(limit)

    def transfer(self, model, signature=b""):
        return build_transfer(model, self.board, self.listen().settings, signature)

    def send(self, transfer, limit=242):
        """Send until the device has it all, or refuses. Returns its report."""
        report = self.listen(limit)
        while True:
            report = self.command(transfer.next_command(report, limit), limit)
            if report.phase != Phase.RECEIVING or report.refusal:
                return report
