"""What a device sends and how often, and whether that fits its link."""

from bisect import bisect
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from bitfleet._edge.cost.instructions import instructions
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.inference.model import Model
from bitfleet._edge.inference.signal import MAX_WINDOWS
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._edge.link.frames import Frame, FrameKind, pack_frame
from bitfleet._firmware_sim import defaults
from bitfleet._firmware_sim.links import DAY_S, LINKS, RadioLink

FRAME_KINDS = {
    "raw": FrameKind.RAW,
    "features": FrameKind.FEATURES,
    "bits": FrameKind.BITS,
    "compact": FrameKind.COMPACT,
    "label": FrameKind.LABEL,
}
JITTER = 0.02
"""Where frames can collide, a device varies its period by this share, so that no two devices stay in step."""
RESERVED_AGE_MS = 86_400_000
"""The halves of a split frame may have to wait, so each reserves the header bytes for an age of this much."""

_LONG_HEADER_BYTES = 12
_MAX_PERIOD_S = 7 * DAY_S
_MAX_HEARTBEAT_S = 65_535

# These depend on the model alone, and take far longer than the rest of a schedule.
_codec = lru_cache(maxsize=16)(PayloadCodec)
_instructions = lru_cache(maxsize=64)(instructions)


@dataclass(frozen=True)
class Policy:
    """When a device measures a window, and when it sends."""

    send: str | None = None
    """The kind of frame, a key of FRAME_KINDS. By default compact if the model has a codebook, else its plain codes."""
    per_frame: int = defaults.PER_FRAME
    """The number of windows in a frame. They are evenly spaced over its period."""
    period_s: float | None = None
    """The time between frames, which a duty cycle may lengthen. By default every window is measured."""
    heartbeat_s: int = defaults.HEARTBEAT_S
    """If not 0, the device sends only when the label or the fault changes, and at least this often."""

    def __post_init__(self) -> None:
        if self.send is not None and self.send not in FRAME_KINDS:
            raise BitfleetError(f"a device sends one of {', '.join(FRAME_KINDS)}, not {self.send!r}")
        if not 1 <= self.per_frame <= MAX_WINDOWS:
            raise BitfleetError(f"a frame holds 1 to {MAX_WINDOWS} windows, not {self.per_frame}")
        if self.period_s is not None and not self.per_frame / 1000 <= self.period_s <= _MAX_PERIOD_S:
            raise BitfleetError(
                f"the period must be at least 1 ms per window and at most a week, not {self.period_s:g} s"
            )
        if not 0 <= self.heartbeat_s <= _MAX_HEARTBEAT_S:
            raise BitfleetError(f"the heartbeat must be from 0 to {_MAX_HEARTBEAT_S} s, not {self.heartbeat_s}")
        if self.heartbeat_s and self.per_frame > 1:
            raise BitfleetError("with --heartbeat a device sends one window per frame; drop --per-frame")


class SendSchedule:
    """The timing and the frame sizes that follow from a policy, for one model on one link."""

    def __init__(self, model: Model, policy: Policy, link: RadioLink) -> None:
        signal = model.encoder.signal
        self.model, self.policy, self.link, self.codec = model, policy, link, _codec(model)
        self.send = policy.send or ("compact" if model.codebook else self.codec.code_kind.name.lower())
        self.codec.id(FRAME_KINDS[self.send])  # This raises if the model cannot make that kind of frame.
        self.rate_hz = signal.rate_hz or signal.hop  # A model with no sample rate gets one window per second.
        self.window = signal.window
        self.window_s, self.hop_s = signal.window / self.rate_hz, signal.hop / self.rate_hz
        self.requested_spacing_s = policy.period_s / policy.per_frame if policy.period_s else self.hop_s
        self.instructions = _instructions(model, self.send, labelling=bool(policy.heartbeat_s))

    def spacing_s(self, radio_wait_s: float, unit_jitter: float = 0.0) -> float:
        """The time between the windows of a frame that the radio cannot send for another `radio_wait_s`.

        `unit_jitter` is from -1 to 1, and is scaled by JITTER.
        """
        shortest_s = radio_wait_s / self.policy.per_frame
        jitter = JITTER * unit_jitter * self.link.collides
        if self.policy.period_s is None and shortest_s <= self.hop_s:
            return self.hop_s
        spacing_s = max(self.requested_spacing_s * (1 + jitter), shortest_s * (1 + abs(jitter)))
        return int(spacing_s * 1000 + 0.999) / 1000  # A frame states its spacing in whole milliseconds.

    @cached_property
    def nominal_spacing_s(self) -> float:
        """The time between windows that is expected before any frame has been sent."""
        radio_wait_s = self.link.min_interval_s(self.nominal_bytes(self.send, self.policy.per_frame))
        return self.spacing_s(0 if self.policy.heartbeat_s else radio_wait_s)

    @property
    def kinds(self) -> list[str]:
        """The kinds of frame that the model can make."""
        made = {kind for kind, _ in self.codec.digests}
        return [send for send, kind in FRAME_KINDS.items() if kind in made]

    def frame(self, kind: FrameKind, body: bytes, windows: int, spacing_s: float) -> Frame:
        """A frame whose sequence number, boot count and age are still to be set."""
        spacing_implied = windows == 1 or (spacing_s == self.hop_s and self.model.encoder.signal.rate_hz)
        spacing_ms = 0 if spacing_implied else max(1, round(spacing_s * 1000))
        return Frame(kind, self.codec.id(kind), 0, body, spacing_ms=spacing_ms, heartbeat_s=self.policy.heartbeat_s)

    def header_bytes(self, windows: int, spacing_s: float) -> int:
        """The size of the header of a frame that is sent at once, and so states no age."""
        return len(pack_frame(self.frame(FrameKind.RAW, b"0", windows, spacing_s))) - 1

    def nominal_body_bytes(self, send: str, windows: int) -> int:
        """After the first window, compact codes are assumed to take half of their plain size."""
        first_bytes, further_bytes = _plain_body_bytes(self.codec, send)
        return first_bytes + (windows - 1) * further_bytes // (2 if send == "compact" else 1)

    def nominal_bytes(self, send: str, windows: int) -> int:
        """The size of a frame that is sent at once.

        Compact codes that come out too long are split, so several windows need the room of one window with an age.
        """
        body_bytes = self.nominal_body_bytes(send, windows)
        spacing_s = self.spacing_s(self.link.min_interval_s(body_bytes + _LONG_HEADER_BYTES), 1)
        size = self.header_bytes(windows, spacing_s) + body_bytes
        if send == "compact" and windows > 1:
            split = Frame(FrameKind.BITS, 0, 0, bytes(self.nominal_body_bytes(send, 1)), age_ms=RESERVED_AGE_MS)
            return max(size, len(pack_frame(split)))
        return size

    def max_windows(self, send: str) -> int:
        """How many of the policy's windows fit a frame of this kind; 0 if not even one does."""
        counts = range(1, self.policy.per_frame + 1)
        return bisect(counts, self.link.payload_bytes, key=lambda count: self.nominal_bytes(send, count))

    def check(self) -> None:
        """Refuse a policy that the link cannot carry, and say what would work."""
        policy, link = self.policy, self.link
        size = self.nominal_bytes(self.send, policy.per_frame)
        if size > link.payload_bytes:
            raise BitfleetError(
                f"a {self.send} frame takes {size:,} bytes and {link.name} carries {link.payload_bytes:,}; "
                f"what fits: {', or '.join(self._alternatives(size))}"
            )
        if policy.heartbeat_s and policy.heartbeat_s < (shortest_s := self.spacing_s(link.min_interval_s(size), 1)):
            raise BitfleetError(
                f"this device can send a {self.send} frame on {link.name} only every {shortest_s:.1f} s; "
                f"raise --heartbeat to at least {int(shortest_s) + 1}"
            )

    def _alternatives(self, size: int) -> list[str]:
        """Options that would each make a frame of `size` bytes fit."""
        windows, link, kinds = self.policy.per_frame, self.link, self.kinds
        options = [f"--per-frame {count}"] if (count := self.max_windows(self.send)) else []
        options += [f"--send {send}" for send in kinds if self.max_windows(send) == windows][:1]
        if not options:
            options = [f"--send {send} --per-frame {count}" for send in kinds if (count := self.max_windows(send))][:1]
        # The highest spreading factor of the same region comes first, because it gives up the least range.
        region = link.name.partition("-sf")[0]
        links = [other for other in reversed(LINKS.values()) if other.name.startswith(region)] + [LINKS["ble"]]
        larger = [other for other in links if other.name != link.name and other.payload_bytes >= size]
        options += [f"--link {other.name}" for other in larger[:1]]
        return options or [f"--set payload_bytes={size}"]


@lru_cache(maxsize=64)
def _plain_body_bytes(codec: PayloadCodec, send: str) -> tuple[int, int]:
    """The size of one window's body with no compression, and what each further window adds."""
    signal = codec.model.encoder.signal
    silence = np.zeros((2, signal.window, signal.n_channels), np.int16)
    kind = codec.code_kind if send == "compact" else FRAME_KINDS[send]
    one, two = (len(codec.write(kind, silence[:count])[1]) for count in (1, 2))
    return one, two - one


def fitted_schedule(model: Model, policy: Policy, link: RadioLink) -> SendSchedule:
    """A schedule that measures the same windows as the policy, in as many frames as the link needs."""
    schedule = SendSchedule(model, policy, link)
    if (windows := max(1, schedule.max_windows(schedule.send))) == policy.per_frame:
        return schedule
    # Rounding must not take the period below its minimum of 1 ms for each window.
    period_s = policy.period_s and max(policy.period_s * windows / policy.per_frame, windows / 1000)
    return SendSchedule(model, replace(policy, per_frame=windows, period_s=period_s), link)


@lru_cache(maxsize=16)
def checked_schedule(model: Model, policy: Policy, link: RadioLink) -> SendSchedule:
    """A schedule that has passed its check. It is cached, so that a fleet's devices share it."""
    schedule = SendSchedule(model, policy, link)
    schedule.check()
    return schedule
