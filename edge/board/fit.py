"""Whether a board can run a model with given settings. A gateway asks before it sends, and a device before it runs."""

import struct
from collections.abc import Sequence

from bitfleet import __version__
from bitfleet._edge.blob.container import CRC_BYTES, VERSION
from bitfleet._edge.board.sensors import Sensor, scaling
from bitfleet._edge.cost.ram import ram_bytes
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.inference.model import Model
from bitfleet._edge.inference.signal import MAX_CHANNELS, Signal
from bitfleet._edge.link import frames, samples
from bitfleet._edge.link.description import ChannelCounts, Description, FirmwareLimits, Traits
from bitfleet._edge.link.downlinks import DeviceSettings
from bitfleet._edge.link.reports import Refusal
from bitfleet._edge.link.uploads import MAX_UPLOAD_BYTES

_RATE_TOLERANCE = 1 << 17  # in steps of a float32, which makes 0.8% to 1.6%
_HEARTBEAT_BYTES = 4  # the most that it adds to a frame's header
_RAW_HEADER_BYTES = 6
_QUEUE_ENTRY_BYTES = 8


class RefusedError(BitfleetError):
    """A device cannot do something. The message is a sentence about "it", the device."""

    def __init__(self, refusal: Refusal, message: str = "") -> None:
        super().__init__(message or refusal.text)
        self.refusal = refusal


def image_crc(image: bytes) -> int:
    """What reports name a device image by."""
    return int.from_bytes(image[-CRC_BYTES:], "little")


def describe(signal: Signal, image: bytes, sensors: Sequence[Sensor] | None = None) -> Description:
    """The description of a firmware that has this image linked in, with the default limits.

    With no `sensors` the device takes physical values, and with an empty list the model's own counts.
    """
    counts: tuple[ChannelCounts, ...] = ()
    if sensors is not None:
        own = zip(*(values.tolist() for values in scaling(signal, (), ())), strict=True)
        meanings = [(sensor.scale, sensor.offset) for sensor in sensors] or own
        steps = zip(signal.exponents.tolist(), signal.origins.tolist(), strict=True)
        sources = [sensor.source for sensor in sensors if sensor.source is not None] or range(signal.n_channels)
        counts = tuple(
            ChannelCounts._make((*meaning, *step, source))
            for meaning, step, source in zip(meanings, steps, sources, strict=True)
        )
    names = signal.channels if signal.n_channels <= MAX_CHANNELS else ()
    return Description(__version__, VERSION, image_crc(image), signal.rate_hz, signal.n_channels, names, counts)


def check_signal(signal: Signal, board: Description) -> None:
    if signal.n_channels != board.n_channels:
        raise RefusedError(Refusal.CHANNELS, f"it has {board.n_channels} channels, and the model {signal.n_channels}")
    ours, theirs = struct.unpack("<2i", struct.pack("<2f", signal.rate_hz, board.rate_hz))
    if ours > 0 and theirs > 0 and abs(ours - theirs) > _RATE_TOLERANCE:
        raise RefusedError(Refusal.RATE, f"it samples at {board.rate_hz:g} Hz, and the model at {signal.rate_hz:g} Hz")


def check_ram(model: Model, limits: FirmwareLimits, *, classifier: bool = True) -> None:
    if (needed := ram_bytes(model, classifier=classifier)) > limits.ram_bytes:
        raise RefusedError(Refusal.RAM, f"it has {limits.ram_bytes:,} bytes of RAM for a model that needs {needed:,}")


def check_frames(model: Model, settings: DeviceSettings, limits: FirmwareLimits, *, classifier: bool = True) -> None:
    """Refuse a model and settings with which a frame cannot be made, queued or sent."""
    signal = model.encoder.signal
    if not classifier and (settings.send == "label" or settings.heartbeat_s):
        raise RefusedError(Refusal.SETTINGS, "labels and a heartbeat need a classifier on the device")
    body_bytes = {
        "label": 1,
        "features": 2 * model.encoder.n_features,
        "raw": _RAW_HEADER_BYTES + 2 * signal.window * signal.n_channels,
    }.get(settings.send, model.code_bytes)
    if (size := frames.HEADER_BYTES + body_bytes + _HEARTBEAT_BYTES * bool(settings.heartbeat_s)) > limits.uplink_bytes:
        message = f"a {settings.send} frame would take {size:,} bytes, and its link carries {limits.uplink_bytes:,}"
        raise RefusedError(Refusal.SETTINGS, message)
    if (room := limits.queue_bytes // (_QUEUE_ENTRY_BYTES + (body_bytes + 3) // 4 * 4)) < settings.per_frame:
        message = f"its queue would hold {room} windows of {settings.send}, and a frame takes {settings.per_frame}"
        raise RefusedError(Refusal.SETTINGS, message)


def check_settings(model: Model, settings: DeviceSettings, limits: FirmwareLimits, *, classifier: bool = True) -> None:
    """Refuse new settings that a device with this model would refuse."""
    if message := limits.broken_bound(settings):
        raise RefusedError(Refusal.BOUNDS, message)
    if settings.send == "compact" and model.codebook is None:
        raise RefusedError(Refusal.SETTINGS, "its model has no codebook; train one with --compact")
    check_frames(model, settings, limits, classifier=classifier)


def can_run_tree(model: Model, limits: FirmwareLimits) -> bool:
    return model.tree.in_integers or Traits.HAS_FLOATS in limits.traits


def max_sampled_windows(signal: Signal, limits: FirmwareLimits) -> int:
    """How many windows a device can take for one request."""
    room = min(limits.sample_bytes, MAX_UPLOAD_BYTES) - samples.HEADER_BYTES
    return min(max(room, 0) // samples.window_bytes(signal.window, signal.n_channels), 255)
