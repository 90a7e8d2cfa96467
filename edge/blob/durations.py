"""The durations section. docs/blob.md specifies it."""

from bitfleet._edge.fields import Reader, Writer
from bitfleet._edge.inference.durations import MAX_MEDIAN, MAX_SHAPE, MIN_SHAPE, Duration, Durations
from bitfleet._edge.inference.model import Classes, Model


def write_durations(writer: Writer, model: Model) -> None:
    for label in model.classes:
        duration = model.durations.get(str(label))
        writer.uint(int(duration is not None))
        for value in duration or ():
            writer.f32(value)


def read_durations(reader: Reader, classes: Classes) -> Durations:
    return {
        str(label): Duration(
            reader.f32("a duration's median", 1, MAX_MEDIAN), reader.f32("a duration's shape", MIN_SHAPE, MAX_SHAPE)
        )
        for label in classes
        if reader.uint("whether a duration is known", 0, 1)
    }
