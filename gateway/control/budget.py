"""The downlinks that count against each device's daily allowance and each radio gateway's duty cycle.

Both limits hold over any period of their length. A network server may keep a downlink until the device's next uplink,
so a downlink counts from when it is queued until a whole period after it was sent.
"""

from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field

import orjson

from bitfleet._edge.link.order_cost import DAY_S
from bitfleet._edge.link.regions import DUTY_PERIOD_S

_KEY = "#charges "  # before a device's name. No topic starts so.
_MAX_INHERITED = 1000  # any client may have written the count


@dataclass(slots=True, eq=False)
class Charge:
    radio_gateway: str
    duty_s: float
    time: float
    is_sent: bool = False
    samples_s: float = 0.0
    """The uplink airtime of the samples that it asks for."""
    is_inherited: bool = False
    """Another process sent it, at or before `time`."""


@dataclass(slots=True)
class _RadioGateway:
    used_s: float = 0.0
    sent: deque[tuple[float, float]] = field(default_factory=deque)  # when each charge ends, and its size


class Budget:
    def __init__(self) -> None:
        self._changed: set[str] = set()  # the devices whose charges have to be saved
        self._charges: dict[str, list[Charge]] = {}  # of the last day, by device, oldest first
        self._radio_gateways: defaultdict[str, _RadioGateway] = defaultdict(_RadioGateway)

    def used_today(self, device: str, now: float) -> int:
        return len(self._of_today(device, now))

    def sampled_today_s(self, device: str, now: float, *, but_latest: bool) -> float:
        return sum(charge.samples_s for charge in self._of_today(device, now)[: -1 if but_latest else None])

    def duty_used(self, radio_gateway: str, now: float) -> float:
        """The seconds of the past hour's duty cycle that a radio gateway has used, or that queued downlinks will."""
        radio = self._radio_gateways[radio_gateway]
        while radio.sent and radio.sent[0][0] <= now:
            radio.used_s -= radio.sent.popleft()[1]
        return radio.used_s

    def is_queued(self, device: str) -> bool:
        charges = self._charges.get(device)
        return bool(charges and not charges[-1].is_sent)

    def queue(self, device: str, charge: Charge, *, repeats_request: bool) -> None:
        """Count a downlink. One that was still queued is taken to have been sent, since it may have been."""
        self.mark_sent(device, charge.time)
        charges = self._charges.setdefault(device, [])
        if repeats_request and charges:
            charges[-1].samples_s = 0.0
        charges.append(charge)
        self._radio_gateways[charge.radio_gateway].used_s += charge.duty_s
        self._changed.add(device)

    def inherit(self, device: str, used: int, stated_at: float) -> None:
        """Count the downlinks that another process states for the day before `stated_at`, beyond those known here."""
        known = self._charges.get(device, [])
        own = [charge for charge in known if not charge.is_inherited]
        unknown = min(used, _MAX_INHERITED) - sum(charge.time > stated_at - DAY_S for charge in own)
        if unknown > 0 or len(own) < len(known):
            inherited = [Charge("", 0.0, stated_at, is_sent=True, is_inherited=True) for _ in range(unknown)]
            self._charges[device] = sorted(own + inherited, key=lambda charge: (not charge.is_sent, charge.time))
            self._changed.add(device)

    def mark_sent(self, device: str, now: float) -> None:
        if self.is_queued(device):
            charge = self._charges[device][-1]
            charge.time, charge.is_sent = now, True
            self._radio_gateways[charge.radio_gateway].sent.append((now + DUTY_PERIOD_S, charge.duty_s))
            self._changed.add(device)

    def expire(self, now: float) -> None:
        """Forget what no longer counts. A downlink that has been queued for a day frees its duty cycle."""
        for device, charges in list(self._charges.items()):
            if charges and charges[0].time > now - DAY_S:
                continue
            if charges and charges[-1].time <= now - DAY_S:
                self.mark_sent(device, now)
            charges[:] = [charge for charge in charges if charge.time > now - DAY_S]
            if not charges:
                del self._charges[device]
                self._changed.add(device)

    def follow_clock(self, step_s: float, now: float) -> None:
        """Setting the clock frees nothing."""
        for device, charges in self._charges.items():
            for charge in charges:
                charge.time = min(charge.time + max(step_s, 0), now)
            self._changed.add(device)
        self._recount()

    def take_unsaved(self, *, has_orders: bool) -> dict[str, bytes]:
        """The rows to write to disk, where an empty one deletes its key. With no order, they wait for one."""
        if not has_orders:
            return {}
        changed, self._changed = self._changed, set()
        charges = {device: list(map(astuple, self._charges.get(device, ()))) for device in changed}
        return {_KEY + device: orjson.dumps(each) if each else b"" for device, each in charges.items()}

    def restore_saved(self, rows: Mapping[str, bytes]) -> None:
        for key in (key for key in rows if key.startswith(_KEY)):
            self._charges[key.removeprefix(_KEY)] = [Charge(*fields) for fields in orjson.loads(rows[key])]
        self._recount()

    def _of_today(self, device: str, now: float) -> list[Charge]:
        return [charge for charge in self._charges.get(device, ()) if not charge.is_sent or charge.time > now - DAY_S]

    def _recount(self) -> None:
        self._radio_gateways.clear()
        for charge in sorted((each for charges in self._charges.values() for each in charges), key=lambda c: c.time):
            radio = self._radio_gateways[charge.radio_gateway]
            radio.used_s += charge.duty_s
            if charge.is_sent:
                radio.sent.append((charge.time + DUTY_PERIOD_S, charge.duty_s))
