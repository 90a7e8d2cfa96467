"""Encodes a gateway's payloads as JSON or msgpack. Every payload is a map, so its first byte shows the format."""

from collections.abc import Callable
from typing import Any

import msgpack
import orjson

MALFORMED = ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError
"""What reading a payload may raise. Any client that the broker allows may have written it."""


def packer(format_name: str) -> Callable[[object], bytes]:
    """The function that encodes a payload as "json" or "msgpack"."""
    to_msgpack: Callable[[object], bytes] = msgpack.Packer().pack
    return to_msgpack if format_name == "msgpack" else _to_json


def _to_json(payload: object) -> bytes:
    # orjson allocates 4 KiB for each result. Many payloads may be queued, so copy it to a buffer of the exact size.
    return memoryview(orjson.dumps(payload)).tobytes()


def unpack(payload: bytes) -> dict[str, Any]:
    """Decode a payload of either format. Raises ValueError if it is not a map."""
    try:
        decoded = orjson.loads(payload) if payload.startswith(b"{") else msgpack.unpackb(payload)
    except RecursionError:
        decoded = None
    if not isinstance(decoded, dict):
        raise ValueError("the payload is not a map")
    return decoded
