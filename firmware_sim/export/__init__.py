"""Exporting a model for a microcontroller, as C sources, a library, a sketch or a flash image. See docs/firmware.md."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bitfleet._edge.blob import image
from bitfleet._edge.board.sensors import Sensor, scale_without_ties, sensors_for
from bitfleet._edge.board.tables import sensor_table
from bitfleet._edge.cost.ram import STACK_BYTES, ram_bytes, window_bytes
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.files import write_atomically
from bitfleet._edge.inference.model import Model
from bitfleet._edge.inference.signal import Signal
from bitfleet._firmware_sim.export.folders import write_folder
from bitfleet._firmware_sim.export.intel_hex import intel_hex
from bitfleet._firmware_sim.export.sources import Sources, identifier
from bitfleet._firmware_sim.export.units import takes_whole_units

__all__ = [
    "FOLDER_FORMATS",
    "FORMATS",
    "STACK_BYTES",
    "Exported",
    "appended_bytes",
    "export",
    "ram_bytes",
    "window_bytes",
]

FOLDER_FORMATS = ("c", "library", "arduino")
FORMATS = (*FOLDER_FORMATS, "hex")
MAX_IMAGE_BYTES = 1 << 21
SLOW_COUNT_INSTRUCTIONS = 55


@dataclass(frozen=True)
class Exported:
    image_bytes: int
    ram_bytes: int
    files: tuple[Path, ...]
    """The files that were written."""
    notes: tuple[str, ...]
    """Messages for the user."""


def export(
    model: Model,
    path: str | Path,
    form: str = "c",
    *,
    name: str = "model",
    sensor_scale: Sequence[float] = (),
    sensor_offset: Sequence[float] = (),
    axes: Sequence[int] = (),
    classifier: bool = True,
    address: int = 0,
) -> Exported:
    """Write a folder of sources, or for `hex` one file that puts the device image at `address`.

    `name` prefixes the model's files and symbols. A sensor's physical value, in the units of the training data, is
    count * sensor_scale + sensor_offset; each holds one value, or one for each channel. `axes` then maps the board's
    channels to the model's. In a folder, only files that an earlier export wrote are replaced, and an example never
    is.
    """
    if form not in FORMATS:
        raise BitfleetError(f"firmware is exported as one of {', '.join(FORMATS)}, not {form!r}")
    blob, target, signal, notes = _device_image(model, classifier), Path(path), model.encoder.signal, []
    if form != "hex" and not len(sensor_scale) and not len(sensor_offset) and takes_whole_units(model):
        sensor_scale = [1]
        notes.append("with no --sensor-scale, bf_push takes whole numbers in the units of the training data")
    sensors = sensors_for(signal, sensor_scale, sensor_offset, axes)
    notes += _slow_sensor_note(signal, sensors)
    if form == "hex":
        blob += sensor_table(blob, sensors)
        write_atomically(target, intel_hex(blob, address))
        if not len(sensor_scale):
            notes.append("with no --sensor-scale, bf_push takes the model's own counts, which retraining can change")
        return Exported(len(blob), ram_bytes(model, classifier=classifier), (target,), tuple(notes))
    if address:
        raise BitfleetError("--address goes with --format hex")

    sources = Sources(model, identifier(name), blob, sensors, classifier, tuple(axes), bool(len(sensor_scale)))
    written, left = write_folder(target, form, sources)
    notes += [f"{path} is yours to edit, so it was left as it is" for path in left]
    if not len(sensor_scale):
        notes.append(
            f"with no --sensor-scale, bf_push takes the model's own counts, which {sources.name}_model.h defines; "
            "to push a sensor's counts, give its units per count"
        )
    return Exported(len(blob), ram_bytes(model, classifier=classifier), tuple(written), tuple(notes))


def appended_bytes(
    model: Model, form: str, sensor_scale: Sequence[float], sensor_offset: Sequence[float], axes: Sequence[int] = ()
) -> int:
    """The bytes that this export adds after the device image. A flash budget must allow for them."""
    sensors = sensors_for(model.encoder.signal, sensor_scale, sensor_offset, axes) if form == "hex" else ()
    return len(sensor_table(b"", sensors))


def _slow_sensor_note(signal: Signal, sensors: Sequence[Sensor]) -> list[str]:
    """A warning about the first channel whose counts may cost more than the estimate of instructions allows for."""
    for channel, sensor in enumerate(sensors):
        if not sensor.is_usually_quick:
            scale = scale_without_ties(signal, channel, sensor)
            advice = "push coarser counts" if scale is None else f"give that channel's scale as {scale}"
            first, last = sensor.quick.first, sensor.quick.first + sensor.quick.length - 1
            name = signal.channel_name(channel)
            note = (
                f"at this --sensor-scale, counts of channel {name} outside {first} to {last} need 64-bit arithmetic, "
                f"which takes about {SLOW_COUNT_INSTRUCTIONS} instructions each more than `bitfleet inspect` allows "
                f"for; to avoid that, {advice}"
            )
            return [note]
    return []


def _device_image(model: Model, classifier: bool) -> bytes:
    if classifier and not model.tree.in_integers:
        raise BitfleetError(
            "this model solves a node's partitions in floating point, which a device cannot do; train it with --plan "
            "auto, balanced or one-vs-rest, or a plan of two-branch, T and one-against-the-rest nodes, or export it "
            "with --encoder-only and classify at the gateway"
        )
    blob = image(model, classifier=classifier)
    if len(blob) > MAX_IMAGE_BYTES:
        raise BitfleetError(
            f"the C runtime reads at most {MAX_IMAGE_BYTES:,} bytes, and this model takes {len(blob):,}; "
            "shrink it with --flash, or export it with --encoder-only"
        )
    return blob
