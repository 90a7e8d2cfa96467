"""`bitfleet.inspect`: a model's input, classes and cost on a device."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bitfleet._edge import blob
from bitfleet._edge.blob.sections import device_sections, gateway_sections
from bitfleet._edge.cost import instructions
from bitfleet._edge.inference.blocks import Bands, Block, Envelopes, Filters, Octaves, Pairs, Segments, Statistics
from bitfleet._edge.inference.encoder import Encoder
from bitfleet._edge.inference.model import Classes, Model
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._firmware_sim.export import STACK_BYTES, ram_bytes, window_bytes
from bitfleet.arguments import model_from
from bitfleet.options.keywords import takes_options
from bitfleet.text.phrases import counted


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
    code: dict[str, int]
    """The bits of each part of a code. They sum to `bits`."""
    encoder_id: int
    classes: Classes
    window: int
    hop: int
    rate_hz: float
    channels: tuple[str, ...]
    ranges: list[tuple[float, float]]
    """Each channel's lowest and highest physical value. Beyond them a sample saturates."""
    features: int
    front_end: dict[str, int]
    """What the front end measures, in words, and how many measurements of each kind it keeps."""
    unread_channels: list[str]
    """The channels on which no feature depends: their names, or their numbers from 0 if they have none."""
    tree: list[str]
    lookups: float
    """The number of table rows and border points visited to classify a window, averaged over the classes."""
    instructions: int
    """An estimate for one window on a Cortex-M0+, from a sensor's counts to a label and a frame."""
    stages: dict[str, int]
    """The instructions of each stage. They sum to `instructions`."""
    ram_bytes: int
    """All that the runtime needs, apart from the stack."""
    window_bytes: int
    """The part of `ram_bytes` that holds the samples."""
    stack_bytes: int
    false_alarms: float | None
    """The share of familiar windows that the novelty threshold was set to flag as unfamiliar."""
    blind_spots: list[str]
    """Sentences that say what the model cannot notice."""


@takes_options
def inspect(model: Model | str | Path) -> Inspection:
    """Describe a model's input, classes and cost on a device, as `bitfleet inspect` does."""
    model = model_from(model)
    signal, size = model.encoder.signal, len(blob.image(model))
    sections = {section.title: len(data) for section, data in sorted(device_sections(model).items())}
    low, high = (((limit + signal.offsets) * signal.scales).tolist() for limit in (-32768, 32767))
    stages = {stage: round(count) for stage, count in instructions.stages(model).items()}
    unread = np.flatnonzero(~model.encoder.channels_read).tolist()
    return Inspection(
        bytes=size,
        sections=sections | {"directory and CRC": size - sum(sections.values())},
        gateway_sections={section.title: len(data) for section, data in gateway_sections(model).items()},
        bits=model.bits,
        code=_code_parts(model.encoder),
        encoder_id=PayloadCodec(model).encoder_id,
        classes=model.classes,
        window=signal.window,
        hop=signal.hop,
        rate_hz=signal.rate_hz,
        channels=signal.channels,
        ranges=list(zip(low, high, strict=True)),
        features=model.encoder.n_features,
        front_end=_kept_measurements(model.encoder),
        unread_channels=[signal.channel_name(channel) for channel in unread],
        tree=model.tree.describe(model.classes),
        lookups=float(model.tree.lookups().mean()),
        instructions=sum(stages.values()),
        stages=stages,
        ram_bytes=ram_bytes(model),
        window_bytes=window_bytes(model.encoder),
        stack_bytes=STACK_BYTES,
        false_alarms=None if model.exemplars is None else model.exemplars.false_alarms,
        blind_spots=model.blind_spots(),
    )


def _code_parts(encoder: Encoder) -> dict[str, int]:
    parts = {"features": encoder.bits} if encoder.hyperplanes is None else {"signs": encoder.sign_bits}
    others = {"quantised projections": encoder.projections, "sensor check": encoder.sensor_check}
    return parts | {name: part.bits for name, part in others.items() if part is not None}


def _kept_measurements(encoder: Encoder) -> dict[str, int]:
    """A filter bank is always listed, since the other blocks measure what it leaves."""
    front_end, signal = encoder.front_end, encoder.signal
    counts = {block: int(front_end.kept[each].sum()) for block, each in front_end.config.indices(signal.n_channels)}
    return {_in_words(block, signal.window): n for block, n in counts.items() if n or isinstance(block, Octaves)}


def _in_words(block: Block, window: int) -> str:
    words = "the columns' values" if window == 1 else "the channels' means"
    match block:
        case Octaves(levels, _, stride):
            taken = "the samples" if stride == 1 else f"one sample in {stride}"
            left = counted(block.remaining(window), "value")
            words = f"a filter bank of {counted(levels, 'octave')} on {taken}, which leaves {left} of each channel"
        case Statistics(orders) if orders:
            words = "statistics of the channels" + " and of their differences" * (orders > 1)
        case Segments(segments):
            words = f"the means of {counted(segments, 'segment')}"
        case Envelopes(segments):
            words = f"the amplitudes of {counted(segments, 'segment')}"
        case Bands(_, size, transforms, slices):
            spectra = f"{counted(transforms * slices, 'transform')} of {size} points"
            words = f"{counted(block.bands, 'frequency band')}, from {spectra}"
        case Pairs():
            words = "correlations between channels, and which leads"
        case Filters(filters):
            words = f"amplitudes, peaks and sign counts of {counted(len(filters), 'small filter')}"
    return words
