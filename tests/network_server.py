"""A stand-in for The Things Stack or ChirpStack on a real broker, with the topics and payloads that each documents."""

import base64
import json
import threading
from collections import defaultdict
from contextlib import contextmanager
from datetime import UTC, datetime
from hashlib import sha256

from bitfleet._edge.link.client import connected

_EU868_BYTES = {7: 242, 8: 242, 9: 115, 10: 51, 11: 51, 12: 51}
F_PORT = 7


def eui_of(device):
    """The DevEUI of a device, which is also its name on ChirpStack."""
    return sha256(device.encode()).hexdigest()[:16]


class NetworkServer:
    """An EU868 network. With `delay_s`, it waits that long for a downlink that answers the same uplink."""

    def __init__(self, kind, delay_s):
        self.kind, self.delay_s, self.client = kind, delay_s, None
        self.sent = defaultdict(list)
        self.queued = 0
        """How many downlinks it has been given."""
        self.faults = []
        self._queues, self._changed = defaultdict(list), threading.Condition()

    def uplink(self, device, payload, spreading_factor=7):
        """Pass an uplink on, and return the downlink that its receive windows carry, or None."""
        topic, ids = self._address(device)
        with self._changed:
            queue = self._queues[topic]
            item = None if self.delay_s or not queue else queue.pop(0)
            self._publish_uplink(topic, ids, base64.b64encode(payload).decode(), spreading_factor)
            if self.delay_s and self._changed.wait_for(lambda: queue, self.delay_s):
                item = queue.pop(0)
        if not item:
            return None
        downlink, is_chirpstack = base64.b64decode(item["data"]), self.kind == "chirpstack"
        if len(downlink) > _EU868_BYTES[spreading_factor]:
            self.faults.append(f"{len(downlink)} bytes are too many for SF{spreading_factor}")
            event = {"level": "ERROR", "code": "DOWNLINK_PAYLOAD_SIZE"} if is_chirpstack else {"downlink_failed": {}}
            self.client.publish(topic + ("event/log" if is_chirpstack else "down/failed"), json.dumps(ids | event))
            return None
        event = {"queueItemId": item["id"]} if is_chirpstack else {"downlink_sent": {"frm_payload": item["data"]}}
        self.client.publish(topic + ("event/txack" if is_chirpstack else "down/sent"), json.dumps(ids | event))
        self.sent[device].append(downlink)
        return downlink

    def on_message(self, message):
        topic, fields = message.topic.rsplit("/", 2)[0] + "/", json.loads(message.payload)
        with self._changed:
            queue, self.queued = self._queues[topic], self.queued + 1
            if self.kind == "chirpstack":
                items = [{"id": fields["id"], "data": fields["data"], "port": fields["fPort"]}]
                if not topic.endswith(f"/{fields['devEui']}/"):
                    self.faults.append("the DevEUI is not the topic's")
                if any(item["id"] == fields["id"] for item in queue):  # the id is its table's primary key
                    return
            else:
                items = [{"data": each["frm_payload"], "port": each["f_port"]} for each in fields["downlinks"]]
            queue += items
            if message.retain or len(queue) > 1 or queue[0]["port"] != F_PORT:
                self.faults.append(f"a downlink on {message.topic} was retained, doubled or for another port")
            self._changed.notify_all()

    def _address(self, device):
        if self.kind == "chirpstack":
            return f"application/17/device/{eui_of(device)}/", {"deviceInfo": {"devEui": eui_of(device)}}
        ids = {"device_id": device, "dev_eui": eui_of(device).upper()}
        return f"v3/app@ttn/devices/{device}/", {"end_device_ids": ids}

    def _publish_uplink(self, topic, ids, data, spreading_factor):
        now = datetime.now(UTC).isoformat()
        if self.kind == "chirpstack":
            fields = {
                "fPort": F_PORT,
                "data": data,
                "rxInfo": [{"gatewayId": "0102030405060708", "rssi": -80, "snr": 7.5, "nsTime": now}],
                "txInfo": {"frequency": 868_100_000, "modulation": {"lora": {"spreadingFactor": spreading_factor}}},
                "regionConfigId": "eu868",
            }
            self.client.publish(f"{topic}event/up", json.dumps(ids | fields))
            return
        fields = {
            "f_port": F_PORT,
            "frm_payload": data,
            "received_at": now,
            "rx_metadata": [{"gateway_ids": {"gateway_id": "roof"}, "rssi": -80, "snr": 7.5}],
            "settings": {"data_rate": {"lora": {"spreading_factor": spreading_factor}}, "frequency": "868100000"},
        }
        self.client.publish(f"{topic}up", json.dumps(ids | {"uplink_message": fields}))


@contextmanager
def network_server(address, kind="the-things-stack", delay_s=0.0):
    """`address` is a `Broker`. With no delay, each downlink waits for the uplink after the one that it answers."""
    server = NetworkServer(kind, delay_s)
    filters = ["application/+/device/+/command/down"]
    if kind != "chirpstack":
        filters = ["v3/+/devices/+/down/push"]
    with connected(address, subscribe=filters, on_message=server.on_message) as server.client:
        yield server
