"""JSON and CBOR: Edge Impulse's samples, micro:bit's recordings, and lists of records such as Sensor Logger's."""

import math
from collections import defaultdict
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import orjson

from bitfleet._edge.errors import BitfleetError
from bitfleet.data.files import DataFile
from bitfleet.data.formats.series import from_examples
from bitfleet.data.options import DataOptions
from bitfleet.data.source import MAX_DOCUMENT_BYTES, ReadLog, Source, check_size, note_missing
from bitfleet.text.reader import check_unpacked, read_text

if TYPE_CHECKING:
    from bitfleet.data.tables.sheet import Sheet


def read_document(file: DataFile, options: DataOptions, log: ReadLog) -> list["Source | Sheet"]:
    document = load_document(file, options.encoding)
    try:
        if isinstance(document, dict) and "payload" in document:
            return [_edge_impulse(file, document["payload"], log)]
        items = document.get("data") if isinstance(document, dict) else document
        if isinstance(items, list) and items and all(isinstance(item, dict) for item in items):
            return [_microbit(file, items, log)] if "recordings" in items[0] else [*_records(file, items)]
    except KeyError as error:
        raise BitfleetError(f"{file}: it lacks the field {error}") from None
    except (TypeError, AttributeError, OverflowError) as error:
        raise BitfleetError(f"{file}: a field has the wrong type: {error}") from None
    raise BitfleetError(f"{file}: not an Edge Impulse sample, a micro:bit data set or a list of records")


def load_document(file: DataFile, encoding: str | None = None) -> Any:
    """Parse JSON or CBOR. The first byte decides, because Edge Impulse's names often have both suffixes."""
    check_unpacked(file, file.size, MAX_DOCUMENT_BYTES)
    with file.open() as stream:
        if b"\xa0" <= stream.read(1) <= b"\xbf":  # a CBOR map
            import cbor2

            stream.seek(0)
            try:
                return cbor2.load(stream)
            except cbor2.CBORError as error:
                raise BitfleetError(f"{file}: not valid CBOR: {error}") from None
    try:
        return orjson.loads("".join(read_text(file, encoding, MAX_DOCUMENT_BYTES)))
    except orjson.JSONDecodeError as error:
        raise BitfleetError(f"{file}, line {error.lineno}: not valid JSON: {error.msg}") from None


def _edge_impulse(file: DataFile, payload: dict[str, Any], log: ReadLog) -> Source:
    """The data acquisition format. A single axis may list its readings without a list for each."""
    names, rows = tuple(str(sensor["name"]) for sensor in payload["sensors"]), payload["values"]
    check_size(file, len(rows) * len(names))
    if rows and isinstance(rows[0], str):
        raise BitfleetError(f"{file}: its values are a binary attachment; export the project's audio as WAV")
    flat = len(names) == 1 and not (rows and isinstance(rows[0], list))
    if not names or not (flat or all(len(row) == len(names) for row in rows)):
        raise BitfleetError(f"{file}: each row of values needs a number for each of its {len(names)} sensors")
    cells = (math.nan if cell is None else cell for cell in (rows if flat else chain.from_iterable(rows)))
    with np.errstate(over="ignore"):
        values = np.fromiter(cells, np.float32).reshape(-1, len(names))
    interval_ms = float(payload["interval_ms"])
    timed = 0 < interval_ms < math.inf and len(values) > 1  # a single row is one example, with no time axis
    if timed:
        log.time = "interval_ms"
    rate_hz = float(f"{1000 / interval_ms:.6g}") if timed else 0.0
    return note_missing(Source(file.path, values, names, rate_hz=rate_hz, continuous=timed))


def _microbit(file: DataFile, actions: list[dict[str, Any]], log: ReadLog) -> Source:
    """CreateAI's data samples: each action has recordings of about one length, with a list for each axis."""
    labelled = [(str(action["name"] or ""), take["data"]) for action in actions for take in action["recordings"]]
    axes = tuple(sorted(labelled[0][1])) if labelled else ()
    log.label = "each action's name"
    examples = [[take[axis] for axis in axes] for _, take in labelled]
    return replace(from_examples(file, examples, [name for name, _ in labelled]), channels=axes)


def _records(file: DataFile, records: list[dict[str, Any]]) -> list["Sheet"]:
    """A table for each value of the field "sensor", or one table if there is no such field."""
    import polars as pl

    from bitfleet.data.tables.sheet import frame_sheet

    by_sensor = defaultdict(list)
    for record in records:
        by_sensor[str(record.pop("sensor", ""))].append(record)
    sheets = []
    for sensor, rows in by_sensor.items():
        names = dict.fromkeys(chain.from_iterable(rows))
        check_size(file, len(rows) * len(names))
        columns = {
            str(name): [None if (cell := row.get(name)) is None else str(cell) for row in rows] for name in names
        }
        frame = pl.DataFrame(columns, dict.fromkeys(columns, pl.String))
        sheets.append(replace(frame_sheet(file.path, frame), sensor=sensor if len(by_sensor) > 1 else ""))
    return sheets
