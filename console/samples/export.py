"""Writes samples as the .npz of docs/data.md, which `train` and `check-sensor` read."""

import zipfile
from typing import IO, Any

import numpy as np
from sqlalchemy import select

from bitfleet._console.fleet import NotFoundError
from bitfleet._console.samples.stored import LABEL, chosen, values_of
from bitfleet._console.store.database import Database
from bitfleet._console.store.tables import samples
from bitfleet._edge.errors import BitfleetError

_ROWS_AT_ONCE = 20


def write_npz(file: IO[bytes], database: Database, device: str | None, shape: str | None) -> None:
    """The windows are written one at a time, since they may not fit in memory."""
    wanted, order = chosen(device, shape), (samples.c.device, samples.c.time, samples.c.id)
    with database.reading() as connection, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        query = select(samples.c.id, samples.c.shape, samples.c.device, LABEL).where(*wanted).order_by(*order)
        if not (rows := connection.execute(query).all()):
            raise NotFoundError("there are no such samples; fetch some from a device's page")
        ids, shapes, devices, labels = zip(*rows, strict=True)
        if len(set(shapes)) > 1:
            listed = ", ".join(sorted(set(shapes)))
            raise BitfleetError(f"these samples differ in model, length or channels; choose a shape from {listed}")
        fields = connection.execute(select(samples.c.fields).filter_by(id=ids[-1])).scalar_one()
        boards = []
        with archive.open("X.npy", "w", force_zip64=True) as member:
            size = len(ids), fields["window"], len(fields["channels"])
            np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": size})
            for first in range(0, len(ids), _ROWS_AT_ONCE):
                part = select(samples).where(samples.c.id.in_(ids[first : first + _ROWS_AT_ONCE])).order_by(*order)
                for row in connection.execute(part):
                    member.write(values_of(row).astype("<f4").tobytes())
                    boards.append(row.fields.get("board", ""))
        arrays: dict[str, Any] = {"groups": devices} | {key: fields[key] for key in ("rate_hz", "hop")}
        arrays |= {"y": [label or "" for label in labels]} if any(labels) else {}
        arrays |= {"channels": fields["channels"]} if all(fields["channels"]) else {}
        arrays |= {"board_descriptions": boards} if any(boards) else {}
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array(member, np.asarray(values))
