"""The devices and gateways as they are now. They live in memory, under `Writes.lock`, and the store has a copy."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from datetime import date
from typing import NamedTuple

from sqlalchemy import select

from bitfleet._console.codes import Reference
from bitfleet._console.history.windows import RESERVED_LABELS
from bitfleet._console.payloads import State, Status, restore_status, status_fields
from bitfleet._console.store import tables
from bitfleet._console.store.writes import Writes
from bitfleet._edge.errors import BitfleetError

_MAX_SERIES = _MAX_DEVICES = _MAX_LABELS = _MAX_GATEWAYS = 100_000
_SAVED_DEVICE_FIELDS = "is_removed", "wished_windows"
_SAVED_SERIES_FIELDS = "version", "episode", "is_excused", "odd_totals", "odd_codes", "odd_codes_since"


class FleetFullError(BitfleetError):
    """There are more names than the console keeps."""


class NotFoundError(BitfleetError):
    """A request names something that does not exist."""


@dataclass(slots=True)
class Series:
    """One device under one model."""

    id: int
    model: str
    state: State | None = None
    version: str = ""
    episode: float | None = None  # the start of the episode that is going on
    is_excused: bool = False  # its latest unfamiliar windows resemble what was marked as normal for it
    odd_totals: str | None = None  # how yesterday departs from its usual days
    odd_codes: str | None = None  # how its latest codes depart from its earlier ones
    odd_codes_since: float | None = None

    normal: Reference | None = None  # the codes that were marked as normal
    contrary_windows: int = 0  # the recent evidence against `is_excused`
    newest: float = 0.0  # the time of the last window that this process has received
    compared: tuple[date, float] | None = None  # the day, and `newest`, when it was last compared with its past


@dataclass(slots=True)
class Device:
    id: int
    name: str
    status: Status = field(default_factory=Status)
    is_removed: bool = False  # its gateway has forgotten it, so only its history is left
    series: dict[str, Series] = field(default_factory=dict)  # by model
    wished_windows: int = 0  # of samples, which are to be fetched as soon as it is in an episode

    @property
    def is_in_episode(self) -> bool:
        return any(series.episode is not None for series in self.series.values())

    def series_of(self, model: str | None) -> Series:
        """Its series under a model: by default the first that has a state."""
        candidates = [series for series in self.series.values() if model in (None, series.model)]
        if not candidates:
            raise NotFoundError(f"{self.name} has no results" + (f" from the model {model}" if model else ""))
        return min(candidates, key=lambda series: series.state is None)


class GatewayStatus(NamedTuple):
    online: bool
    since: float  # 0 if it has been online for as long as the console knows
    partners: Sequence[str] = ()  # its standbys, if it has been active since it connected


_ALWAYS_ONLINE = GatewayStatus(True, 0)


class Fleet:
    def __init__(self, writes: Writes) -> None:
        self._writes = writes
        with writes.database.reading() as connection:
            gateways = connection.execute(select(tables.gateways))
            self.gateways: dict[str, GatewayStatus] = {row.name: GatewayStatus(**row.fields) for row in gateways}
            self.labels = {row.name: row.id for row in connection.execute(select(tables.labels))}
            by_id = {
                row.id: Device(row.id, row.name, restore_status(row.fields.pop("status")), **row.fields)
                for row in connection.execute(select(tables.devices))
            }
            self.series: dict[int, tuple[Device, Series]] = {}
            for row in connection.execute(select(tables.series).order_by(tables.series.c.id)):
                device, state = by_id[row.device], row.fields.pop("state")
                series = device.series[row.model] = Series(row.id, row.model, state and State(**state), **row.fields)
                self.series[row.id] = device, series
        self.devices = {device.name: device for device in by_id.values()}

    def find(self, name: str) -> Device:
        if name not in self.devices:
            raise NotFoundError(f"there is no device called {name}")
        return self.devices[name]

    def device(self, name: str) -> Device:
        """The device of this name, which is added if it is new."""
        if (device := self.devices.get(name)) is None:
            device = self.devices[name] = Device(_next_id(len(self.devices), _MAX_DEVICES, "devices"), name)
            self.save_device(device)
        return device

    def series_for(self, device: Device, model: str) -> Series:
        """The device's series under a model, which is added if it is new."""
        if (series := device.series.get(model)) is None:
            series = device.series[model] = Series(_next_id(len(self.series), _MAX_SERIES, "series"), model)
            self.series[series.id] = device, series
            self.save_series(device, series)
        return series

    def label_id(self, label: str) -> int:
        if (number := self.labels.get(label)) is None:
            number = self.labels[label] = max(RESERVED_LABELS) + _next_id(len(self.labels), _MAX_LABELS, "labels")
            self._writes.put(tables.labels, id=number, name=label)
        return number

    def set_gateway(self, name: str, online: bool, now: float, *, retained: bool) -> None:
        """A gateway announces itself only as it connects. After a power cut, that is the one sign of its outage."""
        old = self.gateways.get(name, _ALWAYS_ONLINE)
        self._save_gateway(name, old if retained and online == old.online else GatewayStatus(online, now))

    def set_partners(self, name: str, partners: list[str]) -> None:
        self._save_gateway(name, self.gateways.get(name, _ALWAYS_ONLINE)._replace(partners=partners))

    def _save_gateway(self, name: str, status: GatewayStatus) -> None:
        if name not in self.gateways:
            _next_id(len(self.gateways), _MAX_GATEWAYS, "gateways")
        if status != self.gateways.get(name):
            self.gateways[name] = status
            self._writes.put(tables.gateways, name=name, fields=status._asdict())

    def remove_gateway(self, name: str) -> None:
        if self.gateways.pop(name, None):
            self._writes.delete(tables.gateways, name=name)

    def gateway_of(self, device: Device) -> GatewayStatus:
        return self.gateways.get(device.status.gateway) or _ALWAYS_ONLINE

    def save_device(self, device: Device) -> None:
        fields = {name: getattr(device, name) for name in _SAVED_DEVICE_FIELDS}
        fields["status"] = status_fields(device.status)
        self._writes.put(tables.devices, id=device.id, name=device.name, fields=fields)

    def save_series(self, device: Device, series: Series) -> None:
        fields = {name: getattr(series, name) for name in _SAVED_SERIES_FIELDS}
        fields["state"] = series.state and asdict(series.state)
        self._writes.put(tables.series, id=series.id, device=device.id, model=series.model, fields=fields)


def _next_id(count: int, limit: int, things: str) -> int:
    if count >= limit:
        raise FleetFullError(f"the console keeps at most {limit:,} {things}")
    return count + 1
