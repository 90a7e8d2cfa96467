"""All that one console knows. The subscriber, the upkeep and the web server share it, under its `lock`."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from zoneinfo import ZoneInfo

from tzlocal import get_localzone_name

from bitfleet._console.alarms.delivery import Delivery, Target, read_targets
from bitfleet._console.alarms.digests import Digests
from bitfleet._console.alarms.tracker import Alarms
from bitfleet._console.config import Config
from bitfleet._console.fleet import Fleet
from bitfleet._console.history.days import Calendar
from bitfleet._console.orders.desk import OrderDesk
from bitfleet._console.recorder import Recorder
from bitfleet._console.store.database import Database
from bitfleet._console.store.writes import Writes
from bitfleet._console.teaching.annotations import Annotations
from bitfleet._console.teaching.models import Models
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.service.incidents import IncidentLog

STORE, UPKEEP = "store", "history"  # components of `incidents.problems`; the only other is the broker


class Site:
    def __init__(self, config: Config, database: Database, targets: list[Target], now: float) -> None:
        self.config, self.database, self.id = config, database, database.random_setting("id", 4)
        self.incidents = IncidentLog(logging.getLogger("bitfleet.console"))
        self.calendar = Calendar(_site_zone(config, database))
        self.simulated_until = float(database.settings().get("simulated_until", 0))
        self.writes = writes = Writes(database)
        self.lock, self.fleet = writes.lock, Fleet(writes)
        self.delivery = Delivery(writes, targets, self.incidents)
        self.alarms = Alarms(writes, self.fleet, Digests(writes, self.calendar, config.url, self.delivery.send), now)
        self.orders = OrderDesk(config.topics, self.lock)
        self.recorder = Recorder(config.topics, writes, self.fleet, self.alarms, self.orders, self.incidents)
        self.annotations = Annotations(writes, self.fleet, self.recorder)
        self.models = Models(config.models, writes, self.fleet)

    @property
    def problems(self) -> dict[str, str | None]:
        """What is wrong with the broker, the store and the upkeep of the history."""
        problems = dict(self.incidents.problems)
        own = {name: problems.pop(name, None) for name in (STORE, UPKEEP)}
        return {"broker": next(iter(problems.values()), None)} | own

    def tick(self, now: float) -> None:
        with self.lock:
            removed = self.alarms.watched("rollout") if self.orders.is_settled(now) else []
            self.alarms.tick({"console": self.problems, "rollout": dict.fromkeys(removed) | self.orders.halted()}, now)

    def save_statuses(self) -> None:
        """Queue the counters and times that are not worth a write of their own."""
        with self.lock:
            for device in self.fleet.devices.values():
                self.fleet.save_device(device)


@contextmanager
def open_site(config: Config, now: float) -> Iterator[Site]:
    targets = read_targets(config.notify)
    if config.models and not config.models.is_dir():
        raise BitfleetError(f"{config.models} is not a folder; name the one that the gateway serves its models from")
    with closing(Database(config.store)) as database, database.claimed():
        site = Site(config, database, targets, now)
        with closing(site.models):
            yield site


def _site_zone(config: Config, database: Database) -> ZoneInfo:
    """The zone in the settings, or else the one that the store has used so far, or else this machine's."""
    stored = database.settings().get("time_zone")
    try:
        zone = ZoneInfo(config.time_zone or stored or get_localzone_name() or "UTC")
    except (LookupError, ValueError):
        raise BitfleetError("this machine's time zone has no name; set time_zone in the console's settings") from None
    if zone.key != stored:
        database.set("time_zone", zone.key)
    return zone
