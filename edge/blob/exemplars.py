"""The exemplars section. docs/blob.md specifies it."""

import numpy as np

from bitfleet._edge.fields import Reader, Writer
from bitfleet._edge.inference.encoder import Encoder
from bitfleet._edge.inference.features import FEATURE_LIMIT
from bitfleet._edge.inference.novelty import MAX_CODES, MAX_PROFILES, RADIUS_STEP, Exemplars
from bitfleet._edge.inference.tables import MAX_CLASSES


def write_exemplars(writer: Writer, exemplars: Exemplars) -> None:
    writer.uint(len(exemplars.codes))
    writer.uint(exemplars.class_bits)
    writer.f32(exemplars.threshold)
    writer.f32(exemplars.false_alarms)
    writer.array(exemplars.labels)
    writer.array(exemplars.profiles // MAX_CLASSES)
    writer.array(exemplars.codes.view("<i2") if exemplars.of_features else exemplars.codes)
    if exemplars.radii is not None:
        writer.uint(len(exemplars.radii))
        writer.array(np.rint(exemplars.radii / RADIUS_STEP))


def read_exemplars(reader: Reader, encoder: Encoder, n_classes: int) -> Exemplars:
    count = reader.uint("the number of exemplars", 1, MAX_CODES)
    limits = (0, encoder.bits) if encoder.projections is None else (encoder.sign_bits, encoder.sign_bits)
    class_bits = reader.uint("the number of class bits", *limits)
    threshold = reader.f32("the novelty threshold", 1e-6, 1e9)
    false_alarms = reader.f32("the share of false alarms", 0, 1)
    labels = reader.array("an exemplar's label", count, 0, n_classes - 1)
    rounds = reader.array("an exemplar's teaching round", count, 0, MAX_PROFILES // n_classes - 1)
    of_features = encoder.hyperplanes is None
    if of_features:
        values = reader.array("an exemplar's code", count * encoder.n_features, -FEATURE_LIMIT, FEATURE_LIMIT, "<i2")
    else:
        values = reader.array("an exemplar's code", count * encoder.code_bytes, 0, 255, np.uint8)
    codes = values.view(np.uint8).reshape(count, -1)
    radii = None
    if encoder.projections is not None and not reader.is_at_end:
        radii = (
            reader.array("a class's radius", reader.uint("the number of radii", 1, n_classes), 1, 1 << 12) * RADIUS_STEP
        )
    return Exemplars(
        codes, labels, threshold, false_alarms, of_features, class_bits, rounds, encoder.projections, radii
    )
