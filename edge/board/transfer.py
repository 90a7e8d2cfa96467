"""What a gateway sends a board for a model, and the downlinks that carry it. docs/downlinks.md specifies it."""

import zlib
from dataclasses import dataclass

from bitfleet._edge import blob
from bitfleet._edge.blob.container import MAGIC
from bitfleet._edge.board import fit
from bitfleet._edge.board.fit import RefusedError
from bitfleet._edge.board.sensors import Sensor, channel_sensor
from bitfleet._edge.board.tables import short_table
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.inference.model import Model
from bitfleet._edge.inference.signal import Signal
from bitfleet._edge.link.description import Description, Traits
from bitfleet._edge.link.downlinks import (
    START_HEADER_BYTES,
    UNIT_BYTES,
    DeviceSettings,
    Fragment,
    Start,
    fragment_bytes,
)
from bitfleet._edge.link.reports import Phase, Refusal, Report


@dataclass(frozen=True)
class Transfer:
    data: bytes
    """The device image, the board's sensor table and the signature."""
    image_crc: int
    """What the device reports once it runs the model."""

    def received(self, report: Report) -> int | None:
        """How many of these bytes a device has, or None if it is not receiving them."""
        if report.phase != Phase.RECEIVING:
            return None
        return report.received if zlib.crc32(self.data[: report.received], len(self.data)) == report.spare_crc else None

    def next_command(self, report: Report, max_bytes: int) -> Start | Fragment:
        """What to send in answer to a report, in a downlink of at most `max_bytes`, which is 11 or more."""
        if (at := self.received(report)) is None:
            return Start(len(self.data), self._units(0, fragment_bytes(max_bytes, START_HEADER_BYTES)))
        return Fragment(self._units(at, fragment_bytes(max_bytes)))

    def _units(self, at: int, room: int) -> bytes:
        data = self.data[at : at + room]
        return data + bytes(-len(data) % UNIT_BYTES)


def image_crcs(model: Model) -> dict[int, bool]:
    """The CRCs by which a device may report this model, and for each whether the device has the classifier."""
    return {fit.image_crc(blob.image(model, classifier=classifier)): classifier for classifier in (False, True)}


def build_transfer(
    model: Model, board: Description, settings: DeviceSettings, signature: bytes = b"", *, classifier: bool = True
) -> Transfer:
    """What to send to a board that has these settings. `RefusedError` says why the board cannot take the model.

    If the board needs no classifier, the encoder goes alone when the classifier is the obstacle or is not wanted. A
    signature is of the whole image, so it rules that out.
    """
    signal, traits = model.encoder.signal, board.limits.traits
    if not board.limits.slot_bytes:
        raise RefusedError(Refusal.UNSUPPORTED, "its firmware takes no models")
    if Traits.NEEDS_SIGNATURE in traits and not signature:
        raise RefusedError(Refusal.SIGNATURE, "its firmware takes only signed models; give --signature")
    fit.check_signal(signal, board)
    ours, theirs = ([name.casefold() for name in names] for names in (signal.channels, board.channels))
    if moved := [name for name, other in zip(ours, theirs, strict=False) if name != other and name in theirs]:
        raise RefusedError(Refusal.CHANNELS, f"the model has its channel {moved[0]} in another place")
    sensors = _changed_sensors(signal, board)
    is_needed = signature or Traits.NEEDS_CLASSIFIER in traits or settings.send == "label" or settings.heartbeat_s
    try:
        if classifier or is_needed:
            return _transfer(model, board, settings, sensors, signature, classifier=True)
    except RefusedError:
        if is_needed:
            raise
    return _transfer(model, board, settings, sensors, signature, classifier=False)


def _changed_sensors(signal: Signal, board: Description) -> list[Sensor | None]:
    """Each channel's conversion, or None where it is the linked model's."""
    try:
        return [
            None
            if (counts.exponent, counts.origin) == (signal.exponents[channel], signal.origins[channel])
            else channel_sensor(signal, channel, counts.scale, counts.offset)
            for channel, counts in enumerate(board.counts)
        ]
    except (BitfleetError, OverflowError):
        message = "no count of its sensor lies in the model's range; was the model trained in other units?"
        raise RefusedError(Refusal.CHANNELS, message) from None


def _transfer(
    model: Model,
    board: Description,
    settings: DeviceSettings,
    sensors: list[Sensor | None],
    signature: bytes,
    *,
    classifier: bool,
) -> Transfer:
    image, limits = blob.image(model, classifier=classifier), board.limits
    if image[len(MAGIC)] > board.blob_version:
        raise RefusedError(Refusal.VERSION, f"the model needs a later runtime than its firmware's, {board.runtime}")
    if classifier and not fit.can_run_tree(model, limits):
        raise RefusedError(Refusal.IMAGE, "it needs the classifier, which uses floating point; train with --plan auto")
    data = image + short_table(image, sensors) + signature
    if len(data) > limits.slot_bytes:
        message = f"its slot holds {limits.slot_bytes:,} bytes, and the model takes {len(data):,}; use pack --flash"
        raise RefusedError(Refusal.SLOT, message)
    fit.check_frames(model, settings, limits, classifier=classifier)
    fit.check_ram(model, limits, classifier=classifier)
    return Transfer(data, fit.image_crc(image))
