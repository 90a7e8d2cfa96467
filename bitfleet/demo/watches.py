"""The emulated watches of the console's demo. Some send over MQTT, and others through a stand-in network server."""

import base64
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from paho.mqtt.client import Client, MQTTMessage

from bitfleet._edge.inference.model import Model
from bitfleet._edge.link.broker import Broker
from bitfleet._edge.link.client import connected
from bitfleet._firmware_sim.device import Device
from bitfleet._firmware_sim.policy import Policy
from bitfleet._firmware_sim.transports import Receivers, Transport, mqtt_carrier
from bitfleet._gateway.traffic import LinkInfo
from bitfleet.demo.wearers import Wearer

_NETWORK_SERVER = "the-things-stack"
# With no duty cycle and hardly any allowance to keep to, a rollout takes a minute and not days.
GATEWAY_SETTINGS = f'[[lorawan]]\nserver = "{_NETWORK_SERVER}"\nregion = "us915"\ndownlinks_per_day = 100000'

_DEVICES_TOPIC = "v3/demo/devices"
_POLICY = Policy(period_s=2.0)
_STEP_S = 0.05


def link_of(wearer: Wearer) -> LinkInfo:
    if wearer.is_on_lorawan:
        return LinkInfo(_NETWORK_SERVER, -70 - sum(wearer.name.encode()) * 7 % 48, 7.5, 7)
    return LinkInfo("mqtt")


class _NetworkServer(Transport):
    """Speaks as The Things Stack does, but delivers each downlink at once."""

    def __init__(self, client: Client, fleet: list[Wearer]) -> None:
        self._client, self._wearers = client, {wearer.name: wearer for wearer in fleet}
        self._receivers: Receivers = {}
        client.on_message = lambda _client, _userdata, message: self._deliver(message)

    def send(self, device: str, frame: bytes) -> None:
        link = link_of(wearer := self._wearers[device])
        uplink = {
            "f_port": 1,
            "frm_payload": base64.b64encode(frame).decode(),
            "received_at": datetime.now(UTC).isoformat(),
            "rx_metadata": [{"rssi": link.rssi, "snr": link.snr}],
            "settings": {"data_rate": {"lora": {"spreading_factor": link.spreading_factor}}},
            "last_battery_percentage": {"value": round(wearer.battery)},
        }
        self._publish(device, "up", uplink_message=uplink)

    def listen(self, receivers: Receivers) -> None:
        self._receivers = {**self._receivers, **receivers}

    def _deliver(self, message: MQTTMessage) -> None:
        device = message.topic.split("/")[-3]
        for downlink in json.loads(message.payload)["downlinks"]:
            self._publish(device, "down/sent", downlink_sent=downlink)
            self._receivers[device](base64.b64decode(downlink["frm_payload"]))

    def _publish(self, device: str, ending: str, **fields: object) -> None:
        message = {"end_device_ids": {"device_id": device}} | fields
        self._client.publish(f"{_DEVICES_TOPIC}/{device}/{ending}", json.dumps(message), qos=1)


class _Watch:
    def __init__(self, wearer: Wearer, model: Model, transport: Transport, started: float) -> None:
        self._wearer, self._started, self._connection = wearer, started, transport.connect(wearer.name)
        uplink = self._connection if wearer.firmware else self._connection.uplink
        self._device = Device(model, uplink, _POLICY, firmware=wearer.firmware or "")
        self._device.set_battery(wearer.battery)

    def catch_up(self) -> None:
        device, downlinks, now_s = self._device, self._connection.downlinks, time.monotonic() - self._started
        while (wake_s := device.wake_s) <= now_s:
            if wake_s < device.due_s:
                device.transmit(wake_s)
            else:
                device.measure(self._wearer.window_at(time.time()))
        while downlinks:
            device.receive(downlinks.popleft(), now_s)


class Watches:
    def __init__(self, fleet: list[Wearer], model: Model, mqtt: Transport, lorawan: Transport) -> None:
        now, gap_s = time.monotonic(), (_POLICY.period_s or 0) / len(fleet)
        self._watches = [
            _Watch(wearer, model, lorawan if wearer.is_on_lorawan else mqtt, now + number * gap_s)
            for number, wearer in enumerate(fleet)
        ]

    def step(self) -> None:
        """Wait for a moment, and do what has become due."""
        time.sleep(_STEP_S)
        for watch in self._watches:
            watch.catch_up()


@contextmanager
def worn_watches(fleet: list[Wearer], model: Model, broker: Broker) -> Iterator[Watches]:
    alive = [wearer for wearer in fleet if wearer.dies_at > time.time()] or fleet
    with mqtt_carrier(broker) as mqtt, connected(broker, subscribe=[f"{_DEVICES_TOPIC}/+/down/push"]) as client:
        yield Watches(alive, model, mqtt, _NetworkServer(client, alive))
