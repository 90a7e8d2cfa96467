"""The section that turns features into a code: the hyperplanes, and then any projections and sensor check."""

from dataclasses import replace
from enum import IntFlag

from bitfleet._edge.arrays import Ints
from bitfleet._edge.blob.encoder import read_hyperplanes, write_hyperplanes
from bitfleet._edge.errors import BlobError
from bitfleet._edge.fields import Key, Reader, Writer
from bitfleet._edge.inference import projections, sensor_check
from bitfleet._edge.inference.encoder import Encoder
from bitfleet._edge.inference.features import FEATURE_LIMIT
from bitfleet._edge.inference.hyperplanes import MAX_BITS
from bitfleet._edge.inference.projections import Projections
from bitfleet._edge.inference.sensor_check import SensorCheck

PROJECTION_WEIGHTS = Key("a projection's weight")
CENTRES = Key("a projection's centre")
EDGES = Key("a value's edge")
LOWS = Key("a channel's least activity")
HIGHS = Key("a channel's most activity")
INPUTS = Key("a detector's input")
DETECTOR_WEIGHTS = Key("a detector's weight")
DETECTOR_THRESHOLDS = Key("a detector's threshold")
EXCUSED = Key("a class's excused causes")


class _Parts(IntFlag):
    PROJECTIONS = 1
    SENSOR_CHECK = 2
    NAMED_CAUSES = 4


def write_code(writer: Writer, encoder: Encoder) -> None:
    values, check = encoder.projections, encoder.sensor_check
    if encoder.hyperplanes is not None:
        write_hyperplanes(writer, encoder.hyperplanes)
    check_flags = 0 if check is None else _Parts.SENSOR_CHECK + _Parts.NAMED_CAUSES * check.names_causes
    if parts := check_flags + _Parts.PROJECTIONS * (values is not None):
        writer.uint(parts)
    if values is not None:
        for count in *values.weights.shape, values.limit, len(values), values.width:
            writer.uint(count)
        for array in values.weights, values.centres, values.edges:
            writer.array(array)
    if check is not None:
        writer.array(check.lows)
        writer.array(check.highs)
        writer.uint(check.inputs.shape[1] if check.inputs.size else 0)
        for array in (check.inputs, check.weights, check.thresholds) if check.inputs.size else ():
            writer.array(array)


def read_code(reader: Reader, encoder: Encoder) -> Encoder:
    """Complete an encoder that has no hyperplanes yet."""
    n_features, planes = encoder.n_features, read_hyperplanes(reader, encoder.n_features)
    encoder = replace(encoder, hyperplanes=planes)
    if reader.is_at_end or planes.seed is not None:
        return encoder
    parts = _Parts(reader.uint("the parts of the code", 1, ~_Parts(0)))
    if _Parts.PROJECTIONS in parts:
        encoder = replace(encoder, projections=_read_projections(reader, n_features))
    if _Parts.SENSOR_CHECK in parts:
        if encoder.signal.window == 1 or encoder.landmarks is not None or encoder.front_end.is_pooled:
            raise BlobError("a sensor check needs windows of several samples, with no landmarks and no pooling")
        check = _read_sensor_check(reader, n_features, encoder.signal.n_channels, _Parts.NAMED_CAUSES in parts)
        if check.max_fault > sensor_check.MAX_FAULT:
            raise BlobError(f"a sensor check cannot name the causes on {encoder.signal.n_channels} channels")
        encoder = replace(encoder, sensor_check=check)
    elif _Parts.NAMED_CAUSES in parts:
        raise BlobError("only a sensor check can name causes")
    if encoder.bits > MAX_BITS:
        raise BlobError(f"a code has at most {MAX_BITS} bits, not {encoder.bits}")
    return encoder


def _read_projections(reader: Reader, n_features: int) -> Projections:
    rows = reader.uint("the number of projections", 1, projections.MAX_ROWS)
    inputs = reader.uint("the projections' features", 1, min(n_features, projections.MAX_INPUTS))
    limit = reader.uint("the projections' limit", 1, FEATURE_LIMIT)
    count = reader.uint("the number of values", 1, rows)
    n_edges = (1 << reader.uint("a value's width", 1, projections.MAX_WIDTH)) - 1
    weights = reader.array(PROJECTION_WEIGHTS, rows * inputs, -projections.MAX_WEIGHT, projections.MAX_WEIGHT)
    centres = reader.array(CENTRES, rows - count + 1, -projections.MAX_CENTRE, projections.MAX_CENTRE)
    edges = reader.array(EDGES, count * n_edges, -projections.MAX_EDGE, projections.MAX_EDGE)
    return Projections(weights.reshape(rows, inputs), centres, edges.reshape(count, n_edges), limit)


def _read_sensor_check(reader: Reader, n_features: int, n_channels: int, names_causes: bool) -> SensorCheck:
    lows, highs = (reader.array(key, n_channels, 0, sensor_check.MAX_OCTAVES) for key in (LOWS, HIGHS))
    if not (terms := reader.uint("a detector's terms", 0, sensor_check.MAX_TERMS)):
        return SensorCheck.without_detectors(lows, highs, names_causes=names_causes)
    count, max_weight, max_threshold = len(sensor_check.DETECTED), sensor_check.MAX_WEIGHT, sensor_check.MAX_THRESHOLD
    inputs = reader.array(INPUTS, count * terms, 0, n_features + 2 * n_channels - 1).reshape(count, terms)
    weights = reader.array(DETECTOR_WEIGHTS, count * terms, -max_weight, max_weight).reshape(count, terms)
    thresholds = reader.array(DETECTOR_THRESHOLDS, count, -max_threshold, max_threshold)
    return SensorCheck(lows, highs, inputs, weights, thresholds, names_causes)


def read_excused(reader: Reader, encoder: Encoder, n_classes: int) -> Ints:
    if encoder.sensor_check is None:
        raise BlobError("it excuses faults, but has no sensor check")
    return reader.array(EXCUSED, n_classes, 0, 255)
