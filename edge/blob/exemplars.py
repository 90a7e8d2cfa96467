"""The exemplars section. docs/blob.md specifies it."""

import numpy as np

from bitfleet._edge.arrays import Codes
from bitfleet._edge.fields import Reader, Writer
from bitfleet._edge.inference.encoder import Encoder
from bitfleet._edge.inference.features import FEATURE_LIMIT
from bitfleet._edge.inference.novelty import MAX_CODES, MAX_PROFILES, Exemplars, SwappedCodes
from bitfleet._edge.inference.tables import MAX_CLASSES


def write_exemplars(writer: Writer, exemplars: Exemplars) -> None:
    writer.uint(len(exemplars.codes))
    writer.uint(exemplars.class_bits)
    writer.f32(exemplars.threshold)
    writer.f32(exemplars.false_alarms)
    writer.array(exemplars.labels)
    writer.array(exemplars.profiles // MAX_CLASSES)
    writer.array(exemplars.codes.view("<i2") if exemplars.of_features else exemplars.codes)
    if exemplars.swapped is not None:
        writer.uint(len(exemplars.swapped.codes))
        writer.f32(exemplars.swapped.ratio)
        writer.array(exemplars.swapped.clusters)
        writer.array(exemplars.swapped.codes)


def read_exemplars(reader: Reader, encoder: Encoder, n_classes: int) -> Exemplars:
    count = reader.uint("the number of exemplars", 1, MAX_CODES)
    limits = (0, encoder.bits) if encoder.projections is None else (encoder.sign_bits, encoder.sign_bits)
    class_bits = reader.uint("the number of class bits", *limits)
    threshold = reader.f32("the novelty threshold", 1e-6, 1e9)
    false_alarms = reader.f32("the share of false alarms", 0, 1)
    labels = reader.array("an exemplar's label", count, 0, n_classes - 1)
    rounds = reader.array("an exemplar's teaching round", count, 0, MAX_PROFILES // n_classes - 1)
    codes, swapped = _read_codes(reader, "an exemplar's code", count, encoder), None
    if encoder.projections is not None and not reader.is_at_end:
        count = reader.uint("the number of swapped codes", 1, MAX_CODES)
        ratio = reader.f32("the swapped codes' ratio", 1, 100)
        clusters = reader.array("a swapped code's cluster", count, 0, MAX_CLASSES - 1)
        swapped = SwappedCodes(_read_codes(reader, "a swapped code", count, encoder), clusters, ratio)
    of_features = encoder.hyperplanes is None
    return Exemplars(
        codes, labels, threshold, false_alarms, of_features, class_bits, rounds, encoder.projections, swapped
    )


def _read_codes(reader: Reader, name: str, count: int, encoder: Encoder) -> Codes:
    if encoder.hyperplanes is None:
        values = reader.array(name, count * encoder.n_features, -FEATURE_LIMIT, FEATURE_LIMIT, "<i2")
    else:
        values = reader.array(name, count * encoder.code_bytes, 0, 255, np.uint8)
    return values.view(np.uint8).reshape(count, -1)
