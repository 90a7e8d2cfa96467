"""The raw windows that a gateway has fetched for an order, as docs/topics.md specifies them."""

from contextlib import suppress
from typing import NamedTuple

import orjson

from bitfleet._edge.link import serialisation
from bitfleet._edge.link.description import MAX_DESCRIPTION_BYTES
from bitfleet._edge.link.serialisation import MALFORMED
from bitfleet._edge.link.topics import Topics


class FetchedSample(NamedTuple):
    """Raw windows that a device sent for an order."""

    device: str
    order: str
    number: int
    """Its place among this device's samples for the order, from 0."""
    time: float
    """The end of the newest window, in Unix seconds."""
    time_uncertain: bool
    model: str | None
    version: str | None
    """The model whose units the counts are in, if the gateway has it."""
    frame: bytes
    """An ordinary raw frame."""
    channels: tuple[str, ...] = ()
    scales: tuple[float, ...] = ()
    offsets: tuple[int, ...] = ()
    hop: int = 0
    """These four are that model's, and a channel's value is (count + offset) * scale."""
    image: bytes = b""
    """That model's device image. Only a device's first sample has it."""
    board: bytes = b""
    """The device's description, which says how its firmware converted its sensor's counts."""


def pack_sample(sample: FetchedSample) -> bytes:
    return orjson.dumps(sample._asdict() | {name: getattr(sample, name).hex() for name in ("frame", "image", "board")})


def read_sample(topics: Topics, topic: str, payload: bytes) -> FetchedSample | None:
    """The sample in a message, or None if it holds none."""
    with suppress(*MALFORMED):
        if place := topics.parse_sample(topic):
            fields = serialisation.unpack(payload)
            model, version = (None if fields[key] is None else str(fields[key]) for key in ("model", "version"))
            when = float(fields["time"]), bool(fields["time_uncertain"])
            return FetchedSample(*place, *when, model, version, bytes.fromhex(fields["frame"]))._replace(
                channels=tuple(map(str, fields["channels"])),
                scales=tuple(map(float, fields["scales"])),
                offsets=tuple(map(int, fields["offsets"])),
                hop=int(fields["hop"]),
                image=bytes.fromhex(fields.get("image", "")),
                board=bytes.fromhex(fields.get("board", ""))[:MAX_DESCRIPTION_BYTES],
            )
    return None
