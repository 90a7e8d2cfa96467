"""The report, in which a device states its model, settings and battery, and answers downlinks. See docs/downlinks.md.

A report has three parts of eight bytes. Each frame holds as many as fit, and the generation that they belong to.
"""

import struct
from enum import IntEnum
from typing import NamedTuple

from bitfleet._edge.errors import FrameError
from bitfleet._edge.link.downlinks import UNIT_BYTES, DeviceSettings

PARTS, PART_BYTES, HEADER_BYTES = 3, 8, 3
WHOLE_BYTES = HEADER_BYTES + PARTS * PART_BYTES
NO_BATTERY = 255
REPORT_FRAMES = 32
"""A device reports after every so many frames of windows, so that a gateway that started late soon knows it."""

_FIRST_BYTE = 0b10_101_000  # a frame of version 1 and kind 5
_HEADER = struct.Struct("<BH")
_BODY = struct.Struct("<II8sBBHI")


class Phase(IntEnum):
    IDLE = 0
    RECEIVING = 1
    TRIAL = 2


class Sampling(IntEnum):
    NONE = 0
    MEASURING = 1
    SENDING = 2
    SENT = 3


class Refusal(IntEnum):
    """Why a device refused its latest downlink, or gave up a model since."""

    NONE = 0
    UNSUPPORTED = 1
    MALFORMED = 2
    OUT_OF_TURN = 3
    SLOT = 4
    FLASH = 5
    IMAGE = 6
    VERSION = 7
    CHANNELS = 8
    RATE = 9
    RAM = 10
    SETTINGS = 11
    SIGNATURE = 12
    BOUNDS = 13
    UNCONFIRMED = 14
    REBOOTS = 15

    @property
    def text(self) -> str:
        return _REFUSALS[self]


_REFUSALS = {
    Refusal.NONE: "",
    Refusal.UNSUPPORTED: "its firmware does not take this command",
    Refusal.MALFORMED: "the downlink was malformed",
    Refusal.OUT_OF_TURN: "the command does not apply to what it was doing",
    Refusal.SLOT: "the model does not fit its slot",
    Refusal.FLASH: "it could not write its flash",
    Refusal.IMAGE: "the model is damaged, or is one that it cannot run",
    Refusal.VERSION: "the model needs a later runtime",
    Refusal.CHANNELS: "the model has another number of channels",
    Refusal.RATE: "the model has another sample rate",
    Refusal.RAM: "it has too little RAM",
    Refusal.SETTINGS: "with this model and these settings, a frame cannot be made or does not fit",
    Refusal.SIGNATURE: "it did not accept the signature",
    Refusal.BOUNDS: "the settings are beyond its firmware's bounds",
    Refusal.UNCONFIRMED: "it rolled the model back, since no confirmation came in time",
    Refusal.REBOOTS: "it rolled the model back, since it kept rebooting",
}


class Report(NamedTuple):
    generation: int
    """What a downlink must quote. It changes whenever the device takes one, or changes its model by itself."""
    image_crc: int
    """The running model's."""
    description_crc: int
    settings: DeviceSettings
    phase: Phase = Phase.IDLE
    sampling: Sampling = Sampling.NONE
    refusal: Refusal = Refusal.NONE
    battery: int | None = None
    """In percent."""
    received: int = 0
    """While the device is receiving, how many bytes of the transfer it has."""
    spare_crc: int = 0
    """While it is receiving, a CRC of those bytes. Otherwise the CRC of the image that it can go back to, or 0."""


def is_report(frame: bytes) -> bool:
    return bool(frame) and frame[0] & ~7 == _FIRST_BYTE


def is_later(generation: int, other: int) -> bool:
    """Whether a generation follows another. They wrap at 16 bits."""
    return 0 < (generation - other) & 0xFFFF < 0x8000


def pack_report(report: Report, first: int = 0, parts: int = PARTS) -> bytes:
    """A frame that holds `parts` of the report's parts, from `first` on."""
    body = _BODY.pack(
        report.image_crc,
        report.description_crc,
        report.settings.pack(),
        report.phase | report.sampling << 2 | report.refusal << 4,
        NO_BATTERY if report.battery is None else report.battery,
        report.received // UNIT_BYTES,
        report.spare_crc,
    )
    return _HEADER.pack(_FIRST_BYTE | first, report.generation) + body[PART_BYTES * first :][: PART_BYTES * parts]


class ReportJoiner:
    """Joins the frames of one device's reports. A frame of WHOLE_BYTES needs nothing from an earlier one."""

    def __init__(self) -> None:
        self._parts: dict[int, tuple[int, bytes]] = {}

    def add(self, frame: bytes) -> Report | None:
        """Take a frame. If it holds the last part, and the others are known, return the report."""
        count, rest = divmod(len(frame) - HEADER_BYTES, PART_BYTES)
        if not is_report(frame) or rest or not 0 < count <= PARTS - (first := frame[0] & 7):
            raise FrameError(f"{len(frame)} bytes are not a report")
        generation = _HEADER.unpack_from(frame)[1]
        for index in range(count):
            self._parts[first + index] = generation, frame[HEADER_BYTES + PART_BYTES * index :][:PART_BYTES]
        if first + count < PARTS or len(self._parts) < PARTS:
            return None
        generations, parts = zip(*(self._parts[index] for index in range(PARTS)), strict=True)
        report = _parse(generation, b"".join(parts))
        # A fragment changes only the last part, so on a thin link that part alone answers it.
        return report if len(set(generations)) == 1 or report.phase == Phase.RECEIVING else None


def _parse(generation: int, body: bytes) -> Report:
    image_crc, description_crc, settings, state, battery, units, spare_crc = _BODY.unpack(body)
    if state & 3 >= len(Phase):
        raise FrameError("the report names a phase that this release does not know")
    return Report(
        generation,
        image_crc,
        description_crc,
        DeviceSettings.parse(settings),
        Phase(state & 3),
        Sampling(state >> 2 & 3),
        Refusal(state >> 4),
        battery if battery <= 100 else None,
        units * UNIT_BYTES,
        spare_crc,
    )
