"""Samples in the store. Each keeps its own units, so it can be read after its model has gone."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson
from sqlalchemy import ColumnElement, Row, exists, func, select, update

from bitfleet._console import payloads
from bitfleet._console.fleet import Fleet, NotFoundError
from bitfleet._console.history.days import END_OF_TIME
from bitfleet._console.store.database import Database
from bitfleet._console.store.tables import annotations, episodes, samples
from bitfleet._console.store.writes import Writes
from bitfleet._edge.arrays import Floats
from bitfleet._edge.link.fetched import FetchedSample
from bitfleet._edge.link.frames import FrameKind, parse_frame, read_raw
from bitfleet._edge.link.statuses import number

SHAPE_KEYS = "model", "window", "channels", "rate_hz", "in_counts"

# An episode that goes on is labelled up to that moment, and its samples may be taken later.
_LABELS_ITS_EPISODE = (
    exists()
    .where(
        episodes.c.series == samples.c.series,
        episodes.c.start == annotations.c.start,
        func.coalesce(episodes.c.end, END_OF_TIME) >= samples.c.time,
    )
    .correlate(samples, annotations)
)
LABEL = func.coalesce(
    samples.c.label,
    select(annotations.c.label)
    .where(annotations.c.series == samples.c.series, annotations.c.start <= samples.c.time, ~samples.c.time_uncertain)
    .where((annotations.c.end >= samples.c.time) | _LABELS_ITS_EPISODE)
    .order_by(annotations.c.id.desc())
    .limit(1)
    .correlate(samples)
    .scalar_subquery(),
)
"""A sample's own label, or else that of the latest annotation on its time or on its episode."""


def add_sample(writes: Writes, fleet: Fleet, name: str, sample: FetchedSample) -> None:
    """The broker retains a sample, so it comes again at each connection. That leaves its label as it is."""
    if (frame := parse_frame(sample.frame)).kind is not FrameKind.RAW:
        raise ValueError("a sample must be a raw frame")
    counts, rate_hz = read_raw(frame.body)
    window, n_channels = counts.shape
    if not {len(sample.channels), len(sample.scales), len(sample.offsets)} <= {0, n_channels}:
        raise ValueError("a sample must have a name, a scale and an offset for each channel, or none")
    time, model = number(sample.time), sample.model and payloads.text(sample.model)
    fields = {
        "order": sample.order,
        "model": model,
        "version": sample.version and payloads.text(sample.version),
        "window": window,
        "hop": int(number(sample.hop)),
        "rate_hz": rate_hz,
        "channels": list(map(payloads.text, sample.channels)) or [""] * n_channels,
        "in_counts": not sample.scales,
        "scales": [number(scale, 0, 1e38) for scale in sample.scales] or [1],
        "offsets": [number(offset, -1e12) for offset in sample.offsets] or [0],
        "board": sample.board.hex(),
    }
    device = fleet.device(name)
    writes.put(
        samples,
        id=f"{device.id}-{sample.order}-{sample.number}",
        device=name,
        series=fleet.series_for(device, model).id if model else 0,
        time=time,
        time_uncertain=sample.time_uncertain,
        shape=f"{zlib.crc32(orjson.dumps([fields[key] for key in SHAPE_KEYS])):08x}",
        fields=fields,
        counts=counts.astype("<i2").tobytes(),
    )


def values_of(row: Row[Any]) -> Floats:
    """A sample's values in its model's units, shaped (samples, channels)."""
    counts = np.frombuffer(row.counts, "<i2").reshape(row.fields["window"], -1)
    values: Floats = (counts + np.array(row.fields["offsets"], float)) * row.fields["scales"]
    return values


def chosen(device: str | None, shape: str | None = None) -> list[ColumnElement[bool]]:
    """The conditions for the samples of one device or of all, and of one shape or of all."""
    return [column == value for column, value in ((samples.c.device, device), (samples.c.shape, shape)) if value]


def newest(database: Database, device: str | None, offset: int, limit: int) -> Sequence[Row[Any]]:
    """A page of samples. Each row has its `LABEL` as `shown_label`."""
    order = samples.c.time.desc(), samples.c.id.desc()
    page = select(samples.c.id).where(*chosen(device)).order_by(*order).offset(offset).limit(limit)
    with database.reading() as connection:
        query = select(samples, LABEL.label("shown_label")).where(samples.c.id.in_(connection.scalars(page).all()))
        return connection.execute(query.order_by(*order)).all()


def count(database: Database, device: str | None) -> int:
    with database.reading() as connection:
        return connection.execute(select(func.count()).select_from(samples).where(*chosen(device))).scalar_one()


def shapes(database: Database, device: str | None) -> list[dict[str, Any]]:
    """What there is to export: each shape, with its number of windows in all and under each label."""
    labelled = select(samples.c.shape, samples.c.id, LABEL.label("label")).where(*chosen(device)).subquery()
    query = select(labelled.c.shape, labelled.c.label, func.count(), func.max(labelled.c.id))
    found: dict[str, dict[str, Any]] = {}
    with database.reading() as connection:
        for shape, label, windows, example in connection.execute(query.group_by("shape", "label")).all():
            if shape not in found:
                fields = connection.execute(select(samples.c.fields).filter_by(id=example)).scalar_one()
                found[shape] = {"shape": shape, "windows": 0, "labels": {}} | {key: fields[key] for key in SHAPE_KEYS}
            found[shape]["windows"] += windows
            found[shape]["labels"] |= {} if label is None else {label: windows}
    return list(found.values())


def set_label(database: Database, ids: Sequence[str], label: str | None) -> int:
    """Give samples a label of their own, or with None take it away. Returns how many there were."""
    with database.writing() as connection:
        changed = connection.execute(update(samples).where(samples.c.id.in_(ids)).values(label=label)).rowcount
    if not changed:
        raise NotFoundError("no such sample is kept")
    return changed
