"""The page and the API for samples."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from sqlalchemy import Row
from starlette.responses import Response, StreamingResponse

from bitfleet._console.samples import stored
from bitfleet._console.samples.export import write_npz
from bitfleet._console.teaching.annotations import MAX_LABEL_LENGTH
from bitfleet._console.web.pages import live
from bitfleet._console.web.rendering import render
from bitfleet._console.web.requests import MAX_ITEMS, Call, Route
from bitfleet._console.web.traces import channel_traces
from bitfleet._edge.errors import BitfleetError

_PER_PAGE = 20
_CHUNK_BYTES = 1 << 16


@dataclass(frozen=True)
class _Labelling:
    ids: tuple[str, ...] = ()
    label: str | None = None


def _device_name(call: Call) -> str | None:
    return call.device().name if call.text("device") else None


def _describe(row: Row[Any]) -> dict[str, Any]:
    own = {key: getattr(row, key) for key in ("id", "device", "time", "time_uncertain", "shape")}
    fields = {key: row.fields[key] for key in ("order", "version", *stored.SHAPE_KEYS)}
    return own | fields | {"label": row.shown_label, "has_own_label": bool(row.label)}


def _list(call: Call) -> object:
    database, device = call.site.database, _device_name(call)
    rows = stored.newest(database, device, call.offset(), int(call.number("limit", _PER_PAGE, 1, _PER_PAGE)))
    listed = [_describe(row) | {"values": stored.values_of(row)} for row in rows]
    return {"total": stored.count(database, device), "shapes": stored.shapes(database, device), "samples": listed}


def _label(call: Call) -> object:
    site, wanted = call.site, call.json(_Labelling)
    if not 0 < len(wanted.ids) <= MAX_ITEMS:
        raise BitfleetError(f"choose 1 to {MAX_ITEMS:,} samples")
    label = wanted.label and site.annotations.spelling(wanted.label, site.models.classes)
    windows = stored.set_label(site.database, wanted.ids, label)
    if label:
        with site.lock:
            site.fleet.label_id(label)  # which gives it its colour
    return {"windows": windows}


def _export(call: Call) -> Response:
    file = tempfile.TemporaryFile()  # noqa: SIM115 (the response closes it)
    try:
        write_npz(file, call.site.database, _device_name(call), call.text("shape"))
    except BaseException:
        file.close()
        raise
    headers = {"Content-Disposition": 'attachment; filename="samples.npz"', "Content-Length": str(file.tell())}
    return StreamingResponse(_chunks(file), media_type="application/octet-stream", headers=headers)


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(lambda: file.read(_CHUNK_BYTES), b"")


def _page(call: Call) -> Response:
    database, device, page = call.site.database, _device_name(call), call.page()
    fetched, batches = defaultdict[object, list[Row[Any]]](list), []
    for row in stored.newest(database, device, (page - 1) * _PER_PAGE, _PER_PAGE):
        fetched[row.device, row.fields["order"], row.shape].insert(0, row)
    for batch in fetched.values():
        traces = channel_traces(np.array(list(map(stored.values_of, batch))))
        batches.append({"samples": [_describe(row) for row in batch], "traces": traces})
    return render(
        call,
        "samples.html",
        batches=batches,
        total=stored.count(database, device),
        shapes=None if call.is_quick else stored.shapes(database, device),
        page=page,
        per_page=_PER_PAGE,
        max_label_length=MAX_LABEL_LENGTH,
    )


ROUTES = [
    Route("GET", "/samples", live(_page)),
    Route("GET", "/api/samples", _list),
    Route("GET", "/api/samples/export", _export),
    Route("POST", "/api/samples/label", _label),
]
