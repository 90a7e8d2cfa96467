"""The downlink messages of The Things Stack v3 and ChirpStack v4, and their events about downlinks.

A downlink joins the end of the device's queue, so other programs' downlinks stay. One that is repeated while the first
copy is still queued does no harm. ChirpStack even refuses it, since it is given the same id each time.
"""

import base64
import json
import uuid
from typing import NamedTuple

from bitfleet._gateway.traffic import RadioPath

_QUEUE_ITEM_NAMESPACE = uuid.UUID("6f1f3c0e-5b1d-4c57-9a53-b17f1ee70001")


class ServerTopics(NamedTuple):
    """How a server's topics for one device end."""

    uplink: str
    downlink: str
    sent: str
    failed: str


ENDINGS = {
    "the-things-stack": ServerTopics("/up", "/down/push", "/down/sent", "/down/failed"),
    "chirpstack": ServerTopics("/event/up", "/command/down", "/event/txack", "/event/log"),
}


def sibling(topic: str, server: str, ending: str) -> str | None:
    """An uplink's topic or filter with another ending, or None if it does not end as the server's do by default."""
    uplink = ENDINGS[server].uplink
    return topic.removesuffix(uplink) + ending if topic.endswith(uplink) else None


def downlink_message(server: str, path: RadioPath, payload: bytes) -> bytes:
    """An unconfirmed downlink, since the device's next report confirms it."""
    data = base64.b64encode(payload).decode()
    if server == "the-things-stack":
        return json.dumps({"downlinks": [{"f_port": path.f_port, "frm_payload": data, "priority": "NORMAL"}]}).encode()
    item_id = str(uuid.uuid5(_QUEUE_ITEM_NAMESPACE, path.eui))
    return json.dumps(
        {"id": item_id, "devEui": path.eui, "confirmed": False, "fPort": path.f_port, "data": data}
    ).encode()
