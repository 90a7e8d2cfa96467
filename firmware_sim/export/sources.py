"""The C sources for one model. Names from the user appear only in identifiers and comments, and are sanitised."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from importlib.resources import files
from string import Template

import numpy as np

from bitfleet._edge.arrays import Array
from bitfleet._edge.board.axes import AxisMap, format_axes, identity
from bitfleet._edge.board.fit import describe
from bitfleet._edge.board.sensors import Sensor, scaling
from bitfleet._edge.cost.ram import ram_bytes
from bitfleet._edge.inference.model import Model
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._firmware_sim.export.layout import layout_source

_TEST_VECTORS = 8


def identifier(name: str) -> str:
    """Turn a name into a prefix for C symbols and file names that cannot collide with the runtime's."""
    plain = _sanitised(name).lower()
    return plain if re.match(r"(?!bf(_|$))[a-z]", plain) else f"model_{plain}".rstrip("_")


def _sanitised(name: object) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", str(name))[:40].strip("_")


def _quoted(name: object) -> str:
    """Quote a name for a C comment, so that it cannot end or start a comment, form a trigraph or break the line."""
    return re.sub(r"(?<=[*/?])(?=[*/?])", " ", repr(str(name)))


def _constants(prefix: str, names: Iterable[object], remarks: Iterable[str]) -> str:
    lines: dict[str, str] = {}
    for index, (name, remark) in enumerate(zip(names, remarks, strict=True)):
        constant = _sanitised(re.sub(r"^-(?=\d)", "minus ", str(name))).upper() or str(index)
        while constant in lines:
            constant += f"_{index}"
        lines[constant] = f"    {prefix}_{constant} = {index}, /* {_quoted(name)}{remark} */"
    return "\n".join(lines.values())


def _byte_lines(data: bytes) -> str:
    return "\n".join(
        "    " + " ".join(f"0x{byte:02x}," for byte in data[at : at + 16]) for at in range(0, len(data), 16)
    )


def _hash(values: Array) -> int:
    return reduce(lambda state, value: (state * 31 + value) & 0xFFFFFFFF, values.tolist(), 0)


@dataclass(frozen=True)
class Sources:
    model: Model
    name: str
    image: bytes
    sensors: Sequence[Sensor]
    classifier: bool
    axes: AxisMap
    """Empty if the board needs no map."""
    has_scale: bool

    def fill(self, template: str, **fields: str) -> bytes:
        text = (files(__package__) / "templates" / f"{template}.in").read_text(encoding="utf-8")
        return Template(text).substitute(self._fields, **fields).encode()

    @cached_property
    def _fields(self) -> dict[str, object]:
        model, signal, prefix = self.model, self.model.encoder.signal, self.name.upper()
        classes = model.classes if self.classifier else ()
        class_constants = _constants(f"{prefix}_CLASS", classes, [""] * len(classes))
        return {
            "name": self.name,
            "NAME": prefix,
            "window": signal.window,
            "hop": signal.hop,
            "rate": f"{signal.rate_hz:g} Hz" if signal.rate_hz else "the rate of the training data, which is not known",
            "period_us": round(1e6 / signal.rate_hz) if signal.rate_hz else 0,
            "rate_millihertz": round(signal.rate_hz * 1000),
            "n_channels": signal.n_channels,
            "n_features": model.encoder.n_features,
            "n_classes": len(classes),
            "code_bytes": model.code_bytes,
            "ram_bytes": ram_bytes(model, classifier=self.classifier),
            "encoder_id": f"0x{PayloadCodec(model).encoder_id:04X}",
            "has_scale": int(self.has_scale),
            "counts": "the sensor's own counts" if self.has_scale else "THE MODEL'S counts (see --sensor-scale)",
            "channels": _constants(f"{prefix}_CHANNEL", signal.channels or range(signal.n_channels), self._units()),
            "classes": f"/* What bf_classify returns. */\nenum {{\n{class_constants}\n}};\n\n" if classes else "",
            "image": _byte_lines(self.image),
            "description": _byte_lines((description := describe(signal, self.image, self.sensors)).pack_exported()),
            "linked_id": f"0x{description.linked_id:08X}UL",
            "map": "bf_map_axes" if any(sensor.source is not None for sensor in self.sensors) else "NULL",
            "layout": layout_source(model, self.image, self.name, self.sensors, classifier=self.classifier),
            "vectors": "\n".join(self._test_vectors()),
            **self._axes_fields(),
        }

    def _axes_fields(self) -> dict[str, str]:
        """The self-test has its own copy of the order, so that it fails if the runtime takes another."""
        signal, sources = self.model.encoder.signal, [sensor.source for sensor in self.sensors]
        fields = {"axes": "", "sources": "", "source": "i"}
        if self.axes not in ((), identity(signal.n_channels)):
            fields["axes"] = (
                f"\n * The runtime then maps them to the model's, by --axes {_quoted(format_axes(signal, self.axes))}."
            )
        if sources and None not in sources:
            declaration = f"static const uint8_t sources[] = {{{', '.join(map(str, sources))}}};"
            fields |= {
                "sources": f"/* Where the board puts each of the model's channels. */\n{declaration}\n\n",
                "source": "sources[i]",
            }
        return fields

    def _units(self) -> Iterator[str]:
        signal = self.model.encoder.signal
        scales, offsets = (values.tolist() for values in scaling(signal, (), ()))
        in_board_order = sorted(enumerate(self.axes or identity(signal.n_channels)), key=lambda pair: abs(pair[1]))
        for channel, axis in in_board_order:
            scale, offset, sign = scales[channel], offsets[channel], 1 if axis > 0 else -1
            low, high = sorted(sign * (offset + count * scale) for count in (-32768, 32767))
            if self.sensors:
                scale, offset = sign * self.sensors[channel].scale, sign * self.sensors[channel].offset + 0
            yield f" = count * {scale!r} + {offset!r}, from {low:g} to {high:g}"

    def _test_vectors(self) -> Iterator[str]:
        """The self-test's expected results: Python's answers for the same pseudo-random windows that it generates."""
        model, signal = self.model, self.model.encoder.signal
        low, high = np.array([(sensor.low, sensor.high) for sensor in self.sensors] or [(-32768, 32767)]).T
        shape = _TEST_VECTORS, signal.window, signal.n_channels
        counter = np.arange(1, np.prod(shape) + 1, dtype=np.uint32).reshape(shape) * np.uint32(0x9E3779B9)
        noise = (counter ^ counter >> 15) * np.uint32(0x85EBCA6B) >> 8
        spread = high - low >> np.arange(1, _TEST_VECTORS + 1)[:, None, None]
        counts = low + (high - low - spread) // 2 + noise % (spread + 1)
        for channel, sensor in enumerate(self.sensors):
            counts[..., channel] = sensor.convert(counts[..., channel])
        features = model.encoder.features(counts.clip(-32768, 32767).astype(np.int16))
        codes = model.encoder.codes(features)
        labels = model.classify(codes) if self.classifier else [-1] * _TEST_VECTORS
        for window_features, code, label in zip(features, codes, labels, strict=True):
            yield f"    {{0x{_hash(window_features):08X}u, 0x{_hash(code):08X}u, {label}}},"
