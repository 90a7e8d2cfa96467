"""`bitfleet.inspect`: a model's input, classes and memory use."""

from dataclasses import dataclass
from pathlib import Path

from bitfleet._edge import blob
from bitfleet._edge.blob.sections import device_sections, gateway_sections
from bitfleet._edge.inference.model import Classes, Model
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._firmware_sim.export import STACK_BYTES, ram_bytes, window_bytes
from bitfleet.arguments import model_from
from bitfleet.options.keywords import takes_options


@dataclass(frozen=True)
class Inspection:
    """The result of `inspect`. Its fields are the keys of `bitfleet inspect --json`."""

    bytes: int
    """The size of the device image."""
    sections: dict[str, int]
    """The size of each section of the device image. They sum to `bytes`."""
    gateway_sections: dict[str, int]
    """The size of each section that only the gateway needs."""
    bits: int
    encoder_id: int
    classes: Classes
    window: int
    hop: int
    rate_hz: float
    channels: tuple[str, ...]
    ranges: list[tuple[float, float]]
    """Each channel's lowest and highest physical value. Beyond them a sample saturates."""
    features: int
    tree: list[str]
    lookups: float
    """The number of table rows and border points visited to classify a window, averaged over the classes."""
    ram_bytes: int
    window_bytes: int
    """The part of `ram_bytes` that holds the samples."""
    stack_bytes: int
    false_alarms: float | None
    """The share of familiar windows that the novelty threshold was set to flag as unfamiliar."""


@takes_options
def inspect(model: Model | str | Path) -> Inspection:
    """Describe a model's input, classes and memory use, as `bitfleet inspect` does."""
    model = model_from(model)
    signal, size = model.encoder.signal, len(blob.image(model))
    sections = {section.title: len(data) for section, data in sorted(device_sections(model).items())}
    low, high = (((limit + signal.offsets) * signal.scales).tolist() for limit in (-32768, 32767))
    return Inspection(
        bytes=size,
        sections=sections | {"directory and CRC": size - sum(sections.values())},
        gateway_sections={section.title: len(data) for section, data in gateway_sections(model).items()},
        bits=model.bits,
        encoder_id=PayloadCodec(model).encoder_id,
        classes=model.classes,
        window=signal.window,
        hop=signal.hop,
        rate_hz=signal.rate_hz,
        channels=signal.channels,
        ranges=list(zip(low, high, strict=True)),
        features=model.encoder.n_features,
        tree=model.tree.describe(model.classes),
        lookups=float(model.tree.lookups().mean()),
        ram_bytes=ram_bytes(model),
        window_bytes=window_bytes(model.encoder),
        stack_bytes=STACK_BYTES,
        false_alarms=None if model.exemplars is None else model.exemplars.false_alarms,
    )
