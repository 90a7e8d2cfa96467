"""The structs of c/bf_layout.h for one image, as C constants, so that a device needs no code to parse the image."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bitfleet._edge.blob import code, codebook, encoder, landmarks, names, nodes, tables
from bitfleet._edge.blob.container import Section
from bitfleet._edge.blob.encoder import WeightsForm, stored_form
from bitfleet._edge.blob.tables import TablesForm
from bitfleet._edge.board.sensors import NO_SENSOR, Sensor
from bitfleet._edge.cost.ram import max_features, norm_count, scratch_words, window_bytes
from bitfleet._edge.fields import Key
from bitfleet._edge.inference.blocks import Octaves, Stage
from bitfleet._edge.inference.encoder import Encoder
from bitfleet._edge.inference.hyperplanes import Hyperplanes
from bitfleet._edge.inference.landmarks import Landmarks
from bitfleet._edge.inference.model import Model
from bitfleet._edge.inference.projections import Projections
from bitfleet._edge.inference.sensor_check import SensorCheck
from bitfleet._edge.inference.tables import Tables
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._edge.link.frames import FrameKind
from bitfleet._edge.link.range_coder import Codebook
from bitfleet._firmware_sim.export.locations import Locations

_NO_ARRAY = "{NULL, 0, 0}"


class _Struct(NamedTuple):
    """A C constant that is called NAME and has the type `bf_NAME`."""

    name: str
    fields: Mapping[str, object]


def layout_source(model: Model, image: bytes, name: str, sensors: Sequence[Sensor], *, classifier: bool) -> str:
    """The C source that defines `NAME_model`. It refers to an array called `image`."""
    structs = list(_structs(model, image, classifier))
    pointers = {struct.name: f"&{struct.name}" for struct in structs}
    signal, codec = model.encoder.signal, PayloadCodec(model)
    sensors = sensors if len(set(sensors)) > 1 else sensors[:1] or [NO_SENSOR]
    compact_id = 0 if model.codebook is None else codec.id(FrameKind.COMPACT)
    label_id = codec.id(FrameKind.LABEL) if classifier else 0
    fields = {
        "window": signal.window,
        "channels": signal.n_channels,
        "n_features": model.encoder.n_features,
        "code_bytes": model.code_bytes,
        "n_classes": len(model.classes) if classifier else 0,
        "rate": f"{np.float32(abs(signal.rate_hz)).view(np.uint32)}u",
        "ids": f"{{{codec.encoder_id}, {compact_id}, {codec.encoder_id}, {label_id}}}",
        "hop": signal.hop,
        "bits": model.bits,
        "scratch_words": scratch_words(model, classifier),
        "max_features": max_features(model.encoder),
        "image_bytes": len(image),
        "image": "image",
        "names": _class_names(image) if classifier else None,
        **_sampling(model.encoder, mapped=sensors[0].source is not None),
        "octaves": pointers.get("octaves"),
        "convert": None if all(sensor.is_always_quick for sensor in sensors) else "bf_convert",
        "sensors": "sensors",
        "features": pointers["features"],
        "landmarks": pointers.get("landmarks"),
        "encode": _encode_function(model.encoder),
        "hyperplanes": pointers.get("hyperplanes"),
        "projections": pointers.get("projections"),
        "check": pointers.get("check"),
        "codebook": pointers.get("codebook"),
        "classify": f"bf_classify_{'tree' if 'tree' in pointers else 'flat'}" if classifier else None,
        "tables": pointers.get("tables"),
        "tree": pointers.get("tree"),
    }
    parts = [_definition(f"static const bf_{each.name} {each.name}", each.fields) for each in structs]
    return "\n".join([*parts, _sensors(sensors), _definition(f"const bf_model {name}_model", fields)])


def _sampling(part: Encoder, *, mapped: bool) -> dict[str, object]:
    """The fields of a `bf_model` that say how samples are collected."""
    signal, octaves = part.signal, part.front_end.config.block(Octaves)
    banks, taken = octaves.banks(signal.window, signal.hop), octaves.taken(signal.window)
    if octaves.levels:
        collector = "overlapping" if banks > 1 else "octaves"
    else:
        collector = "window" if signal.n_channels > 1 else "one_channel"
    return {
        "collect": f"bf_collect_{collector}" + "_mapped" * mapped,
        "taken": len(taken),
        "length": octaves.remaining(signal.window),
        "lead": taken.start,
        "banks": banks,
        "bank_bytes": window_bytes(part) // banks,
    }


def _definition(declaration: str, fields: Mapping[str, object]) -> str:
    """Fields are given by position, since C++ has designated initialisers only from 2020."""
    lines = "".join(f"    /* {name} */ {'NULL' if value is None else value},\n" for name, value in fields.items())
    return f"{declaration} = {{\n{lines}}};\n"


def _array(locations: Locations, key: Key) -> str:
    start, base, width = locations.arrays[key]
    return f"{{image + {start}, {base if base > -(1 << 31) else 'INT32_MIN'}, {width}}}"


def _sensors(sensors: Sequence[Sensor]) -> str:
    rows = []
    for number, sensor in enumerate(sensors, 1):
        first, count, fine_step, fine_start, shift, coarse_step, coarse_start = sensor.quick
        unsigned = ", ".join(f"{value}u" for value in (count, fine_step, fine_start, coarse_step, coarse_start))
        exact = f"{sensor.low}, {sensor.high}, UINT64_C({sensor.start}), UINT64_C({sensor.step})"
        ends_map = sensor.source is not None and number == len(sensors)
        following, source = "NULL" if ends_map else f"sensors + {number % len(sensors)}", 4 * (sensor.source or 0)
        rows.append(f"    {{{following}, {shift}, {source}, {sensor.below}, {first}, {unsigned}, {exact}}},\n")
    return f"static const bf_sensor sensors[{len(sensors)}] = {{\n{''.join(rows)}}};\n"


def _class_names(image: bytes) -> str:
    return f"image + {Locations(image, Section.CLASSES, names.read_classes).scalars[names.LABEL_TYPE].end}"


def _encode_function(part: Encoder) -> str:
    if part.hyperplanes is None:
        return "bf_encode_features"
    if part.projections is not None or part.sensor_check is not None:
        return "bf_encode_checked" if part.projections is None else "bf_encode_projected"
    return "bf_encode_stored" if part.hyperplanes.seed is None else "bf_encode_seeded"


def _structs(model: Model, image: bytes, classifier: bool) -> Iterator[_Struct]:
    """The model's structs, each after those that it points to."""
    if (planes := model.encoder.hyperplanes) is not None:
        bare = replace(model.encoder, hyperplanes=None, projections=None, sensor_check=None)
        locations = Locations(image, Section.HYPERPLANES, code.read_code, bare)
        yield from _hyperplanes(planes, locations)
        if model.encoder.projections is not None:
            yield _projections(model.encoder.projections, locations)
        if model.encoder.sensor_check is not None:
            yield _check(model.encoder.sensor_check, model.encoder, locations, _excused(model, image, classifier))
    yield from _front_end(model, image)
    if model.encoder.landmarks is not None:
        yield _landmarks(model.encoder.landmarks, image)
    if model.codebook is not None:
        yield _codebook(model.codebook, image)
    if classifier:
        locations = Locations(image, Section.CLASSIFIER, nodes.read_tree, model.encoder, len(model.classes))
        yield _tree(model, locations) if model.tree.flat is None else _tables(model.tree.flat, locations)


def _front_end(model: Model, image: bytes) -> Iterator[_Struct]:
    front_end = model.encoder.front_end
    locations = Locations(image, Section.FRONT_END, encoder.read_front_end, model.encoder.signal)
    heads = dict.fromkeys(Stage, "NULL")  # of the linked lists
    if model.encoder.sensor_check is not None:
        heads[Stage.ACROSS_CHANNELS] = "&check.block"
    for block in reversed([block for block in front_end.config.blocks if block.names]):
        name = type(block).__name__.lower()
        fields = {
            field: _array(locations, value) if isinstance(value, Key) else value
            for field, value in block.c_fields.items()
        }
        yield _Struct(name, {"block": f"{{{block.c_function}, {heads[block.stage]}}}", **fields})
        heads[block.stage] = f"&{name}.block"
    yield _Struct(
        "features",
        {
            "streaming": heads[Stage.STREAMING],
            "per_channel": heads[Stage.EACH_CHANNEL],
            "across_channels": heads[Stage.ACROSS_CHANNELS],
            "count": len(front_end),
            "pooled": int(front_end.is_pooled),
            "norms": norm_count(model.encoder),
            "kept": _array(locations, encoder.KEPT),
            "gains": _array(locations, encoder.GAINS),
            "shifts": _array(locations, encoder.SHIFTS),
            "centres": _array(locations, encoder.CENTRES),
            "pools": _array(locations, encoder.POOLS) if front_end.is_pooled else _NO_ARRAY,
        },
    )


def _landmarks(part: Landmarks, image: bytes) -> _Struct:
    locations = Locations(image, Section.LANDMARKS, landmarks.read_landmarks, part.points.shape[1])
    arrays = {"points": _array(locations, landmarks.POINTS), "centres": _array(locations, landmarks.CENTRES)}
    return _Struct("landmarks", {"run": "bf_measure_distances", "step": part.step, "gain": part.gain, **arrays})


def _hyperplanes(planes: Hyperplanes, locations: Locations) -> Iterator[_Struct]:
    form = stored_form(planes)
    seeded, masked, clipped = (flag in form for flag in (WeightsForm.SEEDED, WeightsForm.MASKED, WeightsForm.CLIPPED))
    if not seeded:
        fields = {
            "project": f"bf_project_{'dense' if not masked else 'clipped' if clipped else 'masked'}",
            "rows": planes.weights.shape[0],
            "inputs": planes.weights.shape[1],
            "odd": int(WeightsForm.ODD in form),
            "limit": planes.limit,
            "weights": _array(locations, encoder.WEIGHTS),
            "mask": _array(locations, encoder.MASK) if masked else _NO_ARRAY,
        }
        yield _Struct("weights", fields)
    yield _Struct(
        "hyperplanes",
        {
            "weights": None if seeded else "&weights",
            "shift": 0 if seeded else locations.scalars[encoder.THRESHOLDS_SHIFT].value,
            "seed": f"{planes.seed or 0}u",
            "dither": planes.dither,
            "thresholds": _NO_ARRAY if seeded else _array(locations, encoder.THRESHOLDS),
        },
    )


def _projections(part: Projections, locations: Locations) -> _Struct:
    (rows, inputs), weights = part.weights.shape, _array(locations, code.PROJECTION_WEIGHTS)
    return _Struct(
        "projections",
        {
            "weights": f"{{NULL, {rows}, {inputs}, 0, {part.limit}, {weights}, {_NO_ARRAY}}}",
            "values": len(part),
            "width": part.width,
            "centres": _array(locations, code.CENTRES),
            "edges": _array(locations, code.EDGES),
        },
    )


def _check(part: SensorCheck, owner: Encoder, locations: Locations, excused: str) -> _Struct:
    detectors = {"inputs": code.INPUTS, "weights": code.DETECTOR_WEIGHTS, "thresholds": code.DETECTOR_THRESHOLDS}
    return _Struct(
        "check",
        {
            "block": "{bf_measure_check, NULL}",
            "fault": "bf_checked_fault",
            "bits": part.bits,
            "levels": owner.front_end.config.block(Octaves).levels,
            "terms": part.inputs.shape[1],
            "lows": _array(locations, code.LOWS),
            "highs": _array(locations, code.HIGHS),
            **{name: _array(locations, key) if part.inputs.size else _NO_ARRAY for name, key in detectors.items()},
            "excused": excused,
        },
    )


def _excused(model: Model, image: bytes, classifier: bool) -> str:
    if model.excused is None or not classifier:
        return _NO_ARRAY
    context = model.encoder, len(model.classes)
    return _array(Locations(image, Section.EXCUSED_CAUSES, code.read_excused, *context), code.EXCUSED)


def _codebook(part: Codebook, image: bytes) -> _Struct:
    rows, bits = part.priors.shape
    priors = _array(Locations(image, Section.CODEBOOK, codebook.read_codebook, bits), codebook.PRIORS)
    return _Struct("codebook", {"run": "bf_put_compact", "rows": rows, "gain": part.gain, "priors": priors})


def _tables(part: Tables, locations: Locations) -> _Struct:
    form = TablesForm(locations.scalars[tables.FORM].value)
    sparse = TablesForm.SPARSE in form
    return _Struct(
        "tables",
        {
            "find": "bf_find_row" if sparse else None,
            "count": len(part),
            "branches": part.n_classes,
            "relative": int(TablesForm.RELATIVE in form),
            "bias": _array(locations, tables.BIAS),
            "widths": _array(locations, tables.WIDTHS),
            "taps": _array(locations, tables.TAPS),
            "cells": _array(locations, tables.CELLS),
            "rows": _array(locations, tables.ROWS) if sparse else _NO_ARRAY,
            "patterns": _array(locations, tables.PATTERNS) if sparse else _NO_ARRAY,
        },
    )


def _tree(model: Model, locations: Locations) -> _Struct:
    table_nodes = [node.split for node in model.tree.nodes if isinstance(node.split, Tables)]
    return _Struct(
        "tree",
        {
            "tables": "bf_tables_node" if table_nodes else None,
            "find": "bf_find_row" if any(split.rows is not None for split in table_nodes) else None,
            "borders": "bf_borders_node" if len(table_nodes) < len(model.tree.nodes) else None,
            "nodes": len(model.tree.nodes),
            "start": f"image + {locations.scalars[nodes.NODE_COUNT].end}",
            "end": f"image + {locations.at}",
        },
    )
