"""Transports that carry frames and downlinks between devices and a gateway: an MQTT broker or a serial port."""

import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress

import serial
from paho.mqtt.client import Client, MQTTMessage

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.link.broker import DEFAULT_URL, Broker
from bitfleet._edge.link.client import connected
from bitfleet._edge.link.downlinks import is_downlink
from bitfleet._edge.link.envelope import DEFAULT_BAUD, Envelope, Unwrapper, wrap
from bitfleet._edge.link.topics import DEFAULT_PREFIX, Topics
from bitfleet._firmware_sim.connection import DeviceConnection, UplinkCallback

_MAX_UNACKNOWLEDGED = 10_000
_TIMEOUT_S = 10

Receivers = Mapping[str, Callable[[bytes], object]]
"""For each device's name, what to call with its downlinks. It is called on another thread, and must not raise."""


class Transport(ABC):
    """A connection that any number of devices can share."""

    @property
    def online(self) -> bool:
        return True

    @abstractmethod
    def send(self, device: str, frame: bytes) -> None:
        """Send one frame, or raise `ConnectionError` if it should be tried again later."""

    @abstractmethod
    def listen(self, receivers: Receivers) -> None:
        """Pass on these devices' downlinks from now on."""

    def uplink(self, device: str) -> UplinkCallback:
        """The callback through which a `Device` only sends, under this name."""
        return lambda sent: self.send(device, sent.frame)

    def connect(self, device: str) -> DeviceConnection:
        """The connection through which a `Device` sends under this name, and also reports and takes downlinks."""
        connection = DeviceConnection(device, self.uplink(device))
        self.listen({device: connection.downlinks.append})
        return connection


@contextmanager
def mqtt_carrier(broker: str | Broker = DEFAULT_URL, prefix: str = DEFAULT_PREFIX) -> Iterator[Transport]:
    """Publish frames at QoS 1.

    While the broker is unreachable, devices buffer their frames. Leaving the block waits for the acknowledgements.
    """
    topics, broker = Topics(prefix), Broker.parse(broker) if isinstance(broker, str) else broker
    filters: list[str] = []
    with connected(broker, subscribe=filters) as client:
        transport = _MqttTransport(client, topics, filters)
        yield transport
        if not transport.drain_to(0):
            raise BitfleetError(f"the broker at {broker} stopped responding before it acknowledged the last frames")


@contextmanager
def serial_carrier(port: str, baud: int = DEFAULT_BAUD) -> Iterator[Transport]:
    """Write each frame in the serial envelope, with its device's name as the address."""
    try:
        connection = serial.Serial(port, baud, write_timeout=_TIMEOUT_S)
    except (OSError, ValueError) as error:
        raise BitfleetError(f"cannot open the serial port {port}: {error}") from None
    with connection, closing(_SerialTransport(connection)) as transport:
        yield transport


class _MqttTransport(Transport):
    """Applies backpressure, because paho's queue silently drops messages once its 16-bit ids have run out."""

    def __init__(self, client: Client, topics: Topics, filters: list[str]) -> None:
        """The client subscribes to what `filters` holds whenever it reconnects."""
        self._client, self._topics, self._filters = client, topics, filters
        self._receivers: dict[str, Callable[[bytes], object]] = {}  # by topic
        client.on_message = lambda _client, _userdata, message: self._receive(message)
        self._pending: deque[int] = deque()
        self._acknowledged: set[int] = set()
        client.on_publish = lambda _client, _userdata, mid, _reason, _properties: self._acknowledged.add(mid)

    @property
    def online(self) -> bool:
        return self._client.is_connected()

    def send(self, device: str, frame: bytes) -> None:
        if not self.online or not self.drain_to(_MAX_UNACKNOWLEDGED):
            raise ConnectionError
        self._pending.append(self._client.publish(self._topics.up(device), frame, qos=1).mid)

    def listen(self, receivers: Receivers) -> None:
        """One device subscribes to its own topic, which an ACL allows it. A fleet shares one wildcard."""
        by_topic = {self._topics.down(device): receiver for device, receiver in receivers.items()}
        self._receivers.update(by_topic)
        topic_filter = next(iter(by_topic)) if len(by_topic) == 1 else self._topics.all_downlinks
        self._filters.append(topic_filter)
        self._client.subscribe(topic_filter, qos=1)

    def _receive(self, message: MQTTMessage) -> None:
        if receiver := self._receivers.get(message.topic):
            receiver(bytes(message.payload))

    def drain_to(self, max_pending: int) -> bool:
        """Wait until at most `max_pending` frames are unacknowledged. Return False if the broker stalls first."""
        deadline = time.monotonic() + _TIMEOUT_S
        while len(self._pending) > max_pending and time.monotonic() < deadline:
            if self._pending[0] in self._acknowledged:
                self._acknowledged.remove(self._pending.popleft())
                deadline = time.monotonic() + _TIMEOUT_S
            else:
                time.sleep(0.002)
        return len(self._pending) <= max_pending


class _SerialTransport(Transport):
    def __init__(self, connection: serial.Serial) -> None:
        self._connection = connection
        self._receivers: dict[str, Callable[[bytes], object]] = {}
        self._reader, self._is_closing = threading.Thread(target=self._read, daemon=True), False

    def listen(self, receivers: Receivers) -> None:
        self._receivers.update(receivers)
        if self._reader.ident is None:
            self._reader.start()

    def close(self) -> None:
        self._is_closing = True
        if self._reader.is_alive():
            self._connection.cancel_read()
            self._reader.join()

    def _read(self) -> None:
        """On a bus, other devices' frames and this one's own come back too. The next write reports a lost port."""
        unwrapper, connection = Unwrapper(), self._connection
        with suppress(OSError):
            while not self._is_closing:
                for envelope in unwrapper.feed(connection.read(connection.in_waiting or 1)):
                    if (
                        isinstance(envelope, Envelope)
                        and is_downlink(envelope.frame)
                        and (receiver := self._receivers.get(envelope.address))
                    ):
                        receiver(envelope.frame)

    def send(self, device: str, frame: bytes) -> None:
        try:
            self._connection.write(wrap(device, frame))
        except OSError as error:
            raise BitfleetError(f"cannot write to the serial port {self._connection.port}: {error}") from None
