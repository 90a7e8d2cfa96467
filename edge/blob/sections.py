"""Conversion between a model and its sections. Reading checks every count and index, so that kernels need not."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from bitfleet._edge.arrays import Floats
from bitfleet._edge.blob import names
from bitfleet._edge.blob.code import read_code, read_excused, write_code
from bitfleet._edge.blob.codebook import read_codebook, write_codebook
from bitfleet._edge.blob.container import Section
from bitfleet._edge.blob.durations import read_durations, write_durations
from bitfleet._edge.blob.encoder import (
    read_front_end,
    read_signal,
    write_front_end,
    write_signal,
)
from bitfleet._edge.blob.exemplars import read_exemplars, write_exemplars
from bitfleet._edge.blob.landmarks import read_landmarks, write_landmarks
from bitfleet._edge.blob.nodes import read_tree, write_tree
from bitfleet._edge.blob.profile import read_profile, write_profile
from bitfleet._edge.errors import BlobError
from bitfleet._edge.fields import Reader, Writer
from bitfleet._edge.inference.encoder import Encoder
from bitfleet._edge.inference.model import Model

T = TypeVar("T")


def section_bytes(write: Callable[[Writer, T], None], value: T) -> bytes:
    """The bytes that `write` produces for a value."""
    writer = Writer()
    write(writer, value)
    return bytes(writer.data)


def _write_present(parts: Mapping[Section, tuple[Callable[[Writer, Any], None], Any]]) -> dict[Section, bytes]:
    return {section: section_bytes(write, value) for section, (write, value) in parts.items() if value is not None}


def encoder_sections(encoder: Encoder) -> dict[Section, bytes]:
    """The sections that determine what a code means."""
    return _write_present(
        {
            Section.SIGNAL: (write_signal, encoder.signal),
            Section.FRONT_END: (write_front_end, encoder.front_end),
            Section.LANDMARKS: (write_landmarks, encoder.landmarks),
            Section.HYPERPLANES: (write_code, None if encoder.hyperplanes is None else encoder),
        }
    )


def device_sections(model: Model) -> dict[Section, bytes]:
    return encoder_sections(model.encoder) | _write_present(
        {
            Section.CODEBOOK: (write_codebook, model.codebook),
            Section.CLASSES: (names.write_classes, model.classes),
            Section.CLASSIFIER: (write_tree, model.tree),
            Section.CHANNELS: (names.write_names, model.encoder.signal.channels or None),
            Section.EXCUSED_CAUSES: (Writer.array, model.excused),
        }
    )


def gateway_sections(model: Model) -> dict[Section, bytes]:
    return _write_present(
        {
            Section.AMPLITUDE_QUANTILES: (_write_quantiles, model.amplitude_quantiles),
            Section.EARLIER_CLASSES: (names.write_earlier_classes, model.earlier_classes or None),
            Section.EXEMPLARS: (write_exemplars, model.exemplars),
            Section.DURATIONS: (write_durations, model if model.durations else None),
            Section.PROFILE: (write_profile, model.profile),
        }
    )


def read_model(sections: Mapping[Section, memoryview]) -> Model:
    def required(section: Section, read: Callable[..., T], *context: object) -> T:
        if section not in sections:
            raise BlobError(f"it has no {section.title} section")
        reader = Reader(sections[section])
        value = read(reader, *context)
        reader.end(f"the {section.title} section")
        return value

    def optional(section: Section, read: Callable[..., T], *context: object) -> T | None:
        return required(section, read, *context) if section in sections else None

    signal = required(Section.SIGNAL, read_signal)
    signal = replace(signal, channels=optional(Section.CHANNELS, names.read_names, signal.n_channels) or ())
    front_end = required(Section.FRONT_END, read_front_end, signal)
    encoder = Encoder(signal, front_end, None, optional(Section.LANDMARKS, read_landmarks, len(front_end)))
    encoder = optional(Section.HYPERPLANES, read_code, encoder) or encoder
    if Section.CLASSIFIER not in sections:
        raise BlobError("it holds only an encoder, for a device; use the .bfm that it was exported from")
    classes = required(Section.CLASSES, names.read_classes)
    if len(classes) > encoder.max_classes:
        raise BlobError(f"with its sensor check it can have {encoder.max_classes} classes, not {len(classes)}")
    model = Model(
        encoder,
        classes,
        required(Section.CLASSIFIER, read_tree, encoder, len(classes)),
        optional(Section.CODEBOOK, read_codebook, encoder.bits),
        optional(Section.EXEMPLARS, read_exemplars, encoder, len(classes)),
        optional(Section.AMPLITUDE_QUANTILES, _read_quantiles, signal.n_channels),
        optional(Section.EARLIER_CLASSES, names.read_earlier_classes) or (),
        durations=optional(Section.DURATIONS, read_durations, classes) or {},
        profile=optional(Section.PROFILE, read_profile, signal),
        excused=optional(Section.EXCUSED_CAUSES, read_excused, encoder, len(classes)),
    )
    # A device computes frame ids from the stored bytes, and the gateway from the bytes that it would write for the same
    # model, so the two must be equal.
    hashed = encoder_sections(encoder) | _write_present(
        {Section.CODEBOOK: (write_codebook, model.codebook), Section.CLASSES: (names.write_classes, classes)}
    )
    for section, stored in sections.items():
        if section <= Section.CLASSES and hashed.get(section) != bytes(stored):
            raise BlobError(f"its {section.title} section is not in its shortest form")
    return model


def _write_quantiles(writer: Writer, amplitude_quantiles: Floats) -> None:
    writer.uint(len(amplitude_quantiles))
    writer.data += amplitude_quantiles.astype("<f4").tobytes()


def _read_quantiles(reader: Reader, n_channels: int) -> Floats:
    rows = reader.uint("the number of amplitude quantiles", 1, 64)
    data = bytes(reader.take("the amplitude quantiles", 4 * rows * n_channels))
    return np.frombuffer(data, "<f4").reshape(rows, n_channels)
