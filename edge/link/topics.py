"""Builds and parses the MQTT topics. Names are escaped so that each is exactly one topic level."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from bitfleet._edge.errors import BitfleetError

DEFAULT_PREFIX = "bitfleet"
DEFAULT_DISCOVERY_PREFIX = "homeassistant"
ORDER_ID = "[0-9a-f]{8}"
_GATEWAYS = "_gateway"  # the level that gateways' own topics have in place of a device's name

# Brokers disconnect a client that puts a control character or a Unicode non-character in a topic.
_NON_CHARACTERS = "\ufdd0-\ufdef" + "".join(
    chr(plane << 16 | 0xFFFE) + chr(plane << 16 | 0xFFFF) for plane in range(17)
)
_FORBIDDEN = f"+#\x00-\x1f\x7f-\x9f\ud800-\udfff{_NON_CHARACTERS}"
_RESERVED = re.compile(f"[/{_FORBIDDEN}]|%(?=[0-9A-F]{{2}})")
UNPORTABLE = re.compile("[ .*>]")  # NATS and RabbitMQ refuse some of these, and read others as separators or wildcards
_ESCAPED = re.compile("(?:%[0-9A-F]{2})+")


@lru_cache(maxsize=4096)
def escape(name: str) -> str:
    """The topic level for a name. Only the characters that MQTT reserves are percent-encoded."""
    if name == _GATEWAYS:
        return "%5F" + name[1:]
    # This runs for every result. Nearly all names need no escaping, and these tests are far cheaper than the regex.
    if name.isprintable() and not ("/" in name or "+" in name or "#" in name or "%" in name):
        return name
    return _RESERVED.sub(_percent_encode, name)


@lru_cache(maxsize=4096)
def escape_portably(name: str) -> str:
    """A topic level that every broker carries."""
    return UNPORTABLE.sub(_percent_encode, escape(name))


def _percent_encode(match: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in match[0].encode(errors="surrogatepass"))


def unescape(level: str, *, portable: bool = True) -> str:
    """The inverse of `escape`, and of `escape_portably`. A level that neither would write is returned unchanged."""
    if "%" not in level:
        return level
    name = _ESCAPED.sub(lambda match: unquote(match[0]), level)
    return name if escape(name) == level or (portable and escape_portably(name) == level) else level


def _is_index(level: str) -> bool:
    return bool(re.fullmatch("[0-9]{1,9}", level))


class DeviceTopic(NamedTuple):
    """The parts of a device's result, event, state or status topic."""

    device: str
    kind: str  # "class", "event", "state" or "status"
    model: str  # empty for a status


@dataclass(frozen=True)
class Topics:
    """Every topic of one fleet. Methods take and return plain names, and do the escaping themselves."""

    prefix: str = DEFAULT_PREFIX
    discovery_prefix: str = DEFAULT_DISCOVERY_PREFIX
    portable: bool = False  # whether the names of devices, models and classes are escaped for every broker

    def __post_init__(self) -> None:
        for prefix in self.prefix, self.discovery_prefix:
            if "" in prefix.split("/") or prefix.startswith("$") or re.search(f"[{_FORBIDDEN}]", prefix):
                raise BitfleetError(
                    f"the topic prefix {prefix!r} must be one or more names joined by /, with no +, # or leading $"
                )

    @cached_property
    def _escape(self) -> Callable[[str], str]:
        return escape_portably if self.portable else escape

    # A device's topics

    def up(self, device: str) -> str:
        return f"{self.prefix}/{self._escape(device)}/up"

    def down(self, device: str) -> str:
        return f"{self.prefix}/{self._escape(device)}/down"

    def sample(self, device: str, order_id: str, index: int) -> str:
        return f"{self.prefix}/{self._escape(device)}/sample/{order_id}/{index}"

    def forwarded_frame(self, device: str) -> str:
        return f"{self.prefix}/{self._escape(device)}/frame"

    def result(self, device: str, model: str) -> str:
        return f"{self.prefix}/{self._escape(device)}/class/{self._escape(model)}"

    def state(self, device: str, model: str) -> str:
        return f"{self.prefix}/{self._escape(device)}/state/{self._escape(model)}"

    def event(self, device: str, model: str, label: object) -> str:
        return f"{self.prefix}/{self._escape(device)}/event/{self._escape(model)}/{self._escape(str(label))}"

    def status(self, device: str) -> str:
        return f"{self.prefix}/{self._escape(device)}/status"

    # A gateway's topics

    @property
    def gateways(self) -> str:
        """The parent of all gateways' own topics."""
        return f"{self.prefix}/{_GATEWAYS}"

    def gateway_status(self, gateway_id: str) -> str:
        return f"{self.gateways}/{escape(gateway_id)}/status"

    def gateway_claim(self, gateway_id: str) -> str:
        """Where a process claims a gateway's id, which reveals two processes that share one."""
        return f"{self.gateways}/{escape(gateway_id)}/claim"

    def gateway_marker(self, gateway_id: str) -> str:
        """Where a gateway sends itself timestamps, to measure how long frames wait in the broker."""
        return f"{self.gateways}/{escape(gateway_id)}/mark"

    def gateway_heartbeat(self, gateway_id: str) -> str:
        """Where a gateway says that it is active, and names its partners."""
        return f"{self.gateways}/{escape(gateway_id)}/active"

    def gateway_forget(self, gateway_id: str) -> str:
        """Where `purge` asks a gateway to forget a device."""
        return f"{self.gateways}/{escape(gateway_id)}/forget"

    @property
    def probe(self) -> str:
        """A topic that matches `all_uplinks` but is no device's, for testing that subscription."""
        return f"{self.gateways}/up"

    # Orders. They are under the gateways' level, since every login may write somewhere under its own name.

    def order(self, order_id: str) -> str:
        return f"{self.gateways}/orders/{order_id}"

    def progress(self, gateway_id: str, order_id: str, page: int) -> str:
        return f"{self.gateways}/{escape(gateway_id)}/progress/{order_id}/{page}"

    @property
    def boards(self) -> str:
        """The start of the topics on which gateways keep devices' descriptions."""
        return f"{self.gateways}/boards/"

    def board(self, crc: int) -> str:
        return f"{self.boards}{crc:08x}"

    # Home Assistant's topics

    @property
    def discovery_birth(self) -> str:
        """Where Home Assistant announces that it has started."""
        return f"{self.discovery_prefix}/status"

    def discovery_config(self, node_id: str, object_id: str) -> str:
        return f"{self.discovery_prefix}/sensor/{node_id}/{object_id}/config"

    # Filters for subscriptions

    def _every(self, suffix: str) -> str:
        """The filter for one kind of topic of all devices."""
        return f"{self.prefix}/+/{suffix}"

    @property
    def all_uplinks(self) -> str:
        return self._every("up")

    @property
    def all_downlinks(self) -> str:
        return self._every("down")

    @property
    def all_forwarded_frames(self) -> str:
        return self._every("frame")

    @property
    def all_results(self) -> str:
        return self._every("class/+")

    @property
    def all_events(self) -> str:
        return self._every("event/+/+")

    @property
    def all_states(self) -> str:
        return self._every("state/+")

    @property
    def all_statuses(self) -> str:
        return self._every("status")

    @property
    def all_gateway_statuses(self) -> str:
        return f"{self.gateways}/+/status"

    @property
    def all_gateway_heartbeats(self) -> str:
        return f"{self.gateways}/+/active"

    @property
    def all_orders(self) -> str:
        return self.order("+")

    def all_progress(self, gateway_id: str | None = None) -> str:
        """The progress of every order, at one gateway or at all."""
        return f"{self.gateways}/{'+' if gateway_id is None else escape(gateway_id)}/progress/+/+"

    def all_samples(self, order_id: str = "+") -> str:
        return self._every(f"sample/{order_id}/+")

    # Parsing. Each method returns None for a topic of another kind.

    def parse_sender(self, topic: str) -> str | None:
        """The device of an `up` or `frame` topic."""
        parts = topic.rsplit("/", 2)
        if len(parts) == 3 and parts[0] == self.prefix and parts[2] in ("up", "frame"):
            return unescape(parts[1], portable=self.portable)
        return None

    def parse_device(self, topic: str) -> DeviceTopic | None:
        """The parts of a result, event, state or status topic."""
        match self._levels(topic):
            case [device, "status" as kind] if device != _GATEWAYS:
                return DeviceTopic(unescape(device), kind, "")
            case [device, "class" | "state" as kind, model] | [device, "event" as kind, model, _] if (
                device != _GATEWAYS
            ):
                return DeviceTopic(unescape(device), kind, unescape(model))
        return None

    def parse_gateway_status(self, topic: str) -> str | None:
        """The gateway id of a gateway's status topic."""
        return self._parse_gateway(topic, "status")

    def parse_gateway_heartbeat(self, topic: str) -> str | None:
        return self._parse_gateway(topic, "active")

    def _parse_gateway(self, topic: str, last_level: str) -> str | None:
        match self._levels(topic):
            case [parent, gateway_id, last] if (parent, last) == (_GATEWAYS, last_level):
                return unescape(gateway_id)
        return None

    def parse_order(self, topic: str) -> str | None:
        """The id in an order's topic."""
        match self._levels(topic):
            case [parent, "orders", order_id] if parent == _GATEWAYS and re.fullmatch(ORDER_ID, order_id):
                return order_id
        return None

    def parse_progress(self, topic: str) -> tuple[str, str, int] | None:
        """The gateway id, the order's id and the page number of a progress topic."""
        match self._levels(topic):
            case [parent, gateway_id, "progress", order_id, page] if parent == _GATEWAYS and _is_index(page):
                return unescape(gateway_id), order_id, int(page)
        return None

    def parse_sample(self, topic: str) -> tuple[str, str, int] | None:
        """The device, the order's id and the index of a sample's topic."""
        match self._levels(topic):
            case [device, "sample", order_id, index] if device != _GATEWAYS and _is_index(index):
                return unescape(device), order_id, int(index)
        return None

    def _levels(self, topic: str) -> list[str]:
        start = f"{self.prefix}/"
        return topic.removeprefix(start).split("/") if topic.startswith(start) else []
