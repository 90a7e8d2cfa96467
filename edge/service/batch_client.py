"""A paho client that reads and writes messages in batches.

paho spends three system calls, a lock and a dozen objects on each packet, which is more than the gateway spends on a
frame. So this subclass frames the two packets that carry the traffic, PUBLISH and PUBACK, and leaves everything else to
paho: connecting, TLS, subscribing, the keep-alive and single messages.

It uses paho's `_sock_recv`, `_packet_queue`, `_last_mid` and `_out_messages`, so pyproject.toml bounds its version.
"""

import ssl
import struct
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

from paho.mqtt.client import Client
from paho.mqtt.enums import MessageType, MQTTErrorCode, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.reasoncodes import ReasonCode

MAX_BATCH = 256  # messages from one call of `read`
_READ_BYTES = 1 << 16
_PUBLISH, _PUBACK = int(MessageType.PUBLISH), int(MessageType.PUBACK)
_DUP, _QOS_2, _QOS_1, _RETAIN = 8, 4, 2, 1  # the flags of a PUBLISH
_FIRST_REFUSAL = 0x80  # among MQTT 5's reason codes
_MAX_MID = 65535
_UINT16, _MID_AND_NO_PROPERTIES, _ACK = struct.Struct("!H"), struct.Struct("!Hx"), struct.Struct("!BBH")


class ReceivedMessage(NamedTuple):
    topic: str
    payload: bytes
    mid: int
    qos: int
    retain: bool
    dup: bool


class OutgoingMessage(Protocol):
    @property
    def topic(self) -> str: ...
    @property
    def payload(self) -> bytes: ...
    @property
    def retain(self) -> bool: ...


class BatchClient(Client):
    """Its owner calls `read` in place of `loop_read`, subscribes at QoS 0 or 1, and acknowledges what it is given.

    The answers to `publish_batch` go to `on_accepted` and `on_refused`, and those to `publish` to paho's `on_publish`.
    """

    on_messages: Callable[[list[ReceivedMessage]], None]
    on_accepted: Callable[[list[int]], None]
    on_refused: Callable[[int, ReasonCode], None]

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.max_inflight_messages = 0
        self.on_socket_register_write = lambda *_: None  # packets are then only queued, until `loop_write`
        self._has_properties = self.protocol == MQTTProtocolVersion.MQTTv5
        self._chunks: list[bytes] = []  # what has been received, and not yet handled
        self._missing = 1  # how many more bytes they need, at least, to hold a whole packet
        self._for_paho = b""
        self._messages: list[ReceivedMessage] = []
        self._accepted: list[int] = []

    @property
    def has_buffered_input(self) -> bool:
        """Whether there is input that `select` cannot see."""
        connection = self.socket()
        return self._missing <= 0 or (isinstance(connection, ssl.SSLSocket) and connection.pending() > 0)

    def read(self) -> None:
        """Handle the packets that have arrived, up to a batch of messages.

        Raises OSError if the connection has ended, and ValueError or LookupError if the peer does not speak MQTT.
        """
        if self._missing > 0:
            self._receive()
        if self._missing <= 0:
            data = b"".join(self._chunks)
            try:
                handled, self._missing = self._handle_packets(data)
            finally:
                self._deliver()
            self._chunks = [data[handled:]]

    def publish_batch(self, messages: Iterable[OutgoingMessage], *, may_retain: bool) -> list[int]:
        """Queue messages at QoS 1, and return their packet ids. Their topics must be valid."""
        parts: list[bytes] = []
        mids, mid, mid_field = [], self._last_mid, _MID_AND_NO_PROPERTIES if self._has_properties else _UINT16
        for message in messages:
            mids.append(mid := mid % _MAX_MID + 1)
            topic, payload = message.topic.encode(), message.payload
            header = _publish_header(message.retain and may_retain, len(topic), mid_field.size + len(payload))
            parts += header, topic, mid_field.pack(mid), payload
        self._last_mid = mid
        self._queue(parts)
        return mids

    def acknowledge(self, mids: Iterable[int]) -> None:
        self._queue([_ACK.pack(_PUBACK, 2, mid) for mid in mids])

    def _queue(self, parts: list[bytes]) -> None:
        if parts:  # paho sends them as it would one packet that needs no callback
            self._packet_queue(MessageType.PUBLISH, b"".join(parts), 0, 1)

    def _receive(self) -> None:
        """Take what the socket holds. Under TLS, each call gives only one record, which may be one packet."""
        size = 0
        while size < _READ_BYTES:
            try:
                chunk = super()._sock_recv(_READ_BYTES)
                if not chunk:
                    raise ConnectionResetError
            except OSError as error:
                if size or isinstance(error, BlockingIOError):  # the end of the connection is met again next time
                    break
                raise
            self._chunks.append(chunk)
            size += len(chunk)
            if not isinstance(self.socket(), ssl.SSLSocket):
                break
        self._missing -= size

    def _handle_packets(self, data: bytes) -> tuple[int, int]:
        """Returns where the first packet that is left begins, and how many of its bytes are missing."""
        start, size, room = 0, len(data), MAX_BATCH
        while start + 2 <= size:
            first, length, at = data[start], data[start + 1], start + 2
            if length > 127:
                length, at = _read_varint(data, start + 1)
            if (end := at + length) > size or not room:
                return start, end - size
            if first == _PUBACK and length >= 2 and (mid := data[at] << 8 | data[at + 1]) not in self._out_messages:
                if length > 2 and data[at + 2] >= _FIRST_REFUSAL:
                    self.on_refused(mid, ReasonCode(PacketTypes.PUBACK, identifier=data[at + 2]))
                else:
                    self._accepted.append(mid)
            elif first & 0xF0 == _PUBLISH:
                self._messages.append(self._parse_publish(first, data, at, end))
                room -= 1
            elif not self._pass_to_paho(data[start:end]):
                return size, 1
            start = end
        return start, start + 2 - size

    def _parse_publish(self, flags: int, data: bytes, start: int, end: int) -> ReceivedMessage:
        at = start + 2 + (data[start] << 8 | data[start + 1])
        topic, mid, qos = data[start + 2 : at].decode(), 0, (flags & _QOS_1) >> 1
        if qos:
            mid, at = data[at] << 8 | data[at + 1], at + 2
        if self._has_properties:  # none is used
            at = sum(_read_varint(data, at)) if data[at] else at + 1
        if at > end or flags & _QOS_2:
            raise ValueError("a PUBLISH packet is shorter than its header, or has a QoS that was not asked for")
        return ReceivedMessage(topic, data[at:end], mid, qos, flags & _RETAIN > 0, flags & _DUP > 0)

    def _pass_to_paho(self, packet: bytes) -> bool:
        """Returns whether the connection is still open."""
        self._deliver()
        self._for_paho = packet
        return self.loop_read() == MQTTErrorCode.MQTT_ERR_SUCCESS and self.socket() is not None

    def _sock_recv(self, bufsize: int) -> bytes:
        """paho reads only the packet that is passed to it."""
        if not self._for_paho:
            raise BlockingIOError
        data, self._for_paho = self._for_paho[:bufsize], self._for_paho[bufsize:]
        return data

    def _deliver(self) -> None:
        if accepted := self._accepted:
            self._accepted = []
            self.on_accepted(accepted)
        if messages := self._messages:
            self._messages = []
            self.on_messages(messages)


@lru_cache(maxsize=1024)
def _publish_header(retain: bool, topic_bytes: int, later_bytes: int) -> bytes:
    """What precedes the topic in a PUBLISH packet."""
    header, length = [_PUBLISH | _QOS_1 | retain], _UINT16.size + topic_bytes + later_bytes
    while length > 127:
        header.append(length & 127 | 128)
        length >>= 7
    return bytes([*header, length]) + _UINT16.pack(topic_bytes)


def _read_varint(data: bytes, start: int) -> tuple[int, int]:
    """A length, and where it ends. If it is cut off, it is 0 and ends one byte after the data."""
    value, at = 0, start
    while at < len(data):
        value, at = value | (data[at] & 127) << 7 * (at - start), at + 1
        if data[at - 1] < 128:
            return value, at
        if at == start + 4:
            raise ValueError("a length has more than four bytes")
    return 0, at + 1
