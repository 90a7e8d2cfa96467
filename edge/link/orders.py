"""Orders: what an operator wants of some devices. docs/topics.md specifies them.

An order is a retained message. Whoever gives it may leave at once, since the gateways carry it out and publish their
progress. Cancelling, halting, resuming and reversing each publish the order again, with a higher revision.
"""

import re
import secrets
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any, Literal, TypeAlias

import orjson

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.link import serialisation
from bitfleet._edge.link.topics import ORDER_ID
from bitfleet._edge.service.settings import Between, from_table

DEFAULT_CANARIES = 3
DEFAULT_MIN_BATTERY = 20
SAMPLES_EXPIRE_S = 86_400
MAX_SAMPLE_WINDOWS = 1000
MAX_SIGNATURE_BYTES = 1024
_MAX_PATTERN_LENGTH = 512

OrderKind: TypeAlias = Literal["settings", "samples", "rollout"]
OrderState: TypeAlias = Literal["running", "halted", "cancelled", "reversed"]
Send: TypeAlias = Literal["bits", "compact", "features", "label", "raw"]
_Time: TypeAlias = Annotated[float, Between(0, 1e12)]


@dataclass(frozen=True)
class WantedSettings:
    """Settings for a device. One that is None stays as it is."""

    period_s: Annotated[float, Between(0, 7 * 86_400)] | None = None
    """The time between frames. With 0, every window is measured."""
    per_frame: Annotated[int, Between(1, 255)] | None = None
    send: Send | None = None
    heartbeat_s: Annotated[int, Between(0, 65_535)] | None = None

    def __post_init__(self) -> None:
        if not self.given:
            raise BitfleetError("no setting is given; name a period, windows per frame, a kind of frame or a heartbeat")
        if self.heartbeat_s and (self.per_frame or 1) > 1:
            raise BitfleetError("with a heartbeat a device sends one window per frame")

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class WantedSamples:
    windows: Annotated[int, Between(1, MAX_SAMPLE_WINDOWS)]
    expires: _Time
    """A device that has not begun by then is not asked."""


@dataclass(frozen=True)
class WantedModel:
    model: str
    """The name that the gateways serve it under."""
    version: str
    previous: str | None = None
    """The version that was current before this one."""
    canaries: Annotated[int, Between(0, 1_000_000)] = DEFAULT_CANARIES
    min_battery: Annotated[float, Between(0, 100)] = DEFAULT_MIN_BATTERY
    encoder_only: bool = False
    renamed_channels: bool = False
    """Whether the model may have other names for the devices' channels."""
    signature: str | None = None
    """In hex. It is passed to the firmware's own check."""

    def __post_init__(self) -> None:
        for version in filter(None, (self.version, self.previous)):
            if not re.fullmatch("[0-9a-f]{8}", version):
                raise BitfleetError("a model's version is 8 hex digits, as `bitfleet models` lists them")
        if self.signature and not re.fullmatch(f"([0-9a-f]{{2}}){{1,{MAX_SIGNATURE_BYTES}}}", self.signature):
            raise BitfleetError(f"a signature takes at most {MAX_SIGNATURE_BYTES:,} bytes, written in hex")


@dataclass(frozen=True)
class Order:
    """Exactly one of `settings`, `samples` and `rollout` is set."""

    id: str
    devices: str
    """A shell pattern."""
    created: _Time
    changed: _Time
    revision: Annotated[int, Between(0, 1e9)] = 0
    state: OrderState = "running"
    reason: str | None = None
    """Why it was stopped, if not by an operator."""
    settings: WantedSettings | None = None
    samples: WantedSamples | None = None
    rollout: WantedModel | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(ORDER_ID, self.id):
            raise BitfleetError("an order's id is 8 hex digits")
        if len(self.devices) > _MAX_PATTERN_LENGTH or not self.devices.isprintable():
            raise BitfleetError(f"a pattern of devices is at most {_MAX_PATTERN_LENGTH} printable characters")
        if [self.settings, self.samples, self.rollout].count(None) != 2:
            raise BitfleetError("an order has exactly one of settings, samples and rollout")
        if self.state in ("halted", "reversed") and not self.rollout:
            raise BitfleetError(f"only a rollout can be {self.state}")

    @property
    def kind(self) -> OrderKind:
        return "settings" if self.settings else "samples" if self.samples else "rollout"

    @property
    def wanted(self) -> WantedSettings | WantedSamples | WantedModel | None:
        return self.settings or self.samples or self.rollout

    @property
    def is_active(self) -> bool:
        return self.state in ("running", "reversed")

    @property
    def precedence(self) -> tuple[int, bool, float]:
        """Of two copies of an order, the greater holds. An operator's word beats a halt that it crossed."""
        return self.revision, self.state != "halted", self.changed

    def amended(self, state: OrderState, now: float, reason: str | None = None) -> "Order":
        """The next revision. Going back to "running" resumes an order, and tries its failed devices again."""
        return replace(self, state=state, reason=reason, revision=self.revision + 1, changed=max(now, self.changed))

    @property
    def version_change(self) -> tuple[str, str] | None:
        """The version that an active rollout takes its model from, and the one that it takes it to."""
        if not (self.rollout and self.rollout.previous and self.is_active):
            return None
        previous, version = self.rollout.previous, self.rollout.version
        return (version, previous) if self.state == "reversed" else (previous, version)

    def is_like(self, other: "Order") -> bool:
        """Whether the two want the same of the same devices."""
        return (self.devices, self.wanted) == (other.devices, other.wanted)

    def placed_among(self, others: Iterable["Order"]) -> "Order":
        """What to publish for a new order. A rollout that was given before is resumed, and keeps its progress.

        The newest order for a device holds, so a new one is dated after all others, even if their clocks were ahead.
        """
        earlier = sorted(others, key=lambda other: other.created)
        model = self.rollout and self.rollout.model
        rollouts = [other for other in earlier if other.rollout and other.rollout.model == model]
        if rollouts and rollouts[-1].is_like(self):
            return rollouts[-1].amended("running", self.created)
        created = round(max([self.created, *(other.created + 0.002 for other in earlier)]), 3)
        return replace(self, created=created, changed=created)

    def replaces(self, other: "Order") -> bool:
        """Whether this order leaves nothing of an earlier one, for any device."""
        if self.created <= other.created or self.devices not in ("*", other.devices):
            return False
        if self.settings and other.settings:
            return self.settings.given.keys() >= other.settings.given.keys()
        return bool(self.rollout and other.rollout and self.rollout.model == other.rollout.model)


def new_order(kind: OrderKind, devices: str, wanted: dict[str, Any], now: float, others: Iterable[Order] = ()) -> Order:
    """A checked order, placed among `others`. `wanted` has the fields of the kind's class; None counts as absent."""
    defaults = {"expires": now + SAMPLES_EXPIRE_S} if kind == "samples" else {}
    fields = {"id": secrets.token_hex(4), "devices": devices, "created": now, "changed": now}
    return from_table(fields | {kind: defaults | wanted}, Order).placed_among(others)


def pack_order(order: Order) -> bytes:
    return orjson.dumps(asdict(order, dict_factory=lambda items: {k: v for k, v in items if v is not None}))


def read_order(order_id: str, payload: bytes) -> Order:
    """The order on the topic for this id. Raises ValueError if it is not one."""
    order = from_table(serialisation.unpack(payload), Order)
    if order.id != order_id:
        raise BitfleetError(f"it has the id {order.id}, which is not its topic's")
    return order
